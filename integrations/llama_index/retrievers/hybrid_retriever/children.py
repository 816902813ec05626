"""Reads an ensemble's children: deeply where that is known to be safe, and else as they come."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import BaseNode, IndexNode, MetadataMode, NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters

from hybrid_retriever.adapting import Request, either_way
from hybrid_retriever.adapting.ensemble import (
    ChildResult,
    DeepReader,
    KeywordChild,
    ScoredHits,
    VectorChild,
    cached_for,
    from_hits,
    from_source,
    search_chroma,
    stock_class,
)
from hybrid_retriever.adapting.filters import Filter, required_texts
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import HOOKS, RetrieverBase, SourceRetriever
from llama_index.retrievers.hybrid_retriever.bm25 import BM25Retriever


class _Store(NamedTuple):
    takes_filters: bool = False
    """Whether it can test any key for a text, with no index or escaping to think of."""
    is_blocking: bool = False
    """Whether its async search only runs the sync one on the event loop, so a thread is better."""


_CHROMA = "llama_index.ChromaVectorStore"
# Each of these stores answers a vector at any depth, with scores.
_STORES = {
    _CHROMA: _Store(takes_filters=True, is_blocking=True),
    "llama_index.SimpleVectorStore": _Store(takes_filters=True, is_blocking=True),
    "llama_index.FaissVectorStore": _Store(is_blocking=True),
    "llama_index.PGVectorStore": _Store(),
    "llama_index.PineconeVectorStore": _Store(),
    "llama_index.QdrantVectorStore": _Store(),
}
_RETRIEVING = ("retriev", "nodes", "query")


def reader_for(child: Any) -> DeepReader[QueryBundle] | None:
    """Return None if the child has to be called, as a subclass with its own search always does."""
    if getattr(child, "object_map", None):
        return None
    if isinstance(child, SourceRetriever):
        if (
            HOOKS.overridden(child)
            or child.history is not None
            or child.request().goes_beyond_fusion
        ):
            return None
        return DeepReader(partial(_search_ours, child), partial(_calibrate_ours, child))
    if stock_class(child, ["llama_index.BM25Retriever"], _RETRIEVING):
        return _bm25(child) if child.corpus else None
    if stock_class(child, ["llama_index.VectorIndexRetriever"], _RETRIEVING):
        kind = stock_class(child._vector_store, _STORES, ("query",))
        if kind and child._vector_store_query_mode == "default":
            return _vector_store(child, kind)
    return None


def calibrate(child: Any) -> None:
    """Do now what the child's first searches would."""
    if reader := reader_for(child):
        reader.calibrate()
    elif isinstance(child, SourceRetriever):
        _calibrate_ours(child)


def retrieve(child: BaseRetriever, bundle: QueryBundle, request: Request) -> ChildResult:
    """Call a child as the stock ensemble would, for its usual number of hits."""
    if isinstance(child, RetrieverBase):
        own, child = child.request().but(where=request.where), copy.copy(child)
        child.filters, child.abstain = own.where, own.abstain and request.abstain
    # A store's retriever is safe to try again after any error. Others may have called an LLM.
    is_plain = stock_class(child, ["llama_index.VectorIndexRetriever"], _RETRIEVING)
    retried = Exception if is_plain and not child.object_map else NotImplementedError
    found: list[NodeWithScore] = _sync_or_async(child.retrieve, child.aretrieve, retried, bundle)
    if getattr(
        child, "corpus_weight_mask", None
    ):  # The stock BM25 hides a node by scoring it zero.
        found = [scored for scored in found if scored.score]
    return from_hits(_scored(found).passing(request.where), is_deep=False)


def _sync_or_async[T](
    blocking: Callable[[Any], T],
    awaited: Callable[[Any], Any],
    retried: type[Exception],
    bundle: QueryBundle,
) -> T:
    """Make the call that suits the caller, or else the other, as a store may have one client."""
    try:
        return either_way(blocking, awaited)(bundle)
    except retried as error:
        other: Callable[[], T] = either_way(
            lambda: asyncio_run(awaited(bundle)), lambda: asyncio.to_thread(blocking, bundle)
        )
        try:
            return other()
        except Exception:
            raise error from None


def _scored(found: Sequence[NodeWithScore]) -> ScoredHits:
    return ScoredHits.of([(scored.node, scored.score) for scored in found], convert.view)


def _has_object(node: BaseNode) -> bool:
    """Following such a node may call an LLM, so it is left to the child, for its own few hits."""
    return isinstance(node, IndexNode) and node.obj is not None


def _search_ours(child: SourceRetriever, bundle: QueryBundle, request: Request) -> ChildResult:
    vector = child._vector(bundle)
    result = from_source(child.source, bundle.query_str, child.request(), request, vector)
    if isinstance(child, BM25Retriever) and child.index is None:
        return result.with_originals(child._nodes, convert.view)
    return result


def _calibrate_ours(child: Any) -> None:
    if child.request().mode != "lexical":
        child.index.calibrate()


class _StockCorpus:
    """The nodes of a stock BM25Retriever that its mask does not hide."""

    def __init__(self, rows: Sequence[dict[str, Any]], mask: Sequence[float]) -> None:
        weights = np.array(mask or [1] * len(rows), np.float32)
        self._shown = weights.nonzero()[0]
        self._weights, self._rows = weights[self._shown], rows
        ids, self.has_objects = [], False
        for row in map(rows.__getitem__, self._shown.tolist()):
            ids.append(row.get("node_id", ""))
            if row.get("_node_type") == IndexNode.class_name():
                self.has_objects |= _has_object(convert.from_store(row))
        self.keywords = KeywordChild(ids, self._node, convert.view)

    def _node(self, at: int) -> BaseNode:
        return convert.from_store(self._rows[int(self._shown[at])])

    def search(self, child: Any, bundle: QueryBundle, request: Request) -> ChildResult:
        """Score every node as the child does, but build none."""
        import bm25s  # type: ignore[import-untyped]

        stemmer = None if child.skip_stemming else child.stemmer
        options = {
            "token_pattern": child.token_pattern,
            "return_ids": False,
            "show_progress": False,
        }
        [tokens] = bm25s.tokenize(bundle.query_str, stemmer=stemmer, **options)
        scores = child.bm25.get_scores(tokens)[self._shown] if tokens else 0
        return self.keywords.from_scores(scores * self._weights, request)


def _bm25(child: Any) -> DeepReader[QueryBundle] | None:
    rows, mask = child.corpus, tuple(child.corpus_weight_mask or ())
    corpus = cached_for(child, (id(rows), mask), partial(_StockCorpus, rows, mask), 1)
    if corpus.has_objects:
        return None
    return DeepReader(partial(corpus.search, child), corpus.keywords.calibrate)


def _vector_store(child: Any, kind: str) -> DeepReader[QueryBundle]:
    model, store, traits = child._embed_model, child._vector_store, _STORES[kind]
    collection = store.client if kind == _CHROMA else None

    def by_vector(filters: Any, bundle: QueryBundle, depth: int) -> list[NodeWithScore]:
        clone = copy.copy(child)
        clone._similarity_top_k, clone._filters = depth, filters
        found: list[NodeWithScore] = (
            clone._retrieve(bundle)
            if traits.is_blocking
            else _sync_or_async(clone._retrieve, clone._aretrieve, Exception, bundle)
        )
        return found

    def probe(vector: list[float], depth: int) -> list[tuple[str, float]]:
        found = by_vector(child._filters, QueryBundle("", embedding=vector), depth)
        return [(hit.node.get_content(MetadataMode.EMBED), hit.get_score()) for hit in found]

    def nearest(filters: Any, bundle: QueryBundle, depth: int) -> ScoredHits:
        # An index lists the nodes that it reads from its docstore, in place of the store's rows.
        if collection is None or child._kwargs or child._index.index_struct.nodes_dict:
            return _scored(by_vector(filters, bundle, depth))
        return _search_chroma(collection, filters, bundle, depth)

    def search(bundle: QueryBundle, request: Request) -> ChildResult:
        vector = bundle.embedding
        if vector is None:
            embed = either_way(
                model.get_agg_embedding_from_queries, model.aget_agg_embedding_from_queries
            )
            vector = embed(bundle.embedding_strs)
        filters = _narrowed(child._filters, request.where if traits.takes_filters else None)
        at_depth = partial(nearest, filters, QueryBundle(bundle.query_str, embedding=vector))
        result = leg.search(bundle.query_str, vector, at_depth, request)
        assert result.hits.original
        if any(map(_has_object, map(result.hits.original, result.hits.loaded))):
            return retrieve(child, replace(bundle, embedding=vector), request)
        return result

    # Indexes that share a store without texts each search only their own nodes.
    index = None if store.stores_text else child._index.index_id
    scope = repr((kind, index, child._kwargs, child._filters))
    leg = VectorChild(store, scope, id(model), convert.embedder(model), probe, collection)
    return DeepReader(search, leg.calibrate)


def _search_chroma(collection: Any, filters: Any, bundle: QueryBundle, depth: int) -> ScoredHits:
    """Return the hits and scores that `ChromaVectorStore` would, but read rows only on demand."""
    from llama_index.vector_stores.chroma.base import _to_chroma_filter

    where = None if filters is None else _to_chroma_filter(filters) or None
    hits, distances = search_chroma(
        collection, bundle.embedding or (), depth, convert.from_chroma, convert.view, where=where
    )
    return ScoredHits(hits, np.exp(-np.array(distances, float)).tolist())


def _narrowed(own: MetadataFilters | None, where: Filter | None) -> MetadataFilters | None:
    """Add to a child's filters the parts of ours that a store can test. Hits get the whole test."""
    equal = [MetadataFilter(key=key, value=text) for key, text in required_texts(where)]
    if not equal or (own is not None and own.condition != "and"):
        return own
    return MetadataFilters(filters=[*(own.filters if own else ()), *equal])
