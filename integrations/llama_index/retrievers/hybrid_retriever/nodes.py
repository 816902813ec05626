"""LlamaIndex's nodes to our documents and back, in the layout of its own Chroma store."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, TextNode
from llama_index.core.settings import Settings
from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict
from pydantic import Field

from hybrid_retriever import Document, Hit, HybridIndex, Vote
from hybrid_retriever.adapting import (
    NODE_CONTENT,
    NODE_TYPE,
    Filter,
    Node,
    checks,
    off_the_loop,
    places,
    plain,
    vectors_to_store,
)
from llama_index.retrievers.hybrid_retriever import reruns

# Where a vector store, which can return only plain nodes, puts a hit's votes.
VOTES = "hybrid_votes"


class ScoredNode(NodeWithScore):
    """A `NodeWithScore` that knows why it was retrieved. None of that is in the node."""

    hit: Any = Field(default=None, exclude=True, repr=False)

    @property
    def votes(self) -> Mapping[str, Vote]:
        """Each leg's rank, score and share, by its name."""
        return dict(self.hit.votes)


class Embedder:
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
    """The model given, else one that the user has put in `Settings`, else our local default.

    Reading `Settings.embed_model` itself would make it OpenAI's.
    """
    model = Settings._embed_model if embed_model is None else embed_model
    return Embedder(model) if isinstance(model, BaseEmbedding) else model


def checked(nodes: Sequence[BaseNode]) -> list[BaseNode]:
    listed = checks.check_list(nodes, "nodes")
    for node in listed:
        if not isinstance(node, BaseNode):
            raise TypeError(f"Expected a LlamaIndex node, not {type(node).__name__}.")
    return listed


def view(node: BaseNode) -> Document:
    """Enough of a node to filter and merge it."""
    parent = Node("", node.class_name(), node.ref_doc_id or "None")
    return Document(node.node_id, node.get_content(MetadataMode.NONE), node.metadata, parent)


def to_document(node: BaseNode) -> Document:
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
    stored = Node(row[NODE_CONTENT], row[NODE_TYPE], row["ref_doc_id"])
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
    within: Filter | None = None,
    *,
    any_source: bool = False,
) -> list[str]:
    """`write`, in place of what an earlier run of the same code has stored."""
    nodes = checked(nodes)
    documents = [to_document(node) for node in nodes]
    if outdated := reruns.take_over(index, documents, within, any_source):
        index.delete(outdated, within)
    return write(index, nodes, documents, within)


def write(
    index: HybridIndex,
    nodes: Sequence[BaseNode],
    documents: Sequence[Document],
    within: Filter | None = None,
) -> list[str]:
    """Nodes that have an embedding keep it; the rest are embedded as LlamaIndex would."""
    texts = [node.get_content(MetadataMode.EMBED) for node in nodes]
    vectors = [node.embedding for node in nodes]
    bare = [at for at, vector in enumerate(vectors) if vector is None]
    if len(bare) == len(nodes):
        return index.add_documents(documents, None, texts, within=within)
    with vectors_to_store(index.model, [texts[at] for at in bare]) as made:
        whole = [made[t] if v is None else v for t, v in zip(texts, vectors, strict=True)]
        return index.add_documents(documents, whole, within=within)


def to_node(found: Document | Hit) -> BaseNode:
    if found.node is None:
        hidden = places.bookkeeping(found.metadata)
        return TextNode(
            id_=found.id,
            text=found.text,
            metadata=found.metadata,
            excluded_llm_metadata_keys=hidden,
            excluded_embed_metadata_keys=hidden,
        )
    node: BaseNode
    if found.node.type == "TextNode":  # the usual kind, which pydantic parses much faster itself
        node = TextNode.model_validate_json(found.node.content)
        node.text = found.text
    else:
        node = metadata_dict_to_node(
            {NODE_CONTENT: found.node.content, NODE_TYPE: found.node.type}, found.text
        )
    # The stored node knows the keys' order, and the record their current values.
    node.metadata = {key: None for key in node.metadata if key in found.metadata} | found.metadata
    return node


def from_hit(hit: Hit, original: BaseNode | None = None) -> NodeWithScore:
    if original is None:
        return ScoredNode(node=to_node(hit), score=hit.score, hit=hit)
    copy = original.model_copy(update={"metadata": deepcopy(original.metadata)})
    if isinstance(copy, TextNode) and hit.text != copy.text:  # `Pack` has cut or joined it
        at = copy.text.find(hit.text)
        start = None if at < 0 or copy.start_char_idx is None else copy.start_char_idx + at
        copy.text, copy.metadata = hit.text, deepcopy(hit.metadata)
        copy.start_char_idx = start
        copy.end_char_idx = None if start is None else start + len(hit.text)
    return ScoredNode(node=copy, score=hit.score, hit=hit)


def to_hit(scored: NodeWithScore) -> Hit:
    """A node as a user's own code has left it."""
    hit = scored.hit if isinstance(scored, ScoredNode) else Hit(scored.node_id)
    return replace(hit, text=scored.get_content(), metadata=scored.metadata)


def to_shown_hit(scored: NodeWithScore) -> Hit:
    """Without the metadata that its node keeps from an LLM."""
    hidden = scored.node.excluded_llm_metadata_keys
    shown = {key: value for key, value in scored.metadata.items() if key not in hidden}
    return replace(to_hit(scored), metadata=shown)
