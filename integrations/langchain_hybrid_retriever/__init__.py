"""hybrid-retriever's LangChain retrievers and vector store."""

from hybrid_retriever.adapting import require

require("langchain_core", "langchain")

from langchain_hybrid_retriever.bm25 import BM25Retriever
from langchain_hybrid_retriever.documents import ScoredDocument
from langchain_hybrid_retriever.ensemble import AbstainingEnsembleRetriever
from langchain_hybrid_retriever.explaining import ExplainingRetriever
from langchain_hybrid_retriever.hybrid import ChromaRetriever, HybridRetriever
from langchain_hybrid_retriever.self_query import HybridTranslator
from langchain_hybrid_retriever.vector_store import HybridVectorStore

__all__ = [
    "AbstainingEnsembleRetriever",
    "BM25Retriever",
    "ChromaRetriever",
    "ExplainingRetriever",
    "HybridRetriever",
    "HybridTranslator",
    "HybridVectorStore",
    "ScoredDocument",
]
