"""Hybrid keyword and embedding search in which a leg without evidence abstains."""

from hybrid_retriever.evaluation import check_up, evaluate, tune
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.fusion import RRF, EvidenceRRF, fuse
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.lexical.bm25 import PostingsBM25
from hybrid_retriever.lexical.wrapped import WrappedBM25
from hybrid_retriever.stages import (
    MMR,
    AsOf,
    Boost,
    Expand,
    Group,
    Latest,
    Pack,
    Recency,
    Rerank,
    Stage,
)
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import MismatchError, ModelError, ServerError, StoreError
from hybrid_retriever.types.results import Hit, Ranking, Result, Vote

__all__ = [
    "MMR",
    "RRF",
    "Analyzer",
    "AsOf",
    "Boost",
    "Document",
    "EvidenceRRF",
    "Expand",
    "FileReport",
    "Group",
    "Hit",
    "HybridIndex",
    "Latest",
    "MismatchError",
    "ModelError",
    "Pack",
    "PostingsBM25",
    "Ranking",
    "Recency",
    "Rerank",
    "Result",
    "ServerError",
    "Stage",
    "StoreError",
    "Vote",
    "WrappedBM25",
    "check_up",
    "evaluate",
    "fuse",
    "tune",
]
