"""Judges whether a query has an answer at all, from what the legs have seen together.

The judgement is a logistic regression; `python -m benchmarks.abstention --fit` finds its weights.
"""

import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from hybrid_retriever.fusion import constants
from hybrid_retriever.types.results import Ranking
from hybrid_retriever.types.signs import LEADERS, Nearness

_MOST_WORDS = 20
_MOST_FOCUS = 0.5


class Case(NamedTuple):
    """Similarities are given as shares of the way from chance to 1."""

    best: float
    agreed: float
    """The best similarity among the documents that lead by their words, times their coverage.
    It shows stray words for what they are.
    """
    tail: float
    """That of the model's last hit, in a large corpus. To be near everything is to find nothing."""
    affinity: float
    covered: float
    """The square of the coverage, as half of a query is much less than half a match."""
    held: float
    """That times the logarithm of the number of words."""
    growth: float
    focus: float


def case_of(model: Ranking, nearness: Nearness, words: Ranking | None) -> Case:
    assert model.scores is not None
    ids, scores, room = model.ids, model.scores, max(1 - nearness.chance, 1e-6)
    last, agreed = min(len(ids), constants.DEPTH) - 1, 0
    if words is None or words.wording is None:
        count, coverage = 1, constants.UNASKED_COVERAGE
    elif words.wording.foreign:
        count, coverage = 1, max(words.wording.coverage, constants.FOREIGN_COVERAGE)
    else:
        count, coverage = words.wording.words, words.wording.coverage
        leaders = words.ids[:LEADERS] if words.wording.leaders is None else words.wording.leaders
        agreed = next((at for at in range(last) if ids[at] in leaders), last)
    best, near, tail = ((float(scores[at]) - nearness.chance) / room for at in (0, agreed, last))
    return Case(
        best,
        near * coverage,
        tail * nearness.growth,
        nearness.affinity / room,
        coverage**2,
        coverage**2 * math.log(min(max(count, 1), _MOST_WORDS)),
        nearness.growth,
        min(nearness.focus / room, _MOST_FOCUS),
    )


def _weighed(case: Case) -> float:
    leniency = constants.SMALL_LENIENCY * (1 - case.growth) * (1 - math.sqrt(case.covered))
    return (
        constants.ANSWER_BIAS
        + leniency
        + math.fsum(map(mul, constants.ANSWER_WEIGHTS, case, strict=True))
    )


def confidence(odds: float | None) -> float:
    """From 0 to 1, what is left of the votes when they are turned into a score."""
    if odds is None:
        return 1.0
    return (1 + math.tanh((odds - constants.SURE_ODDS) / 4)) / 2


def odds(peers: Sequence[Ranking]) -> float | None:
    """The log odds of an answer, by the legs that make the best case. None if none can judge."""
    by_words: list[Ranking | None] = [peer for peer in peers if peer.wording]
    cases = [
        case_of(model, model.nearness, words)
        for model in peers
        if model.nearness and len(model)
        for words in by_words or [None]
    ]
    if not cases:
        return None
    best = max(map(_weighed, cases))
    if any(peer.wording and peer.wording.settles for peer in peers):
        return max(best, constants.SURE_ODDS)
    return max(best, 0.0) if any(p.nearness and p.nearness.suffices for p in peers) else best
