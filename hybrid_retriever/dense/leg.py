"""The dense leg: nearest neighbours, and what their similarities are worth, as a `Ranking`."""

from __future__ import annotations

import math

from hybrid_retriever.dense.calibration import Levels
from hybrid_retriever.fusion.abstention import NEUTRAL_EVIDENCE
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.results import Ranking

NAME = "dense"
# A similarity convinces alone when it is this far from chance towards 1. A larger corpus holds
# more near misses, so the margin grows from one document to a thousand.
_SMALL_MARGIN, _LARGE_MARGIN = 0.12, 0.27
# A hit needs this part of the margin to be more than noise.
_HIT_SHARE = 0.4
# Similarities differ by chance by about this share of their spread over unrelated documents.
_NOISE = 0.3
# The nearer the best hit is to a paraphrase, the more the leg weighs; at this margin, fully.
_FULL_MARGIN = 0.45


def calibrated(
    ids: list[str], scores: Array, levels: Levels, trust: float, candidates: int, one_word: bool
) -> Ranking:
    growth = min(1.0, math.log10(max(candidates, 1)) / 3)
    # A lone word is a weaker query, not a less relevant one.
    margin = (_SMALL_MARGIN + (_LARGE_MARGIN - _SMALL_MARGIN) * growth) / (2 if one_word else 1)
    room = max(1 - levels.chance, 1e-6)
    best = float(scores[0])
    lift = max(best - levels.chance, 0.0) / room
    convincing = levels.chance + margin * room
    return Ranking(
        NAME,
        ids,
        scores,
        reason=(
            f"its best similarity, {best:.3f}, is under {convincing:.3f}; "
            f"unrelated queries reach {levels.chance:.3f} here"
        ),
        floor=levels.chance + _HIT_SHARE * margin * room,
        background=levels.chance,
        noise=_NOISE * levels.spread,
        trust=trust,
        strength=math.sqrt(max(lift, 0.01) / _FULL_MARGIN),
        evidence=max(lift / margin, NEUTRAL_EVIDENCE * (1 - trust)),
        convincing=convincing,
    )


def floored(ids: list[str], scores: Array, least: float) -> Ranking:
    """With the user's own floor in place of calibration."""
    return Ranking(
        NAME,
        ids,
        scores,
        reason=f"its best similarity, {scores[0]:.3f}, is under min_similarity={least:g}",
        floor=math.nextafter(least, -math.inf),
        background=0.0,
        evidence=1.0 if float(scores[0]) >= least else NEUTRAL_EVIDENCE,
        convincing=least,
    )


def uncalibrated(ids: list[str], scores: Array) -> Ranking:
    """For vectors of an unknown model, of which we know only that zero means unrelated."""
    return Ranking(NAME, ids, scores, reason="no similarity is above zero", background=0.0)
