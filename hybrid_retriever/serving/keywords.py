"""Keyword search over a changing set of chunks in memory."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.store.base import View
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.documents import Document, Row

_NO_VECTOR = np.zeros((1, 1), np.float32)
_BATCH = 256


class LiveKeywords(KeywordSearch):
    """A BM25 index that one thread may write while others search. Hits keep their ids."""

    def __init__(self, language: str | None) -> None:
        super().__init__([], language=language)
        self._lock = Lock()

    def put(self, chunks: Sequence[Document]) -> None:
        """Adds chunks, or replaces those that have their ids."""
        for batch in batched(chunks, _BATCH):
            rows = [Row(chunk, _NO_VECTOR) for chunk in batch]
            analysed = self._snapshot.analysed(rows)
            with self._lock.held:
                self._snapshot.put(rows, analysed)
                self.documents.update((chunk.id, chunk) for chunk in batch)

    def remove(self, ids: Iterable[str]) -> None:
        """Removes chunks by id. Each must be present."""
        with self._lock.held:
            self._snapshot.remove([self.documents.pop(id_).id for id_ in ids])

    def get(self, where: Filter | None, limit: int | None = None) -> list[Document]:
        """Returns the chunks that pass the filter, in the order in which they were put."""
        return self.read(where, lambda view: list(view.fetch(view.ids()[:limit]).values()))

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        """Runs `work` on the chunks that pass the filter, while no write can happen."""
        with self._lock.held:
            return super().read(where, work)

    def _fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        return super()._fetch([id_ for id_ in ids if id_ in self.documents])
