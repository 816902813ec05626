"""Maximal Marginal Relevance (Carbonell and Goldstein 1998), on the stored vectors.

The next hit is the one with the highest (1 - diversity) * relevance - diversity * redundancy.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from hybrid_retriever.stages.base import Corpus, Stage, noted, vote_of
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_count, check_number
from hybrid_retriever.types.results import Hit

_COMPARED = 200


def _overlap(similarities: Array, least: float) -> Array:
    """Rescales similarities to redundancy. Squaring spares hits that only share a subject."""
    return np.asarray((np.maximum(similarities - least, 0) / (1 - least)) ** 2)


class MMR(Stage):
    """Keeps near-duplicates from filling the top hits, by Maximal Marginal Relevance.

    Hits that hold the query's identifier stay first.

    Args:
        diversity: From 0, which keeps the order, to 1, which ignores relevance.
        candidates: How many hits to choose among.
    """

    def __init__(self, diversity: float = 0.5, candidates: int = 40) -> None:
        self.diversity = check_number(diversity, "diversity", high=1)
        self._candidates = check_count(candidates, "candidates")

    def candidates(self, k: int) -> int:
        return max(self._candidates, 2 * k)

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        if len(hits) < 3:
            return hits
        vectors = corpus.vectors(hits)
        # Models differ in how alike unrelated texts look, so the least alike pair counts as zero.
        compared = vectors[:_COMPARED]
        pairs = np.einsum("ik,jk->ij", compared, compared)
        least = min(float(pairs.min()), 0.8)
        known = _overlap(pairs, least) if len(hits) <= _COMPARED else None
        log_votes = np.log([vote_of(hit.score) for hit in hits])
        # The divisor is at least 1, so that small differences between equal hits stay small.
        relevance = (log_votes - log_votes.max()) / max(float(np.ptp(log_votes)), 1.0)
        merit = (1 - self.diversity) * relevance + 1e6 * np.array([hit.exact for hit in hits])
        redundancy = np.zeros(len(hits))
        chosen: list[Hit] = []
        for place in range(min(len(hits), max(k, self._candidates))):
            at = int((merit - self.diversity * redundancy).argmax())
            note = f"MMR: rank {at + 1} to {place + 1}, redundancy {redundancy[at]:.2f}"
            chosen.append(noted(hits[at], note))
            merit[at] = -np.inf
            overlap = _overlap(vectors @ vectors[at], least) if known is None else known[at]
            np.maximum(redundancy, overlap, out=redundancy)
        return [*chosen, *compress(hits, np.isfinite(merit))]
