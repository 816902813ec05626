"""Who may vote: a hit needs signal, a leg needs a hit, and the legs together need evidence."""

from collections.abc import Sequence

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.results import Ranking


def signal_count(ranking: Ranking, scores: Array | None) -> int:
    """How many hits, from the top, lie above the leg's floor."""
    if scores is None or ranking.floor is None:
        return len(ranking)
    above = (scores > ranking.floor).nonzero()[0]
    return int(above[-1]) + 1 if len(above) else 0


def silence(
    ranking: Ranking, scores: Array | None, peers: Sequence[Ranking], odds: float | None
) -> str | None:
    """Why this leg casts no vote, or None.

    `peers` are the legs that were asked the same query, and `odds` those of its having an answer.
    """
    if not signal_count(ranking, scores):
        return ranking.reason or ("no hit has any signal" if len(ranking) else "it found nothing")
    if odds is None:
        evidence = [peer.evidence for peer in peers]
        weak = len(peers) > 1 and None not in evidence and sum(e or 0.0 for e in evidence) < 1
    else:  # it binds only the legs whose hits it has looked at
        weak = odds < 0 and bool(ranking.wording or ranking.nearness)
    if weak:
        return ranking.reason or "its best hit is too weak"
    others = [peer for peer in peers if peer is not ranking]
    if ranking.trust < constants.LEAST_TRUST and any(
        len(peer) and (peer.evidence or 0) >= 0.5 for peer in others
    ):
        return "the model cannot tell this corpus's documents apart"
    unproven = ranking.evidence is None and not ranking.exact and ranking.background is None
    if unproven and scores is not None and len(scores) > 1 and not np.ptp(scores):
        differ = any(p.scores is not None and len(p) and np.ptp(p.scores) for p in others)
        return "it gives every hit the same score" if differ else None
    return None


def leaning(ranking: Ranking, peers: Sequence[Ranking]) -> float:
    """How many times as much a calibrated model counts as this leg, if this one matches words.

    Words lead, unless the model has earned more on this corpus, or no document has most of them,
    which marks a paraphrase.
    """
    models = [p for p in peers if p.convincing is not None and len(p) and not p.untried]
    if ranking.coverage is None or not models:
        return 1.0
    missing = constants.PARAPHRASE_LEAN * (1 - ranking.coverage)
    leans = (
        constants.EARNED_LEAN * m.earned + missing * m.trust for m in models if m.earned is not None
    )
    return constants.LEAST_LEAN + max(leans, default=0.0)
