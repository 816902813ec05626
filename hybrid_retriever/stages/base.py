"""What a stage is, and what it may ask of the documents behind a search."""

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
    """The documents behind one search, inside its filter."""

    def vectors(self, hits: Sequence[Hit]) -> Array:
        """The hits' stored unit vectors."""

    def documents(self, where: Where) -> list[Document]: ...

    def neighbours(self, where: Where) -> list[Document]:
        """`documents`, to be shown beside the hits: none if the caller or a child may hide some."""

    def search(
        self, query: str, k: int, where: Where | None = None, abstain: bool = True
    ) -> list[Hit]:
        """A search without stages."""


class Stage:
    """A step around the legs. Override what it needs; it must not change its input."""

    where: Filter | None = None
    """Narrows the search before the legs run."""

    def candidates(self, k: int) -> int:
        """How many hits `apply` wants to see, for `k` to be returned."""
        return k

    def expand(self, query: str, corpus: Corpus) -> Sequence[Variant]:
        """Other ways to ask the query, whose legs vote too."""
        return ()

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        """The hits in their new order, with any dropped or added."""
        return hits

    def describe(self) -> str | None:
        """A line for `explain()`, for an effect that shows on no single hit."""
        return None


def check_stages(stages: object) -> tuple[Stage, ...]:
    listed = check_list(stages, "stages")
    for stage in listed:
        if not isinstance(stage, Stage):
            raise TypeError(
                f"stages takes Rerank(), MMR(), Expand(), Latest() and so on, not {stage!r:.80}."
                " Wrap a scoring function, compressor or postprocessor in Rerank()."
            )
    return tuple(listed)


def noted(hit: Hit, note: str, score: float | None = None) -> Hit:
    return replace(hit, score=hit.score if score is None else score, notes=(*hit.notes, note))


def vote_of(score: float) -> float:
    """A number in proportion to the fused vote that would give this score."""
    score = min(score, 0.9999)
    return float((score / (1 - score)) ** (1 / constants.STEEPNESS))


def weighted(hit: Hit, factor: float, note: str) -> Hit:
    """The hit as if its vote had been multiplied."""
    odds = min(vote_of(hit.score) * factor, 1e3) ** constants.STEEPNESS
    return noted(hit, note, odds / (odds + 1))


def reordered(hits: Iterable[Hit]) -> list[Hit]:
    """By score, with the holders of the query's identifiers still first."""
    return sorted(hits, key=lambda hit: (-hit.exact, -hit.score))


def descending(hits: Iterable[Hit]) -> list[Hit]:
    """The same order, with scores in (0, 1] that never rise."""
    ceiling, capped = 1.0, []
    for hit in hits:
        ceiling = max(min(ceiling, hit.score), LEAST_SCORE)
        capped.append(hit if hit.score == ceiling else replace(hit, score=ceiling))
    return capped
