"""Reads an ensemble's children: deeply where that is known to be safe, and else as they come."""

from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig
from langchain_core.vectorstores import VectorStoreRetriever
from rank_bm25 import BM25L, BM25Okapi, BM25Plus

from hybrid_retriever.adapting import Request, checks, either_way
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
from hybrid_retriever.adapting.filters import with_chroma_filter
from langchain_hybrid_retriever.base import HOOKS, RetrieverBase, SourceRetriever
from langchain_hybrid_retriever.bm25 import BM25Retriever
from langchain_hybrid_retriever.documents import ScoredDocument, to_ours

_BY_VECTOR = "similarity_search_with_score_by_vector"
_CHROMA = "similarity_search_by_vector_with_relevance_scores"
# Each of these stores searches by embedding the query and calling this method, for any k.
_STORES = {
    "langchain_chroma.Chroma": _CHROMA,
    "langchain_community.Chroma": _CHROMA,
    "langchain_community.FAISS": _BY_VECTOR,
    "langchain_core.InMemoryVectorStore": _BY_VECTOR,
    "langchain_pinecone.PineconeVectorStore": "similarity_search_by_vector_with_score",
    "langchain_postgres.PGVector": _BY_VECTOR,
    "langchain_qdrant.QdrantVectorStore": _BY_VECTOR,
}
# Calibration drops only these of a retriever's arguments, so it never searches outside its filter.
_CUTOFFS = ("k", "score_threshold")
_RETRIEVING = ("invoke", "relevant_documents")


def reader_for(child: Any) -> DeepReader[str] | None:
    """Return None if the child has to be invoked, as a subclass with its own search always does."""
    if isinstance(child, SourceRetriever):
        if HOOKS.overridden(child) or child.request().goes_beyond_fusion:
            return None
        return DeepReader(partial(_search_ours, child), partial(_calibrate_ours, child))
    if stock_class(child, ["langchain_community.BM25Retriever"], _RETRIEVING):
        return _bm25(child) if isinstance(child.vectorizer, BM25Okapi | BM25L | BM25Plus) else None
    if stock_class(child, ["langchain_core.VectorStoreRetriever"], _RETRIEVING):
        return _vector_store(child)
    return None


def calibrate(child: Any) -> None:
    """Do now what the child's first searches would."""
    if reader := reader_for(child):
        reader.calibrate()
    elif isinstance(child, SourceRetriever):
        _calibrate_ours(child)


def invoke(child: Any, query: str, request: Request, config: RunnableConfig) -> ChildResult:
    """Call a child as the stock ensemble would, for its usual number of hits."""
    options = {}
    if isinstance(child, RetrieverBase) and not HOOKS.overridden(child):
        options = {"filter": request.where, "abstain": child.abstain and request.abstain}
    found = either_way(child.invoke, child.ainvoke)(query, config, **options)
    documents = [Document(item) if isinstance(item, str) else item for item in found]
    scored = [(d, d.score if isinstance(d, ScoredDocument) else None) for d in documents]
    return from_hits(ScoredHits.of(scored, to_ours).passing(request.where), is_deep=False)


def own_k(child: Any) -> int:
    """Return how many hits a child is set to give, as far as that can be told."""
    k = (getattr(child, "search_kwargs", None) or {}).get("k") or getattr(child, "k", None)
    return min(k, checks.MAX_K) if isinstance(k, int) and k > 0 else 4


def _search_ours(child: SourceRetriever, query: str, request: Request) -> ChildResult:
    result = from_source(child.source, query, child.request(), request)
    if isinstance(child, BM25Retriever) and child.index is None:
        return result.with_originals(child.docs, to_ours)
    return result


def _calibrate_ours(child: Any) -> None:
    if child.request().mode != "lexical":
        child.index.calibrate()


def _bm25(child: Any) -> DeepReader[str]:
    docs, scoring = child.docs, (child.vectorizer, child.preprocess_func)

    def make() -> KeywordChild:
        return KeywordChild([d.id or "" for d in docs], docs.__getitem__, to_ours, scoring)

    corpus = cached_for(child, (len(docs), id(docs), *map(id, scoring)), make, 1)
    return DeepReader(corpus.search, corpus.calibrate)


def _vector_store(child: VectorStoreRetriever) -> DeepReader[str] | None:
    store: Any = child.vectorstore
    kind = stock_class(store, _STORES, ("search", "embed", "query"))
    is_dense = getattr(store, "retrieval_mode", "dense") == "dense"  # Qdrant has other modes.
    if not (kind and is_dense and child.search_type == "similarity" and store.embeddings):
        return None
    method, embeddings = _STORES[kind], store.embeddings
    by_vector = getattr(store, method)
    if hasattr(store, f"a{method}") and getattr(store, "async_mode", True):
        by_vector = either_way(by_vector, getattr(store, f"a{method}"))
    embed = embeddings.embed_query
    if hasattr(embeddings, "aembed_query"):  # A store takes any object with the two sync methods.
        embed = either_way(embed, embeddings.aembed_query)
    scope = {key: value for key, value in child.search_kwargs.items() if key not in _CUTOFFS}
    collection = store._collection if kind == "langchain_chroma.Chroma" else None

    def probe(vector: list[float], depth: int) -> list[tuple[str, float]]:
        return [(d.page_content, float(score)) for d, score in by_vector(vector, k=depth, **scope)]

    def nearest(options: dict[str, Any], vector: list[float], depth: int) -> ScoredHits:
        if collection is not None and options.keys() <= {"k", "filter", "where_document"}:
            filters = {
                "where": options.get("filter"),
                "where_document": options.get("where_document"),
            }
            return search_chroma(collection, vector, depth, _from_row, to_ours, **filters)
        found = by_vector(vector, **options | {"k": depth})
        return ScoredHits.of([(document, float(score)) for document, score in found], to_ours)

    def search(query: str, request: Request) -> ChildResult:
        options, vector = dict(child.search_kwargs), embed(query)
        if method == _CHROMA and request.where is not None:
            options["filter"] = with_chroma_filter(options.get("filter"), request.where)
        return leg.search(query, vector, partial(nearest, options, vector), request)

    leg = VectorChild(store, repr(scope), id(embeddings), embeddings, probe, collection)
    return DeepReader(search, leg.calibrate)


def _from_row(id_: str, text: str | None, metadata: Any) -> Document | None:
    """Make the document that langchain-chroma would, which skips rows that have no text."""
    return None if text is None else Document(text, id=id_, metadata=metadata or {})
