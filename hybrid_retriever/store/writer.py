"""Checks a whole call's documents, then embeds what has changed and writes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from hybrid_retriever.filters import Filter
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.store import rows
from hybrid_retriever.store.base import Store, check_within
from hybrid_retriever.store.binding import Binding
from hybrid_retriever.store.record import batches
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document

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
            ready = rows.from_row(id_, text, rows.to_row(document, times=False))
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
    row = sorted(rows.to_row(document, times=False).items())
    return xxh3_128_hexdigest(f"{document.text}\0{row!a}".encode())


def write(
    store: Store,
    binding: Binding,
    documents: Sequence[Document],
    vectors: Any,
    embedded_texts: Sequence[str] | None,
    within: Filter | None,
) -> list[str]:
    documents = as_stored(documents)
    check_within(documents, within)
    if within is not None:  # the store looks again as it writes; this refuses the call whole
        with store.reading():
            check_within(store.fetch([document.id for document in documents]).values(), within)
    if not documents and (vectors is None or not len(vectors)):
        return []
    given = None if vectors is None else binding.checked(as_vectors(vectors, len(documents)))
    texts = embedded_texts or [document.text for document in documents]
    distinct = list({document.id: at for at, document in enumerate(documents)}.values())
    with progress(len(distinct), "Indexing") as bar:
        for places in batches(distinct):
            batch = [documents[at] for at in places]
            old = {
                d.id: (d, vector)
                for d, vector in zip(*store.page([d.id for d in batch]), strict=True)
            }
            if given is None:
                new = _embed(binding, batch, [texts[at] for at in places], old, bar)
            else:
                new = given[list(places)]
                bar.update(len(batch))
            binding.admit(batch, new, embedded_here=given is None)
            changed = [
                at
                for at, document in enumerate(batch)
                if store.rewrites_unchanged or not _same(document, new[at], old.get(document.id))
            ]
            if changed:
                store.put([batch[at] for at in changed], new[changed], within)
    return [document.id for document in documents]


def _same(document: Document, vector: Array, old: tuple[Document, Array] | None) -> bool:
    if old is None or (old[0].digest, old[0].node) != (document.digest, document.node):
        return False
    return bool(np.allclose(old[1], vector, rtol=1e-5, atol=1e-7))


def _embed(
    binding: Binding,
    batch: Sequence[Document],
    texts: Sequence[str],
    old: Mapping[str, tuple[Document, Array]],
    bar: Any,
) -> Array:
    """A vector for each text: the stored one if the text is unchanged, else the model's."""
    known: dict[str, Array] = {}
    for document, text in zip(batch, texts, strict=True):
        if document.id in old:
            before, vector = old[document.id]
            bare = text == before.text and before.node is None
            if bare or (before.digest, before.node) == (document.digest, document.node):
                known[text] = vector
    # Texts of like length are batched together, which spares padding.
    new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
    bar.update(len(texts) - len(new))
    for part in batches(new, _EMBEDDING_BATCH):
        known.update(zip(part, binding.documents(part), strict=True))
        bar.update(len(part))
    return as_vectors([known[text] for text in texts], len(texts))
