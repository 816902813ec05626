"""Converts LangChain's documents to ours, and our hits to LangChain's documents."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from langchain_core.documents import Document
from pydantic import Field

import hybrid_retriever
from hybrid_retriever import Hit, Vote
from hybrid_retriever.adapting import checks


class ScoredDocument(Document):
    """A `Document` that knows why it was retrieved.

    It prints, compares and serialises as a plain one, so no score reaches a prompt or an embedding.
    A LangGraph checkpoint gives it back as a plain one.
    """

    hit: Any = Field(default=None, exclude=True, repr=False)
    """The `Hit` that this document was made from."""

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

    @property  # type: ignore[misc]
    def __class__(self) -> type[Document]:  # type: ignore[override]
        """LangGraph stores an object under this class's name, and revives only those it knows."""
        return Document

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would refuse an object whose `__class__` is not its type."""
        return type(self), (self.page_content,), self.__getstate__()

    @classmethod
    def lc_id(cls) -> list[str]:
        """Serialise under `Document`'s name, which any LangChain program can load."""
        return Document.lc_id()


def from_hit(hit: Hit, original: Document | None = None) -> Document:
    """Make a hit's document. If the user gave us one, it lends its id and its metadata."""
    if original is None:
        return ScoredDocument(page_content=hit.text, id=hit.id, metadata=hit.metadata, hit=hit)
    # A passage that `Pack` has cut or joined has a place of its own.
    metadata = deepcopy(original.metadata if hit.text == original.page_content else hit.metadata)
    return ScoredDocument(page_content=hit.text, id=original.id, metadata=metadata, hit=hit)


def to_hit(document: Document) -> Hit:
    """Turn a document back into a hit, with any changes that a user's code has made to it."""
    hit = getattr(document, "hit", None) or Hit(document.id or "")
    return replace(hit, text=document.page_content, metadata=document.metadata)


def to_ours(document: Document) -> hybrid_retriever.Document:
    """Convert a document. One without an id gets an empty one."""
    if not isinstance(document, Document):
        raise TypeError(f"Expected a LangChain Document, not {type(document).__name__}.")
    return hybrid_retriever.Document(document.id or "", document.page_content, document.metadata)


def to_ours_with_ids(
    documents: Iterable[Document], ids: Sequence[str | None] | None
) -> list[hybrid_retriever.Document]:
    """Convert documents. An id that is given replaces the document's own."""
    ours = [to_ours(document) for document in checks.check_list(documents, "documents")]
    given = _checked_ids(ids, len(ours), "document")
    return [replace(d, id=id_) if id_ else d for d, id_ in zip(ours, given, strict=True)]


def from_texts(
    texts: Iterable[str],
    metadatas: Iterable[Mapping[str, Any] | None] | None,
    ids: Iterable[str | None] | None,
) -> list[Document]:
    """Make LangChain's documents from plain texts, after checking them."""
    texts = checks.check_list(texts, "texts")
    columns = _checked_ids(ids, len(texts), "text"), _column(metadatas, "metadatas", len(texts))
    return [
        Document(
            checks.check_text(text, "A text", checks.MAX_DOCUMENT_CHARACTERS),
            id=id_,
            metadata={} if metadata is None else metadata,
        )
        for text, id_, metadata in zip(texts, *columns, strict=True)
    ]


def _checked_ids(ids: object, count: int, per: str) -> list[str | None]:
    given = _column(ids, "ids", count, per)
    checks.check_ids([id_ for id_ in given if id_ is not None])
    return given


def _column(values: object, what: str, count: int, per: str = "text") -> list[Any]:
    listed = [None] * count if values is None else checks.check_list(values, what)
    return checks.check_same_length(count, what, listed, per)
