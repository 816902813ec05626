"""Fills a budget with passages: join neighbours, cut into units, score them, take the best."""

from hybrid_retriever.stages.packing.stage import Pack

__all__ = ["Pack"]
