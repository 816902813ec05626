"""Helpers that know nothing of retrieval."""
