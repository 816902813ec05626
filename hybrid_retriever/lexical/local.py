"""The `TermIndex` of postings that are in this process."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate, islice

import numpy as np

from hybrid_retriever.lexical.bm25 import Scope
from hybrid_retriever.lexical.proximity import word_matches
from hybrid_retriever.lexical.term_index import EXAMINED, Holding, Matches, Scoring
from hybrid_retriever.support.arrays import Array, best_first, hash_texts, leaders, run_starts
from hybrid_retriever.types.evidence import WordMatches


class RowIds:
    """Turns rows into ids and back, for one search.

    It remembers the rows that it has named, so a search needs no table of the whole corpus's ids.
    """

    def __init__(self, ids: Sequence[str], look_up: Callable[[Sequence[str]], list[int]]) -> None:
        self._ids, self._look_up = ids, look_up
        self._named: dict[str, int] = {}

    def of(self, rows: Array) -> list[str]:
        listed = rows.tolist()
        ids = list(map(self._ids.__getitem__, listed))
        self._named.update(zip(ids, listed, strict=True))
        return ids

    def rows(self, ids: Sequence[str]) -> list[int]:
        try:
            return list(map(self._named.__getitem__, ids))
        except KeyError:
            return self._look_up(ids)


class LocalTerms:
    """`ids` names the rows, and `ties` orders those with equal scores."""

    def __init__(self, scope: Scope, ids: RowIds, ties: Array) -> None:
        self.scope, self.size, self.ids, self.ties = scope, scope.size, ids, ties

    @property
    def languages(self) -> dict[str, int]:
        return self.scope.languages

    def look_up(self, terms: Sequence[str], followers: Mapping[int, int]) -> _Lookup:
        return _Lookup(self, terms, followers)

    def frequencies(self, terms: Sequence[str]) -> list[int]:
        return self.scope.frequencies(hash_texts(terms)) if terms else []

    def holders(self, terms: Sequence[str]) -> list[list[str]]:
        found = self.scope.gather(terms)
        ids = iter(self.ids.of(found.rows))
        return [list(islice(ids, count)) for count in found.frequencies]

    def containing(self, fragment: str) -> list[str]:
        return self.scope.bm25.postings.vocabulary.containing(fragment)


class _Lookup:
    def __init__(
        self, index: LocalTerms, terms: Sequence[str], followers: Mapping[int, int]
    ) -> None:
        self._index, self._terms, self._followers = index, terms, followers
        self._bm25, self._found = index.scope.bm25, index.scope.gather(terms)
        self.frequencies = self._found.frequencies

    def best(self, scoring: Scoring, depth: int, also: Sequence[Holding]) -> Matches:
        index, found = self._index, self._found
        scores = self._bm25.score(self._terms, found, self._followers, scoring, index.scope)
        order = self._bm25.orderable(scores, found)
        rows = self._ranked(leaders(order, depth, above=0.0), order, depth)
        # A list that is not full already has every document with any of the terms.
        for holding in also if len(rows) >= depth else ():
            holders = self._holders(holding)
            if len(more := holders[order.take(holders) <= order[rows[depth - 1]]]):
                more = more[~np.isin(more, rows)]
                more = self._ranked(more.take(leaders(order.take(more), depth)), order, depth)
                rows = self._ranked(np.concatenate([rows, more]), order, len(order))
        return Matches(index.ids.of(rows), scores.take(rows), self._held(rows, also))

    def matches(self, ids: Sequence[str], shares: Array) -> WordMatches:
        rows = np.array(self._index.ids.rows(ids), np.int64)
        return word_matches(self._found, shares, rows, self._bm25.lengths.values.take(rows))

    def _held(self, rows: Array, also: Sequence[Holding]) -> Array:
        width = len(self._terms)
        if not len(rows):
            return np.zeros((0, width), bool)
        _, held = self._found.locate(rows[:EXAMINED], np.arange(width))
        if not also:
            return held
        named = np.array([term for holding in also for group in holding for term in group])
        later = np.zeros((len(rows) - len(held), width), bool)
        _, later[:, named] = self._found.locate(rows[EXAMINED:], named)
        return np.concatenate([held, later])

    def _ranked(self, rows: Array, order: Array, depth: int) -> Array:
        return rows.take(best_first(order.take(rows), self._index.ties.take(rows), depth))

    def _holders(self, holding: Holding) -> Array:
        rows, ends = self._found.rows, [0, *accumulate(self.frequencies)]
        groups = ([rows[ends[at] : ends[at + 1]] for at in group] for group in holding)
        return reduce(partial(np.intersect1d, assume_unique=True), map(_union, groups))


def _union(runs: list[Array]) -> Array:
    """The distinct rows of several ascending runs."""
    rows = np.sort(np.concatenate(runs), kind="stable")
    distinct: Array = rows.take(run_starts(rows))
    return distinct
