"""Gives stored documents new ids, without embedding them again."""

from collections.abc import Mapping
from itertools import batched

from hybrid_retriever.filters import Filter
from hybrid_retriever.indexing.writer import as_stored
from hybrid_retriever.store.base import Store
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.types.documents import Document


def copy_vectors(store: Store, heirs: Mapping[str, Document], within: Filter | None) -> None:
    """Store each heir with the vectors of the document, of the same text, whose id it is under."""
    ready = dict(zip(heirs, as_stored(list(heirs.values())), strict=True))
    for ids in batched(list(ready), BATCH):
        store.put(
            [row._replace(document=ready[row.document.id]) for row in store.rows(ids)], within
        )
