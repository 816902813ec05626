"""LangChain's documents to ours, and our hits to LangChain's documents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from langchain_core.documents import Document
from pydantic import Field

import hybrid_retriever
from hybrid_retriever import Hit, Vote
from hybrid_retriever.adapting import as_documents, checks


class ScoredDocument(Document):
    """A `Document` that knows why it was retrieved.

    It prints, compares and serialises as a plain one, so no score reaches a prompt or an embedding.
    """

    hit: Any = Field(default=None, exclude=True, repr=False)

    @property
    def score(self) -> float:
        """The fused score, from 0 to 1."""
        return float(self.hit.score)

    @property
    def votes(self) -> Mapping[str, Vote]:
        """Each leg's rank, score and share, by its name."""
        return dict(self.hit.votes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Document):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in Document.model_fields)

    __hash__ = None  # type: ignore[assignment]

    def __repr_name__(self) -> str:
        return "Document"

    @classmethod
    def lc_id(cls) -> list[str]:
        return Document.lc_id()


def from_hit(hit: Hit, original: Document | None = None) -> Document:
    if original is None:
        return ScoredDocument(page_content=hit.text, id=hit.id, metadata=hit.metadata, hit=hit)
    metadata = deepcopy(original.metadata)
    return ScoredDocument(
        page_content=original.page_content, id=original.id, metadata=metadata, hit=hit
    )


def to_hit(document: Document) -> Hit:
    """A document as a user's own code has left it."""
    hit = document.hit if isinstance(document, ScoredDocument) else Hit(document.id or "")
    return replace(hit, text=document.page_content, metadata=document.metadata)


def to_ours(document: Document) -> hybrid_retriever.Document:
    if not isinstance(document, Document):
        raise TypeError(f"Expected a LangChain Document, not {type(document).__name__}.")
    return hybrid_retriever.Document(document.id or "", document.page_content, document.metadata)


def from_texts(
    texts: Iterable[str],
    metadatas: Iterable[Mapping[str, Any] | None] | None,
    ids: Iterable[str | None] | None,
) -> list[Document]:
    return [
        Document(
            checks.check_text(document.text, "A text", checks.MAX_DOCUMENT_CHARACTERS),
            id=document.id or None,
            metadata=document.metadata,
        )
        for document in as_documents(texts, ids, metadatas)
    ]
