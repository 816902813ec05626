"""hybrid-retriever's LlamaIndex retrievers and vector store."""

from hybrid_retriever.adapting import require

require("llama_index.core", "llamaindex")

from llama_index.retrievers.hybrid_retriever.bm25 import BM25Retriever
from llama_index.retrievers.hybrid_retriever.ensemble import AbstainingEnsembleRetriever
from llama_index.retrievers.hybrid_retriever.explaining import ExplainingRetriever
from llama_index.retrievers.hybrid_retriever.hybrid import ChromaRetriever, HybridRetriever
from llama_index.retrievers.hybrid_retriever.nodes import ScoredNode
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle
from llama_index.retrievers.hybrid_retriever.vector_store import HybridVectorStore

__all__ = [
    "AbstainingEnsembleRetriever",
    "BM25Retriever",
    "ChromaRetriever",
    "ExplainingRetriever",
    "HybridQueryBundle",
    "HybridRetriever",
    "HybridVectorStore",
    "ScoredNode",
]
