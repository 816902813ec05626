"""Things that a query names exactly, and what the corpus knows of them."""

from typing import Literal, NamedTuple


class Identifier(NamedTuple):
    """A string that names one thing, so that a near miss names another."""

    term: str
    """What all of its spellings have in common."""
    typed: str
    kind: Literal["code", "name", "phrase"]
    """A code is numbered, so no other words can stand for it. A name is as much a word as an
    identifier, and may be misspelt or paraphrased. A phrase was typed in quotation marks.
    """


class Mention(NamedTuple):
    """An identifier of the query, weighed against the corpus."""

    identifier: Identifier
    words: frozenset[int]
    """Which of the query's words it takes up."""
    share: float
    """Those words' share of the query's IDF."""
    idf: float
    holders: frozenset[str]
    """The ranked documents that hold it. For a phrase, those that hold all of its words."""
