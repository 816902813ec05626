"""The lexical leg alone, over a fixed list of documents: no model and no Chroma."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hybrid_retriever.filters import Filter, Where
from hybrid_retriever.lexical import leg
from hybrid_retriever.lexical.bm25 import PostingsBM25
from hybrid_retriever.lexical.wrapped import WrappedBM25
from hybrid_retriever.search import driver
from hybrid_retriever.search.request import DEFAULT_K, Request
from hybrid_retriever.search.source import LegResults, for_variant, missing_from
from hybrid_retriever.store.base import View
from hybrid_retriever.store.manifest import StoreOptions
from hybrid_retriever.store.snapshot import Snapshot
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import Growable
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.legs import LEXICAL, Variant
from hybrid_retriever.types.results import Result


class KeywordSearch:
    """The `Source` of a fixed list of documents. A hit's id is its document's position.

    `bm25` is a rank_bm25 object that was built over them with `analyzer`. `texts` is what to index,
    if not their own text.
    """

    def __init__(
        self,
        documents: Sequence[Document],
        analyzer: Any = None,
        language: str | None = None,
        bm25: Any = None,
        bm25_params: Mapping[str, float] | None = None,
        texts: Sequence[str] | None = None,
        fields: Sequence[str] | None = None,
    ) -> None:
        self.documents = {str(at): replace(d, id=str(at)) for at, d in enumerate(documents)}
        for document in documents:
            checks.check_text(document.text, "A document's text", checks.MAX_DOCUMENT_CHARACTERS)
        choices = StoreOptions(analyzer, language, fields if bm25 is None else [])
        indexer = choices.indexer(choices.apply(None))
        self.analyzer, texts = indexer.analyzer, texts or list(map(indexer.text_of, documents))
        scorer: PostingsBM25
        if bm25 is None:
            if unknown := (bm25_params or {}).keys() - {"k1", "b"}:
                raise ValueError(
                    f"bm25_params takes k1 and b, not {min(unknown)!r}. (epsilon only patches "
                    "BM25Okapi's negative IDF; ours is always positive.)"
                )
            scorer = PostingsBM25(
                [self.analyzer(text) for text in texts], None, **bm25_params or {}
            )
        else:
            scorer = bm25 if isinstance(bm25, PostingsBM25) else WrappedBM25(bm25)
            if scorer.corpus_size != len(documents):
                raise ValueError(
                    f"The BM25 object holds {scorer.corpus_size} documents, and {len(documents)} "
                    "were given. Give the ones it was built from, in the same order."
                )
        self._snapshot = Snapshot(indexer, scorer)
        self._snapshot.append_metadata(list(self.documents.values()))
        self._snapshot.tiebreaks = Growable(np.arange(len(documents)))

    @property
    def bm25(self) -> PostingsBM25:
        return self._snapshot.bm25

    def request(self, k: int = DEFAULT_K, where: Where | None = None, **options: Any) -> Request:
        return Request(mode="lexical").but(k, where, **options)

    def search(
        self, query: str, k: int = DEFAULT_K, where: Where | None = None, **options: Any
    ) -> Result:
        request = self.request(k, where, **options)
        return driver.run(self, [checks.check_query(query)], None, request)[0]

    def legs(self, request: Request) -> Sequence[str]:
        return (LEXICAL,)

    def prepare(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        return queries

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        return work(self._snapshot.view(where, self._fetch))

    def retrieve(
        self, documents: View, variants: Sequence[Variant], request: Request
    ) -> LegResults:
        rankings = [
            for_variant(
                leg.rank(documents.terms, self.analyzer, variant.text, request.depth),
                variants[0].text,
                variant,
            )
            for variant in variants
        ]
        weights = [variant.weight for variant in variants]
        return LegResults(rankings, weights, request, missing=missing_from(rankings))

    def _fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        found = (self.documents[id_] for id_ in ids)
        return {d.id: Document(d.id, d.text, deepcopy(d.metadata), d.node) for d in found}

    def __deepcopy__(self, memo: object) -> Self:
        return self
