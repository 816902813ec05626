"""Sums the legs' votes, leaving out the legs and the hits that abstain."""

import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from hybrid_retriever.fusion.abstention import (
    judge,
    lexical_discount,
    reason_to_abstain,
    signal_count,
)
from hybrid_retriever.fusion.evidence import EvidenceRRF
from hybrid_retriever.fusion.exactness import Precedence
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_count, check_list, check_number, check_same_length
from hybrid_retriever.types.legs import HISTORY
from hybrid_retriever.types.results import Hit, Ranking, Result, Vote

type Weights = Mapping[str, float] | Sequence[float]
LEAST_SCORE = 1e-9


@runtime_checkable
class Fusion(Protocol):
    """A way to turn a ranking into votes: `EvidenceRRF` or `RRF`."""

    @property
    def abstain(self) -> bool: ...
    @property
    def exact_first(self) -> bool: ...

    def votes(self, ranking: Ranking, scores: Array | None) -> Array:
        """One positive vote for each hit of the ranking."""

    def score(self, total: float, weight: float) -> float:
        """A hit's summed vote on a scale from 0 to 1; `weight` is that of the legs that voted."""


def fuse(
    rankings: Sequence[Ranking],
    fusion: Fusion | None = None,
    *,
    weights: Weights | None = None,
    k: int | None = None,
    abstain: bool = True,
) -> Result:
    """Fuse any rankings into one result, whose hits have ids, scores and votes, but no text.

    `fusion` is `EvidenceRRF()` by default. `weights` is a list, or a dict by the rankings' names.
    `k` is the most hits to return. With `abstain=False`, hits without signal vote too.
    """
    rankings = check_list(rankings, "rankings")
    for ranking in rankings:
        _check(ranking)
    names = [ranking.name for ranking in rankings]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Each ranking needs a name of its own; {repeated[0]!r} is repeated.")
    fused = FusedVotes(rankings, check_fusion(fusion), check_weights(weights, names), abstain)
    best = islice(fused.scored(Precedence({}, [])), None if k is None else check_count(k))
    hits = tuple(Hit(own.id, "", {}, own.score, own.votes, own.exact) for own in best)
    return Result("", hits, fused.abstained, tuple(fused.notes))


def check_fusion(fusion: object) -> Fusion:
    if fusion is None:
        return EvidenceRRF()
    if isinstance(fusion, type) or not isinstance(fusion, Fusion):
        raise TypeError(f"fusion must be EvidenceRRF() or RRF(), not {fusion!r}.")
    return fusion


def check_weights(weights: Weights | None, names: Sequence[str]) -> list[float]:
    """One weight for each name, scaled so that the largest is 1."""
    if weights is None:
        return [1.0] * len(names)
    if isinstance(weights, Mapping):
        if unknown := [name for name in weights if name not in names]:
            raise ValueError(f"weights names {unknown[0]!r}; the legs are {', '.join(names)}.")
        weights = [weights.get(name, 1.0) for name in names]
    listed = check_same_length(len(names), "weights", check_list(weights, "weights"), "leg")
    values = [check_number(weight, "A weight") for weight in listed]
    if not any(values):
        raise ValueError("At least one weight must be above zero.")
    return [value / max(values) for value in values]


def _check(ranking: Ranking) -> None:
    if not isinstance(ranking, Ranking):
        raise TypeError(f"Expected a Ranking(name, ids, scores), not {type(ranking).__name__}.")
    if len(set(ranking.ids)) < len(ranking):
        raise ValueError(f"Ranking {ranking.name!r} lists an id twice.")
    if ranking.scores is not None:
        scores = np.asarray(ranking.scores, float)
        if not np.isfinite(scores).all():
            raise ValueError(f"Ranking {ranking.name!r} has a score that is NaN or infinite.")
        if not ranking.exact and (np.diff(scores) > 0).any():
            raise ValueError(
                f"Ranking {ranking.name!r} must be best first, and higher scores must be better. "
                "Sort it, and turn distances into similarities."
            )


class ScoredId(NamedTuple):
    """A hit before its document is read."""

    id: str
    score: float
    votes: Mapping[str, Vote]
    exact: float = 0.0
    notes: tuple[str, ...] = ()
    parts: Mapping[str, float] = {}


class LegVotes(NamedTuple):
    """One leg's votes. Only its first hits may have one."""

    places: dict[str, int]
    """Each listed id's place in the ranking, from 0."""
    scores: Array | None
    votes: list[float]
    weight: float


class FusedVotes:
    """The sum of one query's votes. Hits are scored on demand, since few are ever read."""

    def __init__(
        self, rankings: Sequence[Ranking], fusion: Fusion, weights: Sequence[float], abstain: bool
    ) -> None:
        self._fusion = fusion
        self.abstained: dict[str, str] = {}
        self.notes: list[str] = []
        self.by_leg: dict[str, LegVotes] = {}
        self.totals: dict[str, float] = {}
        self._exact: dict[str, float] = {}
        self._by_variant: dict[str, list[tuple[Ranking, float]]] = {}
        for ranking, weight in zip(rankings, weights, strict=True):
            if weight:
                self._by_variant.setdefault(ranking.variant, []).append((ranking, weight))
        legs = {variant: [r for r, _ in own] for variant, own in self._by_variant.items()}
        judged = {variant: judge(own) for variant, own in legs.items()}
        self.legs, self.answerability = legs.get("", []), judged.get("")
        """The legs that were asked the user's own query, and whether that has an answer."""
        named = (m for ranking in self.legs for m in ranking.mentions if fusion.exact_first)
        self.mentions = list({mention.identifier: mention for mention in named}.values())
        """The query's identifiers and phrases, unless the fusion ignores them."""
        for ranking, weight in zip(rankings, weights, strict=True):
            scores = None if ranking.scores is None else np.asarray(ranking.scores, np.float64)
            count, variant = len(ranking.ids), ranking.variant
            reason = None if count else ranking.reason or "it found nothing"
            if not weight:
                reason = "its weight is zero"
            elif abstain and variant == HISTORY and not self.totals:
                reason = "earlier turns cannot make up for the query itself"
            elif abstain and fusion.abstain:
                count = signal_count(ranking, scores)
                reason = reason_to_abstain(ranking, count, legs[variant], judged[variant])
            if reason:
                self.abstained[ranking.name] = reason
            else:
                self._add(ranking, scores, weight, count, legs[variant])
        # The sort is stable, so equal totals keep the order of the legs.
        self.order = sorted(self.totals, key=self.totals.__getitem__, reverse=True)

    def _add(
        self, ranking: Ranking, scores: Array | None, weight: float, count: int, legs: list[Ranking]
    ) -> None:
        ids, totals = ranking.ids, self.totals
        if count < len(ids):
            self.notes.append(
                f"{ranking.name}: its hits from rank {count + 1} on cast no vote, "
                f"as they score {ranking.floor:.3g} or less"
            )
        discount = lexical_discount(ranking, legs) if isinstance(self._fusion, EvidenceRRF) else 1
        votes = (self._fusion.votes(ranking, scores)[:count] * (weight / discount)).tolist()
        earlier = map(totals.get, ids, repeat(0.0))
        totals.update(zip(ids, map(operator.add, votes, earlier, strict=False), strict=False))
        places = dict(zip(ids, range(len(ids)), strict=True))
        self.by_leg[ranking.name] = LegVotes(places, scores, votes, weight)
        if self._fusion.exact_first and not ranking.variant:
            for id_, idf in ranking.exact.items():
                self._exact[id_] = max(self._exact.get(id_, 0.0), round(idf, 6))

    def variants(self) -> list[list[tuple[Ranking, float]]]:
        """For each variant of the query that got votes, its legs and their shares of the weight."""
        voting = [
            legs
            for legs in self._by_variant.values()
            if any(ranking.name in self.by_leg for ranking, _ in legs)
        ]
        total = sum([max([weight for _, weight in legs]) for legs in voting])
        return [[(ranking, weight / total) for ranking, weight in legs] for legs in voting]

    def scored(self, precedence: Precedence) -> Iterator[ScoredId]:
        """Yield the ids by their votes alone, after the rules. Scores are votes scaled under 1."""
        order, totals, exact = self.order, self.totals, self._exact | precedence.first
        weight = sum(leg.weight for leg in self.by_leg.values())
        if precedence.above:
            totals = dict(totals)
            for holder, rival in precedence.above:
                totals[holder] = max(totals[holder], totals[rival] * (1 + 1e-9))
            order = sorted(order, key=totals.__getitem__, reverse=True)
        if exact and order:
            best = self._fusion.score(totals[order[0]], weight)
            order = sorted(order, key=lambda id_: -exact.get(id_, 0.0))
        ceiling = 1.0
        for id_ in order:
            score = self._fusion.score(totals[id_], weight)
            if id_ in exact:  # It goes above one half, and above every hit without the identifier.
                score = 1 - (1 - score) * min(1 - best, 0.5)
            ceiling = max(min(ceiling, score), LEAST_SCORE)
            yield ScoredId(id_, ceiling, self.votes(id_), exact.get(id_, 0.0))

    def votes(self, id_: str) -> dict[str, Vote]:
        """Each leg's vote for this hit."""
        votes = {}
        for name, (places, scores, cast, _) in self.by_leg.items():
            if (at := places.get(id_)) is not None and at < len(cast):
                score = None if scores is None else scores.item(at)
                votes[name] = Vote(at + 1, score, cast[at] / (self.totals[id_] or 1.0))
        return votes
