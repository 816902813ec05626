"""The language of `where=`. A filter is parsed once, then run here or translated for a server."""

from hybrid_retriever.filters.parse import Where, narrow, parse
from hybrid_retriever.filters.tree import Filter

__all__ = ["Filter", "Where", "narrow", "parse"]
