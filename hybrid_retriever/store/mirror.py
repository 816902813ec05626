"""What searching needs of the record, as arrays in memory: postings, vectors, filter columns."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from hybrid_retriever.dense.vectors import Vectors
from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.columns import Column, Columns
from hybrid_retriever.lexical.bm25 import PostingsBM25, Rows
from hybrid_retriever.lexical.local import LocalTerms
from hybrid_retriever.lexical.postings import Postings
from hybrid_retriever.store import values
from hybrid_retriever.store.base import Scope
from hybrid_retriever.support.arrays import Array, Growable, tiebreak
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.types.documents import Document

_CACHED_SCOPES = 32


@dataclass(frozen=True)
class RowScope(Scope):
    rows: Rows
    terms: LocalTerms


class Mirror:
    """Rows are only appended and marked dead, and compacted once a third of them are dead."""

    def __init__(self, analyzer: AnyAnalyzer, bm25: PostingsBM25 | None = None) -> None:
        self.analyzer = analyzer
        self.bm25 = bm25 or PostingsBM25()
        self.vectors = Vectors()
        self.columns = Columns()
        self.ids: list[str] = []
        self.row_of: dict[str, int] = {}
        self.digests = Growable(np.zeros(0, np.uint64))
        self.ties = Growable(np.zeros(0, np.uint32))
        self._scopes: dict[str, RowScope] = {}

    def __len__(self) -> int:
        return len(self.row_of)

    def digest(self, id_: str) -> int | None:
        row = self.row_of.get(id_)
        return None if row is None else int(self.digests.values[row])

    def put(
        self, documents: Sequence[Document], vectors: Array, terms: Sequence[list[str]]
    ) -> None:
        if documents:
            self.remove(document.id for document in documents)
            self.bm25.add(terms)
            self.vectors.extend(vectors)
            self.enrol(documents)

    def enrol(self, documents: Sequence[Document]) -> None:
        """Give the next rows their ids and metadata."""
        ids = [document.id for document in documents]
        self.columns.extend(len(self.ids), (document.fields for document in documents))
        self.digests.extend(np.array([document.digest for document in documents], np.uint64))
        self.ties.extend(np.array([tiebreak(id_) for id_ in ids], np.uint32))
        self.row_of.update((id_, row) for row, id_ in enumerate(ids, len(self.ids)))
        self.ids += ids

    def remove(self, ids: Iterable[str]) -> None:
        self._scopes.clear()
        self.bm25.remove([self.row_of.pop(id_) for id_ in ids if id_ in self.row_of])
        if 3 * len(self) < 2 * len(self.ids):
            alive = self.bm25.alive.values
            self.vectors, self.columns = (
                self.vectors.compacted(alive),
                self.columns.compacted(alive),
            )
            self.digests = Growable(self.digests.values[alive])
            self.ties = Growable(self.ties.values[alive])
            self.ids = list(compress(self.ids, alive.tolist()))
            self.row_of = {id_: row for row, id_ in enumerate(self.ids)}
            self.bm25.compact()

    def scope(self, where: Filter | None) -> RowScope:
        key = repr(where)
        if (scope := self._scopes.get(key)) is None:
            mask = None if where is None else self.columns.mask(where, len(self.ids), self.row_of)
            rows = self.bm25.rows(mask)
            if len(self._scopes) >= _CACHED_SCOPES:
                self._scopes.clear()
            scope = self._scopes[key] = RowScope(
                where,
                key,
                rows.size,
                rows.average_length > 0,
                rows,
                LocalTerms(self.bm25, rows, self.ids, self.ties.values),
            )
        return scope

    def rows(self, scope: RowScope, limit: int | None = None) -> Array:
        """The scope's rows, or a sample of them that depends only on their ids."""
        mask = scope.rows.mask
        rows = np.arange(len(self.ids)) if mask is None else mask.nonzero()[0]
        if limit is None:
            return rows
        if len(rows) > limit:
            rows = rows[np.argpartition(self.ties.values[rows], limit)[:limit]]
        return rows[np.argsort(self.ties.values[rows])]

    def named(self, rows: Array) -> list[str]:
        return [self.ids[row] for row in rows.tolist()]

    def nearest(self, query: Array, scope: RowScope, depth: int) -> tuple[list[str], Array]:
        rows, scores = self.vectors.nearest(
            query, scope.rows.mask, scope.size, depth, self.ties.values
        )
        return self.named(rows), scores

    def to_arrays(self) -> dict[str, Array]:
        columns = self.columns.columns
        listed = {
            "ids": self.ids,
            "columns": {
                key: [
                    v if type(v) is str else values.Encoder().encode(v, key) for v in column.values
                ]
                for key, column in columns.items()
            },
        }
        return {
            "listed": np.frombuffer(json.dumps(listed).encode(), np.uint8),
            "digests": self.digests.values,
            "ties": self.ties.values,
            "lengths": self.bm25.lengths.values,
            "alive": self.bm25.alive.values,
            **{f"column_{at}": column.entries.values for at, column in enumerate(columns.values())},
            **self.bm25.postings.to_arrays(),
            **self.vectors.to_arrays(),
        }

    @classmethod
    def from_arrays(cls, analyzer: AnyAnalyzer, arrays: Mapping[str, Array]) -> Mirror:
        mirror = cls(analyzer)
        listed = json.loads(arrays["listed"].tobytes())
        mirror.ids = listed["ids"]
        alive = arrays["alive"]
        mirror.row_of = dict(
            compress(zip(mirror.ids, range(len(alive)), strict=True), alive.tolist())
        )
        mirror.digests, mirror.ties = Growable(arrays["digests"]), Growable(arrays["ties"])
        mirror.bm25.restore(Postings.from_arrays(arrays), arrays["lengths"], alive)
        mirror.vectors = Vectors(arrays)
        for at, (key, encoded) in enumerate(listed["columns"].items()):
            mirror.columns.columns[key] = Column(values.decode(encoded), arrays[f"column_{at}"])
        return mirror
