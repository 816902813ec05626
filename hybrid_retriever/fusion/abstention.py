"""Who may vote: a hit needs signal, a leg needs a hit, and the query needs an answer.

log odds of an answer = the sum of weight * feature, over the query's features
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.model import WEIGHTS, Judges, weighted_sum
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.evidence import LEADERS, DenseEvidence, LexicalEvidence
from hybrid_retriever.types.results import Ranking

# Two features are capped, so that an extreme value cannot decide alone.
_MOST_WORDS = 20
_MOST_FOCUS = 0.5


class Answerability(NamedTuple):
    """Whether a query has an answer, and the features that say so."""

    judges: Judges
    features: dict[str, float]
    odds: float
    """The log odds of an answer."""
    is_conclusive: bool
    """Whether the query is of a kind that is never refused."""

    @property
    def refuses(self) -> bool:
        # Words alone cannot tell a paraphrase from another subject.
        return self.odds < 0 and self.judges != "words" and not self.is_conclusive


def judge(legs: Sequence[Ranking]) -> Answerability | None:
    """Decide whether the query has an answer, by the pair of legs that makes the best case.

    Return None if no leg has evidence to judge by.
    """
    conclusive = any(
        (r.lexical and r.lexical.is_conclusive) or (r.dense and r.dense.is_conclusive) for r in legs
    )
    best = None
    for judges, features in cases(legs):
        odds = weighted_sum(WEIGHTS["answer"][judges], features)
        if best is None or odds > best.odds:
            best = Answerability(judges, features, odds, conclusive)
    return best


def stands_alone(rankings: Sequence[Ranking]) -> bool:
    """Whether a turn that looks like a follow-up finds a clear answer without its history."""
    found = judge([ranking for ranking in rankings if not ranking.variant])
    return found is not None and found.odds > constants.CLEAR_ODDS


def cases(legs: Sequence[Ranking]) -> list[tuple[Judges, dict[str, float]]]:
    """The query's features, as each pair of a dense and a lexical leg sees them."""
    by_words = [(leg, leg.lexical) for leg in legs if leg.lexical]
    found: list[tuple[Judges, dict[str, float]]] = []
    for model in legs:
        if (dense := model.dense) and model.ids:
            own = _of_model(model, dense)
            for words, lexical in by_words:
                both = own | _of_words(lexical) | _of_both(model, dense, words, lexical)
                found.append(("both" if dense.is_reliable else "words and a weak model", both))
            if not by_words or (dense.is_reliable and any(w.foreign for _, w in by_words)):
                found.append(("meaning", own))
    return found or [("words", _of_words(lexical)) for _, lexical in by_words]


def _lift(model: Ranking, dense: DenseEvidence, rank: int) -> float:
    """The similarity at this rank, as a share of the way from chance to 1."""
    assert model.scores is not None
    return (float(model.scores[min(rank, len(model.ids) - 1)]) - dense.chance) / dense.headroom


def _of_model(model: Ranking, dense: DenseEvidence) -> dict[str, float]:
    return {
        "bias": 1.0,
        "best similarity": _lift(model, dense, 0),
        # A query that is near every document has found nothing in particular.
        "last similarity": _lift(model, dense, constants.DEPTH - 1) * dense.size,
        "nearer the corpus than small talk": dense.affinity / dense.headroom,
        "corpus size": dense.size,
        "corpus focus": min(dense.focus / dense.headroom, _MOST_FOCUS),
    }


def _of_words(lexical: LexicalEvidence) -> dict[str, float]:
    # Coverage is squared, as half of a query is much less than half a match.
    covered, length = lexical.coverage**2, math.log(min(max(lexical.words, 1), _MOST_WORDS))
    return {
        "bias": 1.0,
        "coverage": covered,
        "coverage of a long query": covered * length,
        "query length": length,
        "missing subjects": lexical.missing_share,
    }


def _of_both(
    model: Ranking, dense: DenseEvidence, words: Ranking, lexical: LexicalEvidence
) -> dict[str, float]:
    leaders = set(words.ids[:LEADERS] if lexical.leaders is None else lexical.leaders)
    ids = model.ids[: constants.DEPTH]
    agreed = min(map(ids.index, leaders.intersection(ids)), default=len(ids))
    return {
        # If the best documents by words are not similar to the query, the words match by chance.
        "similarity of the best by words": _lift(model, dense, agreed) * lexical.coverage,
        # The more documents there are, the likelier one holds the words by chance.
        "coverage in a large corpus": lexical.coverage**2 * dense.size,
        # A few texts hold few wordings, so paraphrases that share no word are common there.
        "no word in a tiny corpus": (1 - dense.size) * (1 - math.sqrt(lexical.coverage)),
    }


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
