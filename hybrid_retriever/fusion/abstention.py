"""Who may vote: a hit needs signal, a leg needs a hit, and the query needs an answer."""

from collections.abc import Sequence

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.answerability import Verdict
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.results import Ranking


def signal_count(ranking: Ranking, scores: Array | None) -> int:
    """How many hits, from the top, lie above the leg's floor."""
    if scores is None or ranking.floor is None:
        return len(ranking)
    if len(scores) and ranking.floor == 0 and not ranking.dense and scores.max() < 0:
        return len(ranking)  # logits and negated distances have no zero that means anything
    above = (scores > ranking.floor).nonzero()[0]
    return int(above[-1]) + 1 if len(above) else 0


def silence(
    ranking: Ranking, scores: Array | None, peers: Sequence[Ranking], verdict: Verdict | None
) -> str | None:
    """Why this leg casts no vote, or None.

    `peers` are the legs that were asked the same query, and `verdict` is on that query.
    """
    if not signal_count(ranking, scores):
        return ranking.reason or ("no hit has any signal" if len(ranking) else "it found nothing")
    is_judged = bool(ranking.lexical or ranking.dense)
    if verdict and verdict.refuses and is_judged:
        return ranking.reason or "its best hit is too weak"
    others = [peer for peer in peers if peer is not ranking]
    if ranking.trust < constants.LEAST_TRUST and any(
        peer.lexical and peer.lexical.coverage > 1 / 3 for peer in others
    ):
        return "the model cannot tell this corpus's documents apart"
    unproven = not is_judged and not ranking.exact and ranking.background is None
    if unproven and scores is not None and len(scores) > 1 and not np.ptp(scores):
        differ = any(p.scores is not None and len(p) and np.ptp(p.scores) for p in others)
        return "it gives every hit the same score" if differ else None
    return None


def leaning(ranking: Ranking, peers: Sequence[Ranking]) -> float:
    """How many times as much a calibrated model counts as this leg, if this one matches words.

    Words lead, unless the model has earned more on this corpus, or no document has most of them,
    which marks a paraphrase.
    """
    if ranking.lexical is None or not ranking.lexical.matches:
        return 1.0
    missing = constants.PARAPHRASE_LEAN * (1 - ranking.lexical.coverage)
    # A name in a short query lowers the coverage, but does not make it a paraphrase.
    if ranking.mentions and ranking.lexical.words <= constants.SHORT_QUERY_WORDS:
        missing = 0.0
    leans = [
        constants.EARNED_LEAN * near.earned + missing * model.trust * near.reads
        for model in peers
        if (near := model.dense) and near.earned is not None and len(model)
    ]
    return constants.LEAST_LEAN + max(leans) if leans else 1.0
