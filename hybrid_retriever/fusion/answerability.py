"""Judges whether a query has an answer at all, from what the legs have seen together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.model import WEIGHTS, Judges, weighed
from hybrid_retriever.types.evidence import LEADERS, DenseEvidence, LexicalEvidence
from hybrid_retriever.types.results import Ranking

_MOST_WORDS = 20
_MOST_FOCUS = 0.5


class Verdict(NamedTuple):
    judges: Judges
    features: dict[str, float]
    odds: float
    """The log odds of an answer."""
    refuses: bool


def verdict(peers: Sequence[Ranking]) -> Verdict | None:
    """By the legs that make the best case. None if no leg is one that can judge."""
    if not (found := cases(peers)):
        return None
    odds, judges, features = max(
        ((weighed(WEIGHTS["answer"][j], features), j, features) for j, features in found),
        key=lambda case: case[0],
    )
    # Words alone cannot tell a paraphrase from another subject.
    return Verdict(judges, features, odds, odds < 0 and judges != "words" and not is_settled(peers))


def stands_alone(rankings: Sequence[Ranking]) -> bool:
    """Whether a turn that looks like a follow-up finds a clear answer by itself all the same."""
    found = verdict([ranking for ranking in rankings if not ranking.variant])
    return found is not None and found.odds > constants.CLEAR_ODDS


def is_settled(peers: Sequence[Ranking]) -> bool:
    """Whether the query is of a kind that is never refused."""
    return any(
        (peer.lexical and peer.lexical.settles) or (peer.dense and peer.dense.suffices)
        for peer in peers
    )


def cases(peers: Sequence[Ranking]) -> list[tuple[Judges, dict[str, float]]]:
    """The query's features, as each pair of a model and a keyword leg sees them."""
    by_words = [(peer, peer.lexical) for peer in peers if peer.lexical]
    found: list[tuple[Judges, dict[str, float]]] = []
    for model in peers:
        if (nearness := model.dense) and len(model):
            own = _of_model(model, nearness)
            for words, wording in by_words:
                both = own | _of_words(wording) | _of_both(model, nearness, words, wording)
                found.append(("both" if nearness.reads else "words and a weak model", both))
            if not by_words or (nearness.reads and any(w.foreign for _, w in by_words)):
                found.append(("meaning", own))
    return found or [("words", _of_words(wording)) for _, wording in by_words]


def _lift(model: Ranking, nearness: DenseEvidence, rank: int) -> float:
    """A similarity as a share of the way from chance to 1."""
    assert model.scores is not None
    similarity = float(model.scores[min(rank, len(model) - 1)])
    return (similarity - nearness.chance) / max(1 - nearness.chance, 1e-6)


def _of_model(model: Ranking, nearness: DenseEvidence) -> dict[str, float]:
    room, best = max(1 - nearness.chance, 1e-6), _lift(model, nearness, 0)
    last = _lift(model, nearness, constants.DEPTH - 1)
    return {
        "bias": 1.0,
        "best similarity": best,
        # To be near everything is to find nothing.
        "last similarity": last * nearness.growth,
        "nearer the corpus than small talk": nearness.affinity / room,
        "corpus size": nearness.growth,
        "corpus focus": min(nearness.focus / room, _MOST_FOCUS),
    }


def _of_words(wording: LexicalEvidence) -> dict[str, float]:
    # Half of a query is much less than half a match.
    covered, length = wording.coverage**2, math.log(min(max(wording.words, 1), _MOST_WORDS))
    return {
        "bias": 1.0,
        "coverage": covered,
        "coverage of a long query": covered * length,
        "query length": length,
        "missing subjects": wording.missing_share,
    }


def _of_both(
    model: Ranking, nearness: DenseEvidence, words: Ranking, wording: LexicalEvidence
) -> dict[str, float]:
    leaders = words.ids[:LEADERS] if wording.leaders is None else wording.leaders
    ids = model.ids[: constants.DEPTH]
    agreed = next((rank for rank, id_ in enumerate(ids) if id_ in leaders), len(ids))
    return {
        # It shows stray words for what they are.
        "similarity of the best by words": _lift(model, nearness, agreed) * wording.coverage,
        # The more documents there are, the likelier one holds the words by chance.
        "coverage in a large corpus": wording.coverage**2 * nearness.growth,
        # A few texts hold few wordings, so paraphrases that share no word are common there.
        "no word in a tiny corpus": (1 - nearness.growth) * (1 - math.sqrt(wording.coverage)),
    }
