"""The dense leg: nearest neighbours, and what their similarities are worth, as a `Ranking`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

from hybrid_retriever.dense.calibration import Calibration
from hybrid_retriever.dense.vectors import VectorIndex
from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking


@dataclass
class DenseLeg:
    """Similarities are judged by the user's `min_similarity`, else by the calibration."""

    NAME: ClassVar[str] = "dense"
    index: VectorIndex
    calibration: Calibration | None = None
    min_similarity: float | None = None

    def rank(self, query: Variant, depth: int) -> Ranking:
        if query.vector is None:
            return Ranking(self.NAME, reason="there is no embedder for this query")
        ids, scores = self.index.nearest(query.vector, depth)
        if not ids:
            return Ranking(self.NAME, reason="no document passes the filter", evidence=0.0)
        if self.min_similarity is not None:
            return self._floored(ids, scores, self.min_similarity)
        if self.calibration is None:  # of an unknown model we know only that zero means unrelated
            return Ranking(self.NAME, ids, scores, "no similarity is above zero", background=0.0)
        return self._calibrated(ids, scores, self.calibration, query.text)

    def _calibrated(
        self, ids: list[str], scores: Array, calibration: Calibration, text: str
    ) -> Ranking:
        levels, trust = calibration.levels_in(self.index), calibration.trust
        growth = min(1.0, math.log10(max(self.index.size, 1)) / 3)
        margin = constants.SMALL_MARGIN + (constants.LARGE_MARGIN - constants.SMALL_MARGIN) * growth
        if len(text.split()) == 1 and len(text.encode()) <= 24:
            margin *= constants.ONE_WORD_MARGIN
        proof = min(1.0, math.log(self.index.size + 1, constants.PROVING_SIZE))
        room = max(1 - levels.chance, 1e-6)
        best = float(scores[0])
        lift = max(best - levels.chance, 0.0) / room
        convincing = levels.chance + margin * room
        return Ranking(
            self.NAME,
            ids,
            scores,
            reason=(
                f"its best similarity, {best:.3f}, is under {convincing:.3f}; "
                f"unrelated queries reach {levels.chance:.3f} here"
            ),
            floor=levels.chance + constants.HIT_SHARE * margin * room,
            background=levels.chance,
            noise=constants.DENSE_NOISE * levels.spread,
            trust=trust,
            earned=calibration.earned and calibration.earned * proof,
            strength=math.sqrt(max(lift, 0.01) / constants.FULL_MARGIN),
            evidence=max(lift / margin, constants.NEUTRAL_EVIDENCE * (1 - trust)),
            convincing=convincing,
        )

    def _floored(self, ids: list[str], scores: Array, least: float) -> Ranking:
        return Ranking(
            self.NAME,
            ids,
            scores,
            reason=f"its best similarity, {scores[0]:.3f}, is under min_similarity={least:g}",
            floor=math.nextafter(least, -math.inf),
            background=0.0,
            evidence=1.0 if float(scores[0]) >= least else constants.NEUTRAL_EVIDENCE,
            convincing=least,
        )
