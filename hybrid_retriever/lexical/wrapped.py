"""A user's own rank_bm25 object, answered from postings with its scores unchanged."""

from __future__ import annotations

from collections import Counter

import numpy as np
from rank_bm25 import BM25, BM25L, BM25Okapi, BM25Plus

from hybrid_retriever.lexical.bm25 import Collection, PostingsBM25, Scored
from hybrid_retriever.lexical.postings import Gathered
from hybrid_retriever.lexical.query import TermQuery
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

    def _idf(self, query: TermQuery, found: Gathered, collection: Collection) -> list[float]:
        return [self.original.idf.get(term) or 0.0 for term in query.weights]

    def _saturate(self, counts: Array | float, lengths: Array, average: float) -> Array:
        if not isinstance(self.original, BM25L):
            return super()._saturate(counts, lengths, average)
        shifted = (
            counts / (1 - self.b + lengths * np.float64(self.b / average)) + self.original.delta
        )
        return np.asarray(counts * (self.k1 + 1) * shifted / (self.k1 + shifted))

    def _score(self, query: TermQuery, collection: Collection) -> Scored:
        whole = Collection(collection.mask, collection.size, self.avgdl)
        scored = super()._score(query, whole)
        if type(self.original).get_scores.__module__ != BM25.__module__:  # a formula of their own
            terms = [term for term, count in query.weights.items() for _ in range(int(count))]
            scored.scores[:] = self.original.get_scores(terms)
        elif isinstance(self.original, BM25Plus):  # it pays every document, matching or not
            scored.scores[:] += self.original.delta * np.dot(scored.idf, [*query.weights.values()])
        # Rarity outside the scores has to be positive, which Okapi's IDF is not.
        return scored._replace(idf=super()._idf(query, scored.found, collection))

    def _orderable(self, scores: Array, found: Gathered) -> Array:
        order = np.zeros(len(scores))
        order[found.rows] = scores[found.rows] - scores.min(initial=0.0) + 1.0
        return order
