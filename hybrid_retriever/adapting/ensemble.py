"""Builds a framework's ensemble retriever.

Give `EnsembleSearch` a function for each child that returns a `ChildResult`. Make that with:

- `from_source`, for a retriever of ours;
- a `KeywordChild` or a `VectorChild`, for a stock retriever that `stock_class` recognises;
- `from_hits`, for any other retriever, which is called in the framework's usual way.
"""

from collections.abc import Callable
from typing import NamedTuple

from hybrid_retriever.adapting.subclasses import stock_class
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.search.ensemble.chroma import search_chroma
from hybrid_retriever.search.ensemble.keyword_child import KeywordChild
from hybrid_retriever.search.ensemble.results import ChildResult, ScoredHits, from_hits, from_source
from hybrid_retriever.search.ensemble.run import EnsembleSearch
from hybrid_retriever.search.ensemble.vector_child import VectorChild
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.object_cache import cached_for

__all__ = [
    "ChildResult",
    "DeepReader",
    "EnsembleSearch",
    "KeywordChild",
    "ScoredHits",
    "VectorChild",
    "cached_for",
    "check_weights",
    "from_hits",
    "from_source",
    "search_chroma",
    "stock_class",
]


class DeepReader[Query](NamedTuple):
    """Reads a long list with real scores from a child, without going through its usual call."""

    search: Callable[[Query, Request], ChildResult]
    calibrate: Callable[[], object]
    """Does now what the first searches would."""
