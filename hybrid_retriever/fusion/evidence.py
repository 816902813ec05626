"""RRF in which each vote is as strong as the evidence behind it.

Over a leg's top 150 scores, with mean m, last score z and spread s = hypot(deviation, noise):

    vote = trust * strength * sqrt((top - m) / s) * (score - z) / s * (k + 1) / (k + rank)

Scores are compared only within a leg, so the legs need no common scale.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_number
from hybrid_retriever.types.results import Ranking

# It keeps every listed hit above zero, and in its leg's order where the scores say nothing.
_LEAST_VOTE = 1e-3


@dataclass(frozen=True)
class EvidenceRRF:
    """The default fusion: RRF in which a vote grows with how far its hit stands out in its leg.

    `k` is RRF's rank offset. In a search, the fused vote is then weighed with other features.
    """

    k: float = constants.RANK_OFFSET
    abstain: ClassVar[bool] = True
    exact_first: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number(self.k, "EvidenceRRF's k")

    def votes(self, ranking: Ranking, scores: Array | None) -> Array:
        """One vote for each hit of the ranking."""
        if scores is None:
            return constants.FAIR_VOTE * (self.k + 1) / (self.k + np.arange(1.0, len(ranking) + 1))
        # A ranking lists its exact matches first, whatever they score.
        negated = -scores
        ascending = np.sort(negated) if ranking.exact else negated
        listed = min(len(scores), constants.DEPTH)
        top, last = -float(ascending[0]), -float(ascending[listed - 1])
        noise = constants.DEFAULT_NOISE * abs(top) if ranking.noise is None else ranking.noise
        # A short list is filled with what unrelated documents would score.
        if listed < constants.DEPTH:
            if ranking.background is not None and ranking.background < top:
                last = ranking.background
            else:
                last = 0.0 if last >= 0 else 2 * last - top - noise
        lifts = np.maximum(scores - last, 0.0)
        total = float(lifts.sum())
        variance = float(lifts.dot(lifts)) / constants.DEPTH - (total / constants.DEPTH) ** 2
        spread = math.hypot(math.sqrt(max(variance, 0.0)), noise) or 1.0
        # Where that filling is a guess, only real rivals can show that the top hit stands out.
        rivals = listed if ranking.background is None and listed > 1 else constants.DEPTH
        slope = math.sqrt(max(top - last - total / rivals, 0.0) / spread) / spread
        scale = ranking.trust * ranking.strength * (self.k + 1)
        ahead = ascending.searchsorted(negated)  # Equal scores share a rank.
        votes: Array = (lifts * (slope * scale) + _LEAST_VOTE * scale) / (ahead + (self.k + 1.0))
        return votes

    def score(self, total: float, weight: float) -> float:
        """A hit's summed vote, on a scale from 0 to 1."""
        return total / (total + constants.FAIR_VOTE)
