"""Retrievers over a `HybridIndex`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from langchain_core.documents import Document
from langchain_core.indexing import DeleteResponse, DocumentIndex, UpsertResponse
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict

from hybrid_retriever import HybridIndex
from hybrid_retriever.adapting import Where, awaitable, checks, narrow
from langchain_hybrid_retriever import documents as convert
from langchain_hybrid_retriever.base import SourceRetriever

type Mode = Literal["hybrid", "lexical", "dense"]


class HybridRetriever(SourceRetriever, DocumentIndex):
    """Keyword and embedding search, fused. It is also a `DocumentIndex` for the indexing API.

    Give it an `index`, or the `persist_directory` and `embedding` that `from_documents` was given.
    """

    model_config = ConfigDict(extra="forbid")  # DocumentIndex would ignore unknown arguments.

    index: HybridIndex
    """The index that is searched."""
    mode: Mode = "hybrid"
    """Which legs run: "hybrid", "lexical" or "dense"."""
    weights: Any = None
    """How much each leg counts: `[lexical, dense]`, or a dict by leg."""

    def __init__(self, **fields: Any) -> None:
        fields = self._with_index(fields, create=False) if fields.get("index") is None else fields
        # DocumentIndex's constructor is skipped, as it would give every user a beta warning.
        BaseRetriever.__init__(self, **fields)

    @classmethod
    def _with_index(cls, arguments: Mapping[str, Any], create: bool) -> dict[str, Any]:
        """Open the index that the arguments describe, and return it with the others."""
        rest = dict(arguments)
        folder, embedding = rest.pop("persist_directory", None), rest.pop("embedding", None)
        options = cls._take_index_options(rest, "create")
        if rest.get("index") is None:
            if folder is None and not create:
                raise ValueError("Give index= or persist_directory=, or start with from_documents.")
            options.setdefault("create", create)
            rest["index"] = HybridIndex(folder, embedding, **options)
        elif folder is not None or embedding is not None or options:
            raise ValueError("With index=, give the folder, model and options to the index itself.")
        return rest

    @classmethod
    def from_documents(
        cls,
        documents: Iterable[Document],
        embedding: Any = None,
        *,
        ids: Sequence[str | None] | None = None,
        persist_directory: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Index these documents, in `persist_directory` or in memory, and search them."""
        ours = convert.to_ours_with_ids(documents, ids)
        place = {"embedding": embedding, "persist_directory": persist_directory}
        retriever = cls(**cls._with_index(place | kwargs, create=True))
        # These are the whole corpus, of which the retriever's filter may show only a part.
        retriever.index.add_documents(ours)
        return retriever

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        embedding: Any = None,
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        ids: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Index plain texts and search them, as `from_documents` does."""
        return cls.from_documents(convert.from_texts(texts, metadatas, ids), embedding, **kwargs)

    @classmethod
    def from_vectorstore(cls, vectorstore: Any, **kwargs: Any) -> Self:
        """Search a langchain-chroma store as it stands. The store keeps working."""
        if not hasattr(vectorstore, "_collection"):
            raise TypeError(
                f"from_vectorstore needs a Chroma store, not {type(vectorstore).__name__}. Put "
                "any other store's retriever in an AbstainingEnsembleRetriever."
            )
        options = cls._take_index_options(kwargs, "refresh_seconds", "quotas")
        index = HybridIndex.from_chroma(vectorstore._collection, vectorstore.embeddings, **options)
        return cls(index=index, **kwargs)

    @property
    def source(self) -> Any:
        return self.index.source

    def _own_settings(self) -> dict[str, Any]:
        return {"index": self.index, "k": self.k, "mode": self.mode, "weights": self.weights}

    def add_documents(
        self, documents: Iterable[Document], ids: Sequence[str | None] | None = None
    ) -> list[str]:
        """Add or replace documents, and return their ids. They must pass the retriever's filter."""
        ours = convert.to_ours_with_ids(documents, ids)
        return self.index.add_documents(ours, within=self.request().where)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        ids: Iterable[str] | None = None,
    ) -> list[str]:
        """Add or replace plain texts, as `add_documents` does."""
        return self.add_documents(convert.from_texts(texts, metadatas, ids))

    def upsert(self, items: Sequence[Document], /, **kwargs: Any) -> UpsertResponse:
        """Add or replace documents for the indexing API."""
        _reject_unknown(kwargs)
        return {"succeeded": self.add_documents(items), "failed": []}

    aadd_documents = awaitable(add_documents)
    aupsert = awaitable(upsert)

    def delete(
        self, ids: list[str] | None = None, filter: Where | None = None, **kwargs: Any
    ) -> DeleteResponse:
        """Delete by `ids`, by `filter` or by both, inside the retriever's own filter."""
        _reject_unknown(kwargs)
        if ids is None and narrow(filter) is None:
            raise ValueError("delete needs ids, or a filter that is not empty.")
        where = self.request(filter=filter).where
        gone = list(dict.fromkeys(document.id for document in self.index.get(ids, where)))
        count = self.index.delete(gone, where)
        return {"succeeded": gone, "failed": [], "num_deleted": count, "num_failed": 0}

    def get(self, ids: Sequence[str], /, **kwargs: Any) -> list[Document]:
        """Return the documents that have these ids and pass the retriever's filter."""
        _reject_unknown(kwargs)
        found = self.index.get(checks.check_ids(ids), self.request().where)
        return [Document(d.text, id=d.id, metadata=d.metadata) for d in found]


class ChromaRetriever(HybridRetriever):
    """Embedding search alone. Hits no better than chance are left out."""

    mode: Mode = "dense"


def _reject_unknown(kwargs: Mapping[str, Any]) -> None:
    if kwargs:
        raise TypeError(f"Unexpected keyword argument {min(kwargs)!r}.")
