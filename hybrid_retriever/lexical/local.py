"""The `TermIndex` of postings that are in this process."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import accumulate, islice

import numpy as np

from hybrid_retriever.lexical.bm25 import PostingsBM25, Rows
from hybrid_retriever.lexical.postings import ROW_BITS
from hybrid_retriever.lexical.proximity import word_matches
from hybrid_retriever.lexical.query import EXAMINED, Holding, Matches, Scoring
from hybrid_retriever.support.arrays import Array, best_first, hash_texts, leaders, run_starts
from hybrid_retriever.text import languages
from hybrid_retriever.text.terms import language_term
from hybrid_retriever.types.evidence import WordMatches


class LocalTerms:
    """`ids` names each of the BM25 object's rows, and `ties` orders equal scores."""

    def __init__(
        self,
        bm25: PostingsBM25,
        rows: Rows,
        ids: Sequence[str],
        ties: Array,
        rows_of: Callable[[Sequence[str]], list[int]],
    ) -> None:
        self.bm25, self.rows, self.ids, self.ties = bm25, rows, ids, ties
        self.size, self.rows_of = rows.size, rows_of

    @cached_property
    def languages(self) -> dict[str, int]:
        codes, hashes = _other_languages()
        counts = zip(codes, self.hash_frequencies(hashes), strict=True)
        if found := {code: count for code, count in counts if count}:
            [found["en"]] = self.frequencies([language_term("en")])
        return found

    def look_up(self, terms: Sequence[str], followers: Mapping[int, int]) -> _Lookup:
        return _Lookup(self, terms, followers)

    def frequencies(self, terms: Sequence[str]) -> list[int]:
        return self.hash_frequencies(hash_texts(terms)) if terms else []

    def hash_frequencies(self, hashes: Array) -> list[int]:
        postings = self.bm25.postings
        counts = postings.counts(hashes)
        if self.rows.mask is not None and len(known := counts.nonzero()[0]):
            counts[known] = postings.gather(hashes[known], self.rows.mask).frequencies
        return list(counts.tolist())

    def holders(self, terms: Sequence[str]) -> list[list[str]]:
        found = self.bm25.gather(terms, self.rows)
        ids = (self.ids[row] for row in found.rows.tolist())
        return [list(islice(ids, count)) for count in found.frequencies]

    def containing(self, fragment: str) -> list[str]:
        return self.bm25.postings.vocabulary.containing(fragment)


@cache
def _other_languages() -> tuple[list[str], Array]:
    codes = [code for code in languages.known() if code != "en"]
    return codes, hash_texts(map(language_term, codes))


class _Lookup:
    def __init__(
        self, index: LocalTerms, terms: Sequence[str], followers: Mapping[int, int]
    ) -> None:
        self._index, self._terms, self._followers = index, terms, followers
        self._found = index.bm25.gather(terms, index.rows)
        self.frequencies = self._found.frequencies

    def best(self, scoring: Scoring, depth: int, also: Sequence[Holding]) -> Matches:
        index, found = self._index, self._found
        scores = index.bm25.score(self._terms, found, self._followers, scoring, index.rows)
        order = index.bm25.orderable(scores, found)
        rows = self._ranked(leaders(order, depth, above=0.0), order, depth)
        # A list that is not full already has every document with any of the terms.
        for holding in also if len(rows) >= depth else ():
            holders = self._holders(holding)
            if len(more := holders[order.take(holders) <= order[rows[depth - 1]]]):
                more = more[~np.isin(more, rows)]
                more = self._ranked(more.take(leaders(order.take(more), depth)), order, depth)
                rows = self._ranked(np.concatenate([rows, more]), order, len(order))
        held = self._held(rows if also else rows[:EXAMINED], len(scores))
        return Matches(list(map(index.ids.__getitem__, rows.tolist())), scores.take(rows), held)

    def matches(self, ids: Sequence[str], shares: Array) -> WordMatches:
        rows = np.array(self._index.rows_of(ids), np.int64)
        return word_matches(self._found, shares, rows, self._index.bm25.lengths.values.take(rows))

    def _held(self, rows: Array, size: int) -> Array:
        found, width = self._found, len(self._terms)
        ends = np.zeros(size, np.int32)
        ends[rows] = np.arange(width, width * (len(rows) + 1), width)
        at = ends.take(found.rows)
        kept = (at > 0).nonzero()[0]
        held = np.zeros((len(rows) + 1, width))
        held.put(at.take(kept) + (found.keys.take(kept) >> ROW_BITS), 1)
        return held[1:]

    def _ranked(self, rows: Array, order: Array, depth: int) -> Array:
        return rows.take(best_first(order.take(rows), self._index.ties.take(rows), depth))

    def _holders(self, holding: Holding) -> Array:
        rows, ends = self._found.rows, [0, *accumulate(self.frequencies)]
        groups = ([rows[ends[at] : ends[at + 1]] for at in group] for group in holding)
        return reduce(partial(np.intersect1d, assume_unique=True), map(_union, groups))


def _union(runs: list[Array]) -> Array:
    """Of rows that ascend in each run."""
    rows = np.sort(np.concatenate(runs), kind="stable")
    distinct: Array = rows.take(run_starts(rows))
    return distinct
