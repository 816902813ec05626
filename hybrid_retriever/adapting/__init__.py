"""What an adapter for a framework needs beyond the public API. It may change in any release.

An adapter converts the framework's types, and leaves the rest to these names.

- **A retriever or a vector store** inherits from `Adapter`, which turns its settings into a
  `Request`, searches, and obeys a user's subclass. Over a fixed list, its source is a
  `KeywordSearch`. `capture` gets a refusal's reason to a tool.
- **An ensemble** gives `EnsembleSearch` a `Child` for each retriever. That returns the retriever's
  `Hits` or, for a stock class that it knows, a `KeywordChild` or a `VectorChild`.
- **A filter** is a `where` dict. `narrow` and `join` combine filters, and `satisfies` adds a test.
- **Async methods** run the sync ones through `awaitable` or `off_the_loop`. Under those,
  `either_way` calls the framework's async methods.

`nodes` is only for LlamaIndex, whose nodes we store in the layout of its own Chroma store.
"""

from hybrid_retriever.adapting import pickles  # noqa: F401
from hybrid_retriever.adapting.adapter import Adapter, awaitable
from hybrid_retriever.adapting.child import Child
from hybrid_retriever.adapting.filters import join, satisfies
from hybrid_retriever.filters import Where, narrow
from hybrid_retriever.search.ensemble.hits import Hits
from hybrid_retriever.search.ensemble.keyword_child import KeywordChild
from hybrid_retriever.search.ensemble.run import EnsembleSearch
from hybrid_retriever.search.ensemble.vector_child import VectorChild
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.search.refusals import capture
from hybrid_retriever.search.request import DefaultK, Request
from hybrid_retriever.support import checks
from hybrid_retriever.support.background import either_way, off_the_loop
from hybrid_retriever.types.errors import require

__all__ = [
    "Adapter",
    "Child",
    "DefaultK",
    "EnsembleSearch",
    "Hits",
    "KeywordChild",
    "KeywordSearch",
    "Request",
    "VectorChild",
    "Where",
    "awaitable",
    "capture",
    "checks",
    "either_way",
    "join",
    "narrow",
    "off_the_loop",
    "require",
    "satisfies",
]
