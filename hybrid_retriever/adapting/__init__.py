"""What an adapter for a framework needs beyond the public API. It may change in any release.

An adapter converts the framework's types, and leaves the rest to these modules:

- This one runs searches. Build a `Request` from the retriever's settings, pass it to `search`, and
  convert the hits. `Hooks` makes every way to call a retriever obey a user's subclass, and
  `capture` gets a refusal's reason to a tool.
- `filters` builds our filters from a framework's.
- `documents` stores a framework's documents.
- `ensemble` fuses a framework's retrievers.
"""

from collections.abc import Sequence
from typing import Any

from hybrid_retriever.adapting.subclasses import Hooks
from hybrid_retriever.index import IndexOptions, SearchOptions
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.search import driver
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.search.refusals import REFUSAL, capture, record
from hybrid_retriever.search.request import DEFAULT_K, DefaultK, Mode, Request
from hybrid_retriever.search.source import Source
from hybrid_retriever.support import checks
from hybrid_retriever.support.background import either_way, off_the_loop
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.errors import require
from hybrid_retriever.types.results import Result

__all__ = [
    "DEFAULT_K",
    "REFUSAL",
    "DefaultK",
    "Hooks",
    "KeywordSearch",
    "Lock",
    "Mode",
    "Request",
    "Source",
    "capture",
    "checks",
    "either_way",
    "list_documents",
    "off_the_loop",
    "require",
    "search",
    "search_many",
    "take_index_options",
]

_INDEX_ONLY = IndexOptions.__annotations__.keys() - SearchOptions.__annotations__.keys()


def search(source: Source, query: str, request: Request, vector: Any = None) -> Result:
    """Search a `HybridIndex.source` or a `KeywordSearch`. `vector` is the query's, if known."""
    vectors = None if vector is None else as_vectors([vector], 1)
    return record(driver.run(source, [checks.check_query(query)], vectors, request)[0])


def search_many(source: Source, queries: Sequence[str], request: Request) -> list[Result]:
    """Return a result for each query. The queries are embedded together."""
    return driver.run(source, [checks.check_query(query) for query in queries], None, request)


def list_documents(source: Source, query: str, request: Request) -> Result:
    """Return documents that pass the request's filter, unranked, for a query that is blank."""
    return record(driver.listed(source, query, request))


def take_index_options(given: dict[str, Any], *more: str) -> dict[str, Any]:
    """Remove from a factory's arguments those that are for the index, and return them.

    Options that a single search takes too, such as `min_score`, are left for the retriever.
    """
    return {name: given.pop(name) for name in (_INDEX_ONLY | {*more}) & given.keys()}
