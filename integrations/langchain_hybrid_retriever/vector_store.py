"""A `HybridRetriever` in the shape of a LangChain vector store."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever
from pydantic import ConfigDict, Field, model_validator

from hybrid_retriever import MMR, HybridIndex
from hybrid_retriever.adapting import Adapter, Where, awaitable, checks, narrow
from langchain_hybrid_retriever import documents as convert
from langchain_hybrid_retriever.base import DEFAULT_K
from langchain_hybrid_retriever.hybrid import HybridRetriever
from langchain_hybrid_retriever.runnables import ChatRetriever


class HybridVectorStore(Adapter, VectorStore):
    """A vector store whose similarity search is the hybrid of keywords and embeddings.

    embedding: any model that a `HybridIndex` takes; by default, our local one.
    persist_directory: the folder, made if need be, unless `create=False`. Without one, memory.
    index: an open index, in place of those two.
    abstain: by default the store's own searches fill `k`, as LangChain expects of a store, and
        `as_retriever()` leaves out hits without evidence. True or False holds for both.
    options: those of a `HybridIndex` and of a `HybridRetriever`. A `filter` is a scope.

    Every search goes through `similarity_search`, so a subclass need override only that.
    """

    _entry_points: ClassVar = {"similarity_search": "asimilarity_search"}

    def __init__(
        self,
        embedding: Any = None,
        persist_directory: str | os.PathLike[str] | None = None,
        index: HybridIndex | None = None,
        *,
        abstain: bool | None = None,
        **options: Any,
    ) -> None:
        if "k" in options:
            raise TypeError("Give k to each search, or to as_retriever in search_kwargs.")
        given = {"embedding": embedding, "persist_directory": persist_directory, "index": index}
        fields = HybridRetriever._with_index(given | options, create=True)
        self._retriever = HybridRetriever(abstain=False if abstain is None else abstain, **fields)
        self._embedding, self.abstain = embedding, abstain

    @classmethod
    def from_documents(
        cls,
        documents: Iterable[Document],
        embedding: Any = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Make a store and add these documents. `kwargs` go to the constructor."""
        ours = convert.to_ours_with_ids(documents, ids)
        store = cls(embedding, **kwargs)
        # These are the whole corpus, of which the store's filter may show only a part.
        store.index.add_documents(ours)
        return store

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        embedding: Any = None,
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        *,
        ids: Iterable[str | None] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Make a store and add plain texts, as `from_documents` does."""
        return cls.from_documents(convert.from_texts(texts, metadatas, ids), embedding, **kwargs)

    afrom_documents = classmethod(awaitable(from_documents.__func__))  # type: ignore
    afrom_texts = classmethod(awaitable(from_texts.__func__))  # type: ignore

    @property
    def index(self) -> HybridIndex:
        """The index that is searched."""
        return self._retriever.index

    @property
    def source(self) -> Any:
        return self.index.source

    @property
    def embeddings(self) -> Embeddings | None:
        """The model that was given, if it is one of LangChain's."""
        return self._embedding if isinstance(self._embedding, Embeddings) else None

    def add_documents(  # type: ignore[override]
        self,
        documents: Iterable[Document],
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,
        current_time: object = None,
    ) -> list[str]:
        """Add or replace documents inside the store's filter, and return their ids.

        The indexing API passes `batch_size`, and the time-weighted retriever `current_time`.
        Neither has any effect here.
        """
        return self._retriever.add_documents(documents, ids)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        ids: Iterable[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add or replace plain texts, as `add_documents` does."""
        return self.add_documents(convert.from_texts(texts, metadatas, ids), **kwargs)

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """Delete by `ids`, by `filter=` or by both. A missing id is no error."""
        self._retriever.delete(ids, **kwargs)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Return the documents with these ids, less the missing ones."""
        return self._retriever.get(ids)

    def similarity_search(
        self,
        query: str,
        k: int = DEFAULT_K,
        filter: Where | None = None,
        *,
        query_filter: Where | None = None,
        vector: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> list[Document]:
        """Return the best `k` documents. `kwargs` are a retriever's options, such as `min_score`.

        query_filter: a filter that is part of the question, as `HybridTranslator` gives it. With a
            blank query it is the whole question, and documents that pass it are listed.
        vector: the query's embedding, if you have it.
        """
        request = self._retriever.request(k=k, filter=narrow(filter, query_filter), **kwargs)
        request, is_blank = self._guarded(request), not checks.check_query(query).strip()
        if is_blank and vector is None and query_filter is not None:
            result = self._list_source(query, request)
        else:
            request = replace(request, mode="dense") if is_blank else request
            result = self._search_source(query, request, vector)
        return self._retriever.documents(result)

    def similarity_search_with_score(
        self, query: str, k: int = DEFAULT_K, filter: Where | None = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Return documents with their scores, from 0 to 1. Higher is better, unlike a distance."""
        found = self.similarity_search(query, k, filter=filter, **kwargs)
        return [(document, convert.to_hit(document).score) for document in found]

    def similarity_search_with_relevance_scores(
        self, query: str, k: int = DEFAULT_K, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Do what `similarity_search_with_score` does, as its scores are relevances already."""
        return self.similarity_search_with_score(query, k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = DEFAULT_K, **kwargs: Any
    ) -> list[Document]:
        """Search by the dense leg alone, as there are no words to match."""
        return self.similarity_search("", k, vector=embedding, **kwargs)

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = DEFAULT_K,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        """Search with `MMR` after the other stages. A lower `lambda_mult` diversifies more."""
        mmr = MMR(1 - checks.check_number(lambda_mult, "lambda_mult", high=1), fetch_k)
        stages = self._retriever.request(stages=kwargs.pop("stages", None)).stages
        return self.similarity_search(query, k, stages=[*stages, mmr], **kwargs)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = DEFAULT_K,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        """Do what `max_marginal_relevance_search` does, by the dense leg alone."""
        kwargs["vector"] = embedding
        return self.max_marginal_relevance_search("", k, fetch_k, lambda_mult, **kwargs)

    aadd_documents = awaitable(add_documents)
    aadd_texts = awaitable(add_texts)
    asimilarity_search = awaitable(similarity_search)
    asimilarity_search_with_score = awaitable(similarity_search_with_score)
    asimilarity_search_with_relevance_scores = awaitable(similarity_search_with_relevance_scores)
    asimilarity_search_by_vector = awaitable(similarity_search_by_vector)
    amax_marginal_relevance_search = awaitable(max_marginal_relevance_search)
    amax_marginal_relevance_search_by_vector = awaitable(max_marginal_relevance_search_by_vector)

    def as_retriever(self, **kwargs: Any) -> StoreRetriever:
        """Make a retriever that abstains. Calls can only narrow a `filter` in `search_kwargs`."""
        tags = kwargs.pop("tags", None) or self._get_retriever_tags()
        return StoreRetriever(vectorstore=self, tags=tags, **kwargs)


class StoreRetriever(ChatRetriever, VectorStoreRetriever):
    """The stock retriever, but no call or configuration can replace its filter."""

    model_config = ConfigDict(extra="forbid")

    vectorstore: HybridVectorStore
    scope: Any = Field(default=None, exclude=True, repr=False)
    """The first `search_kwargs`, kept as a field because `configurable_fields` rebuilds from
    fields. It is the same dict, so the owner's edits to it hold.
    """

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scope is None:
            self.scope = self.search_kwargs
        narrow(self.search_kwargs.get("filter"))
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "search_kwargs":  # Whoever holds the retriever may give it a new scope.
            self.scope = value
        super().__setattr__(name, value)

    def _search_arguments(self, call: dict[str, Any]) -> dict[str, Any]:
        call.pop("verbose", None)  # LangChain forwards its own argument with the rest.
        filters = [given.get("filter") for given in (self.scope, self.search_kwargs, call)]
        own = {"abstain": self.vectorstore.abstain is not False}
        return own | self.search_kwargs | call | {"filter": narrow(*filters)}

    def _get_relevant_documents(
        self, query: str, *, run_manager: Any, **kwargs: Any
    ) -> list[Document]:
        call = self._search_arguments(kwargs)
        return super()._get_relevant_documents(query, run_manager=run_manager, **call)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: Any, **kwargs: Any
    ) -> list[Document]:
        call = self._search_arguments(kwargs)
        return await super()._aget_relevant_documents(query, run_manager=run_manager, **call)
