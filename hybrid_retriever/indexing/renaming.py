"""Gives stored documents new ids, without embedding them again."""

from __future__ import annotations

from collections.abc import Mapping

from hybrid_retriever.filters import Filter
from hybrid_retriever.indexing.writer import as_stored
from hybrid_retriever.store.base import Store
from hybrid_retriever.support.arrays import batches
from hybrid_retriever.types.documents import Document


def copy_vectors(store: Store, heirs: Mapping[str, Document], within: Filter | None) -> None:
    """Store each heir with the vectors of the document, of the same text, whose id it is under."""
    ready = dict(zip(heirs, as_stored(list(heirs.values())), strict=True))
    for ids in batches(list(ready)):
        store.put(
            [row._replace(document=ready[row.document.id]) for row in store.rows(ids)], within
        )
