"""Optional steps of a search. `Expand` and `AsOf` act before retrieval, the rest after it."""

from hybrid_retriever.stages.base import Corpus, Stage
from hybrid_retriever.stages.expansion import Expand
from hybrid_retriever.stages.freshness import AsOf, Boost, Latest, Recency
from hybrid_retriever.stages.group import Group
from hybrid_retriever.stages.mmr import MMR
from hybrid_retriever.stages.packing import Pack
from hybrid_retriever.stages.rerank import Rerank
from hybrid_retriever.types.legs import Variant

__all__ = [
    "MMR",
    "AsOf",
    "Boost",
    "Corpus",
    "Expand",
    "Group",
    "Latest",
    "Pack",
    "Recency",
    "Rerank",
    "Stage",
    "Variant",
]
