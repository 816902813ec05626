"""A document, as users see it and as a store holds it."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from hybrid_retriever.support.arrays import Array, hash_text

# The names under which LlamaIndex's Chroma store keeps the id of a node's source document.
PARENT_KEYS = ("document_id", "doc_id", "ref_doc_id")
# The key under which a filter sees a document's id. Metadata cannot use the prefix.
ID = "hybrid:id"


class _Test(Protocol):
    def matches(self, fields: dict[str, Any]) -> bool: ...


@dataclass(frozen=True, slots=True)
class Node:
    """What a LlamaIndex node holds beside its text and metadata, in its Chroma store's layout."""

    content: str
    type: str
    parent: str


@dataclass(frozen=True, slots=True)
class Document:
    """A text with its id and metadata, as `HybridIndex.get` returns it.

    `node` is set for a LlamaIndex node, and holds the rest of it.
    """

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

    def passes(self, where: _Test | None) -> bool:
        """Whether it passes a parsed filter."""
        return where is None or where.matches({**self.fields, ID: self.id})

    @property
    def digest(self) -> int:
        """Changes when anything that is searched or filtered does."""
        return hash_text(f"{self.text}\0{self.fields!r}")

    @property
    def embedded_text(self) -> str:
        """What a model reads by default. LlamaIndex puts a node's metadata before its text."""
        if self.node is None:
            return self.text
        node = json.loads(self.node.content)
        line = str(node.get("metadata_template", "{key}: {value}"))
        lines = str(node.get("metadata_separator", "\n")).join(
            line.replace("{key}", key).replace("{value}", str(value))
            for key, value in node.get("metadata", {}).items()
            if key not in node.get("excluded_embed_metadata_keys", ())
        )
        whole = str(node.get("text_template", "{metadata_str}\n\n{content}"))
        whole = whole.replace("{metadata_str}", lines.strip()).replace("{content}", self.text)
        return whole.strip() if lines.strip() else self.text


class Row(NamedTuple):
    """A document as a store holds it."""

    document: Document
    vectors: Array
    """The document's own vector, then one for each window."""
    embedded: str | None = None
    """What the model read, if not the document's `embedded_text`."""
    windows: tuple[tuple[int, int], ...] = ()
    """Where each window starts and ends in the text."""
