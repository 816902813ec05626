"""The `TermIndex` of postings that are in this process."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import accumulate, islice

import numpy as np

from hybrid_retriever.lexical.bm25 import PostingsBM25
from hybrid_retriever.lexical.postings import Gathered
from hybrid_retriever.lexical.proximity import word_matches
from hybrid_retriever.lexical.term_index import EXAMINED, Matches, Requirement, Scoring
from hybrid_retriever.support.arrays import Array, best_first, hash_texts, run_starts, top_positions
from hybrid_retriever.support.row_ids import RowIds
from hybrid_retriever.text import languages
from hybrid_retriever.text.terms import language_term
from hybrid_retriever.types.evidence import WordMatches


class LocalTerms:
    """The postings and statistics of the living rows that `mask` lets through.

    It is valid until the next write. `ids` names the rows, and `tiebreaks` orders equal scores.
    """

    def __init__(
        self, bm25: PostingsBM25, mask: Array | None, ids: RowIds, tiebreaks: Array
    ) -> None:
        self.bm25, self.ids, self.tiebreaks = bm25, ids, tiebreaks
        self.mask, self.size, self.average_length = mask, bm25.living, bm25.avgdl
        if mask is not None:
            self.mask = mask & bm25.alive.values
            self.size = int(np.count_nonzero(self.mask))
            total = np.einsum("i,i", bm25.lengths.values, self.mask, dtype=np.float64)
            self.average_length = float(total) / max(self.size, 1)
        elif bm25.living < bm25.corpus_size:
            self.mask = bm25.alive.values

    @cached_property
    def languages(self) -> dict[str, int]:
        codes, hashes = _other_languages()
        found = {
            code: n for code, n in zip(codes, self.doc_freqs_of_hashes(hashes), strict=True) if n
        }
        if found:
            [found["en"]] = self.doc_freqs([language_term("en")])
        return found

    def look_up(self, terms: Sequence[str], followers: Mapping[int, int]) -> _Lookup:
        return _Lookup(self, terms, followers, self._gather(terms))

    def _gather(self, terms: Sequence[str]) -> Gathered:
        # Documents that hold nothing but stop words are not a corpus.
        mask = self.mask if self.average_length else np.zeros(self.bm25.corpus_size, bool)
        return self.bm25.postings.gather(hash_texts(terms), mask)

    def doc_freqs(self, terms: Sequence[str]) -> list[int]:
        return self.doc_freqs_of_hashes(hash_texts(terms)) if terms else []

    def doc_freqs_of_hashes(self, hashes: Array) -> list[int]:
        counts = self.bm25.postings.doc_freqs(hashes)
        if self.mask is not None and len(known := counts.nonzero()[0]):
            counts[known] = self.bm25.postings.gather(hashes[known], self.mask).doc_freqs
        return list(counts.tolist())

    def holders(self, terms: Sequence[str]) -> list[list[str]]:
        found = self._gather(terms)
        ids = iter(self.ids.of(found.rows))
        return [list(islice(ids, count)) for count in found.doc_freqs]

    def containing(self, fragment: str) -> list[str]:
        return self.bm25.postings.vocabulary.containing(fragment)


@cache
def _other_languages() -> tuple[list[str], Array]:
    codes = [code for code in languages.known() if code != "en"]
    return codes, hash_texts(map(language_term, codes))


class _Lookup:
    """The `Lookup` of one query. It gathers the postings once, for its scores and its features."""

    def __init__(
        self, index: LocalTerms, terms: Sequence[str], followers: Mapping[int, int], found: Gathered
    ) -> None:
        self._index, self._terms, self._followers = index, terms, followers
        self._bm25, self._found, self.doc_freqs = index.bm25, found, found.doc_freqs

    def best(self, scoring: Scoring, depth: int, required: Sequence[Requirement]) -> Matches:
        index, found = self._index, self._found
        scores = self._bm25.score(
            self._terms, found, self._followers, scoring, index.size, index.average_length
        )
        order = self._bm25.orderable(scores, found)
        rows = self._ranked(top_positions(order, depth, above=0.0), order, depth)
        # A list that is not full already has every document with any of the terms.
        for requirement in required if len(rows) >= depth else ():
            holders = self._holders(requirement)
            if len(more := holders[order.take(holders) <= order[rows[depth - 1]]]):
                more = more[~np.isin(more, rows)]
                more = self._ranked(more.take(top_positions(order.take(more), depth)), order, depth)
                rows = self._ranked(np.concatenate([rows, more]), order, len(order))
        return Matches(index.ids.of(rows), scores.take(rows), self._held(rows, required))

    def matches(self, ids: Sequence[str], shares: Array) -> WordMatches:
        rows = np.array(self._index.ids.rows(ids), np.int64)
        return word_matches(self._found, shares, rows, self._bm25.lengths.values.take(rows))

    def _held(self, rows: Array, required: Sequence[Requirement]) -> Array:
        width = len(self._terms)
        if not len(rows):
            return np.zeros((0, width), bool)
        _, held = self._found.locate(rows[:EXAMINED], np.arange(width))
        if not required:
            return held
        named = np.array(
            [term for requirement in required for group in requirement for term in group]
        )
        later = np.zeros((len(rows) - len(held), width), bool)
        _, later[:, named] = self._found.locate(rows[EXAMINED:], named)
        return np.concatenate([held, later])

    def _ranked(self, rows: Array, order: Array, depth: int) -> Array:
        return rows.take(best_first(order.take(rows), self._index.tiebreaks.take(rows), depth))

    def _holders(self, requirement: Requirement) -> Array:
        rows, ends = self._found.rows, [0, *accumulate(self.doc_freqs)]
        groups = ([rows[ends[at] : ends[at + 1]] for at in group] for group in requirement)
        return reduce(partial(np.intersect1d, assume_unique=True), map(_union, groups))


def _union(runs: list[Array]) -> Array:
    """The distinct rows of several ascending runs."""
    rows = np.sort(np.concatenate(runs), kind="stable")
    distinct: Array = rows.take(run_starts(rows))
    return distinct
