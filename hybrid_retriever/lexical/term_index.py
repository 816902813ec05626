"""The interface between the lexical leg and whatever holds the postings: this process or a server.

The leg looks its terms up, weights them by their IDF, and asks for the best documents.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.references import title_term
from hybrid_retriever.types.evidence import WordMatches

type Requirement = Sequence[Collection[int]]
"""Groups of terms, by their numbers in a `Lookup`. A document needs one term of every group."""
# The document that holds the most of a query is nearly always among this many best ones.
EXAMINED = 20
# A name that opens more documents than this refers to none of them.
_MOST_HOLDERS = 4


def idf(frequency: int, documents: int) -> float:
    """The IDF: log(1 + (N - df + 0.5) / (df + 0.5)), which is positive for every term."""
    return math.log((documents + 1) / (frequency + 0.5))


def idfs(doc_freqs: Iterable[int], documents: int) -> list[float]:
    return [idf(frequency, documents) for frequency in doc_freqs]


class Scoring(NamedTuple):
    """A weight and an IDF for each term that was looked up, and the weights of the bonuses."""

    weights: Sequence[float]
    idfs: Sequence[float]
    lead_weight: float = 0.0
    pair_weight: float = 0.0


class Matches(NamedTuple):
    """Documents, best first."""

    ids: list[str]
    scores: Array
    held: Array
    """Whether a document (a row) holds a term (a column). The first `EXAMINED` rows are complete.
    Later rows are there only if holders were asked for, and may lack the other terms.
    """


class Lookup(Protocol):
    """The postings of one query's terms."""

    @property
    def doc_freqs(self) -> Sequence[int]:
        """How many documents hold each term."""

    def best(self, scoring: Scoring, depth: int, required: Sequence[Requirement]) -> Matches:
        """The `depth` best documents, and the `depth` best that meet each of `required`."""

    def matches(self, ids: Sequence[str], shares: Array) -> WordMatches:
        """How these documents hold the terms, each of which has a share of the query."""


class TermIndex(Protocol):
    """The postings of the documents inside one filter. All statistics are theirs alone."""

    @property
    def size(self) -> int: ...

    @property
    def languages(self) -> Mapping[str, int]:
        """How many documents are known to be in each language. Empty if all are in English."""

    def look_up(self, terms: Sequence[str], followers: Mapping[int, int]) -> Lookup:
        """Find the postings of a query's terms.

        `followers` maps a term's number to that of the term that follows it in the query.
        """

    def doc_freqs(self, terms: Sequence[str]) -> list[int]:
        """How many documents hold each term."""

    def holders(self, terms: Sequence[str]) -> list[list[str]]:
        """For each of some rare terms, the ids of the documents that hold it."""

    def containing(self, fragment: str) -> list[str]:
        """Terms that contain this fragment. Some may be held only outside the filter."""


def titled(index: TermIndex, names: Sequence[str]) -> dict[str, list[str]]:
    """For each name that is the title of a few documents, their ids."""
    counts = index.doc_freqs(list(map(title_term, names))) if names else []
    rare = [name for name, count in zip(names, counts, strict=True) if 0 < count <= _MOST_HOLDERS]
    if not (rare := rare[: EXAMINED // 2]):
        return {}
    holders = index.holders(list(map(title_term, rare)))
    return {name: ids for name, ids in zip(rare, holders, strict=True) if ids}
