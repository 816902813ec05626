"""What a framework's ensemble retriever is built from."""

from hybrid_retriever.search.ensemble.answers import Answer, Listing, deepened, from_listing
from hybrid_retriever.search.ensemble.run import EnsembleSearch, distinct_names
from hybrid_retriever.search.ensemble.stock import stock_class
from hybrid_retriever.search.ensemble.stores import StoreChild
from hybrid_retriever.search.ensemble.witness import Witness
from hybrid_retriever.support.object_cache import cached_for

__all__ = [
    "Answer",
    "EnsembleSearch",
    "Listing",
    "StoreChild",
    "Witness",
    "cached_for",
    "deepened",
    "distinct_names",
    "from_listing",
    "stock_class",
]
