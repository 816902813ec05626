"""What our legs have seen that bears on whether a query has an answer at all."""

from collections.abc import Collection
from typing import NamedTuple

LEADERS = 5


class Wording(NamedTuple):
    """From a leg that matches words."""

    words: int
    """How many the query has, less its stop words."""
    coverage: float
    """The largest share of them, by rarity, that one document holds."""
    settles: bool = False
    """Whether a document holds just what was asked for, so that no model need agree."""
    foreign: bool = False
    """Whether the query is in another language, so that its missing words show nothing."""
    leaders: Collection[str] | None = None
    """The ids of the best few documents by these words, if they are not the ranking's own."""


class Nearness(NamedTuple):
    """From a calibrated model that reads the corpus."""

    chance: float
    """The best similarity that a question on another subject gets here."""
    affinity: float
    """How much nearer the query is to the corpus than to everyday talk, beside such a question."""
    growth: float
    """From 0 for one document to 1 for a thousand or more."""
    focus: float
    """How far the corpus itself lies from everyday talk."""
    suffices: bool = False
    """Whether the query is a lone word that is near enough, as a synonym has no other sign."""
