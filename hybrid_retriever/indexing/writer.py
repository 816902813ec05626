"""Checks a whole call's documents, then embeds what has changed and writes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xxhash import xxh3_128_hexdigest

from hybrid_retriever.filters import Filter
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.store import rows as layout
from hybrid_retriever.store.base import Store, check_within
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import Array, batches
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document, Row

_EMBEDDING_BATCH = 128


def as_documents(
    texts: Iterable[str],
    ids: Iterable[str | None] | None,
    metadatas: Iterable[Mapping[str, Any] | None] | None,
) -> list[Document]:
    """Documents whose id is "" where none was given."""
    listed = checks.check_list(texts, "texts")

    def column(values: object, what: str) -> list[Any]:
        if values is None:
            return [None] * len(listed)
        return checks.check_same_length(len(listed), what, checks.check_list(values, what))

    given = column(ids, "ids")
    checks.check_ids([id_ for id_ in given if id_ is not None])
    columns = zip(given, listed, column(metadatas, "metadatas"), strict=True)
    return [Document(id_ or "", text, {} if meta is None else meta) for id_, text, meta in columns]


def as_stored(documents: Sequence[Document]) -> list[Document]:
    """Each document as it will read back, with an id. Refuses whatever cannot be stored."""
    stored, named = [], set()
    for at, document in enumerate(documents):
        try:
            text = checks.check_text(document.text, "Its text", checks.MAX_DOCUMENT_CHARACTERS)
            id_ = checks.check_text(document.id, "Its id", checks.MAX_ID_CHARACTERS)
            ready = layout.from_row(id_, text, layout.to_row(document, times=False))
        except (TypeError, ValueError) as error:
            name = repr(document.id)[:80] if document.id else f"number {at}"
            raise type(error)(f"Cannot store document {name}. {error}") from None
        if id_ in named:
            raise ValueError(f"The id {id_!r} is repeated in this call; give each id once.")
        if id_:
            named.add(id_)
        stored.append(ready if id_ else replace(ready, id=_derived_id(ready)))
    return stored


def _derived_id(document: Document) -> str:
    """Part of the stored format: it must give the same id in every release."""
    row = sorted(layout.to_row(document, times=False).items())
    return xxh3_128_hexdigest(f"{document.text}\0{row!a}".encode())


def write(
    store: Store,
    model: IndexModel,
    documents: Sequence[Document],
    vectors: Any,
    embedded_texts: Sequence[str] | None,
    within: Filter | None,
) -> list[str]:
    documents = as_stored(documents)
    if not documents and (vectors is None or not len(vectors)):
        return []
    given = None if vectors is None else model.checked(as_vectors(vectors, len(documents)))
    texts = _embedded_texts(documents, embedded_texts)
    if within is not None:  # the store looks again as it writes; this refuses the call whole
        old = store.read(None, lambda view: view.fetch([document.id for document in documents]))
        check_within([*documents, *old.values()], within)
    distinct = list({document.id: at for at, document in enumerate(documents)}.values())
    with progress(len(distinct), "Indexing") as bar:
        for places in batches(distinct):
            before = {
                row.document.id: row for row in store.rows([documents[at].id for at in places])
            }
            if given is None:
                new = _embed(model, [(documents[at], texts[at]) for at in places], before, bar)
            else:
                new = [Row(documents[at], given[at : at + 1]) for at in places]
                bar.update(len(new))
            model.admit(new, embedded_here=given is None)
            store.put(new, within)
    return [document.id for document in documents]


def _embedded_texts(documents: Sequence[Document], given: Sequence[str] | None) -> list[str]:
    if given is None:
        return [document.embedded_text for document in documents]
    listed = checks.check_list(given, "embedded_texts")
    checks.check_same_length(len(documents), "embedded_texts", listed, "document")
    limit = 2 * checks.MAX_DOCUMENT_CHARACTERS
    return [checks.check_text(text, "An embedded text", limit) for text in listed]


def copy(
    source: Store, made_by: IndexModel, target: Store, model: IndexModel, reembed: bool
) -> int:
    if not reembed:
        model.inherit(made_by)
    empty = not target.read(None, lambda view: view.size)
    target.amend(lambda theirs: theirs.inheriting(source.manifest, empty))
    count = 0
    for batch in batches(source.read(None, lambda view: view.ids())):
        if (rows := source.rows(batch)) and reembed:
            write(target, model, [r.document for r in rows], None, list(map(text_read, rows)), None)
        elif rows:
            model.admit(rows, embedded_here=False)
            target.put(rows, None)
        count += len(rows)
    return count


def embed_lost(store: Store, model: IndexModel) -> None:
    """Makes again the vectors that a migration could not rescue."""
    store.amend(lambda manifest: manifest)  # a read-only folder fails here, before any embedding
    for batch in batches(store.read(None, lambda view: view.ids())):
        if lost := [row for row in store.rows(batch) if not row.vectors.any()]:
            write(store, model, [r.document for r in lost], None, list(map(text_read, lost)), None)
    store.amend(lambda manifest: replace(manifest, lost_vectors=False))


def text_read(row: Row) -> str:
    return row.document.embedded_text if row.embedded is None else row.embedded


def _embed(
    model: IndexModel, batch: Sequence[tuple[Document, str]], before: Mapping[str, Row], bar: Any
) -> list[Row]:
    """A text that the model has read before keeps its vector."""
    known: dict[str, Array] = {text_read(r): r.vectors for r in before.values() if r.vectors.any()}
    # Texts of like length are batched together, which spares padding.
    new = sorted({text for _, text in batch} - known.keys(), key=lambda text: (len(text), text))
    bar.update(len(batch) - len(new))
    for part in batches(new, _EMBEDDING_BATCH):
        known.update(zip(part, model.documents(part)[:, None], strict=True))
        bar.update(len(part))
    as_vectors([known[text][0] for _, text in batch], len(batch))  # they must agree in size
    return [Row(d, known[text], None if text == d.embedded_text else text) for d, text in batch]
