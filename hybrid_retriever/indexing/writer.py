"""Checks a whole call's documents, then embeds what has changed and writes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from hybrid_retriever.dense.calibration import sample_of
from hybrid_retriever.filters import Filter
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.store import rows as layout
from hybrid_retriever.store.base import Store, check_within
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import Array, batches, unit
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.windows import windows_of
from hybrid_retriever.types.documents import Document, Row

_EMBEDDING_BATCH = 128
_NONE = np.zeros((0, 0), np.float32)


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
    if given is None:
        model.choose([document.text for document in documents])
    distinct = list({document.id: at for at, document in enumerate(documents)}.values())
    with progress(len(distinct), "Indexing") as bar:
        for places in batches(distinct):
            before = {
                row.document.id: row for row in store.rows([documents[at].id for at in places])
            }
            bare = [
                Row(documents[at], _NONE if given is None else given[at : at + 1], texts[at])
                for at in places
            ]
            new = _embed(model, bare, before.values(), bar)
            model.admit(new, embedded_here=given is None)
            store.put(new, within)
    return [document.id for document in documents]


def _embedded_texts(documents: Sequence[Document], given: Sequence[str] | None) -> list[str | None]:
    """None stands for a document's own."""
    if given is None:
        return [None] * len(documents)
    listed = checks.check_list(given, "embedded_texts")
    checks.check_same_length(len(documents), "embedded_texts", listed, "document")
    limit = 2 * checks.MAX_DOCUMENT_CHARACTERS
    texts = (checks.check_text(text, "An embedded text", limit) for text in listed)
    return [None if t == d.embedded_text else t for t, d in zip(texts, documents, strict=True)]


def copy(
    source: Store, made_by: IndexModel, target: Store, model: IndexModel, reembed: bool
) -> int:
    if not reembed:
        model.inherit(made_by)
    empty = not target.read(None, lambda view: view.size)
    target.amend(lambda theirs: theirs.inheriting(source.manifest, empty))
    if reembed:
        model.choose([d.text for d in source.read(None, lambda view: sample_of(view, 200))])
    count = 0
    for batch in batches(source.read(None, lambda view: view.ids())):
        if (rows := source.rows(batch)) and reembed:
            _embed_again(target, model, rows)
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
            _embed_again(store, model, lost)
    store.amend(lambda manifest: replace(manifest, lost_vectors=False))


def _embed_again(store: Store, model: IndexModel, rows: Sequence[Row]) -> None:
    write(store, model, [row.document for row in rows], None, list(map(text_read, rows)), None)


def text_read(row: Row) -> str:
    return row.document.embedded_text if row.embedded is None else row.embedded


def _embed(model: IndexModel, bare: Sequence[Row], before: Iterable[Row], bar: Any) -> list[Row]:
    """Gives rows the vectors that they lack. A text that was read before keeps its own."""
    known: dict[str, Array] = {}
    whole: dict[tuple[str, str], Row] = {}
    for row in (row for row in before if row.vectors.any()):
        whole[text_read(row), row.document.text] = row
        known.update(
            zip(_pieces(row), row.vectors[1:] if row.windows else row.vectors, strict=True)
        )
    rows = []
    for row in bare:
        given, read = len(row.vectors) > 0, text_read(row)
        if not given and (same := whole.get((read, row.document.text))):
            row = row._replace(vectors=same.vectors, windows=same.windows)
        # Windows are cut from the text, so they cannot stand for another that the user gave.
        elif model.uses_windows(given) and row.document.text.strip() in read:
            row = row._replace(windows=windows_of(row.document.text))
        rows.append(row)
    lacking = [row for row in rows if len(row.vectors) <= len(row.windows)]
    # Texts of like length are batched together, which spares padding.
    new = sorted(
        {t for row in lacking for t in _pieces(row)} - known.keys(), key=lambda t: (len(t), t)
    )
    for part in batches(new, _EMBEDDING_BATCH):
        known.update(zip(part, model.documents(part), strict=True))
        bar.update(len(rows) * len(part) / len(new))
    bar.update(0 if new else len(rows))
    if new:
        as_vectors([known[text] for text in new], len(new))  # they must agree in size
    return [_completed(row, known) if len(row.vectors) <= len(row.windows) else row for row in rows]


def _pieces(row: Row) -> list[str]:
    return [row.document.text[start:end] for start, end in row.windows] or [text_read(row)]


def _completed(row: Row, known: Mapping[str, Array]) -> Row:
    """With windows, a document's own vector is their mean, unless the user gave one."""
    vectors = np.array([known[text] for text in _pieces(row)])
    if row.windows:
        own = row.vectors if len(row.vectors) else unit(unit(vectors).mean(axis=0, keepdims=True))
        vectors = np.vstack([own, vectors])
    return row._replace(vectors=vectors)
