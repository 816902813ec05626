"""Turns a framework's documents into ours, and stores them."""

from collections.abc import Sequence
from typing import Any

from hybrid_retriever.filters import Filter
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.indexing.copying import copy_vectors
from hybrid_retriever.indexing.writer import as_documents, vectors_to_store
from hybrid_retriever.store.rows import from_row, plain, to_row
from hybrid_retriever.text import languages
from hybrid_retriever.types.documents import Document, Node
from hybrid_retriever.types.places import bookkeeping

__all__ = [
    "Node",
    "add_with_vectors",
    "as_documents",
    "bookkeeping",
    "copy_vectors",
    "from_row",
    "plain",
    "stop_words",
    "to_row",
]


def add_with_vectors(
    index: HybridIndex,
    documents: Sequence[Document],
    texts: Sequence[str],
    vectors: Sequence[Any],
    within: Filter | None = None,
) -> list[str]:
    """Add documents with their vectors. Where a vector is None, the matching text is embedded."""
    unembedded = [text for text, vector in zip(texts, vectors, strict=True) if vector is None]
    if len(unembedded) == len(documents):
        return index.add_documents(documents, None, texts, within=within)
    with vectors_to_store(index.model, unembedded) as made:
        whole = [made[t] if v is None else v for t, v in zip(texts, vectors, strict=True)]
        return index.add_documents(documents, whole, within=within)


def stop_words(language: str) -> frozenset[str]:
    """Return the stop words of a language, which is given by its code or its English name."""
    return frozenset(languages.stop_words(languages.language_code(language)))
