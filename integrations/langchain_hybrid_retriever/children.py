"""Reads a deep list with real scores from a LangChain retriever, where it has one to give."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import VectorStoreRetriever
from rank_bm25 import BM25L, BM25Okapi, BM25Plus

from hybrid_retriever.adapting import (
    Answer,
    KeywordSearch,
    Listing,
    Request,
    checks,
    deepened,
    driver,
    to_chroma,
)
from langchain_hybrid_retriever.base import SourceRetriever
from langchain_hybrid_retriever.documents import ScoredDocument, to_ours

Reader = Callable[[str, Request], Answer]

# Postings for each stock BM25Retriever, by its identity, for as long as it lives.
_wrapped: dict[int, tuple[object, KeywordSearch]] = {}


def reader_for(child: Any) -> Reader | None:
    """None if the child has to be invoked. A subclass with a search of its own always is, since
    that search may enforce rules that we cannot see.
    """
    if isinstance(child, SourceRetriever):
        return None if child.overridden or child.request().stages else child.answer
    if not isinstance(child, BaseRetriever) or type(child).invoke is not BaseRetriever.invoke:
        return None
    search = type(child)._get_relevant_documents
    if search.__module__ == "langchain_community.retrievers.bm25":
        known = isinstance(getattr(child, "vectorizer", None), BM25Okapi | BM25L | BM25Plus)
        return partial(_stock_bm25, child) if known else None
    stock = search is VectorStoreRetriever._get_relevant_documents
    if stock and isinstance(child, VectorStoreRetriever) and _scores_its_search(child):
        return partial(_vector_store, child)
    return None


def listing(documents: Sequence[Document]) -> Listing:
    return [(to_ours(d), d.score if isinstance(d, ScoredDocument) else None, d) for d in documents]


def own_k(child: Any) -> int:
    k = getattr(child, "search_kwargs", {}).get("k") or getattr(child, "k", None)
    return min(k, checks.MAX_K) if isinstance(k, int) and k > 0 else 4


def _stock_bm25(child: Any, query: str, request: Request) -> Answer:
    state = (child.vectorizer, id(child.docs), len(child.docs), child.preprocess_func)
    known = _wrapped.get(id(child))
    if known is None or known[0] != state:
        documents = [to_ours(document) for document in child.docs]
        keywords = KeywordSearch(documents, child.preprocess_func, bm25=child.vectorizer)
        known = _wrapped[id(child)] = state, keywords
        weakref.finalize(child, _wrapped.pop, id(child), None)
    return driver.answer(known[1], query, None, request).placed(child.docs, to_ours)


def _scores_its_search(child: VectorStoreRetriever) -> bool:
    """Whether the class that wrote the store's search also wrote the scored form of it."""
    if child.search_type == "similarity_score_threshold":
        return True
    owner = next(c for c in type(child.vectorstore).__mro__ if "similarity_search" in vars(c))
    return child.search_type == "similarity" and "similarity_search_with_score" in vars(owner)


def _vector_store(child: VectorStoreRetriever, query: str, request: Request) -> Answer:
    store, options = child.vectorstore, dict(child.search_kwargs)
    space = None
    with suppress(AttributeError, KeyError, TypeError):
        space = store._collection.configuration_json["hnsw"]["space"]  # type: ignore[attr-defined]
    if space and (pushed := to_chroma(request.where, times=False)):
        own = options.get("filter")
        options["filter"] = {"$and": [own, pushed]} if own else pushed

    def listing_at(depth: int) -> Listing:
        if child.search_type == "similarity":
            pairs = store.similarity_search_with_score(query, **options | {"k": depth})
            scores = _similarities([float(score) for _, score in pairs], space)
        else:
            pairs = store.similarity_search_with_relevance_scores(query, **options | {"k": depth})
            scores = [score for _, score in pairs]
        return [(to_ours(d), score, d) for (d, _), score in zip(pairs, scores, strict=True)]

    return deepened(listing_at, request.where, request.depth, request.wanted)


def _similarities(scores: list[float], space: str | None) -> list[float]:
    """Stores return the best hit first, but some score by distance and some by similarity."""
    if space:  # Chroma's l2 is squared, which for unit vectors is twice the cosine distance
        return [1 - score / (2 if space == "l2" else 1) for score in scores]
    rising = len(scores) > 1 and scores[0] < scores[-1]
    return [-score - 1e-9 for score in scores] if rising else scores
