"""What a leg is asked, and what a leg is."""

from dataclasses import dataclass
from typing import Protocol

from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.results import Ranking


@dataclass(frozen=True)
class Variant:
    """One way to ask the query: as it was typed, or as a stage rewrote it. Each gets its votes."""

    text: str
    weight: float = 1.0
    vector: Array | None = None
    vetted: bool = True
    """If False, it abstains unless it is about the same thing as the original."""


class Leg(Protocol):
    """One way to rank the documents inside a filter. tests/test_legs.py is its contract."""

    def rank(self, query: Variant, depth: int) -> Ranking:
        """The best documents, best first: `depth` of them, and any that hold what it names."""
