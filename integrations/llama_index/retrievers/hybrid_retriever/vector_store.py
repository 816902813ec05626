"""A `HybridIndex` as a LlamaIndex vector store."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from llama_index.core.schema import BaseNode, ImageNode, IndexNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic import PrivateAttr

from hybrid_retriever import MMR, Hit, HybridIndex
from hybrid_retriever.adapting import (
    DEPTH,
    And,
    HasId,
    Mode,
    as_vectors,
    checks,
    driver,
    narrow,
    off_the_loop,
    refusals,
    subclasses,
)
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.filters import to_filter
from llama_index.retrievers.hybrid_retriever.queries import turns_of

_MODES: dict[str, Mode] = {
    "default": "dense",
    "mmr": "dense",
    "hybrid": "hybrid",
    "sparse": "lexical",
    "text_search": "lexical",
}


class HybridVectorStore(BasePydanticVectorStore):
    """Over an index, a folder, or memory. LlamaIndex does the embedding; give the same
    `embed_model` here as well, and queries that nothing answers return nothing.
    """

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
        return "HybridVectorStore"

    @property
    def client(self) -> HybridIndex:
        return self._index

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        nodes = convert.checked(nodes)
        self._track(nodes)
        return convert.add(self._index, nodes)

    def _track(self, nodes: Sequence[BaseNode]) -> None:
        self._tracked |= {n.node_id for n in nodes if isinstance(n, IndexNode | ImageNode)}

    def _restriction(self, node_ids: Sequence[str] | None) -> HasId | None:
        """`as_retriever` sends the ids that its index lists, and means the whole store by them.
        They are those of its index nodes and images, so usually none.
        """
        ids = frozenset(node_ids or ())
        if unknown := sorted(ids - self._tracked):
            self._track(self.get_nodes(unknown[:1]))
            if unknown[0] in self._tracked:  # the index was saved, and this store is newly opened
                self._track(self.get_nodes(unknown))
        return None if ids <= self._tracked else HasId(ids)

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        self._index.delete(where={"ref_doc_id": ref_doc_id})

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **kwargs: Any,
    ) -> None:
        self._index.delete(node_ids, to_filter(filters))

    def clear(self) -> None:
        self._index.delete(where=And(()))

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return [convert.to_node(found) for found in self._index.get(node_ids, to_filter(filters))]

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """`kwargs`, which are LlamaIndex's `vector_store_kwargs`, are a search's options."""
        if query.mode not in _MODES:
            raise ValueError(
                f"The query mode must be one of {', '.join(_MODES)}, not {query.mode}."
            )
        mode, k = _MODES[query.mode], query.similarity_top_k
        if mode == "lexical":
            k = query.sparse_top_k or k
        elif mode == "hybrid":
            k = query.hybrid_top_k or k
            if (query.sparse_top_k or 0) > max(k, DEPTH):
                raise ValueError(
                    f"Each leg offers {DEPTH} candidates; sparse_top_k cannot be more."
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
        request = self._index.request(k, where, mode=mode, **kwargs)
        request = replace(request, discreet=subclasses.overrides(self, HybridVectorStore, "query"))
        vectors = None if query.query_embedding is None else as_vectors([query.query_embedding], 1)
        text = checks.check_query(query.query_str or "")
        [result] = driver.run(self._index.source, [text], vectors, request)
        refusals.announced(result)
        return VectorStoreQueryResult(
            [_with_votes(hit) for hit in result],
            [hit.score for hit in result],
            [hit.id for hit in result],
        )

    # The inherited async methods would run the sync ones on the event loop.

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await off_the_loop(self.add, nodes)

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        await off_the_loop(self.delete, ref_doc_id)

    async def adelete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **kwargs: Any,
    ) -> None:
        await off_the_loop(self.delete_nodes, node_ids, filters)

    async def aclear(self) -> None:
        await off_the_loop(self.clear)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await off_the_loop(self.get_nodes, node_ids, filters)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await off_the_loop(self.query, query, **kwargs)


def _with_votes(hit: Hit) -> BaseNode:
    node = convert.to_node(hit)
    node.metadata[convert.VOTES] = {leg: asdict(vote) for leg, vote in hit.votes.items()}
    node.excluded_llm_metadata_keys.append(convert.VOTES)
    node.excluded_embed_metadata_keys.append(convert.VOTES)
    return node
