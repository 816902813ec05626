"""What our own legs know beyond ids and scores. The ranking model's features are made from it."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from hybrid_retriever.support.arrays import Array

LEADERS = 5
"""How many of the lexical leg's best documents are compared with the dense leg's."""


class WordMatches(NamedTuple):
    """How some documents hold a query's words. Each array has a value for each document."""

    nearby: Array
    """The largest share of the query, by IDF, that lies within about two sentences."""
    opening: Array
    """The share of the query that lies among the document's first words."""
    length: Array
    """How many terms the document has."""


class LexicalEvidence(NamedTuple):
    """What a leg that matches words has learnt about a query."""

    words: int
    """How many words the query has, less its stop words."""
    coverage: float
    """The largest share of those words, by IDF, that one document holds."""
    is_conclusive: bool = False
    """Whether a document holds exactly what was asked for, so that no model need agree."""
    foreign: bool = False
    """Whether the query is in another language, so that its missing words show nothing."""
    leaders: Collection[str] | None = None
    """The ids of the best few documents by these words, if they are not the ranking's own."""
    missing: tuple[str, ...] = ()
    """The query's subjects that no document holds, as typed."""
    missing_share: float = 0.0
    """The missing subjects' share of the query, by IDF."""
    unknown: tuple[str, ...] = ()
    """All of the query's words that no document holds."""
    matches: Callable[[Sequence[str]], WordMatches] | None = None
    """Finds the word matches of any documents, by id. It is valid while the search lasts."""


class DenseEvidence(NamedTuple):
    """What a leg with a calibrated model knows about a query and the corpus."""

    chance: float
    """The best similarity that a question on another subject gets in this corpus."""
    headroom: float
    """The distance from `chance` to 1. Similarities are measured as shares of it."""
    convincing: float
    """A similarity that is evidence enough on its own."""
    affinity: float
    """How much nearer the query is to the corpus than to everyday talk, beside such a question."""
    size: float
    """The corpus's size on a log scale, from 0 for one document to 1 for a thousand or more."""
    focus: float
    """How far the corpus itself lies from everyday talk."""
    is_reliable: bool = True
    """Whether the model is known to read the corpus's language, and to tell its documents apart."""
    is_conclusive: bool = False
    """Whether the query is a lone word that is similar enough. A synonym has no other evidence."""
    earned: float | None = None
    """From 0 to 1, how far the model has gone beyond full trust. None if that was not measured."""
