"""A `HybridIndex` as a LlamaIndex vector store."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from llama_index.core.schema import BaseNode, ImageNode, IndexNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic import PrivateAttr

from hybrid_retriever import MMR, Hit, HybridIndex
from hybrid_retriever.adapting import Adapter, Request, awaitable, checks, join, narrow
from hybrid_retriever.adapting.nodes import HasId
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import DEFAULT_TOP_K
from llama_index.retrievers.hybrid_retriever.filters import to_filter
from llama_index.retrievers.hybrid_retriever.queries import turns_of

_MODES = {
    "default": "dense",
    "mmr": "dense",
    "hybrid": "hybrid",
    "sparse": "lexical",
    "text_search": "lexical",
}


class HybridVectorStore(Adapter, BasePydanticVectorStore):
    """A vector store with dense, sparse and hybrid query modes.

    index: a `HybridIndex`, or a folder for one. Without either, the store lives in memory.
    embed_model: the model that LlamaIndex embeds with. With it, off-topic queries get no nodes.
    min_score: from 0 to 1. Hits that score less are left out.
    options: those of a `HybridIndex`, such as `language` and `create`.
    """

    _entry_points: ClassVar = {"query": "aquery"}
    stores_text: bool = True
    min_score: float | None = None
    """From 0 to 1: hits that score less are left out. By default, the index's own."""
    _index: HybridIndex = PrivateAttr()
    _tracked: set[str] = PrivateAttr(default_factory=set)
    """The ids of nodes that a `VectorStoreIndex` lists, and goes on listing once deleted."""

    def __init__(
        self,
        index: HybridIndex | str | os.PathLike[str] | None = None,
        embed_model: Any = None,
        *,
        min_score: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(stores_text=True)
        if min_score is not None:
            self.min_score = checks.check_number(min_score, "min_score", high=1)
        if isinstance(index, HybridIndex):
            if options or embed_model is not None:
                raise ValueError("Give the model and the options to the HybridIndex itself.")
            self._index = index
        else:
            model = False if embed_model is None else convert.embedder(embed_model)
            self._index = HybridIndex(index, model, **options)

    @classmethod
    def class_name(cls) -> str:
        """Return the name under which LlamaIndex serialises this class."""
        return "HybridVectorStore"

    @property
    def client(self) -> HybridIndex:
        """The index that holds the nodes."""
        return self._index

    @property
    def source(self) -> Any:
        return self._index.source

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add or replace nodes, and return their ids."""
        nodes = convert.checked(nodes)
        self._track(nodes)
        return convert.add(self._index, nodes)

    def _track(self, nodes: Sequence[BaseNode]) -> None:
        self._tracked |= {n.node_id for n in nodes if isinstance(n, IndexNode | ImageNode)}

    def _restriction(self, node_ids: Sequence[str] | None) -> HasId | None:
        """Return a filter for a query's `node_ids`, or None if they stand for the whole store.

        `as_retriever` always sends the ids of its index's index nodes and images, if it has any.
        """
        ids = frozenset(node_ids or ())
        if unknown := sorted(ids - self._tracked):
            self._track(self.get_nodes(unknown[:1]))
            if unknown[0] in self._tracked:  # The index was saved, and the store reopened.
                self._track(self.get_nodes(unknown))
        return None if ids <= self._tracked else HasId(ids)

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Delete all the nodes of a source document."""
        self._index.delete(where={"ref_doc_id": ref_doc_id})

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **kwargs: Any,
    ) -> None:
        """Delete the nodes that have one of the ids and pass the filters."""
        self._index.delete(node_ids, to_filter(filters))

    def clear(self) -> None:
        """Delete every node."""
        self._index.delete(where=join("and", []))

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """Return the nodes that have one of the ids and pass the filters."""
        return [convert.to_node(found) for found in self._index.get(node_ids, to_filter(filters))]

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Search the store. `kwargs`, LlamaIndex's `vector_store_kwargs`, are a search's options.

        With `Pack`, set `similarity_top_k` to None to let the budget decide how many nodes return.
        """
        if query.mode not in _MODES:
            raise ValueError(
                f"The query mode must be one of {', '.join(_MODES)}, not {query.mode}."
            )
        mode, k = _MODES[query.mode], query.similarity_top_k
        k = DEFAULT_TOP_K if k is None else k
        if mode == "lexical":
            k = query.sparse_top_k or k
        elif mode == "hybrid":
            k = query.hybrid_top_k or k
            if (query.sparse_top_k or 0) > (depth := Request(k).depth):
                raise ValueError(
                    f"Each leg offers {depth} candidates; sparse_top_k cannot be more."
                )
            if query.alpha is not None:
                alpha = checks.check_number(query.alpha, "alpha", high=1)
                kwargs["weights"] = [1 - alpha, alpha]
        if query.mode == "mmr":
            relevance = kwargs.pop("mmr_threshold", query.mmr_threshold)
            kwargs["stages"] = [
                *kwargs.get("stages", ()),
                MMR(0.5 if relevance is None else 1 - relevance),
            ]
        kwargs.setdefault("min_score", self.min_score)
        where = narrow(
            to_filter(query.filters),
            kwargs.pop("where", None),
            self._restriction(query.node_ids),
            {"ref_doc_id": {"$in": query.doc_ids}} if query.doc_ids else None,
        )
        kwargs["history"] = turns_of(kwargs.get("history"))
        request = self._make_request(self._index, k, where, mode=mode, **kwargs)
        result = self._search_source(query.query_str or "", request, query.query_embedding)
        return VectorStoreQueryResult(
            [_with_votes(hit) for hit in result],
            [hit.score for hit in result],
            [hit.id for hit in result],
        )

    # The inherited async methods would run the sync ones on the event loop.
    async_add = awaitable(add)
    adelete = awaitable(delete)
    adelete_nodes = awaitable(delete_nodes)
    aclear = awaitable(clear)
    aget_nodes = awaitable(get_nodes)
    aquery = awaitable(query)


def _with_votes(hit: Hit) -> BaseNode:
    node = convert.to_node(hit)
    node.metadata[convert.VOTES] = {leg: asdict(vote) for leg, vote in hit.votes.items()}
    node.excluded_llm_metadata_keys.append(convert.VOTES)
    node.excluded_embed_metadata_keys.append(convert.VOTES)
    return node
