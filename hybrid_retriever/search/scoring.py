"""From the fused votes to the order and the scores that a search returns.

merit = the sum of weight * feature, over a hit's features
score = sigmoid(slope * log(softmax(merit)) + the sum of weight * feature, over the query's)
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from hybrid_retriever.fusion import constants, features
from hybrid_retriever.fusion.answerability import Verdict, is_settled
from hybrid_retriever.fusion.exactness import Precedence, Texts
from hybrid_retriever.fusion.features import EXCLUDED, REFERENCE, VOTE, Sources
from hybrid_retriever.fusion.fuse import LEAST_SCORE, FusedVotes, ScoredId
from hybrid_retriever.fusion.model import WEIGHTS, chance, weighed
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text import exclusions, references
from hybrid_retriever.types.results import Ranking

SLOPE = "share of the merit"
_QUERY = "the query"


class Corpus(Protocol):
    """What the features ask of the documents inside the filter."""

    def sources(self, ids: Sequence[str]) -> Sources | None: ...

    def titled(self, names: Sequence[str]) -> Mapping[str, Sequence[str]]:
        """For each name that is the title of a few documents, their ids."""


class Candidates:
    """The best fused hits, with their features and merits. Later hits keep the fused order."""

    def __init__(self, query: str, tally: FusedVotes, corpus: Corpus, texts: Texts) -> None:
        self._tally, self._corpus, self._texts = tally, corpus, texts
        self.ids = tally.order[: constants.CANDIDATES]
        self._best_vote = tally.totals[self.ids[0]] or 1.0
        votes = [tally.totals[id_] / self._best_vote for id_ in self.ids]
        self.features = {VOTE: np.array(votes)}
        self.is_hybrid = False
        """Whether there is evidence of both kinds. Either alone would only unbalance the vote."""
        for legs in tally.phrasings():
            self._add_evidence(legs)
        if len(tally.own) > 1 and (sources := corpus.sources(self.ids)):
            self.features |= features.of_sources(votes, sources)
        if excluded := exclusions.asked(query):
            held = texts(self.ids)
            mentioned = [exclusions.affirms(held.get(id_, ""), excluded) for id_ in self.ids]
            self.features[EXCLUDED] = np.array(mentioned, float)
        weights = np.array([WEIGHTS["order"][name] for name in self.features])
        self._parts = np.array(list(self.features.values())).T * weights
        self.merits: dict[str, float] = dict(
            zip(self.ids, self._parts.sum(axis=1).tolist(), strict=True)
        )
        self._least = min(self.merits.values())
        self._references: dict[str, tuple[float, str]] = {}
        self._first: Mapping[str, float] = {}

    def _add_evidence(self, legs: Sequence[tuple[Ranking, float]]) -> None:
        """A leg's features count as much as its votes do."""
        by_words = [
            (r, r.lexical.matches, say) for r, say in legs if r.lexical and r.lexical.matches
        ]
        by_meaning = [(r, say) for r, say in legs if r.dense and len(r)]
        if by_words and by_meaning:
            self.is_hybrid = True
            (words, matches, say), (model, models_say) = by_words[0], by_meaning[0]
            self._add(features.of_words(matches(self.ids)), say)
            self._add(features.of_codes(self.ids, words.mentions), say)
            if model.name not in self._tally.abstained:
                self._add(features.of_meaning(self.ids, model), models_say)

    def _add(self, found: Mapping[str, Array], say: float) -> None:
        for name, values in found.items():
            own = values if say == 1 else say * values
            self.features[name] = own + self.features[name] if name in self.features else own

    def ordered(self) -> list[str]:
        return sorted(self.merits, key=self.merits.__getitem__, reverse=True)

    def _merit(self, id_: str) -> float:
        if id_ in self.merits:
            return self.merits[id_]
        behind = self._tally.totals[self.ids[-1]] - self._tally.totals.get(id_, 0.0)
        return self._least - WEIGHTS["order"][VOTE] * behind / self._best_vote

    def follow_references(self, query: str) -> None:
        """A document whose title one of the best hits names rises towards that hit. It rises
        twice as far if the query asks about that hit by its title, as in "who directed Vertigo".
        """
        leaders = self.ordered()[: constants.REFERRERS]
        texts, asked = self._texts(leaders), query.casefold()
        named = {id_: references.names_in(text) for id_, text in texts.items()}
        titled = self._corpus.titled(list({n: None for own in named.values() for n in own}))
        for leader, own in named.items() if titled else ():
            ceiling = self.merits[leader] - 1e-6
            gain = WEIGHTS["order"][REFERENCE] * self._tally.totals[leader] / self._best_vote
            if references.is_title_in(texts[leader], asked):
                gain *= 2
            for name in (name for name in own if leader not in titled.get(name, [leader])):
                for id_ in (id_ for id_ in titled[name] if id_ not in self._references):
                    before = self._merit(id_)
                    after = min(max(before, self._least) + gain / len(titled[name]), ceiling)
                    if after > before:
                        self.merits[id_] = after
                        self._references[id_] = after - before, f'{leader} names it: "{name}"'

    def apply(self, precedence: Precedence) -> None:
        """The rules move merits too, so that scores follow the order."""
        for holder, rival in precedence.above:
            self.merits[holder] = max(self._merit(holder), self._merit(rival) + 1e-6)
        if first := precedence.first:
            self._first = first
            self.merits |= {id_: self._merit(id_) for id_ in first if id_ in self._tally.totals}
            # Each rank of exactness starts where the one below it ends.
            for level in sorted(set(first.values())):
                below = [m for id_, m in self.merits.items() if first.get(id_, 0.0) < level]
                own = {id_: m for id_, m in self.merits.items() if first.get(id_) == level}
                if below and own:
                    gap = max(max(below) + constants.EXACT_LEAD - max(own.values()), 0.0)
                    floor = max(below) + 1e-6
                    self.merits |= {i: floor + _softplus(m + gap - floor) for i, m in own.items()}

    def log_total(self) -> float:
        """A merit less this is the log of that hit's share."""
        best = max(self.merits.values())
        return best + math.log(sum([math.exp(merit - best) for merit in self.merits.values()]))

    def query_features(self, verdict: Verdict) -> dict[str, float]:
        nearby = self.features.get("words close together")
        return verdict.features | {
            "odds of an answer": math.log(chance(verdict.odds / 2) + 1e-3),
            "best vote": math.log1p(self._best_vote),
            "closest words": 0.0 if nearby is None else float(nearby.max()),
            "exact match": float(bool(self._first)),
            "never refused": float(is_settled(self._tally.own)),
        }

    def standings(self, verdict: Verdict) -> Iterator[ScoredId]:
        """Best first. A hit's parts sum to the log odds of its score."""
        weights, total, first = WEIGHTS["score"][verdict.judges], self.log_total(), self._first
        slope, names = weights[SLOPE], list(self.features)
        shared = weighed(weights, self.query_features(verdict)) - slope * total
        # Each part is shown beside the average candidate's.
        usual = self._parts.mean(axis=0)
        rows = dict(zip(self.ids, ((self._parts - usual) * slope).tolist(), strict=True))
        base = shared + slope * float(usual.sum())
        later = (id_ for id_ in self._tally.order[len(self.ids) :] if id_ not in self.merits)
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
                ceiling = max(min(ceiling, chance(odds)), LEAST_SCORE)
                votes = self._tally.votes(id_)
                yield ScoredId(id_, ceiling, votes, first.get(id_, 0.0), tuple(notes), parts)


def _softplus(value: float) -> float:
    """Above zero, and in the same order."""
    return value if value > 30 else math.log1p(math.exp(value))
