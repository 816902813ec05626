"""What the frameworks' adapters need beyond the public API. It may change in any release."""

from typing import Any

from hybrid_retriever.filters import Filter, Where, dates, narrow, parse
from hybrid_retriever.filters.chroma import to_chroma
from hybrid_retriever.filters.tree import And, HasId, Not, OneOf, Or, Satisfies, conjuncts, scalar
from hybrid_retriever.fusion import Fusion, Weights
from hybrid_retriever.fusion.constants import DEPTH
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.index import IndexOptions, SearchOptions
from hybrid_retriever.indexing.copying import copy_vectors
from hybrid_retriever.indexing.writer import as_documents, vectors_to_store
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.search import driver, refusals, subclasses
from hybrid_retriever.search.driver import Source
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.search.request import DEFAULT_K, DefaultK, Mode, Request, check_k
from hybrid_retriever.store.rows import NODE_CONTENT, NODE_TYPE, from_row, plain, to_row
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.background import either_way, off_the_loop
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.text.languages import language_code, stop_words
from hybrid_retriever.types import places
from hybrid_retriever.types.documents import Node
from hybrid_retriever.types.errors import require

__all__ = [
    "DEFAULT_K",
    "DEPTH",
    "NODE_CONTENT",
    "NODE_TYPE",
    "And",
    "Array",
    "DefaultK",
    "Filter",
    "Fusion",
    "HasId",
    "KeywordSearch",
    "Lock",
    "Mode",
    "Node",
    "Not",
    "OneOf",
    "Or",
    "Request",
    "Satisfies",
    "Source",
    "Weights",
    "Where",
    "as_documents",
    "as_vectors",
    "check_k",
    "check_weights",
    "checks",
    "conjuncts",
    "copy_vectors",
    "dates",
    "driver",
    "either_way",
    "from_row",
    "language_code",
    "narrow",
    "off_the_loop",
    "parse",
    "places",
    "plain",
    "refusals",
    "require",
    "scalar",
    "stop_words",
    "subclasses",
    "take_index_options",
    "to_chroma",
    "to_row",
    "vectors_to_store",
]


def take_index_options(given: dict[str, Any], *more: str) -> dict[str, Any]:
    """Removes from a factory's arguments, and returns, those that are for the index.

    Those that a single search takes too, such as `min_score`, are left for the retriever.
    """
    names = (IndexOptions.__annotations__.keys() - SearchOptions.__annotations__.keys()) | {*more}
    return {name: given.pop(name) for name in names & given.keys()}
