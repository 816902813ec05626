"""The way of a write: check the whole call, then embed and store it batch by batch.

The steps are numbered as in docs/architecture.md.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from hybrid_retriever.filters import Filter
from hybrid_retriever.indexing import embedding
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.store import rows as layout
from hybrid_retriever.store.base import Store, check_within
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import BATCH, Array
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document, Row

_NO_VECTORS = np.zeros((0, 0), np.float32)


def write(
    store: Store,
    model: IndexModel,
    documents: Sequence[Document],
    vectors: Any,
    embedded_texts: Sequence[str] | None,
    within: Filter | None,
    batch_size: int | None = None,
) -> list[str]:
    """Add or replace the documents, and return their ids. See `HybridIndex.add_documents`."""
    # 1. Check everything first, so that bad input writes nothing and costs nothing.
    documents = as_stored(documents)
    if not documents and (vectors is None or not len(vectors)):
        return []
    given = None if vectors is None else model.checked(as_vectors(vectors, len(documents)))
    texts = _embedded_texts(documents, embedded_texts)
    ids = [document.id for document in documents]
    positions = {id_: at for at, id_ in enumerate(ids)}.values()  # A derived id may repeat.

    def row(at: int) -> Row:
        return Row(documents[at], _NO_VECTORS if given is None else given[at : at + 1], texts[at])

    store.check(map(row, positions))
    if within is not None:  # The store checks each batch again, under its lock.
        replaced = store.read(None, lambda view: view.fetch(ids))
        check_within([*documents, *replaced.values()], within)

    # 2. A new index gets its model. Recording it takes one call, which must not fail after the
    #    documents have been paid for.
    if given is None:
        model.choose([document.text for document in documents])
        if store.manifest.model is None and model.embedder:
            model.embedder.sample()

    with progress(len(positions), "Indexing") as bar:
        for part in batched(positions, BATCH):
            # 3. Embed what has changed.
            stored = store.rows([ids[at] for at in part])
            batch = embedding.Batch(model, list(map(row, part)), stored)
            missing = batch.missing_texts()
            try:
                for made in embedding.embed(model, missing, batch_size):
                    batch.vectors.update(made)
                    bar.update(len(part) * len(made) / len(missing))
            finally:
                # 4. Store what has been paid for, even if the embedder then failed.
                if rows := batch.complete_rows():
                    model.admit(rows, embedded_here=given is None)
                    store.put(rows, within)
                    embedding.release(model, (t for r in rows for t in embedding.model_inputs(r)))
            bar.update(0 if missing else len(part))
    return ids


def as_documents(
    texts: Iterable[str],
    ids: Iterable[str | None] | None,
    metadatas: Iterable[Mapping[str, Any] | None] | None,
) -> list[Document]:
    """Join the arguments of `HybridIndex.add` into documents. A missing id becomes ""."""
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
    """Return each document as it will read back, with an id. Refuse what cannot be stored."""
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
    """Hash a document's text and metadata. Ids are stored, so no release may change the result."""
    row = sorted(layout.to_row(document, times=False).items())
    return xxh3_128_hexdigest(f"{document.text}\0{row!a}".encode())


def _embedded_texts(documents: Sequence[Document], given: Sequence[str] | None) -> list[str | None]:
    """Check the texts that the model is to read. None stands for a document's default."""
    if given is None:
        return [None] * len(documents)
    listed = checks.check_list(given, "embedded_texts")
    checks.check_same_length(len(documents), "embedded_texts", listed, "document")
    limit = 2 * checks.MAX_DOCUMENT_CHARACTERS
    texts = (checks.check_text(text, "An embedded text", limit) for text in listed)
    return [None if t == d.embedded_text else t for t, d in zip(texts, documents, strict=True)]


def embed_again(
    store: Store, model: IndexModel, rows: Sequence[Row], batch_size: int | None = None
) -> None:
    """Write the rows' documents without their vectors, so that the model makes them."""
    documents, texts = [row.document for row in rows], list(map(embedding.model_input, rows))
    write(store, model, documents, None, texts, None, batch_size)


def embed_lost(store: Store, model: IndexModel) -> None:
    """Make again the vectors that could not be read from Chroma's files, if there are any."""
    if not (store.manifest.lost_vectors and model.embedder):
        return
    store.update_manifest(lambda manifest: manifest)  # A read-only folder fails before we embed.
    for batch in batched(store.read(None, lambda view: view.ids()), BATCH):
        if lost := [row for row in store.rows(batch) if not row.vectors.any()]:
            embed_again(store, model, lost)
    store.update_manifest(lambda manifest: replace(manifest, lost_vectors=False))


@contextmanager
def vectors_to_store(model: IndexModel, texts: Sequence[str]) -> Iterator[dict[str, Array]]:
    """Embed texts for a caller that writes them itself. After a failure, a retry reuses them."""
    distinct = list(dict.fromkeys(texts))
    yield {text: v for made in embedding.embed(model, distinct, None) for text, v in made.items()}
    embedding.release(model, distinct)
