"""What our own legs know beyond ids and scores. The ranking model's features are made from it."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from hybrid_retriever.support.arrays import Array

LEADERS = 5


class WordMatches(NamedTuple):
    """How some documents hold a query's words. Each array has a value for each document."""

    nearby: Array
    """The largest share of the query, by IDF, that lies within about two sentences."""
    opening: Array
    """The share that lies among its first words."""
    length: Array
    """How many terms it has."""


class LexicalEvidence(NamedTuple):
    """From a leg that matches words."""

    words: int
    """How many the query has, less its stop words."""
    coverage: float
    """The largest share of them, by IDF, that one document holds."""
    settles: bool = False
    """Whether a document holds just what was asked for, so that no model need agree."""
    foreign: bool = False
    """Whether the query is in another language, so that its missing words show nothing."""
    leaders: Collection[str] | None = None
    """The ids of the best few documents by these words, if they are not the ranking's own."""
    missing: tuple[str, ...] = ()
    """The query's subjects that no document holds, as typed."""
    missing_share: float = 0.0
    """Their part of the query, by IDF."""
    unknown: tuple[str, ...] = ()
    """All of its words that no document holds."""
    matches: Callable[[Sequence[str]], WordMatches] | None = None
    """For any documents' ids. It is valid while the search lasts."""


class DenseEvidence(NamedTuple):
    """From a calibrated model."""

    chance: float
    """The best similarity that a question on another subject gets here."""
    convincing: float
    """A similarity that is evidence enough on its own."""
    affinity: float
    """How much nearer the query is to the corpus than to everyday talk, beside such a question."""
    growth: float
    """From 0 for one document to 1 for a thousand or more."""
    focus: float
    """How far the corpus itself lies from everyday talk."""
    reads: bool = True
    """Whether it is known to read the corpus's language, and to tell its documents apart."""
    suffices: bool = False
    """Whether the query is a lone word that is near enough, as a synonym has no other sign."""
    earned: float | None = None
    """From 0 to 1, how far it has gone beyond full trust. None if that was not measured."""
