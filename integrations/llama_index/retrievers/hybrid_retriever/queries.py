"""What a query carries beside its text, as `retrieve` takes no other argument."""

from dataclasses import dataclass
from typing import Any

from llama_index.core.memory import BaseMemory
from llama_index.core.schema import QueryBundle

from hybrid_retriever.adapting import checks, either_way


@dataclass
class HybridQueryBundle(QueryBundle):
    """A `QueryBundle` whose `history` and `offset` replace the retriever's own for one call."""

    # These are repeated, as tools cannot resolve the base class's annotations from this module.
    image_path: str | None = None
    custom_embedding_strs: list[str] | None = None
    embedding: list[float] | None = None

    history: Any = None
    """A chat's memory, or a list of its earlier turns."""
    offset: int | None = None
    """How many hits to pass over, for the next page of the same ranking."""


def bundle_of(query: str | QueryBundle) -> QueryBundle:
    """Return the query as a bundle, after checking its text."""
    bundle = query if isinstance(query, QueryBundle) else QueryBundle(query)
    checks.check_query(bundle.query_str)
    return bundle


def turns_of(history: Any) -> Any:
    """Return a history's turns. A memory's `get` is not used, as that may call an LLM."""
    if isinstance(history, BaseMemory):
        return either_way(history.get_all, history.aget_all)()
    return history
