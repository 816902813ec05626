"""Reads an ensemble's children: deeply where that is known to be safe, and else as they come."""

import asyncio
import copy
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import methodcaller
from typing import Any

import numpy as np
from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.base_retriever import BaseRetriever, dispatcher
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent, RetrievalStartEvent
from llama_index.core.schema import IndexNode, MetadataMode, NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters

from hybrid_retriever.adapting import Child, Hits, KeywordChild, Request, VectorChild, either_way
from llama_index.retrievers.hybrid_retriever import nodes
from llama_index.retrievers.hybrid_retriever.base import RetrieverBase
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle
from llama_index.retrievers.hybrid_retriever.tracing import is_observed

_CHROMA, _QDRANT = "llama_index.ChromaVectorStore", "llama_index.QdrantVectorStore"
_SIMPLE, _FAISS = "llama_index.SimpleVectorStore", "llama_index.FaissVectorStore"
# Each of these stores answers a vector at any depth, with scores.
_STORES = (
    _CHROMA,
    _QDRANT,
    _SIMPLE,
    _FAISS,
    "llama_index.PGVectorStore",
    "llama_index.PineconeVectorStore",
)
_RETRIEVING = ("retriev", "nodes", "query")


class LlamaIndexChild(Child):
    """A LlamaIndex retriever, in the ensemble's search for a bundle."""

    convert = staticmethod(nodes.view)

    def __init__(self, retriever: BaseRetriever, bundle: QueryBundle) -> None:
        super().__init__(retriever, type(retriever).__name__)
        self._asked = bundle

    def _bundle(self, query: str) -> QueryBundle:
        """Each child gets a copy, as a vector retriever writes its embedding into the bundle."""
        own = copy.copy(self._asked) if query == self._asked.query_str else QueryBundle(query)
        if isinstance(own, HybridQueryBundle):  # The ensemble applies these itself.
            own.history = own.offset = None
        return own

    def _is_stock(self, name: str) -> bool:
        return bool(self.stock_class(self.retriever, [f"llama_index.{name}"], _RETRIEVING))

    def vector(self, query: str) -> Any:
        return self.retriever._vector(self._bundle(query))

    def needs_call(self, hits: Hits | None = None) -> bool:
        """Following an `IndexNode` may call an LLM, so that is left to the child."""
        child, read = self.retriever, hits.originals.values() if hits else ()
        has_history = isinstance(child, RetrieverBase) and child.history is not None
        has_objects = any(isinstance(node, IndexNode) and node.obj is not None for node in read)
        return has_history or has_objects or bool(getattr(child, "object_map", None))

    def call(self, query: str, request: Request) -> Hits:
        child, bundle = self.retriever, self._bundle(query)
        if isinstance(child, RetrieverBase):
            own, child = child.request().but(where=request.where), copy.copy(child)
            child.filters, child.abstain = own.where, own.abstain and request.abstain
        # A store's retriever is safe to try again after any error. Others may have called an LLM.
        is_plain = self._is_stock("VectorIndexRetriever") and not child.object_map
        found = _sync_or_async(
            partial(child.retrieve, bundle),
            partial(child.aretrieve, bundle),
            Exception if is_plain else NotImplementedError,
        )
        is_masked = getattr(child, "corpus_weight_mask", None)  # A hidden node then scores zero.
        return _hits([scored for scored in found if scored.score or not is_masked])

    def recognise(self) -> KeywordChild | VectorChild | None:
        child = self.retriever
        if self._is_stock("VectorIndexRetriever") and child._vector_store_query_mode == "default":
            kind = self.stock_class(child._vector_store, _STORES, ("query",))
            return self._vector_child(kind) if kind else None
        return _keyword_child(child) if self._is_stock("BM25Retriever") and child.corpus else None

    def _vector_child(self, kind: str) -> VectorChild:
        child = self.retriever
        model, store = child._embed_model, child._vector_store

        def embed(query: str) -> Any:
            if (bundle := self._bundle(query)).embedding is not None:
                return bundle.embedding
            if len(texts := bundle.embedding_strs) == 1:
                return list(
                    either_way(model.get_query_embedding, model.aget_query_embedding)(*texts)
                )
            ways = model.get_agg_embedding_from_queries, model.aget_agg_embedding_from_queries
            return either_way(*ways)(texts)

        # Indexes that share a store without texts each search only their own nodes.
        index = None if store.stores_text else child._index.index_id
        return VectorChild(
            store,
            repr((kind, index, child._kwargs, child._filters)),
            id(model),
            nodes.embedder(model),
            embed,
            partial(_nearest, child, kind),
            methodcaller("get_content", MetadataMode.EMBED),
            store.client if kind == _CHROMA else None,
        )

    @contextmanager
    def reporting(self, query: str) -> Iterator[Callable[[Hits], object]]:
        child, bundle, shown = self.retriever, self._bundle(query), list[NodeWithScore]()
        if not is_observed(child):  # The events would cost a read of the child's best nodes.
            yield lambda _: None
            return
        dispatcher.event(RetrievalStartEvent(str_or_query_bundle=bundle))
        payload: dict[str, Any] = {EventPayload.QUERY_STR: query}
        with child.callback_manager.event(CBEventType.RETRIEVE, payload=payload) as event:
            yield lambda hits: shown.extend(
                NodeWithScore(node=hits.originals.get(ref) or nodes.to_node(document))
                for ref, document in hits.best(child.similarity_top_k).items()
            )
            event.on_end(payload={EventPayload.NODES: shown})
        dispatcher.event(RetrievalEndEvent(str_or_query_bundle=bundle, nodes=shown))


def _hits(found: Sequence[NodeWithScore]) -> Hits:
    return Hits.of([(scored.node, scored.score) for scored in found], nodes.view)


def _sync_or_async[T](
    blocking: Callable[[], T], awaited: Callable[[], Any], retried: type[Exception]
) -> T:
    """Make the call that suits the caller, or else the other, as a store may have one client."""
    try:
        return either_way(blocking, awaited)()
    except retried as error:
        other: Callable[[], T] = either_way(
            lambda: asyncio_run(awaited()), lambda: asyncio.to_thread(blocking)
        )
        try:
            return other()
        except Exception:
            raise error from None


def _keyword_child(child: Any) -> KeywordChild:
    """Read a stock BM25Retriever, less the nodes that its mask hides."""
    from bm25s.stopwords import STOPWORDS_EN  # type: ignore[import-untyped]

    rows, mask = child.corpus, np.array(child.corpus_weight_mask or (), np.float32)
    shown: Any = mask.nonzero()[0] if len(mask) else range(len(rows))

    def scores(query: str) -> Any:
        # These are the tokens of `bm25s.tokenize`, whose progress bars cost more than the scoring.
        tokens = [
            w for w in re.findall(child.token_pattern, query.lower()) if w not in STOPWORDS_EN
        ]
        if child.stemmer and not child.skip_stemming:
            tokens = getattr(child.stemmer, "stemWords", child.stemmer)(tokens)
        found = child.bm25.get_scores(tokens) if tokens else np.zeros(len(rows))
        return (found * mask)[shown] if len(mask) else found

    def node(at: int) -> Any:
        return nodes.from_store(rows[int(shown[at])])

    return KeywordChild(child, (id(rows), mask.tobytes()), len(shown), node, nodes.view, scores)


def _nearest(child: Any, kind: str, vector: list[float], depth: int, where: Any, _: bool) -> Hits:
    """Return what a stock VectorIndexRetriever would, but make nodes only on demand."""
    child, bundle = copy.copy(child), QueryBundle("", embedding=vector)
    child._similarity_top_k, store = depth, child._vector_store
    if where and kind in (_CHROMA, _SIMPLE):  # Other stores may need an index for a key.
        child._filters = _narrowed(child._filters, where)
    query, listed = child._build_vector_store_query(bundle), child._index.index_struct.nodes_dict
    # An index lists the nodes that it reads from its docstore, in place of the store's rows.
    is_plain = not (child._kwargs or listed)

    def from_docstore(ids: list[str]) -> dict[str, Any]:
        return {node.node_id: node for node in child._docstore.get_nodes(ids, raise_error=False)}

    def blocking() -> Hits:
        if kind in (_SIMPLE, _FAISS):
            found, scores = store.query(query, **child._kwargs), dict[str, float]()
            for id_, score in zip(found.ids, found.similarities, strict=True):
                scores.setdefault(listed[id_], float(score))
            ids = {id_: id_ for id_ in scores}
            return Hits(ids, list(scores.values()), from_docstore, nodes.view, child._docstore)
        if kind == _CHROMA and is_plain:
            from llama_index.vector_stores.chroma.base import _to_chroma_filter

            own = (query.filters and _to_chroma_filter(query.filters)) or None
            hits = Hits.from_chroma(
                store.client, vector, depth, nodes.from_chroma, nodes.view, where=own
            )
            hits.scores = np.exp(-np.array(hits.scores, float)).tolist()
            return hits
        if kind == _QDRANT and is_plain:
            return Hits.from_qdrant(
                store,
                vector,
                depth,
                lambda point: store.parse_to_query_result([point]).nodes[0],
                nodes.view,
                using=store.dense_vector_name,
                query_filter=store._build_query_filter(query),
            )
        return _hits(child._retrieve(bundle))

    async def awaited() -> Hits:
        return _hits(await child._aretrieve(bundle))

    if kind in (_CHROMA, _SIMPLE, _FAISS):  # Their async search would block the event loop.
        return blocking()
    return _sync_or_async(blocking, awaited, Exception)


def _narrowed(own: MetadataFilters | None, where: dict[str, Any]) -> MetadataFilters | None:
    """Add to a child's filters each key that a Chroma `where` requires to equal one text."""
    [(key, test)] = where.items()
    if key == "$and":
        return reduce(_narrowed, test, own)
    match test:
        case {"$in": [str(text)]} if own is None or own.condition == "and":
            equal = MetadataFilter(key=key, value=text)
            return MetadataFilters(filters=[*(own.filters if own else ()), equal])
    return own
