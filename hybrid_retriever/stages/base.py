"""The `Stage` base class, and helpers for changing a hit's score."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from hybrid_retriever.filters import Filter, Where
from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.fuse import LEAST_SCORE
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_list
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Hit


class Corpus(Protocol):
    """What a stage may ask of the documents behind one search. The search's filter always holds."""

    def vectors(self, hits: Sequence[Hit]) -> Array:
        """Returns the hits' stored unit vectors. Raises LookupError if there are none."""

    def documents(self, where: Where) -> list[Document]:
        """Returns the documents that also pass `where`."""

    def neighbours(self, where: Where) -> list[Document]:
        """Like `documents`, for text that will be shown. Empty if the caller may hide hits."""

    def search(
        self, query: str, k: int, where: Where | None = None, abstain: bool = True
    ) -> list[Hit]:
        """Runs another search, without stages."""


class Stage:
    """The base class of all stages. Override the methods that you need.

    A stage must not change its arguments, and may be called from several threads at once.
    """

    where: Filter | None = None
    """A filter that narrows the search before any retrieval."""

    def candidates(self, k: int) -> int:
        """Returns how many hits `apply` wants to see, for `k` to be returned in the end."""
        return k

    def expand(self, query: str, corpus: Corpus) -> Sequence[Variant]:
        """Returns other wordings of the query. Each is searched, and its rankings vote too."""
        return ()

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        """Returns the hits in their new order, with any dropped or added."""
        return hits

    def describe(self) -> str | None:
        """Returns a line for `explain()`, for an effect that shows on no single hit."""
        return None


def check_stages(stages: object) -> tuple[Stage, ...]:
    """Returns the stages as a tuple, or raises TypeError for anything that is not one."""
    listed = check_list(stages, "stages")
    for stage in listed:
        if not isinstance(stage, Stage):
            raise TypeError(
                f"stages takes Rerank(), MMR(), Expand(), Latest() and so on, not {stage!r:.80}."
                " Wrap a scoring function, compressor or postprocessor in Rerank()."
            )
    return tuple(listed)


def noted(hit: Hit, note: str, score: float | None = None) -> Hit:
    """Returns a copy of the hit with a note for `explain()`, and perhaps a new score."""
    return replace(hit, score=hit.score if score is None else score, notes=(*hit.notes, note))


def vote_of(score: float) -> float:
    """Converts a score back to a number in proportion to the fused vote that would give it."""
    score = min(score, 0.9999)
    return float((score / (1 - score)) ** (1 / constants.STEEPNESS))


def weighted(hit: Hit, factor: float, note: str) -> Hit:
    """Returns the hit with the score that it would have if its vote were multiplied by `factor`."""
    odds = min(vote_of(hit.score) * factor, 1e3) ** constants.STEEPNESS
    return noted(hit, note, odds / (odds + 1))


def reordered(hits: Iterable[Hit]) -> list[Hit]:
    """Sorts hits by score, but keeps those that hold the query's identifiers first."""
    return sorted(hits, key=lambda hit: (-hit.exact, -hit.score))


def descending(hits: Iterable[Hit]) -> list[Hit]:
    """Caps each score at the one before, so that scores stay in (0, 1] and never rise."""
    ceiling, capped = 1.0, []
    for hit in hits:
        ceiling = max(min(ceiling, hit.score), LEAST_SCORE)
        capped.append(hit if hit.score == ceiling else replace(hit, score=ceiling))
    return capped
