"""Checks a whole call's documents, then embeds what has changed and writes it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched, chain
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from hybrid_retriever.filters import Filter
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models.embedders import Model, as_vectors
from hybrid_retriever.store import rows as layout
from hybrid_retriever.store.base import Store, check_within
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import BATCH, Array, unit
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.windows import windows_of
from hybrid_retriever.types.documents import Document, Row

_MOST_UNSTORED = 8192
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
    batch_size: int | None = None,
) -> list[str]:
    """`batch_size` is in place of the embedder's own."""
    documents = as_stored(documents)
    if not documents and (vectors is None or not len(vectors)):
        return []
    given = None if vectors is None else model.checked(as_vectors(vectors, len(documents)))
    texts = _embedded_texts(documents, embedded_texts)
    bare = {
        document.id: Row(document, _NONE if given is None else given[at : at + 1], texts[at])
        for at, document in enumerate(documents)
    }
    store.check(bare.values())
    if within is not None:  # the store looks again as it writes; this refuses the call whole
        old = store.read(None, lambda view: view.fetch([document.id for document in documents]))
        check_within([*documents, *old.values()], within)
    if given is None:
        model.choose([document.text for document in documents])
    if store.manifest.model is None and given is None and model.embedder:
        model.embedder.sample()  # the first write needs it, and must not fail on it after paying
    with progress(len(bare), "Indexing") as bar:
        for ids in batched(list(bare), BATCH):
            rows, known = _planned(model, [bare[id_] for id_ in ids], store.rows(ids))
            lacking = (text for row in filter(_lacks_vectors, rows) for text in _pieces(row))
            new = [text for text in dict.fromkeys(lacking) if text not in known]
            try:
                for made in _embedded(model, new, batch_size):
                    known.update(made)
                    bar.update(len(rows) * len(made) / len(new))
            finally:  # what has been paid for is stored, even if the embedder then failed
                if done := _completed(rows, known):
                    model.admit(done, embedded_here=given is None)
                    store.put(done, within)
                    _release(model.embedder, chain.from_iterable(map(_pieces, done)))
            bar.update(0 if new else len(rows))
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


def embed_lost(store: Store, model: IndexModel) -> None:
    """Makes again the vectors that could not be read from Chroma's files."""
    if not (store.manifest.lost_vectors and model.embedder):
        return
    store.update_manifest(
        lambda manifest: manifest
    )  # a read-only folder fails here, before any embedding
    for batch in batched(store.read(None, lambda view: view.ids()), BATCH):
        if lost := [row for row in store.rows(batch) if not row.vectors.any()]:
            embed_again(store, model, lost)
    store.update_manifest(lambda manifest: replace(manifest, lost_vectors=False))


def embed_again(
    store: Store, model: IndexModel, rows: Sequence[Row], batch_size: int | None = None
) -> None:
    documents, texts = [row.document for row in rows], list(map(text_read, rows))
    write(store, model, documents, None, texts, None, batch_size)


def text_read(row: Row) -> str:
    return row.document.embedded_text if row.embedded is None else row.embedded


def _planned(
    model: IndexModel, bare: Sequence[Row], before: Iterable[Row]
) -> tuple[list[Row], dict[str, Array]]:
    """The rows with their windows, and the vectors of the texts that were read before."""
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
    return rows, known


def _embedded(
    model: IndexModel, texts: Sequence[str], batch_size: int | None
) -> Iterator[dict[str, Array]]:
    """The texts' vectors, call by call.

    The embedder holds each until it is stored, as the store may fail, or a later window.
    """
    if not texts:
        return
    embedder = model.needed("vectors=")
    unstored, size = embedder.unstored, batch_size or embedder.batch_size
    yield (held := {t: vector for t in texts if (vector := unstored.get(t)) is not None})
    for text in list(unstored)[:-_MOST_UNSTORED]:
        unstored.pop(text, None)
    new = [text for text in texts if text not in held]
    if embedder.is_local:
        new.sort(key=lambda text: (len(text), text))  # texts of like length need less padding
    for part in batched(new, size):
        vectors = dict(zip(part, model.checked(embedder.documents(part, size)), strict=True))
        unstored.update(vectors)
        yield vectors


@contextmanager
def vectors_to_store(model: IndexModel, texts: Sequence[str]) -> Iterator[dict[str, Array]]:
    """For a caller that writes them itself. If anything fails, a retry pays only for the rest."""
    distinct = list(dict.fromkeys(texts))
    yield {text: v for made in _embedded(model, distinct, None) for text, v in made.items()}
    _release(model.embedder, distinct)


def _release(embedder: Model | None, stored: Iterable[str]) -> None:
    if embedder and embedder.unstored:
        for text in stored:
            embedder.unstored.pop(text, None)


def _lacks_vectors(row: Row) -> bool:
    return len(row.vectors) <= len(row.windows)


def _pieces(row: Row) -> list[str]:
    return [row.document.text[start:end] for start, end in row.windows] or [text_read(row)]


def _completed(rows: Sequence[Row], known: Mapping[str, Array]) -> list[Row]:
    """Those whose vectors are all there."""
    return [
        _with_vectors(row, known) if _lacks_vectors(row) else row
        for row in rows
        if not _lacks_vectors(row) or all(text in known for text in _pieces(row))
    ]


def _with_vectors(row: Row, known: Mapping[str, Array]) -> Row:
    """With windows, a document's own vector is their mean, unless the user gave one."""
    vectors = np.array([known[text] for text in _pieces(row)])
    if row.windows:
        own = row.vectors if len(row.vectors) else unit(unit(vectors).mean(axis=0, keepdims=True))
        vectors = np.vstack([own, vectors])
    return row._replace(vectors=vectors)
