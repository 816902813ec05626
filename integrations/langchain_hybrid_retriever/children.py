"""Reads a deep list with real scores from a LangChain retriever, where that is known to be safe."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStoreRetriever
from rank_bm25 import BM25L, BM25Okapi, BM25Plus

from hybrid_retriever.adapting import KeywordSearch, Request, checks, driver, either_way, to_chroma
from hybrid_retriever.adapting.ensemble import (
    Answer,
    Listing,
    StoreChild,
    Witness,
    cached_for,
    stock_class,
)
from langchain_hybrid_retriever.base import SourceRetriever
from langchain_hybrid_retriever.documents import ScoredDocument, to_ours

_BY_VECTOR = "similarity_search_with_score_by_vector"
_CHROMA = "similarity_search_by_vector_with_relevance_scores"
# The stores whose search is "embed the query, and call this method", for any k.
_STORES = {
    "langchain_chroma.Chroma": _CHROMA,
    "langchain_community.Chroma": _CHROMA,
    "langchain_community.FAISS": _BY_VECTOR,
    "langchain_core.InMemoryVectorStore": _BY_VECTOR,
    "langchain_pinecone.PineconeVectorStore": "similarity_search_by_vector_with_score",
    "langchain_postgres.PGVector": _BY_VECTOR,
    "langchain_qdrant.QdrantVectorStore": _BY_VECTOR,
}
# Calibration keeps a retriever's other arguments, and so never searches outside its filter.
_CUTOFFS = ("k", "score_threshold")
_RETRIEVING = ("invoke", "relevant_documents")


class Reader(NamedTuple):
    answer: Callable[[str, Request], Answer]
    calibrate: Callable[[], object]


def reader_for(child: Any) -> Reader | None:
    """None if the child has to be invoked. A subclass with a search of its own always is, since
    that search may enforce rules that we cannot see.
    """
    if isinstance(child, SourceRetriever):
        whole = child.overridden or child.request().goes_beyond_fusion
        return None if whole else Reader(child.answer, partial(calibrate, child))
    if stock_class(child, ["langchain_community.BM25Retriever"], _RETRIEVING):
        return _bm25(child) if isinstance(child.vectorizer, BM25Okapi | BM25L | BM25Plus) else None
    if stock_class(child, ["langchain_core.VectorStoreRetriever"], _RETRIEVING):
        return _vector_store(child)
    return None


def calibrate(child: Any) -> None:
    if isinstance(child, SourceRetriever) and child.request().mode != "lexical":
        child.index.calibrate()  # type: ignore[attr-defined]


def listing(found: Sequence[Document | str]) -> Listing:
    documents = [Document(item) if isinstance(item, str) else item for item in found]
    return [(to_ours(d), d.score if isinstance(d, ScoredDocument) else None, d) for d in documents]


def own_k(child: Any) -> int:
    k = (getattr(child, "search_kwargs", None) or {}).get("k") or getattr(child, "k", None)
    return min(k, checks.MAX_K) if isinstance(k, int) and k > 0 else 4


class _Postings:
    """Of a stock BM25Retriever, made when they are first needed."""

    def __init__(self, docs: list[Document], analyzer: Any, bm25: Any) -> None:
        self._docs, self._analyzer, self._bm25 = docs, analyzer, bm25
        self._keywords: KeywordSearch | None = None
        self._witness = Witness(lambda: list(map(to_ours, docs)))

    def _built(self) -> KeywordSearch:
        if self._keywords is None:
            ours = list(map(to_ours, self._docs))
            self._keywords = KeywordSearch(ours, self._analyzer, bm25=self._bm25)
        return self._keywords

    def calibrate(self) -> None:
        self._built()
        self._witness.calibrate()

    def answer(self, query: str, request: Request) -> Answer:
        answer = driver.answer(self._built(), query, None, request).placed(self._docs, to_ours)
        return replace(answer, testimony=partial(self._witness.testimony, query, request))


def _bm25(child: Any) -> Reader:
    parts = (child.docs, child.preprocess_func, child.vectorizer)
    postings = cached_for(child, (len(child.docs), *map(id, parts)), partial(_Postings, *parts), 1)
    return Reader(postings.answer, postings.calibrate)


def _vector_store(child: VectorStoreRetriever) -> Reader | None:
    store: Any = child.vectorstore
    kind = stock_class(store, _STORES, ("search", "embed", "query"))
    dense = getattr(store, "retrieval_mode", "dense") == "dense"  # Qdrant has others
    if not (kind and dense and child.search_type == "similarity" and store.embeddings):
        return None
    name, embeddings, own = _STORES[kind], store.embeddings, child.search_kwargs
    search = getattr(store, name)
    if hasattr(store, f"a{name}") and getattr(store, "async_mode", True):
        search = either_way(search, getattr(store, f"a{name}"))
    embed = embeddings.embed_query
    if hasattr(embeddings, "aembed_query"):  # a store takes any object with the two sync methods
        embed = either_way(embed, embeddings.aembed_query)
    scope = {key: value for key, value in own.items() if key not in _CUTOFFS}

    def probe(vector: list[float], depth: int) -> list[tuple[str, float]]:
        return [(d.page_content, float(score)) for d, score in search(vector, k=depth, **scope)]

    def listing_at(options: dict[str, Any], vector: list[float], depth: int) -> Listing:
        return [(to_ours(d), float(s), d) for d, s in search(vector, **options | {"k": depth})]

    def answer(query: str, request: Request) -> Answer:
        options = dict(own)
        if name == _CHROMA and (pushed := to_chroma(request.where, times=False)):
            options["filter"] = {"$and": [own["filter"], pushed]} if own.get("filter") else pushed
        return reading.answer(query, embed(query), partial(listing_at, options), request)

    reading = StoreChild(store, repr(scope), id(embeddings), embeddings, probe)
    return Reader(answer, reading.calibrate)
