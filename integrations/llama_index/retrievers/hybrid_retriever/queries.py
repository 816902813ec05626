"""What a query carries beside its text, as `retrieve` takes no other argument."""

from dataclasses import dataclass
from typing import Any

from llama_index.core.memory import BaseMemory
from llama_index.core.schema import QueryBundle

from hybrid_retriever.adapting import checks, either_way


@dataclass
class HybridQueryBundle(QueryBundle):
    """A `QueryBundle` whose `history` and `offset` replace the retriever's own for one call."""

    history: Any = None
    offset: int | None = None


def bundle_of(query: str | QueryBundle) -> QueryBundle:
    bundle = query if isinstance(query, QueryBundle) else QueryBundle(query)
    checks.check_query(bundle.query_str)
    return bundle


def turns_of(history: Any) -> Any:
    """What a memory holds now. Its `get` is not used, as that may call an LLM to summarise."""
    if isinstance(history, BaseMemory):
        return either_way(history.get_all, history.aget_all)()
    return history
