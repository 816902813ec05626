"""Reads a deep list with scores from a LlamaIndex retriever, where that is known to be safe."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, repeat
from typing import Any, NamedTuple

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import IndexNode, MetadataMode, NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from hybrid_retriever.adapting import Filter, OneOf, Request, conjuncts, either_way
from hybrid_retriever.adapting.ensemble import (
    Answer,
    Listing,
    StoreChild,
    Witness,
    cached_for,
    deepened,
    from_listing,
    stock_class,
)
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import Configured, SourceRetriever


class _Store(NamedTuple):
    filters: bool = False
    """Whether it takes any test of a key for a text, with no index or escaping to think of."""
    blocks: bool = False
    """Whether its async search only runs the other on the event loop, and any thread will do."""


# The stores that answer a vector at any depth, with scores.
_STORES = {
    "llama_index.ChromaVectorStore": _Store(filters=True, blocks=True),
    "llama_index.SimpleVectorStore": _Store(filters=True, blocks=True),
    "llama_index.FaissVectorStore": _Store(blocks=True),
    "llama_index.PGVectorStore": _Store(),
    "llama_index.PineconeVectorStore": _Store(),
    "llama_index.QdrantVectorStore": _Store(),
}
_RETRIEVING = ("retriev", "nodes", "query")


class Reader(NamedTuple):
    answer: Callable[[QueryBundle, Request], Answer]
    calibrate: Callable[[], object]


def reader_for(child: Any) -> Reader | None:
    """None if the child has to be asked in the usual way, for its usual number of hits."""
    if getattr(child, "object_map", None):
        return None
    if isinstance(child, SourceRetriever):
        whole = child.overridden or child.history is not None or child.request().goes_beyond_fusion
        return None if whole else Reader(child.answer, partial(calibrate, child))
    if stock_class(child, ["llama_index.BM25Retriever"], _RETRIEVING):
        return _bm25(child) if child.corpus else None
    if stock_class(child, ["llama_index.VectorIndexRetriever"], _RETRIEVING):
        kind = stock_class(child._vector_store, _STORES, ("query",))
        if kind and child._vector_store_query_mode == "default":
            return _vector_store(child, _STORES[kind])
    return None


def calibrate(child: Any) -> None:
    if isinstance(child, SourceRetriever) and child.request().mode != "lexical":
        child.index.calibrate()  # type: ignore[attr-defined]


def as_it_comes(child: BaseRetriever, bundle: QueryBundle, request: Request) -> Answer:
    if isinstance(child, Configured):
        own, child = child.request().but(where=request.where), copy.copy(child)
        child.filters, child.abstain = own.where, own.abstain and request.abstain
    # A store's retriever has only one query to repeat. Others may have called an LLM by then.
    plain = stock_class(child, ["llama_index.VectorIndexRetriever"], _RETRIEVING)
    unable = Exception if plain and not child.object_map else NotImplementedError
    found = _whichever(child.retrieve, child.aretrieve, unable)(bundle)
    return from_listing(_listing(child, found), request.where, deep=False)


def _whichever[T](
    blocking: Callable[[Any], T], awaited: Callable[[Any], Any], unable: type[Exception]
) -> Callable[[Any], T]:
    """The call that suits the caller, or else the other: a store may have only one client."""
    suited = either_way(blocking, awaited)
    other: Callable[[Any], T] = either_way(
        lambda given: asyncio_run(awaited(given)), lambda given: asyncio.to_thread(blocking, given)
    )

    def call(given: Any) -> T:
        try:
            return suited(given)
        except unable as error:
            try:
                return other(given)
            except Exception:
                raise error from None

    return call


def _listing(child: Any, found: Sequence[NodeWithScore]) -> Listing:
    if getattr(child, "corpus_weight_mask", None):  # stock BM25 filters by scoring zero
        found = [scored for scored in found if scored.score]
    return [(convert.view(scored.node), scored.score, scored.node) for scored in found]


def _unless_linked(child: Any, answer: Answer, bundle: QueryBundle, request: Request) -> Answer:
    """A node that stands for an object is followed, which is for the child's own few hits only."""
    assert answer.original
    nodes = map(answer.original, answer.documents)
    if any(isinstance(node, IndexNode) and node.obj is not None for node in nodes):
        return as_it_comes(child, bundle, request)
    return answer


def _bm25(child: Any) -> Reader:
    corpus, mask = child.corpus, child.corpus_weight_mask

    def documents() -> list[Any]:
        shown = compress(corpus, mask or repeat(True))
        return [convert.view(metadata_dict_to_node(row)) for row in shown]

    witness = cached_for(child, (id(corpus), id(mask)), partial(Witness, documents), 1)

    def listing_at(bundle: QueryBundle, depth: int) -> Listing:
        clone = copy.copy(child)
        clone.similarity_top_k = min(depth, len(corpus))  # bm25s refuses more
        return _listing(child, clone._retrieve(bundle))

    def answer(bundle: QueryBundle, request: Request) -> Answer:
        found = from_listing(deepened(partial(listing_at, bundle), request), request.where, True)
        found = replace(found, testimony=partial(witness.testimony, bundle.query_str, request))
        return _unless_linked(child, found, bundle, request)

    return Reader(answer, witness.calibrate)


def _vector_store(child: Any, store: _Store) -> Reader:
    model = child._embed_model

    def search(filters: Any, text: str, vector: list[float], depth: int) -> list[NodeWithScore]:
        clone = copy.copy(child)
        clone._similarity_top_k, clone._filters = depth, filters
        both = _whichever(clone._retrieve, clone._aretrieve, Exception)
        call: Callable[[QueryBundle], list[NodeWithScore]] = (
            clone._retrieve if store.blocks else both
        )
        return call(QueryBundle(text, embedding=vector))

    def probe(vector: list[float], depth: int) -> list[tuple[str, float]]:
        found = search(child._filters, "", vector, depth)
        return [(hit.node.get_content(MetadataMode.EMBED), hit.get_score()) for hit in found]

    def answer(bundle: QueryBundle, request: Request) -> Answer:
        if bundle.embedding is None:
            embed = either_way(
                model.get_agg_embedding_from_queries, model.aget_agg_embedding_from_queries
            )
            bundle = replace(bundle, embedding=embed(bundle.embedding_strs))
        filters = _narrowed(child._filters, request.where if store.filters else None)

        def listing_at(vector: list[float], depth: int) -> Listing:
            return _listing(child, search(filters, bundle.query_str, vector, depth))

        assert bundle.embedding is not None
        found = reading.answer(bundle.query_str, bundle.embedding, listing_at, request)
        return _unless_linked(child, found, bundle, request)

    # Indexes that share a store without texts keep to their own nodes.
    index = None if child._vector_store.stores_text else child._index.index_id
    part = (index, repr(child._kwargs), repr(child._filters))
    reading = StoreChild(child._vector_store, part, id(model), convert.embedder(model), probe)
    return Reader(answer, reading.calibrate)


def _narrowed(own: MetadataFilters | None, where: Filter | None) -> MetadataFilters | None:
    """With the filter's tests for one text, joined by "and". The rest is applied to the hits."""
    equal = [
        MetadataFilter(key=part.key, value=value)
        for part in (conjuncts(where) if where is not None else ())
        if isinstance(part, OneOf) and len(part.values) == 1
        for kind, value in part.values
        if kind == "text"
    ]
    if not equal or (own is not None and own.condition != "and"):
        return own
    return MetadataFilters(filters=[*(own.filters if own else ()), *equal])
