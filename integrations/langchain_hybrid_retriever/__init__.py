"""hybrid-retriever's LangChain retrievers."""

from hybrid_retriever.adapting import require

require("langchain_core", "langchain")

from langchain_hybrid_retriever.bm25 import BM25Retriever
from langchain_hybrid_retriever.documents import ScoredDocument
from langchain_hybrid_retriever.ensemble import AbstainingEnsembleRetriever
from langchain_hybrid_retriever.hybrid import ChromaRetriever, HybridRetriever

__all__ = [
    "AbstainingEnsembleRetriever",
    "BM25Retriever",
    "ChromaRetriever",
    "HybridRetriever",
    "ScoredDocument",
]
