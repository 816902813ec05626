"""The dense leg: nearest neighbours, and what their similarities are worth, as a `Ranking`."""

import math
from collections.abc import Sequence

from hybrid_retriever.dense.calibration import Calibration, Levels
from hybrid_retriever.dense.vectors import VectorIndex
from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.evidence import DenseEvidence
from hybrid_retriever.types.legs import DENSE, Variant
from hybrid_retriever.types.results import Ranking

UNCALIBRATED = "the model's similarities are not calibrated yet, so it refuses nothing"


def rank(
    index: VectorIndex, calibration: Calibration | None, query: Variant, depth: int
) -> Ranking:
    """The `depth` nearest documents. Without a calibration the leg cannot judge them."""
    if query.vector is None:
        return Ranking(DENSE, reason="there is no embedder for this query")
    ids, scores = index.nearest(query.vector, depth)
    if not ids:
        return Ranking(DENSE, reason="no document passes the filter")
    if calibration is None:  # All that is known of the model is that zero means unrelated.
        return Ranking(DENSE, ids, scores, "no similarity is above zero", background=0.0)
    levels = calibration.levels_in(index)
    return calibrated(query.text, query.vector, ids, scores, calibration, levels, index.size)


def calibrated(
    text: str,
    vector: Array,
    ids: Sequence[str],
    scores: Array,
    calibration: Calibration,
    levels: Levels,
    size: int,
) -> Ranking:
    """A ranking of cosine similarities, with what they are worth among `size` such documents."""
    trust, log_size = calibration.trust, min(1.0, math.log(max(size, 1), constants.LARGE_SIZE))
    margin = constants.SMALL_MARGIN + (constants.LARGE_MARGIN - constants.SMALL_MARGIN) * log_size
    if is_lone_word := len(text.split()) == 1 and len(text.encode()) <= 24:
        margin *= constants.ONE_WORD_MARGIN
    proof = min(1.0, math.log(size + 1, constants.PROVING_SIZE))
    headroom = max(1 - levels.chance, 1e-6)
    best = float(scores[0])
    lift = max(best - levels.chance, 0.0) / headroom
    evidence = DenseEvidence(
        levels.chance,
        headroom,
        levels.chance + margin * headroom,
        float(levels.direction.dot(vector)) - levels.usual_offset,
        log_size,
        levels.focus,
        is_reliable=calibration.understands and trust >= constants.RELIABLE_TRUST,
        is_conclusive=is_lone_word and lift >= margin,
        earned=(calibration.earned or 0.0) * proof if calibration.is_measured else None,
    )
    return Ranking(
        DENSE,
        ids,
        scores,
        reason=(
            f"the best similarity is only {best:.3f}, "
            f"and unrelated queries reach {levels.chance:.3f} here"
        ),
        floor=levels.chance + constants.HIT_SHARE * margin * headroom,
        background=levels.chance,
        noise=constants.DENSE_NOISE * levels.spread,
        trust=trust,
        strength=math.sqrt(max(lift, 0.01) / constants.FULL_MARGIN),
        dense=evidence,
    )
