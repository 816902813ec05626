"""Retrievers over a `HybridIndex`."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from llama_index.core.indices.vector_store import VectorStoreIndex
from llama_index.core.schema import BaseNode, IndexNode, QueryBundle
from llama_index.core.vector_stores import SimpleVectorStore

from hybrid_retriever import HybridIndex
from hybrid_retriever.adapting.nodes import Lock
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import DEFAULT_TOP_K, SourceRetriever
from llama_index.retrievers.hybrid_retriever.vector_store import HybridVectorStore


class _Follower:
    """Keeps a copy of an in-memory `VectorStoreIndex` in step with it. Pickles name this class."""

    def __init__(self, source: VectorStoreIndex, copy: HybridIndex) -> None:
        self._source, self._copy = source, copy
        self._seen: dict[str, list[float]] = {}
        self._state: object = None
        self._lock = Lock()

    def refresh(self) -> None:
        """Copy the nodes that have been inserted or changed, and drop the deleted ones."""
        store: Any = self._source.vector_store
        with self._lock.held:
            # Other indexes may share the store. Unchanged lists are identical, so this is quick.
            state = store.data.embedding_dict, self._source.index_struct.nodes_dict
            if state == self._state:
                return
            vectors, own = state = dict(state[0]), dict(state[1])
            now = {id_: vectors[id_] for id_ in own.values() if id_ in vectors}
            changed = [id_ for id_, vector in now.items() if self._seen.get(id_) is not vector]
            found = self._source.docstore.get_nodes(changed)
            self._copy.delete(list(self._seen.keys() - now.keys()))
            nodes = [node.model_copy(update={"embedding": now[node.node_id]}) for node in found]
            convert.add(self._copy, nodes, replaces_reruns=False)
            self._seen, self._state = now, state


class HybridRetriever(SourceRetriever):
    """Keyword and embedding search, fused.

    index: a `HybridIndex`, or a `VectorStoreIndex` over Chroma, our store or the in-memory one.
    similarity_top_k: how many nodes to return, 2 by default. `Pack` ignores that default.
    filters: `MetadataFilters`, or a `where` dict. They hold for writes too.
    kwargs: `min_score`, `abstain`, `weights`, `fusion`, `stages`, `history` and `offset`, and the
        arguments of LlamaIndex's `BaseRetriever`.
    """

    mode: ClassVar[str] = "hybrid"

    def __init__(
        self,
        index: HybridIndex | VectorStoreIndex,
        similarity_top_k: int = DEFAULT_TOP_K,
        filters: Any = None,
        **kwargs: Any,
    ) -> None:
        self._follower, linked = None, {}
        if isinstance(index, VectorStoreIndex):
            source, model = index, kwargs.pop("embed_model", None) or index._embed_model
            linked = source._object_map
            if isinstance(source.vector_store, SimpleVectorStore):
                index = HybridIndex(
                    None, convert.embedder(model), **self._take_index_options(kwargs)
                )
                self._follower = _Follower(source, index)
            else:
                index = self._attach(source.vector_store, model, kwargs)
        if not isinstance(index, HybridIndex):
            raise TypeError(
                f"index must be a HybridIndex or a VectorStoreIndex, not {type(index).__name__}. "
                "For nodes, use from_defaults(nodes=...)."
            )
        self.index = index
        super().__init__(similarity_top_k, filters, **kwargs)
        self.object_map = linked | self.object_map

    @classmethod
    def from_defaults(
        cls,
        index: HybridIndex | VectorStoreIndex | None = None,
        nodes: Sequence[BaseNode] | None = None,
        vector_store: Any = None,
        docstore: Any = None,
        embed_model: Any = None,
        persist_dir: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Make a retriever from one of `index`, `nodes`, `vector_store` and `docstore`.

        Alone, `persist_dir` reopens an index, which has to be there. Nodes that it holds already
        are not added or embedded again, even if a splitter has given them new random ids.
        """
        given = sum(source is not None for source in (index, nodes, vector_store, docstore))
        attaching = index is not None or vector_store is not None
        if given > 1 or (attaching and persist_dir) or not (given or persist_dir):
            raise ValueError(
                "Pass exactly one of index, nodes, vector_store and docstore. persist_dir goes "
                "with nodes or docstore, or alone to reopen."
            )
        if index is not None:
            return cls(
                index, **kwargs, **({} if embed_model is None else {"embed_model": embed_model})
            )
        if vector_store is not None:
            return cls(cls._attach(vector_store, embed_model, kwargs), **kwargs)
        options = cls._take_index_options(kwargs)
        own = HybridIndex(persist_dir, convert.embedder(embed_model), create=bool(given), **options)
        corpus = list(docstore.docs.values()) if docstore is not None else nodes or []
        retriever = cls(own, **kwargs)
        # These are the whole corpus, of which the retriever's filters may show only a part.
        convert.add(own, retriever._without_objects(corpus), any_source=True)
        return retriever

    @classmethod
    def _attach(cls, store: Any, embed_model: Any, kwargs: dict[str, Any]) -> HybridIndex:
        """Return the index of a vector store. Options for the index are taken out of `kwargs`."""
        if isinstance(store, HybridVectorStore):
            index = store.client
            kwargs.setdefault("min_score", store.min_score)
            if embed_model is not None or index.model.embedder is None:
                index.model.offer(convert.embedder(embed_model))
            return index
        if not hasattr(getattr(store, "client", None), "configuration_json"):
            raise TypeError(
                f"Expected a ChromaVectorStore or a HybridVectorStore, not {type(store).__name__}. "
                "Put any other store's retriever in an AbstainingEnsembleRetriever."
            )
        options = cls._take_index_options(kwargs, "refresh_seconds", "quotas")
        return HybridIndex.from_chroma(store.client, convert.embedder(embed_model), **options)

    @property
    def source(self) -> Any:
        if self._follower:
            self._follower.refresh()
        return self.index.source

    def _own_settings(self) -> dict[str, Any]:
        return {"index": self.index, "mode": self.mode}

    def _vector(self, bundle: QueryBundle) -> Any:
        if bundle.embedding is None and bundle.custom_embedding_strs:
            return self.index.model.queries(bundle.custom_embedding_strs).mean(axis=0)
        return bundle.embedding

    def insert_nodes(self, nodes: Sequence[BaseNode]) -> list[str]:
        """Add or replace nodes, and return their ids. They must pass the retriever's filters."""
        return convert.add(self.index, self._without_objects(nodes), self.request().where)

    def _without_objects(self, nodes: Sequence[BaseNode]) -> list[BaseNode]:
        """A retriever or engine in an `IndexNode` cannot be stored, so `object_map` takes it."""
        nodes = convert.checked(nodes)
        for at, node in enumerate(nodes):
            if isinstance(node, IndexNode) and not isinstance(node.obj, BaseNode | None):
                self.object_map[node.index_id] = node.obj
                nodes[at] = node.model_copy(update={"obj": None})
        return nodes

    def delete_nodes(self, node_ids: Sequence[str]) -> int:
        """Delete those of these nodes that pass the retriever's filters, and return how many."""
        return self.index.delete(node_ids, self.request().where)

    def delete_ref_doc(self, ref_doc_id: str) -> int:
        """Delete a source document's nodes, inside this retriever's filters."""
        return self.index.delete(where=self.request().but(where={"ref_doc_id": ref_doc_id}).where)


class ChromaRetriever(HybridRetriever):
    """Embedding search alone. Hits no better than chance are left out."""

    mode: ClassVar[str] = "dense"
