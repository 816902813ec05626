"""BM25 (Robertson and Zaragoza 2009) as a `rank_bm25.BM25` on array postings.

    score = sum over the query's terms of idf * (saturated(tf) + a bonus if the term opens the text)
          + sum over its word pairs that are adjacent in the text of weight * idf * saturated(1)
    saturated(tf) = tf * (k1 + 1) / (tf + k1 * (1 - b + b * length / average length))

`get_scores` is plain BM25, without the bonus and the pairs.
"""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike
from rank_bm25 import BM25

from hybrid_retriever.fusion import constants
from hybrid_retriever.lexical.postings import LEAD_MARK, ROW_BITS, Gathered, Postings
from hybrid_retriever.lexical.term_index import Scoring, idfs
from hybrid_retriever.support.arrays import Array, Growable, hash_texts
from hybrid_retriever.support.checks import check_number
from hybrid_retriever.text.analyzer import Tokenizer


class PostingsBM25(BM25):  # type: ignore[misc]
    """Like `BM25Okapi`, with an IDF that is always positive, and with `add` and `remove`."""

    def __init__(
        self,
        corpus: Iterable[Sequence[str]] = (),
        tokenizer: Tokenizer | None = None,
        k1: float = constants.K1,
        b: float = constants.B,
    ) -> None:
        # The base constructor builds a dict for each document, which is what this class replaces.
        self.tokenizer = tokenizer
        self.k1, self.b = check_number(k1, "k1"), check_number(b, "b", high=1)
        self.restore(Postings(), np.zeros(0, np.float32), np.zeros(0, bool))
        self.add([list(tokenizer(str(text))) for text in corpus] if tokenizer else list(corpus))

    def restore(self, postings: Postings, lengths: Array, alive: Array) -> None:
        """Take over stored arrays."""
        self.postings, self.lengths, self.alive = postings, Growable(lengths), Growable(alive)
        self.living = int(alive.sum())
        self._total_length = int(lengths[alive].sum(dtype=np.float64))

    @property
    def corpus_size(self) -> int:
        """The number of rows. A removed row keeps its place, and scores zero, until `compact`."""
        return len(self.alive.values)

    @property
    def avgdl(self) -> float:
        """The average length of the rows that are not removed."""
        return self._total_length / max(self.living, 1)

    @property
    def doc_len(self) -> list[int]:
        """The length of each row."""
        return list(map(int, self.lengths.values))

    def add(self, documents: Sequence[Sequence[str]]) -> None:
        """Append documents, each given as its terms."""
        lengths = self.postings.add(documents, self.corpus_size)
        self.lengths.extend(lengths)
        self.alive.extend(np.ones(len(lengths), bool))
        self.living += len(lengths)
        self._total_length += int(lengths.sum())

    def remove(self, rows: Iterable[int]) -> None:
        """Take rows out of all scores and statistics."""
        living = [row for row in set(rows) if self.alive.values[row]]
        self.alive.values[living] = False
        self.living -= len(living)
        self._total_length -= int(self.lengths.values[living].sum(dtype=np.float64))

    def compact(self) -> None:
        """Drop the removed rows, and number the rest anew."""
        alive = self.alive.values
        self.restore(self.postings.compacted(alive), self.lengths.values[alive], alive[alive])

    def get_scores(self, query: Sequence[str]) -> Array:
        """One score for each row, for a query given as terms."""
        # Documents that hold nothing but stop words are not a corpus.
        counts, mask = Counter(query), self.alive.values & bool(self.avgdl)
        found = self.postings.gather(hash_texts(counts), mask)
        scoring = Scoring(list(counts.values()), idfs(found.doc_freqs, self.living))
        return self.score(list(counts), found, {}, scoring, self.living, self.avgdl, np.float64)

    def get_batch_scores(self, query: Sequence[str], doc_ids: Sequence[int]) -> list[float]:
        """The scores of these rows alone."""
        return list(self.get_scores(query)[list(doc_ids)].tolist())

    def orderable(self, scores: Array, found: Gathered) -> Array:
        """Scores that are above zero in just the rows that hold a query term."""
        return scores

    def _saturate(self, counts: Array | float, lengths: Array, average: float) -> Array:
        gains: Array = lengths * (self.k1 * self.b / average)
        gains += self.k1 * (1 - self.b)
        gains += counts
        np.divide(counts, gains, out=gains)
        gains *= self.k1 + 1
        return gains

    def score(
        self,
        terms: Sequence[str],
        found: Gathered,
        followers: Mapping[int, int],
        scoring: Scoring,
        size: int,
        average_length: float,
        dtype: DTypeLike = np.float32,
    ) -> Array:
        """@private One score for each row, among `size` documents of this average length.

        In a large corpus, the time goes with the bytes of `dtype`.
        """
        scores = np.zeros(self.corpus_size, dtype)
        if not len(found.rows):
            return scores
        lengths = self.lengths.values.take(found.rows).astype(dtype, copy=False)
        gains = self._saturate(found.term_freqs, lengths, average_length)
        if scoring.lead_weight:
            gains += (found.marks >= LEAD_MARK) * np.float32(scoring.lead_weight)
        weights = list(map(operator.mul, scoring.idfs, scoring.weights, strict=True))
        gains *= found.spread(weights, dtype)
        if followers and len(places := found.adjacent(followers)):
            # A pair is one more term, seen once, with an IDF of its own.
            firsts = found.keys.take(places) >> ROW_BITS
            pairs = idfs(np.bincount(firsts).tolist(), size)
            once = self._saturate(1.0, lengths.take(places), average_length)
            once *= np.array([scoring.pair_weight * idf for idf in pairs], dtype).take(firsts)
            gains[places] += once
        np.add.at(scores, found.rows, gains)
        return scores
