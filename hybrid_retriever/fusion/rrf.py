"""Reciprocal Rank Fusion (Cormack, Clarke and Buettcher 2009): a hit votes 1 / (k + rank)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_number
from hybrid_retriever.types.results import Ranking


@dataclass(frozen=True)
class RRF:
    """Ranks only. Hits without signal cast no vote, unless `abstain=False`: the textbook form."""

    k: float = 60
    abstain: bool = True
    exact_first: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_number(self.k, "RRF's k")

    def votes(self, ranking: Ranking, scores: Array | None) -> Array:
        """One for each hit of the ranking."""
        return (self.k + 1) / (self.k + np.arange(1.0, len(ranking) + 1))

    def score(self, total: float, weight: float) -> float:
        """The share of what a hit ranked first by every voting leg would get."""
        return min(1.0, total / weight)
