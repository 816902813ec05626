"""The lexical leg alone, with the constructors of langchain-community's BM25Retriever."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, Self

from langchain_core.documents import Document
from pydantic import Field, model_validator

from hybrid_retriever import Analyzer, HybridIndex, PostingsBM25
from hybrid_retriever.adapting import KeywordSearch, checks
from langchain_hybrid_retriever import documents as convert
from langchain_hybrid_retriever.base import SourceRetriever


class BM25Retriever(SourceRetriever):
    """Keyword search over a fixed list of `docs`, or over an `index` that may change.

    A document without a word of the query is never returned.
    """

    docs: list[Document] = Field(default_factory=list, repr=False)
    """The documents to search."""
    index: HybridIndex | None = None
    """An index to search, in place of `docs`."""
    vectorizer: Any = None
    """Your own BM25Okapi, BM25L or BM25Plus over `docs`; its scores are kept."""
    preprocess_func: Callable[[str], list[str]] | None = None
    """A function from a text to its terms, in place of the built-in analyzer."""
    bm25_params: dict[str, float] | None = None
    """BM25's `k1` and `b`."""
    language: str | None = None
    """The language of every document, such as "de". By default, each has its own."""
    fields: list[str] | None = None
    """The metadata keys that are searched; by default titles, headings and the file's name."""
    keywords: Any = Field(default=None, exclude=True, repr=False)
    """@private The search over `docs`, a field so that `configurable_fields` builds it once."""

    @model_validator(mode="after")
    def _build(self) -> Self:
        own = (self.docs, self.vectorizer, self.preprocess_func, self.bm25_params, self.language)
        if self.index is not None:
            if any(own) or self.fields is not None:
                raise ValueError("With index=, the index's own documents and analyzer are used.")
        elif self.keywords is None:
            if self.vectorizer is not None and self.bm25_params:
                raise ValueError("A vectorizer brings its own parameters; leave bm25_params out.")
            self._index_docs()
        return self

    def _index_docs(self) -> None:
        # The stock class splits on white space, so that is what such a vectorizer expects.
        analyzer = self.preprocess_func or (str.split if self.vectorizer else None)
        ours = [convert.to_ours(document) for document in self.docs]
        self.keywords = KeywordSearch(
            ours, analyzer, self.language, self.vectorizer, self.bm25_params, fields=self.fields
        )
        self.preprocess_func = analyzer or self.keywords.analyzer
        if self.vectorizer is None:
            self.vectorizer = self.keywords.bm25
            self.model_fields_set.discard("vectorizer")  # That tells it from the user's own.

    def __getstate__(self) -> dict[Any, Any]:
        """A pickle holds the documents and what the user gave, and they are indexed again."""
        own = self.vectorizer if "vectorizer" in self.model_fields_set else None
        fields = vars(self) | {"keywords": None, "vectorizer": own}
        return super().__getstate__() | {"__dict__": fields}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        if self.keywords and isinstance(old := self.vectorizer, PostingsBM25):  # Release 0.2's.
            self.vectorizer, self.bm25_params = None, {"k1": old.k1, "b": old.b}
        if isinstance(self.preprocess_func, Analyzer):
            self.language = None  # The analyzer has it.
        if self.index is None:
            self._index_docs()

    @classmethod
    def from_documents(cls, documents: Iterable[Document], **kwargs: Any) -> Self:
        """Make a retriever over a copy of these documents."""
        return cls(docs=deepcopy(checks.check_list(documents, "documents")), **kwargs)

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        ids: Iterable[str] | None = None,
        bm25_params: dict[str, float] | None = None,
        preprocess_func: Callable[[str], list[str]] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Make a retriever over these texts. `preprocess_func` replaces the built-in analyzer."""
        documents = convert.from_texts(texts, metadatas, ids)
        return cls.from_documents(
            documents, bm25_params=bm25_params, preprocess_func=preprocess_func, **kwargs
        )

    @property
    def source(self) -> Any:
        return self.keywords if self.index is None else self.index.source

    @property
    def _originals(self) -> list[Document] | None:
        return self.docs if self.index is None else None

    def _own_settings(self) -> dict[str, Any]:
        return {"index": self.index, "k": self.k, "mode": "lexical"}
