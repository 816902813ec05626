"""Fusion: a pure function from rankings to one result."""

from hybrid_retriever.fusion.evidence import EvidenceRRF
from hybrid_retriever.fusion.fuse import Fusion, Weights, fuse
from hybrid_retriever.fusion.rrf import RRF

__all__ = ["RRF", "EvidenceRRF", "Fusion", "Weights", "fuse"]
