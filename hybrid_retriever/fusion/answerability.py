"""Judges whether the corpus has an answer to a query, from what the legs have seen together.

log odds of an answer = the sum of weight * feature, over the query's features
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.model import WEIGHTS, Judges, weighed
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
    """By the pair of legs that makes the best case. None if no leg has evidence to judge by."""
    conclusive = any(
        (r.lexical and r.lexical.is_conclusive) or (r.dense and r.dense.is_conclusive) for r in legs
    )
    best = None
    for judges, features in cases(legs):
        odds = weighed(WEIGHTS["answer"][judges], features)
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
