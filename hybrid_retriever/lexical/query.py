"""The contract between the lexical leg and a back end that holds postings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.identifiers import Identifier

K1 = 1.5
B = 0.75
# A text's opening words are usually its title, heading or signature.
LEAD_TERMS = 10
LEAD_WEIGHT = 0.25
# Query words found side by side count a little more, as in the sequential dependence model.
PAIR_WEIGHT = 0.25
# Stop words mean something only side by side, as in "The Who".
STOP_PAIR_WEIGHT = 2.0
# Marks a stop word's term. It is indexed for queries that hold nothing else, and has no length.
STOP = "∅"


def idf(frequencies: Iterable[int], documents: int) -> list[float]:
    """log(1 + (N - df + 0.5) / (df + 0.5)), which is positive for every term."""
    return [math.log((documents + 1) / (frequency + 0.5)) for frequency in frequencies]


@dataclass(frozen=True, slots=True)
class TermQuery:
    weights: dict[str, float]
    followers: Mapping[str, str] = field(default_factory=dict)
    """Term -> the term that comes next in the query."""
    identifiers: Sequence[Identifier] = ()
    lead_weight: float = 0.0
    pair_weight: float = 0.0
    words: Mapping[str, str] = field(default_factory=dict)
    """Term -> the word as typed, for the terms that a match is expected to hold."""


@dataclass(frozen=True, slots=True)
class Matches:
    """The best documents, those that hold identifiers first, and statistics inside the filter."""

    ids: list[str]
    scores: Array
    exact: dict[str, float]
    frequencies: list[int]
    """How many candidates hold each term of the query, in its order."""
    candidates: int
    best_mass: float
    """The most IDF of the query's `words` that any one of these documents holds."""


class TermIndex(Protocol):
    def match(self, query: TermQuery, scope: Any, depth: int) -> Matches: ...

    def frequencies(self, terms: Sequence[str], scope: Any) -> list[int]: ...
