"""Who may vote, and how much: a hit needs signal, a leg needs a hit, and the query an answer."""

from collections.abc import Sequence

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.answerability import Answerability
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.results import Ranking


def signal_count(ranking: Ranking, scores: Array | None) -> int:
    """How many hits, from the top, lie above the leg's floor."""
    if scores is None or ranking.floor is None or not len(scores) or scores[-1] > ranking.floor:
        return len(ranking)
    if ranking.floor == 0 and not ranking.dense and scores.max() < 0:
        return len(ranking)  # Logits and negated distances have no zero that means anything.
    above = (scores > ranking.floor).nonzero()[0]
    return int(above[-1]) + 1 if len(above) else 0


def reason_to_abstain(
    ranking: Ranking, count: int, legs: Sequence[Ranking], answerability: Answerability | None
) -> str | None:
    """Why a leg with `count` hits above its floor casts no vote, or None if it votes.

    `legs` are those that were asked the same query, and `answerability` is that query's.
    """
    if not count:
        return ranking.reason or ("no hit has any signal" if len(ranking) else "it found nothing")
    has_evidence = bool(ranking.lexical or ranking.dense)
    if answerability and answerability.refuses and has_evidence:
        return ranking.reason or "its best hit is too weak"
    others = [leg for leg in legs if leg is not ranking]
    if ranking.trust < constants.LEAST_TRUST and any(
        leg.lexical and leg.lexical.coverage > 1 / 3 for leg in others
    ):
        return "the model cannot tell this corpus's documents apart"
    is_unproven = not has_evidence and not ranking.exact and ranking.background is None
    if is_unproven and ranking.scores is not None and count > 1 and not np.ptp(ranking.scores):
        differ = any(leg.scores is not None and len(leg) and np.ptp(leg.scores) for leg in others)
        return "it gives every hit the same score" if differ else None
    return None


def lexical_discount(ranking: Ranking, legs: Sequence[Ranking]) -> float:
    """What a lexical leg's votes are divided by, beside a calibrated model. It is 1 for other legs.

    Words lead, unless the model has proved itself on this corpus, or no document has most of the
    words, which marks a paraphrase.
    """
    if ranking.lexical is None or not ranking.lexical.matches:
        return 1.0
    uncovered = constants.PARAPHRASE_DISCOUNT * (1 - ranking.lexical.coverage)
    # A name in a short query lowers the coverage, but does not make it a paraphrase.
    if ranking.mentions and ranking.lexical.words <= constants.SHORT_QUERY_WORDS:
        uncovered = 0.0
    discounts = [
        constants.EARNED_DISCOUNT * dense.earned + uncovered * model.trust * dense.is_reliable
        for model in legs
        if (dense := model.dense) and dense.earned is not None and model.ids
    ]
    return constants.LEAST_DISCOUNT + max(discounts) if discounts else 1.0
