"""The searchable copy of a store, as arrays in memory: postings, vectors and filter columns."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from cachetools import LRUCache

from hybrid_retriever.dense.vectors import Vectors
from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.columns import Columns
from hybrid_retriever.fusion.features import Sources, sources_of
from hybrid_retriever.lexical.bm25 import PostingsBM25, Scope
from hybrid_retriever.lexical.local import LocalTerms, RowIds
from hybrid_retriever.lexical.postings import Postings
from hybrid_retriever.lexical.term_index import titled
from hybrid_retriever.support.arrays import TIES, Array, Growable, hash_text, tiebreak
from hybrid_retriever.support.background import side_by_side
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.text.fields import Indexer, source_term
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.results import Ranking

type Fetch = Callable[[Sequence[str]], dict[str, Document]]
# Raise this when the saved arrays change. They are then built again from the store.
LAYOUT = 6
# From this many rows on, the vector scan is long enough to be worth a second thread.
_PARALLEL_ROWS = 8_000


class Snapshot:
    """Rows are only appended and marked dead, and compacted once a third of them are dead."""

    def __init__(self, indexer: Indexer, bm25: PostingsBM25 | None = None) -> None:
        self.indexer, self.bm25 = indexer, bm25 or PostingsBM25()
        self.vectors, self.columns = Vectors(), Columns()
        self.ids: list[str] = []
        self.digests = Growable(np.zeros(0, np.uint64))
        self.ties = Growable(np.zeros(0, np.uint32))
        self.sources = Growable(np.zeros(0, np.uint64))
        """The hash of each row's source term, or zero."""
        self._scopes: LRUCache[Filter | None, _Selection] = LRUCache(32)
        self._scopes_lock = Lock()

    def __len__(self) -> int:
        return self.bm25.living

    @cached_property
    def row_of(self) -> dict[str, int]:
        """Each living document's row. A plain search does not need it, so it is made on demand."""
        numbered = zip(self.ids, range(len(self.ids)), strict=True)
        return dict(compress(numbered, self.bm25.alive.values.tolist()))

    def rows_of(self, ids: Iterable[str]) -> list[int]:
        """The rows of those documents that are here."""
        return [self.row_of[id_] for id_ in ids if id_ in self.row_of]

    def digest(self, id_: str) -> int:
        """The document's digest, or zero if it is not here."""
        return int(self.digests.values[self.row_of[id_]]) if id_ in self.row_of else 0

    def units(self, ids: Sequence[str]) -> dict[str, Array]:
        held = [id_ for id_ in ids if id_ in self.row_of] if len(self.vectors) else []
        return dict(zip(held, self.vectors.wholes(self.rows_of(held)), strict=True))

    def analysed(self, rows: Sequence[Row]) -> dict[str, list[str]]:
        texts = (self.indexer.text_of(row.document) for row in rows)
        return {text: self.indexer.analyzer(text) for text in texts}

    def put(self, rows: Sequence[Row], analysed: Mapping[str, list[str]]) -> None:
        """Adds or replaces rows. `analysed` has the terms of any texts that are known already."""
        if documents := [row.document for row in rows]:
            self.remove(document.id for document in documents)
            indexer, terms = self.indexer, []
            for document in documents:
                text = indexer.text_of(document)
                terms.append(
                    indexer.labels(document, text) + (analysed.get(text) or indexer.analyzer(text))
                )
            self.bm25.add(terms)
            self.vectors.extend(rows)
            self.enrol(documents)

    def enrol(self, documents: Sequence[Document]) -> None:
        """Give the next rows their ids and metadata."""
        ids = [document.id for document in documents]
        self.columns.extend(len(self.ids), (document.fields for document in documents))
        self.digests.extend(np.array([document.digest for document in documents], np.uint64))
        self.ties.extend(np.array([tiebreak(id_) for id_ in ids], np.uint32))
        sources = (source_term(document) for document in documents)
        self.sources.extend(np.array([hash_text(s) if s else 0 for s in sources], np.uint64))
        self.row_of.update((id_, row) for row, id_ in enumerate(ids, len(self.ids)))
        self.ids += ids

    def remove(self, ids: Iterable[str]) -> None:
        self._scopes.clear()
        self.bm25.remove([self.row_of.pop(id_) for id_ in ids if id_ in self.row_of])
        if 3 * len(self) < 2 * len(self.ids):
            alive = self.bm25.alive.values
            self.vectors = self.vectors.compacted(alive)
            self.columns = self.columns.compacted(alive)
            self.digests = Growable(self.digests.values[alive])
            self.ties = Growable(self.ties.values[alive])
            self.sources = Growable(self.sources.values[alive])
            self.ids = list(compress(self.ids, alive.tolist()))
            vars(self).pop("row_of", None)
            self.bm25.compact()

    def view(self, where: Filter | None, fetch: Fetch) -> SnapshotView:
        """The documents inside a filter. Its statistics are cached until the next write."""
        with self._scopes_lock.held:
            scope = self._scopes.get(where)
        if scope is None:
            mask = None if where is None else self.columns.mask(where, len(self.ids), self.rows_of)
            scope = _Selection(self, mask)
            with self._scopes_lock.held:
                self._scopes[where] = scope
        return SnapshotView(self, where, scope, fetch)

    def to_arrays(self) -> dict[str, Array]:
        return {
            "ids": np.frombuffer(json.dumps(self.ids).encode(), np.uint8),
            "digests": self.digests.values,
            "ties": self.ties.values,
            "sources": self.sources.values,
            "lengths": self.bm25.lengths.values,
            "alive": self.bm25.alive.values,
            **self.columns.to_arrays(),
            **self.bm25.postings.to_arrays(),
            **self.vectors.to_arrays(),
        }

    @classmethod
    def from_arrays(cls, indexer: Indexer, arrays: Mapping[str, Array]) -> Snapshot:
        snapshot, alive = cls(indexer), arrays["alive"]
        snapshot.ids = json.loads(arrays["ids"].tobytes())
        snapshot.digests, snapshot.ties = Growable(arrays["digests"]), Growable(arrays["ties"])
        snapshot.sources = Growable(arrays["sources"])
        snapshot.bm25.restore(Postings.from_arrays(arrays), arrays["lengths"], alive)
        snapshot.vectors, snapshot.columns = Vectors(arrays), Columns.from_arrays(arrays)
        return snapshot


class _Selection(Scope):
    """A filter's rows. It lasts until the next write."""

    def __init__(self, snapshot: Snapshot, mask: Array | None) -> None:
        super().__init__(snapshot.bm25, mask)
        self._digests = snapshot.digests.values

    @cached_property
    def version(self) -> int:
        return int(self._digests[self.mask].sum())


class SnapshotView:
    """The `View` of a snapshot, for one read. `fetch` reads documents from the store itself."""

    def __init__(
        self, snapshot: Snapshot, where: Filter | None, scope: _Selection, fetch: Fetch
    ) -> None:
        self._snapshot, self.where, self._scope, self._fetch = snapshot, where, scope, fetch
        self._ids = RowIds(snapshot.ids, snapshot.rows_of)
        self.terms = LocalTerms(scope, self._ids, snapshot.ties.values)
        self.indexer, self.size = snapshot.indexer, scope.size
        self.has_windows = snapshot.vectors.has_windows

    @property
    def has_words(self) -> bool:
        return self._scope.average_length > 0

    @property
    def version(self) -> int:
        return self._scope.version

    def _rows(self, sample: int | None) -> Array:
        mask, ties = self._scope.mask, self._snapshot.ties.values
        if sample and self.size > 8 * sample:  # The ties are uniform, so a cut finds the lowest.
            low = ties < min(2 * (sample + 20) * TIES // self.size, TIES)
            mask = low if mask is None else low & mask
        rows = np.arange(len(ties)) if mask is None else mask.nonzero()[0]
        if sample is None:
            return rows
        if len(rows) > sample:
            rows = rows[np.argpartition(ties[rows], sample)[:sample]]
        return rows[np.argsort(ties[rows])]

    def ids(self, sample: int | None = None) -> list[str]:
        return [self._snapshot.ids[row] for row in self._rows(sample).tolist()]

    def fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        return self._fetch(ids)

    def units(self, ids: Sequence[str]) -> dict[str, Array]:
        return self._snapshot.units(ids)

    def sources(self, ids: Sequence[str]) -> Sources | None:
        keys = self._snapshot.sources.values.take(self._ids.rows(ids)).tolist()
        return sources_of(
            keys, self.size, lambda some: self._scope.frequencies(np.array(some, np.uint64))
        )

    def titled(self, names: Sequence[str]) -> dict[str, list[str]]:
        return titled(self.terms, names)

    def sample(self, size: int) -> Array:
        return self._snapshot.vectors.wholes(self._rows(size).tolist())

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        rows = self._ids.rows(list(documents)) if self.has_windows else []
        found = {self._snapshot.ids[row]: self._snapshot.vectors.windows(row) for row in rows}
        return {id_: pair for id_, pair in found.items() if len(pair[0]) > 1}

    def nearest(self, query: Array, depth: int) -> tuple[list[str], Array]:
        vectors, ties = self._snapshot.vectors, self._snapshot.ties.values
        rows, scores = vectors.nearest(query, self._scope.mask, depth, ties)
        return self._ids.of(rows), scores

    def run(self, legs: Mapping[str, Callable[[], Ranking]], embedding: bool) -> list[Ranking]:
        if len(legs) == 2 and (embedding or self.size >= _PARALLEL_ROWS):
            return side_by_side(*legs.values())
        return [leg() for leg in legs.values()]
