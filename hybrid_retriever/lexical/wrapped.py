"""A user's own rank_bm25 object, answered from postings with its scores unchanged."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike
from rank_bm25 import BM25, BM25L, BM25Okapi, BM25Plus

from hybrid_retriever.lexical.bm25 import PostingsBM25
from hybrid_retriever.lexical.postings import Gathered
from hybrid_retriever.lexical.term_index import Scoring
from hybrid_retriever.support.arrays import Array


class WrappedBM25(PostingsBM25):
    """`BM25Okapi`, `BM25L` or `BM25Plus` as it stands now. It keeps their IDF under any filter."""

    def __init__(self, original: BM25) -> None:
        if not isinstance(original, BM25Okapi | BM25L | BM25Plus):
            raise TypeError(
                f"Expected a BM25Okapi, BM25L or BM25Plus, not {type(original).__name__}."
            )
        corpus = [list(Counter(counts).elements()) for counts in original.doc_freqs]
        super().__init__(corpus, k1=original.k1, b=original.b)
        self.original = original

    def _saturate(self, counts: Array | float, lengths: Array, average: float) -> Array:
        if not isinstance(self.original, BM25L):
            return super()._saturate(counts, lengths, average)
        shifted = counts / (1 - self.b + lengths * (self.b / average)) + self.original.delta
        return np.asarray(counts * (self.k1 + 1) * shifted / (self.k1 + shifted))

    def score(
        self,
        terms: Sequence[str],
        found: Gathered,
        followers: Mapping[int, int],
        scoring: Scoring,
        size: int,
        average_length: float,
        dtype: DTypeLike = np.float64,
    ) -> Array:
        if type(self.original).get_scores.__module__ != BM25.__module__:  # It is a subclass's own.
            counted = zip(terms, scoring.weights, strict=True)
            repeated = [term for term, count in counted for _ in range(int(count))]
            return np.asarray(self.original.get_scores(repeated), np.float64)
        theirs = Scoring(scoring.weights, [self.original.idf.get(term) or 0.0 for term in terms])
        scores = super().score(terms, found, {}, theirs, self.living, self.avgdl, dtype)
        if isinstance(self.original, BM25Plus):  # It adds delta to documents without the term too.
            scores += self.original.delta * np.dot(theirs.idfs, theirs.weights)
        return scores

    def orderable(self, scores: Array, found: Gathered) -> Array:
        order = np.zeros(len(scores))
        order[found.rows] = scores[found.rows] - scores.min(initial=0.0) + 1.0
        return order
