"""RRF in which each vote is as strong as the evidence behind it.

Over a leg's top 150 scores, with mean m, last score z and spread s = hypot(deviation, noise):

    vote = trust * strength * sqrt((top - m) / s) * (score - z) / s * (k + 1) / (k + rank)

Scores are compared only within a leg, so no scales need reconciling.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_number
from hybrid_retriever.types.results import Ranking

# Keeps a leg's own order where its scores say nothing, and every listed hit above zero.
_LEAST_VOTE = 1e-3


@dataclass(frozen=True)
class EvidenceRRF:
    """The default fusion. In a search, its vote is then weighed with other features."""

    k: float = constants.RANK_OFFSET
    abstain: ClassVar[bool] = True
    exact_first: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number(self.k, "EvidenceRRF's k")

    def votes(self, ranking: Ranking, scores: Array | None) -> Array:
        """One for each hit of the ranking."""
        if scores is None:
            return constants.FAIR_VOTE * (self.k + 1) / (self.k + np.arange(1.0, len(ranking) + 1))
        # Holders of an identifier are listed first whatever they score.
        ordered = -np.sort(-scores) if ranking.exact else scores
        head = ordered[: constants.DEPTH]
        top, last = float(head[0]), float(head[-1])
        noise = constants.DEFAULT_NOISE * abs(top) if ranking.noise is None else ranking.noise
        # A short list is filled with what unrelated documents would score.
        if len(head) < constants.DEPTH:
            if ranking.background is not None and ranking.background < top:
                last = ranking.background
            else:
                last = 0.0 if last >= 0 else 2 * last - top - noise
        lifted = np.maximum(head - last, 0.0)
        total = float(lifted.sum())
        variance = float(lifted @ lifted) / constants.DEPTH - (total / constants.DEPTH) ** 2
        spread = math.hypot(math.sqrt(max(variance, 0.0)), noise) or 1.0
        # Where that filling is a guess, only real rivals can show that the top hit stands out.
        rivals = len(head) if ranking.background is None and len(head) > 1 else constants.DEPTH
        slope = math.sqrt(max(top - last - total / rivals, 0.0) / spread) / spread
        ranks = (-ordered).searchsorted(-scores) + 1.0  # equal scores share a rank
        weight = np.maximum(scores - last, 0.0) * slope + _LEAST_VOTE
        scale = ranking.trust * ranking.strength * (self.k + 1)
        return np.asarray(weight * scale / (self.k + ranks))

    def score(self, total: float, weight: float) -> float:
        """A hit's summed vote, on a scale from 0 to 1."""
        return total / (total + constants.FAIR_VOTE)
