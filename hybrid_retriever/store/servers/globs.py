"""Turns `$glob` into a list of the values that it matches.

OpenSearch holds hashes of metadata, so it cannot match a pattern, but it can run a list exactly.
"""

from collections.abc import Callable, Mapping, Sequence

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.tree import (
    And,
    Exists,
    Glob,
    HasId,
    Not,
    OneOf,
    Or,
    Scalar,
    scalar,
)
from hybrid_retriever.store.servers.cluster import Cluster
from hybrid_retriever.store.servers.terms import ids_in, sampling
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.types.documents import Document

# Each search sends the known values. With more, the pattern is applied to the hits instead.
MOST_VALUES = 20_000

type Fetch = Callable[[Sequence[str]], Mapping[str, Document]]


class GlobResolver:
    """Remembers the values that each key has had, and asks only for documents with others."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._values: dict[str, frozenset[Scalar]] = {}

    def resolved(self, where: Filter, fetch: Fetch) -> Filter:
        """Return an equivalent filter in which each glob is a list of values."""
        match where:
            case And(parts) | Or(parts):
                return type(where)(tuple(self.resolved(part, fetch) for part in parts))
            case Not(part):
                return Not(self.resolved(part, fetch))
            case Glob(key) if (values := self._all_values(key, fetch)) is not None:
                return OneOf(key, frozenset(value for value in values if where.test(value[1])))
        return where

    def _all_values(self, key: str, fetch: Fetch) -> frozenset[Scalar] | None:
        known = self._values.get(key, frozenset())
        passed_over: set[str] = set()  # These hold lists, or OpenSearch's copy of them is behind.
        while len(known) + len(passed_over) <= MOST_VALUES:
            seen = Or((OneOf(key, known), HasId(frozenset(passed_over))))
            ids = ids_in(self._cluster.search(sampling(And((Exists(key), Not(seen))), BATCH)))
            if not ids:
                return known
            found = {id_: scalar(document.fields.get(key)) for id_, document in fetch(ids).items()}
            passed_over.update(i for i in ids if found.get(i) is None or found[i] in known)
            known = self._values[key] = known.union(filter(None, found.values()))
        return None
