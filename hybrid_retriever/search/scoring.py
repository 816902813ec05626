"""From the fused votes to the order and the scores that a search returns.

merit = the sum of weight * feature, over a hit's features
score = sigmoid(slope * log(softmax(merit)) + the sum of weight * feature, over the query's)
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hybrid_retriever.fusion import EvidenceRRF, constants, features
from hybrid_retriever.fusion.abstention import Answerability
from hybrid_retriever.fusion.exactness import Precedence, precedence
from hybrid_retriever.fusion.features import EXCLUDED, REFERENCE, VOTE
from hybrid_retriever.fusion.fuse import LEAST_SCORE, FusedVotes, ScoredId
from hybrid_retriever.fusion.model import WEIGHTS, sigmoid, weighted_sum
from hybrid_retriever.search.selection import Reader
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text import exclusions, references
from hybrid_retriever.types.results import Ranking

SLOPE = "share of the merit"
_QUERY = "the query"


def scored_ids(query: str, fused: FusedVotes, reader: Reader) -> Iterator[ScoredId]:
    """The fused ids, best first. Features need the default fusion, and a leg with evidence."""
    if isinstance(reader.request.fusion, EvidenceRRF) and fused.answerability and fused.order:
        return Candidates(query, fused, reader).scored(fused.answerability)
    return fused.scored(precedence(query, fused.mentions, fused.order, reader.texts))


class Candidates:
    """The best fused hits, with their features and merits. Later hits keep the fused order."""

    def __init__(self, query: str, fused: FusedVotes, reader: Reader) -> None:
        self._fused, self._reader = fused, reader
        self.ids, totals = fused.order[: constants.CANDIDATES], fused.totals
        self._best_vote = best_vote = totals[self.ids[0]] or 1.0
        votes = [totals[id_] / best_vote for id_ in self.ids]
        self.features = {VOTE: np.array(votes)}
        self._is_hybrid = False
        """Whether both kinds of leg gave features. One kind alone would only skew the vote."""
        for legs in fused.variants():
            self._add_evidence(legs)
        if len(fused.legs) > 1 and (sources := reader.documents.sources(self.ids)):
            self.features |= features.of_sources(votes, sources)
        if excluded := exclusions.asked(query, constants.SHORT_QUERY_WORDS):
            held = reader.texts(self.ids)
            mentioned = [exclusions.affirms(held.get(id_, ""), excluded) for id_ in self.ids]
            self.features[EXCLUDED] = np.array(mentioned, float)
        self._weights = np.array([WEIGHTS["order"][name] for name in self.features])
        self._values = np.array(list(self.features.values())).T
        merits = (self._values * self._weights).sum(axis=1).tolist()
        self.merits: dict[str, float] = dict(zip(self.ids, merits, strict=True))
        self._least: float = min(merits)
        self._references: dict[str, tuple[float, str]] = {}
        self._first: Mapping[str, float] = {}
        # A document that holds the whole query leaves nothing for a second one to add.
        covered = max([r.lexical.coverage for r in fused.legs if r.lexical], default=0.0)
        may_follow = self._is_hybrid and not reader.request.may_hide_hits
        if may_follow and covered < constants.ONE_HOP_COVERAGE:
            self._follow_references(query)
        if fused.mentions:
            order = [*self.ordered(), *fused.order[constants.CANDIDATES :]]
            self._apply(precedence(query, fused.mentions, order, reader.texts))

    def _add_evidence(self, legs: Sequence[tuple[Ranking, float]]) -> None:
        """Add one variant's features, each scaled by its leg's share of the weight."""
        lexical = [(r.lexical.matches, w) for r, w in legs if r.lexical and r.lexical.matches]
        dense = [(r, r.dense.headroom, w) for r, w in legs if r.dense and r.ids]
        if lexical and dense:
            self._is_hybrid = True
            (matches, share), (model, headroom, models_share) = lexical[0], dense[0]
            self._add(features.of_words(matches(self.ids)), share)
            if leg := self._fused.by_leg.get(model.name):
                self._add(features.of_meaning(self.ids, leg, headroom), models_share)

    def _add(self, found: Mapping[str, Array], share: float) -> None:
        for name, values in found.items():
            own = values if share == 1 else share * values
            self.features[name] = own + self.features[name] if name in self.features else own

    def ordered(self) -> list[str]:
        return sorted(self.merits, key=self.merits.__getitem__, reverse=True)

    def _merit(self, id_: str) -> float:
        if id_ in self.merits:
            return self.merits[id_]
        behind = self._fused.totals[self.ids[-1]] - self._fused.totals.get(id_, 0.0)
        return self._least - WEIGHTS["order"][VOTE] * behind / self._best_vote

    def _follow_references(self, query: str) -> None:
        """A document whose title one of the best hits names rises towards that hit. It rises
        twice as far if the query asks about that hit by its title, as in "who directed Vertigo".
        """
        ordered = self.ordered()
        self._reader.read(ordered[: self._reader.request.wanted])  # This saves a later request.
        leaders = ordered[: constants.REFERRERS]
        texts, asked = self._reader.texts(leaders), query.casefold()
        named = {id_: references.names_in(text) for id_, text in texts.items()}
        names = list({name: None for own in named.values() for name in own})
        titled = self._reader.documents.titled(names)
        for leader, own in named.items() if titled else ():
            ceiling = self.merits[leader] - 1e-6
            gain = WEIGHTS["order"][REFERENCE] * self._fused.totals[leader] / self._best_vote
            if references.is_title_in(texts[leader], asked):
                gain *= 2
            for name in (name for name in own if leader not in titled.get(name, [leader])):
                for id_ in (id_ for id_ in titled[name] if id_ not in self._references):
                    before = self._merit(id_)
                    after = min(max(before, self._least) + gain / len(titled[name]), ceiling)
                    if after > before:
                        self.merits[id_] = after
                        self._references[id_] = after - before, f'{leader} names it: "{name}"'

    def _apply(self, rules: Precedence) -> None:
        """Move merits as the rules for identifiers demand, so that scores follow the new order."""
        for holder, rival in rules.above:
            self.merits[holder] = max(self._merit(holder), self._merit(rival) + 1e-6)
        if first := rules.first:
            self._first = first
            self.merits |= {id_: self._merit(id_) for id_ in first if id_ in self._fused.totals}
            # Each level of exactness is placed wholly above the one below it.
            for level in sorted(set(first.values())):
                below = [m for id_, m in self.merits.items() if first.get(id_, 0.0) < level]
                own = {id_: m for id_, m in self.merits.items() if first.get(id_) == level}
                if below and own:
                    gap = max(max(below) + constants.EXACT_MARGIN - max(own.values()), 0.0)
                    floor = max(below) + 1e-6
                    self.merits |= {i: floor + _softplus(m + gap - floor) for i, m in own.items()}

    def log_total(self) -> float:
        """The log of the softmax's denominator."""
        best = max(self.merits.values())
        return best + math.log(sum(map(math.exp, [m - best for m in self.merits.values()])))

    def query_features(self, answerability: Answerability) -> dict[str, float]:
        nearby = self.features.get("words close together")
        return answerability.features | {
            "odds of an answer": math.log(sigmoid(answerability.odds / 2) + 1e-3),
            "best vote": math.log1p(self._best_vote),
            "closest words": 0.0 if nearby is None else max(nearby.tolist()),
            "exact match": float(bool(self._first)),
            "never refused": float(answerability.is_conclusive),
        }

    def scored(self, answerability: Answerability) -> Iterator[ScoredId]:
        """Yield the scored ids, best first. A hit's parts sum to the log odds of its score."""
        weights, total, first = (
            WEIGHTS["score"][answerability.judges],
            self.log_total(),
            self._first,
        )
        slope, names = weights[SLOPE], list(self.features)
        shared = weighted_sum(weights, self.query_features(answerability)) - slope * total
        # Each part is shown beside the average candidate's.
        every = self._values * (self._weights * slope)
        usual = every.sum(axis=0) / len(every)
        rows = dict(zip(self.ids, (every - usual).tolist(), strict=True))
        base = shared + sum(usual.tolist())
        later = (id_ for id_ in self._fused.order[len(self.ids) :] if id_ not in self.merits)
        ceiling = 1.0
        for order in (self.ordered(), later):
            for id_ in order:
                odds, notes = shared + slope * self._merit(id_), list[str]()
                parts = dict(zip(names, rows[id_], strict=True)) if id_ in rows else {}
                parts[_QUERY] = base
                if id_ in self._references:
                    gain, note = self._references[id_]
                    parts[REFERENCE], notes = slope * gain, [note]
                if abs(rest := odds - sum(parts.values())) > 1e-6:
                    parts["exact match" if id_ in first or id_ in rows else VOTE] = rest
                ceiling = max(min(ceiling, sigmoid(odds)), LEAST_SCORE)
                votes = self._fused.votes(id_)
                yield ScoredId(id_, ceiling, votes, first.get(id_, 0.0), tuple(notes), parts)


def _softplus(value: float) -> float:
    """Maps any number to a positive one, and keeps their order."""
    return value if value > 30 else math.log1p(math.exp(value))
