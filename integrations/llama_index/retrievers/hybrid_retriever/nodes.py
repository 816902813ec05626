"""Converts LlamaIndex's nodes to our documents and back, in the layout of its Chroma store."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, TextNode
from llama_index.core.settings import Settings
from llama_index.core.vector_stores.utils import (
    legacy_metadata_dict_to_node,
    metadata_dict_to_node,
    node_to_metadata_dict,
)
from pydantic import Field

from hybrid_retriever import Document, Hit, HybridIndex, Vote
from hybrid_retriever.adapting import Where, checks, off_the_loop
from hybrid_retriever.adapting import nodes as storage
from hybrid_retriever.adapting.nodes import Node, bookkeeping, plain
from llama_index.retrievers.hybrid_retriever import reruns

VOTES = "hybrid_votes"
"""The metadata key for a hit's votes, as a vector store can return only plain nodes."""
_CONTENT, _TYPE = "_node_content", "_node_type"


class ScoredNode(NodeWithScore):
    """A `NodeWithScore` that knows why it was retrieved. None of that is in the node."""

    hit: Any = Field(default=None, exclude=True, repr=False)
    """The `Hit` that this node was made from."""

    @property
    def votes(self) -> Mapping[str, Vote]:
        """Each leg's rank, score and share, by its name."""
        return dict(self.hit.votes)


class Embedder:
    """Gives a LlamaIndex embedding model the methods that an index expects."""

    def __init__(self, embed_model: BaseEmbedding) -> None:
        self._model, self.model_name = embed_model, embed_model.model_name

    def embed_documents(self, texts: list[str]) -> Any:
        return self._model.get_text_embedding_batch(texts)

    def embed_query(self, text: str) -> Any:
        return self._model.get_query_embedding(text)

    async def aembed_documents(self, texts: list[str]) -> Any:
        own, hooks = type(self._model), ("_aget_text_embedding", "_aget_text_embeddings")
        if all(getattr(own, hook) is getattr(BaseEmbedding, hook) for hook in hooks):
            # The inherited ones would embed on the event loop, one text at a time.
            return await off_the_loop(self.embed_documents, texts)
        return await self._model.aget_text_embedding_batch(texts)

    async def aembed_query(self, text: str) -> Any:
        return await self._model.aget_query_embedding(text)


def embedder(embed_model: Any) -> Any:
    """Return the model given, else one from `Settings`, else None for our local default.

    Reading `Settings.embed_model` itself would make it OpenAI's.
    """
    model = Settings._embed_model if embed_model is None else embed_model
    return Embedder(model) if isinstance(model, BaseEmbedding) else model


def checked(nodes: Sequence[BaseNode]) -> list[BaseNode]:
    """Return the nodes as a list, or raise if anything else is among them."""
    listed = checks.check_list(nodes, "nodes")
    for node in listed:
        if not isinstance(node, BaseNode):
            raise TypeError(f"Expected a LlamaIndex node, not {type(node).__name__}.")
    return listed


def view(node: BaseNode) -> Document:
    """Convert just enough of a node to filter and merge it, which is quick."""
    parent = Node("", node.class_name(), node.ref_doc_id or "None")
    return Document(node.node_id, node.get_content(MetadataMode.NONE), node.metadata, parent)


def to_document(node: BaseNode) -> Document:
    """Convert a whole node, so that it can be stored and made again."""
    metadata = {key: value for key, value in node.metadata.items() if key != VOTES}
    # The exact values are stored with the document; this copy only has to be JSON.
    changes = {
        "metadata": {key: _for_json(value) for key, value in metadata.items()},
        "embedding": None,
        "excluded_llm_metadata_keys": [k for k in node.excluded_llm_metadata_keys if k != VOTES],
        "excluded_embed_metadata_keys": [
            k for k in node.excluded_embed_metadata_keys if k != VOTES
        ],
        "relationships": {kind: _related(info) for kind, info in node.relationships.items()},
    }
    row = node_to_metadata_dict(node.model_copy(update=changes), remove_text=True)
    stored = Node(row[_CONTENT], row[_TYPE], row["ref_doc_id"])
    return Document(node.node_id, node.get_content(MetadataMode.NONE), metadata, stored)


def _for_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    return value if isinstance(value, int) else plain(value)


def _related(info: Any) -> Any:
    if isinstance(info, list):
        return [_related(item) for item in info]
    return info.model_copy(update={"metadata": _for_json(info.metadata)})


def add(
    index: HybridIndex,
    nodes: Sequence[BaseNode],
    within: Where | None = None,
    *,
    replaces_reruns: bool = True,
    any_source: bool = False,
) -> list[str]:
    """Store nodes, in place of any copies that an earlier run of the same code has stored.

    Those with an embedding keep it, and the rest get one as in LlamaIndex.
    """
    nodes = checked(nodes)
    documents = [to_document(node) for node in nodes]
    outdated = reruns.outdated(index, documents, within, any_source) if replaces_reruns else {}
    texts = [node.get_content(MetadataMode.EMBED) for node in nodes]
    return storage.add(index, documents, texts, [n.embedding for n in nodes], within, outdated)


def from_store(row: Mapping[str, Any], text: str | None = None) -> BaseNode:
    """Make the node that a stock store or retriever has saved as a row of metadata."""
    if row.get(_TYPE) != "TextNode":
        return metadata_dict_to_node(dict(row), text)
    # Pydantic parses the usual kind much faster by itself, and without the class's `__init__`.
    node = TextNode.__new__(TextNode)
    TextNode.__pydantic_validator__.validate_json(row[_CONTENT], self_instance=node)
    if text is not None:
        vars(node)["text"] = text  # An assignment would be validated again, which is slow.
    return node


def from_chroma(id_: str, text: str | None, row: Any) -> BaseNode:
    """Make the node that `ChromaVectorStore` would, even from a row that it did not write."""
    try:
        return from_store(row, text)
    except Exception:
        metadata, offsets, relationships = legacy_metadata_dict_to_node(row or {})
        return TextNode(
            id_=id_,
            text=text or "",
            metadata=metadata,
            start_char_idx=offsets.get("start"),
            end_char_idx=offsets.get("end"),
            relationships=relationships,
        )


def to_node(found: Document | Hit) -> BaseNode:
    """Make the node for a document or a hit of ours."""
    if found.node is None:
        hidden = bookkeeping(found.metadata)
        return TextNode(
            id_=found.id,
            text=found.text,
            metadata=found.metadata,
            excluded_llm_metadata_keys=hidden,
            excluded_embed_metadata_keys=hidden,
        )
    node = from_store({_CONTENT: found.node.content, _TYPE: found.node.type}, found.text)
    # The keys' order comes from the stored node, and their current values from the document.
    order = {key: None for key in node.metadata if key in found.metadata}
    vars(node)["metadata"] = order | found.metadata
    return node


def from_hit(hit: Hit, original: BaseNode | None = None) -> NodeWithScore:
    """Make a hit's scored node, from a copy of the user's own node if there is one."""
    if original is None:
        return ScoredNode(node=to_node(hit), score=hit.score, hit=hit)
    copy = original.model_copy(update={"metadata": deepcopy(original.metadata)})
    if isinstance(copy, TextNode) and hit.text != copy.text:  # `Pack` has cut or joined it.
        at = copy.text.find(hit.text)
        start = None if at < 0 or copy.start_char_idx is None else copy.start_char_idx + at
        copy.text, copy.metadata = hit.text, deepcopy(hit.metadata)
        copy.start_char_idx = start
        copy.end_char_idx = None if start is None else start + len(hit.text)
    return ScoredNode(node=copy, score=hit.score, hit=hit)


def to_hit(scored: NodeWithScore) -> Hit:
    """Turn a node back into a hit, with any changes that a user's code has made to it."""
    hit = scored.hit if isinstance(scored, ScoredNode) else Hit(scored.node_id)
    return replace(hit, text=scored.get_content(), metadata=scored.metadata)


def to_shown_hit(scored: NodeWithScore) -> Hit:
    """Do what `to_hit` does, but leave out the metadata that the node hides from an LLM."""
    hidden = scored.node.excluded_llm_metadata_keys
    shown = {key: value for key, value in scored.metadata.items() if key not in hidden}
    return replace(to_hit(scored), metadata=shown)
