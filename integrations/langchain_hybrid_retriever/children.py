"""Reads an ensemble's children: deeply where that is known to be safe, and else as they come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from langchain_core.callbacks import CallbackManager
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.configurable import DynamicRunnable
from rank_bm25 import BM25L, BM25Okapi, BM25Plus

from hybrid_retriever.adapting import (
    Child,
    Hits,
    KeywordChild,
    Request,
    VectorChild,
    checks,
    either_way,
)
from langchain_hybrid_retriever.base import RetrieverBase
from langchain_hybrid_retriever.documents import ScoredDocument, to_ours

_BY_VECTOR = "similarity_search_with_score_by_vector"
_CHROMA = "similarity_search_by_vector_with_relevance_scores"
_QDRANT = "langchain_qdrant.QdrantVectorStore"
# Each of these stores searches by embedding the query and calling this method, for any k.
_STORES = {
    "langchain_chroma.Chroma": _CHROMA,
    "langchain_community.Chroma": _CHROMA,
    "langchain_community.FAISS": _BY_VECTOR,
    "langchain_core.InMemoryVectorStore": _BY_VECTOR,
    "langchain_pinecone.PineconeVectorStore": "similarity_search_by_vector_with_score",
    "langchain_postgres.PGVector": _BY_VECTOR,
    _QDRANT: _BY_VECTOR,
}
# Calibration drops only these of a retriever's arguments, so it never searches outside its filter.
_CUTOFFS = ("k", "score_threshold")
_RETRIEVING = ("invoke", "relevant_documents")


class LangChainChild(Child):
    """A LangChain retriever, or any runnable, as the ensemble's child of this number."""

    convert = staticmethod(to_ours)

    def __init__(self, retriever: Any, number: int, config: RunnableConfig) -> None:
        if isinstance(retriever, DynamicRunnable):
            retriever = retriever.prepare(config)[0]
        super().__init__(retriever, retriever.get_name())
        self._tag, self._config = f"retriever_{number}", config

    @property
    def k(self) -> int:
        """How many hits the retriever is set to give, as far as that can be told."""
        child = self.retriever
        k = (getattr(child, "search_kwargs", None) or {}).get("k") or getattr(child, "k", None)
        return min(k, checks.MAX_K) if isinstance(k, int) and k > 0 else 4

    def call(self, query: str, request: Request) -> Hits:
        child, options = self.retriever, {}
        if isinstance(child, RetrieverBase) and not child._overridden:
            options = {"filter": request.where, "abstain": child.abstain and request.abstain}
        config = self._config | {"tags": [*self._config.get("tags", []), self._tag]}
        found = either_way(child.invoke, child.ainvoke)(query, config, **options)
        documents = [Document(item) if isinstance(item, str) else item for item in found]
        scored = [(d, d.score if isinstance(d, ScoredDocument) else None) for d in documents]
        return Hits.of(scored, to_ours)

    def recognise(self) -> KeywordChild | VectorChild | None:
        child = self.retriever
        if self.stock_class(child, ["langchain_core.VectorStoreRetriever"], _RETRIEVING):
            return _vector_child(child)
        is_bm25 = self.stock_class(child, ["langchain_community.BM25Retriever"], _RETRIEVING)
        if not (is_bm25 and isinstance(child.vectorizer, BM25Okapi | BM25L | BM25Plus)):
            return None
        docs, scoring = child.docs, (child.vectorizer, child.preprocess_func)
        version = id(docs), *map(id, scoring)
        return KeywordChild(child, version, len(docs), docs.__getitem__, to_ours, scoring)

    @contextmanager
    def reporting(self, query: str) -> Iterator[Callable[[Hits], object]]:
        manager = CallbackManager.configure(
            self._config.get("callbacks"),
            local_tags=[self._tag, *(self.retriever.tags or ())],
            local_metadata=self.retriever.metadata,
        )
        if not manager.handlers:  # The report would cost a read of the child's best documents.
            yield lambda _: None
            return
        run = manager.on_retriever_start(None, query, name=self.name)

        def end(hits: Hits) -> None:
            shown = hits.best(self.k).values()
            run.on_retriever_end(
                [Document(d.text, id=d.id or None, metadata=d.metadata) for d in shown]
            )

        try:
            yield end
        except Exception as error:
            run.on_retriever_error(error)
            raise


def _vector_child(child: Any) -> VectorChild | None:
    store = child.vectorstore
    kind = Child.stock_class(store, _STORES, ("search", "embed", "query"))
    is_dense = getattr(store, "retrieval_mode", "dense") == "dense"  # Qdrant has other modes.
    if not (kind and is_dense and child.search_type == "similarity" and store.embeddings):
        return None
    method, model = _STORES[kind], store.embeddings
    by_vector = getattr(store, method)
    if hasattr(store, f"a{method}") and getattr(store, "async_mode", True):
        by_vector = either_way(by_vector, getattr(store, f"a{method}"))
    embed = model.embed_query
    if hasattr(model, "aembed_query"):  # A store takes any object with the two sync methods.
        embed = either_way(embed, model.aembed_query)
    scope = {key: value for key, value in child.search_kwargs.items() if key not in _CUTOFFS}
    collection = store._collection if kind == "langchain_chroma.Chroma" else None

    def nearest(vector: list[float], depth: int, where: Any, is_probe: bool) -> Hits:
        options = dict(scope if is_probe else child.search_kwargs, k=depth)
        own = options.get("filter")
        if where and method == _CHROMA:
            own = options["filter"] = {"$and": [own, where]} if own else where
        if collection and options.keys() <= {"k", "filter", "where_document"}:
            filters = {"where": own, "where_document": options.get("where_document")}
            return Hits.from_chroma(collection, vector, depth, _from_row, to_ours, **filters)
        if kind == _QDRANT and options.keys() <= {"k", "filter"}:
            keys = store.collection_name, store.content_payload_key, store.metadata_payload_key
            return Hits.from_qdrant(
                store,
                vector,
                depth,
                lambda point: store._document_from_point(point, *keys),
                to_ours,
                using=store.vector_name,
                query_filter=own,
            )
        return Hits.of([(d, float(score)) for d, score in by_vector(vector, **options)], to_ours)

    text = attrgetter("page_content")
    return VectorChild(store, repr(scope), id(model), model, embed, nearest, text, collection)


def _from_row(id_: str, text: str | None, metadata: Any) -> Document | None:
    """Make the document that langchain-chroma would, which skips rows that have no text."""
    return None if text is None else Document(text, id=id_, metadata=metadata or {})
