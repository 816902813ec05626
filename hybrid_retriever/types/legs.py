"""What a leg is asked."""

from collections.abc import Callable
from dataclasses import dataclass

from hybrid_retriever.support.arrays import Array

LEXICAL, DENSE = "lexical", "dense"
"""The names of an index's two legs."""
HISTORY = "\0history"
"""The `variant` of a ranking that answers the query joined to earlier turns."""


@dataclass(frozen=True)
class Variant:
    """One way to ask the query: as it was typed, or as a stage rewrote it. Each gets its votes."""

    text: str
    weight: float = 1.0
    vector: Array | None = None
    vetted: bool = True
    """If False, it abstains unless it is about the same thing as the original."""
    is_history: bool = False
    """Whether it is the query joined to earlier turns. It votes only if the query does."""
    embed: Callable[[], Array] | None = None
    """@private Makes the vector, if that is left until the lexical leg runs."""
