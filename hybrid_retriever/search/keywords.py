"""The lexical leg alone, over a fixed list of documents: no model and no Chroma."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hybrid_retriever.filters import Where, narrow
from hybrid_retriever.lexical.bm25 import PostingsBM25
from hybrid_retriever.lexical.leg import rank_by_words
from hybrid_retriever.lexical.wrapped import WrappedBM25
from hybrid_retriever.search import pipeline, selection
from hybrid_retriever.search.ensemble.answers import Answer
from hybrid_retriever.search.request import Request
from hybrid_retriever.store.manifest import Analysis
from hybrid_retriever.store.mirror import Mirror
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import Array, Growable
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Hit, Ranking, Result


class KeywordSearch:
    """Hit ids are the documents' positions. `bm25` is a rank_bm25 object that was built over them
    with `analyzer`; `texts` is what to index, if not their own text.
    """

    def __init__(
        self,
        documents: Sequence[Document],
        analyzer: Any = None,
        language: str | None = None,
        bm25: Any = None,
        bm25_params: Mapping[str, float] | None = None,
        texts: Sequence[str] | None = None,
    ) -> None:
        self.documents = {str(at): replace(d, id=str(at)) for at, d in enumerate(documents)}
        limit = checks.MAX_DOCUMENT_CHARACTERS
        texts = texts or [checks.check_text(d.text, "A document's text", limit) for d in documents]
        analysis = Analysis(analyzer, language)
        self.analyzer = analysis.analyzer(analysis.apply(None))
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
        self._mirror = Mirror(self.analyzer, scorer)
        self._mirror.enrol(list(self.documents.values()))
        self._mirror.ties = Growable(np.arange(len(documents)))

    @property
    def bm25(self) -> PostingsBM25:
        return self._mirror.bm25

    def request(self, k: int = 4, where: Where | None = None, **options: Any) -> Request:
        return Request(mode="lexical").but(k, where, **options)

    def rank(self, query: str, request: Request) -> Ranking:
        scope = self._mirror.scope(request.where)
        return rank_by_words(scope.terms, self.analyzer, query, request.depth)

    def answer(self, query: str, vector: Any, request: Request) -> Answer:
        return Answer([self.rank(query, request)], [1.0], self.documents)

    def search(self, query: str, k: int = 4, where: Where | None = None, **options: Any) -> Result:
        return self.run([checks.check_query(query)], None, self.request(k, where, **options))[0]

    def run(self, queries: Sequence[str], vectors: Any, request: Request) -> list[Result]:
        return [self._run(query, request.staged()) for query in queries]

    def _run(self, query: str, request: Request) -> Result:
        corpus = _KeywordCorpus(self, request)
        asked = pipeline.variants(query, request, corpus)
        rankings = [pipeline.for_variant(self.rank(v.text, request), query, v) for v in asked]
        result = selection.select(query, rankings, [v.weight for v in asked], request, self._fetch)
        if not request.abstain:
            spare = self.find(request.where)[: 2 * request.wanted]
            result = selection.padded(result, spare, request, self._fetch)
        return pipeline.finish(result, request, corpus)

    def find(self, where: Where | None) -> list[str]:
        return self._mirror.named(self._mirror.rows(self._mirror.scope(narrow(where))))

    def _fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        found = (self.documents[id_] for id_ in ids)
        return {d.id: Document(d.id, d.text, deepcopy(d.metadata), d.node) for d in found}

    def __deepcopy__(self, memo: object) -> Self:
        return self


@dataclass(frozen=True)
class _KeywordCorpus:
    keywords: KeywordSearch
    request: Request

    def vectors(self, hits: Sequence[Hit]) -> Array:
        return pipeline.stacked(hits, {})

    def documents(self, where: Where) -> list[Document]:
        ids = self.keywords.find(narrow(self.request.where, where))
        return [self.keywords.documents[id_] for id_ in ids]

    def search(
        self, query: str, k: int, where: Where | None = None, abstain: bool = True
    ) -> list[Hit]:
        request = self.request.but(k, where, abstain=abstain, stages=())
        return list(self.keywords.run([query], None, request)[0])
