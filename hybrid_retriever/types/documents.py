"""The stored unit."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from hybrid_retriever.filters.tree import ID, Filter
from hybrid_retriever.support.arrays import hash_text

# The names under which LlamaIndex's Chroma store keeps the id of a node's source document.
PARENT_KEYS = ("document_id", "doc_id", "ref_doc_id")


@dataclass(frozen=True, slots=True)
class Node:
    """What a LlamaIndex node holds beside its text and metadata, in its Chroma store's layout."""

    content: str
    type: str
    parent: str


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    text: str
    metadata: dict[str, Any] = field(default_factory=dict)
    node: Node | None = field(default=None, repr=False)

    @property
    def fields(self) -> dict[str, Any]:
        """What filters see: the metadata and, for a node, its source document's id."""
        if self.node is None:
            return self.metadata
        parent = self.node.parent
        return {**dict.fromkeys(PARENT_KEYS, parent), **self.metadata, "ref_doc_id": parent}

    def passes(self, where: Filter | None) -> bool:
        return where is None or where.matches({**self.fields, ID: self.id})

    @property
    def digest(self) -> int:
        """Changes when anything that is searched or filtered does."""
        return hash_text(f"{self.text}\0{self.fields!r}")
