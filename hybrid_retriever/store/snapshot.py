"""The searchable copy of a store, as arrays in memory: postings, vectors and filter columns."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress

import numpy as np
from cachetools import LRUCache

from hybrid_retriever.dense.vectors import Vectors
from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.columns import Columns
from hybrid_retriever.fusion.features import Sources, sources_of
from hybrid_retriever.lexical.bm25 import PostingsBM25
from hybrid_retriever.lexical.local import LocalTerms
from hybrid_retriever.lexical.postings import Postings
from hybrid_retriever.lexical.term_index import titled
from hybrid_retriever.support.arrays import TIES, Array, Growable, hash_text, tiebreak
from hybrid_retriever.support.background import side_by_side
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.support.row_ids import RowIds
from hybrid_retriever.text.fields import Indexer, source_term
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.results import Ranking

type Fetch = Callable[[Sequence[str]], dict[str, Document]]
# Raise this when the saved arrays change. They are then built again from the store.
LAYOUT = 6
# From this many rows on, the vector scan is long enough to be worth a second thread.
_PARALLEL_ROWS = 8_000


class Snapshot:
    """The postings, vectors and filter columns of all documents, by row.

    Rows are only appended and marked dead, and compacted once a third of them are dead.
    """

    def __init__(self, indexer: Indexer, bm25: PostingsBM25 | None = None) -> None:
        self.indexer, self.bm25 = indexer, bm25 or PostingsBM25()
        self.vectors, self.columns = Vectors(), Columns()
        self.ids = RowIds([], np.zeros(0, bool))
        self.digests = Growable(np.zeros(0, np.uint64))
        self.tiebreaks = Growable(np.zeros(0, np.uint32))
        """A hash of each row's id, which orders equal scores."""
        self.sources = Growable(np.zeros(0, np.uint64))
        """The hash of each row's source term, or zero."""
        self._scopes: LRUCache[Filter | None, tuple[LocalTerms, int]] = LRUCache(32)
        """The terms and the version of each filter that was used since the last write."""
        self._scopes_lock = Lock()

    def __len__(self) -> int:
        return self.bm25.living

    def digest(self, id_: str) -> int:
        """The document's digest, or zero if it is not here."""
        return 0 if (row := self.ids.table.get(id_)) is None else int(self.digests.values[row])

    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]:
        """The unit vectors of those documents that are here."""
        rows = self.ids.rows(ids) if len(self.vectors) else []
        held = map(self.ids.by_row.__getitem__, rows)
        return dict(zip(held, self.vectors.of_documents(rows), strict=True))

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
            self.append_metadata(documents)

    def append_metadata(self, documents: Sequence[Document]) -> None:
        """Give the next rows their ids and metadata."""
        ids = [document.id for document in documents]
        self.columns.extend(len(self.ids.by_row), (document.fields for document in documents))
        self.digests.extend(np.array([document.digest for document in documents], np.uint64))
        self.tiebreaks.extend(np.array([tiebreak(id_) for id_ in ids], np.uint32))
        sources = (source_term(document) for document in documents)
        self.sources.extend(np.array([hash_text(s) if s else 0 for s in sources], np.uint64))
        self.ids.extend(ids)

    def remove(self, ids: Iterable[str]) -> None:
        self._scopes.clear()
        self.bm25.remove([self.ids.table.pop(id_) for id_ in ids if id_ in self.ids.table])
        if 3 * len(self) < 2 * len(self.ids.by_row):
            alive = self.bm25.alive.values
            self.vectors = self.vectors.compacted(alive)
            self.columns = self.columns.compacted(alive)
            self.digests = Growable(self.digests.values[alive])
            self.tiebreaks = Growable(self.tiebreaks.values[alive])
            self.sources = Growable(self.sources.values[alive])
            self.ids = RowIds(list(compress(self.ids.by_row, alive.tolist())), alive[alive])
            self.bm25.compact()

    def view(self, where: Filter | None, fetch: Fetch) -> SnapshotView:
        """The documents inside a filter. Its statistics are cached until the next write."""
        with self._scopes_lock.held:
            scope = self._scopes.get(where)
        if scope is None:
            size = len(self.ids.by_row)
            mask = None if where is None else self.columns.mask(where, size, self.ids.rows)
            terms = LocalTerms(self.bm25, mask, self.ids, self.tiebreaks.values)
            # The version is the sum of the digests, so other filters' writes do not change it.
            version = 0 if where is None else self.digests.values[terms.mask].sum()
            scope = terms, int(version)
            with self._scopes_lock.held:
                self._scopes[where] = scope
        return SnapshotView(self, where, *scope, fetch)

    def to_arrays(self) -> dict[str, Array]:
        return {
            "ids": np.frombuffer(json.dumps(self.ids.by_row).encode(), np.uint8),
            "digests": self.digests.values,
            "ties": self.tiebreaks.values,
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
        snapshot.ids = RowIds(json.loads(arrays["ids"].tobytes()), alive)
        snapshot.digests, snapshot.tiebreaks = Growable(arrays["digests"]), Growable(arrays["ties"])
        snapshot.sources = Growable(arrays["sources"])
        snapshot.bm25.restore(Postings.from_arrays(arrays), arrays["lengths"], alive)
        snapshot.vectors, snapshot.columns = Vectors(arrays), Columns.from_arrays(arrays)
        return snapshot


class SnapshotView:
    """The `View` of a snapshot, for one read. `fetch` reads documents from the store itself."""

    def __init__(
        self,
        snapshot: Snapshot,
        where: Filter | None,
        terms: LocalTerms,
        version: int,
        fetch: Fetch,
    ) -> None:
        self._snapshot, self._ids, self.indexer = snapshot, snapshot.ids, snapshot.indexer
        self.where, self.terms, self.version, self.fetch = where, terms, version, fetch
        self.size, self.has_words = terms.size, terms.average_length > 0
        self.has_windows = snapshot.vectors.has_windows

    def _rows(self, sample: int | None) -> Array:
        mask, tiebreaks = self.terms.mask, self._snapshot.tiebreaks.values
        if sample and self.size > 8 * sample:
            # A sample is the rows with the lowest tiebreaks. As hashes they are uniform, so a
            # threshold finds a few more than are needed.
            low = tiebreaks < min(2 * (sample + 20) * TIES // self.size, TIES)
            mask = low if mask is None else low & mask
        rows = np.arange(len(tiebreaks)) if mask is None else mask.nonzero()[0]
        if sample is None:
            return rows
        if len(rows) > sample:
            rows = rows[np.argpartition(tiebreaks[rows], sample)[:sample]]
        return rows[np.argsort(tiebreaks[rows])]

    def ids(self, sample: int | None = None) -> list[str]:
        return [self._ids.by_row[row] for row in self._rows(sample).tolist()]

    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]:
        return self._snapshot.unit_vectors(ids)

    def sources(self, ids: Sequence[str]) -> Sources | None:
        keys = self._snapshot.sources.values.take(self._ids.rows(ids)).tolist()
        return sources_of(
            keys, self.size, lambda some: self.terms.doc_freqs_of_hashes(np.array(some, np.uint64))
        )

    def titled(self, names: Sequence[str]) -> dict[str, list[str]]:
        return titled(self.terms, names)

    def sample(self, size: int) -> Array:
        return self._snapshot.vectors.of_documents(self._rows(size).tolist())

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        rows = self._ids.rows(documents) if self.has_windows else []
        found = {self._ids.by_row[row]: self._snapshot.vectors.windows(row) for row in rows}
        return {id_: pair for id_, pair in found.items() if len(pair[0]) > 1}

    def nearest(self, query: Array, depth: int) -> tuple[list[str], Array]:
        vectors, tiebreaks = self._snapshot.vectors, self._snapshot.tiebreaks.values
        rows, scores = vectors.nearest(query, self.terms.mask, depth, tiebreaks)
        return self._ids.of(rows), scores

    def run(self, legs: Mapping[str, Callable[[], Ranking]], embedding: bool) -> list[Ranking]:
        if len(legs) == 2 and (embedding or self.size >= _PARALLEL_ROWS):
            return side_by_side(*legs.values())
        return [leg() for leg in legs.values()]
