"""What only the LlamaIndex adapter needs, to store nodes and to stand in for the stock BM25."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid_retriever.filters import Where, narrow
from hybrid_retriever.filters.tree import HasId
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.indexing import copying
from hybrid_retriever.indexing.writer import vectors_to_store
from hybrid_retriever.store.rows import from_row, plain, to_row
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.text import languages
from hybrid_retriever.types.documents import Document, Node
from hybrid_retriever.types.places import bookkeeping

__all__ = [
    "HasId",
    "Lock",
    "Node",
    "add",
    "bookkeeping",
    "from_row",
    "plain",
    "stop_words",
    "to_row",
]


def add(
    index: HybridIndex,
    documents: Sequence[Document],
    texts: Sequence[str],
    vectors: Sequence[Any],
    within: Where | None,
    outdated: Mapping[str, Document | None],
) -> list[str]:
    """Add documents with their vectors. Where a vector is None, the matching text is embedded.

    `outdated` are the ids of stored documents to delete, each with the new document of the same
    text that is to inherit its vectors, if there is one.
    """
    if outdated:
        heirs = {id_: heir for id_, heir in outdated.items() if heir}
        copying.copy_vectors(index.store, heirs, narrow(within))
        index.delete(list(outdated), within)
    unembedded = [text for text, vector in zip(texts, vectors, strict=True) if vector is None]
    if len(unembedded) == len(documents):
        return index.add_documents(documents, None, texts, within=within)
    with vectors_to_store(index.model, unembedded) as made:
        whole = [made[t] if v is None else v for t, v in zip(texts, vectors, strict=True)]
        return index.add_documents(documents, whole, within=within)


def stop_words(language: str) -> frozenset[str]:
    """Return the stop words of a language, which is given by its code or its English name."""
    return frozenset(languages.stop_words(languages.language_code(language)))
