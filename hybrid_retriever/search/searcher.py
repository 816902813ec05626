"""Runs queries against a store: embeds them, asks the two legs, and hands over to the pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hybrid_retriever.dense import leg as dense
from hybrid_retriever.dense.calibration import Calibration
from hybrid_retriever.dense.vectors import unit
from hybrid_retriever.filters import Where, narrow
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.lexical import leg as lexical
from hybrid_retriever.search import pipeline, selection
from hybrid_retriever.search.ensemble.answers import Answer
from hybrid_retriever.search.request import Request
from hybrid_retriever.stages.base import Variant
from hybrid_retriever.store.base import Scope, Store
from hybrid_retriever.store.binding import Binding
from hybrid_retriever.store.record import batches
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text import questions
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Hit, Ranking, Result

LEGS = (lexical.NAME, dense.NAME)
_ATTEMPTS, _BATCH = 3, 32
# A paraphrase must be this far from an unrelated question towards the query itself.
_LEAST_KINSHIP = 0.25


@dataclass(frozen=True)
class _Asked:
    """A query, ready for the legs."""

    variants: list[Variant]
    request: Request
    calibration: Calibration | None
    about_the_corpus: bool
    has_model: bool


class Searcher:
    def __init__(self, store: Store, binding: Binding, min_similarity: float | None) -> None:
        self._store, self._binding, self._min_similarity = store, binding, min_similarity

    def run(self, queries: Sequence[str], vectors: Array | None, request: Request) -> list[Result]:
        request = request.staged()
        results = []
        for query, one in zip(queries, self._prepared(queries, vectors, request), strict=True):
            if isinstance(one, str):
                results.append(Result(query, abstained=dict.fromkeys(_legs(request), one)))
            else:
                corpus = _IndexCorpus(self, self._store, request, one.variants[0].vector)
                results.append(pipeline.finish(self._search(one), request, corpus))
        return results

    def answer(self, query: str, vectors: Array | None, request: Request) -> Answer:
        """The legs' rankings before fusion, for an ensemble."""
        [asked] = self._prepare([query], vectors, request)
        if isinstance(asked, str):
            return Answer([Ranking("", reason=asked, evidence=0.0)], [1.0], {})
        with self._store.reading():
            rankings, weights = self._rank(asked)
            found = self._store.fetch([id_ for ranking in rankings for id_ in ranking.ids])
        if asked.about_the_corpus:
            rankings = [replace(ranking, floor=None, evidence=1.0) for ranking in rankings]
        documents = {id_: d for id_, d in found.items() if d.passes(request.where)}
        return Answer(rankings, weights, documents, vectors=self.unit_vectors)

    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]:
        with self._store.reading():
            return self._store.unit_vectors(ids)

    def _prepared(
        self, queries: Sequence[str], vectors: Array | None, request: Request
    ) -> Iterator[_Asked | str]:
        """Of many queries, the next are embedded while the last are searched."""
        if len(queries) <= _BATCH or vectors is not None:
            yield from self._prepare(queries, vectors, request)
            return
        context = copy_context()

        def prepare(batch: Sequence[str]) -> list[_Asked | str]:
            return context.run(self._prepare, batch, None, request)

        with ThreadPoolExecutor(1) as pool:
            for batch in pool.map(prepare, batches(queries, _BATCH)):
                yield from batch

    def _prepare(
        self, queries: Sequence[str], vectors: Array | None, request: Request
    ) -> list[_Asked | str]:
        """All calls to the model, made before any lock is taken. A str says why not to search."""
        weights = check_weights(request.weights, LEGS)
        if not self._store.extent()[0] and not self._store.count():
            return ["the index is empty"] * len(queries)
        given = [None] * len(queries) if vectors is None else list(self._binding.checked(vectors))
        expanded: list[list[Variant]] = []
        for query, vector in zip(queries, given, strict=True):
            corpus = _IndexCorpus(self, self._store, request, vector)
            found = pipeline.variants(query, request, corpus) if query.strip() else []
            expanded.append(found if vector is None else [Variant(query, 1, vector), *found[1:]])
        calibration = None
        if any(expanded) and (request.mode == "dense" or (request.mode == "hybrid" and weights[1])):
            expanded = self._embedded(expanded)
            if self._min_similarity is None:
                with suppress(*self._store.tolerated):
                    calibration = self._binding.calibration()
        return [
            self._asked(found, request, calibration) if found else "the query is blank"
            for found in expanded
        ]

    def _embedded(self, expanded: list[list[Variant]]) -> list[list[Variant]]:
        bare = [found[0] for found in expanded if found and found[0].vector is None]
        if not bare and self._binding.model is None:
            texts = []  # the variants of a given vector are searched by their words alone
        else:
            texts = [v.text for found in expanded for v in found if v.vector is None]
        vectors = dict(zip(texts, self._binding.queries(texts), strict=True)) if texts else {}

        def placed(variant: Variant) -> Variant:
            vector = vectors.get(variant.text) if variant.vector is None else variant.vector
            return replace(variant, vector=None if vector is None else unit(vector[None])[0])

        return [[placed(variant) for variant in found] for found in expanded]

    def _asked(
        self, found: list[Variant], request: Request, calibration: Calibration | None
    ) -> _Asked:
        query, vector = found[0].text, found[0].vector
        about = questions.is_about_the_corpus(query)
        if not about and calibration and vector is not None:
            about = calibration.asks_about_the_corpus(vector)
        about = about and request.mode != "lexical"
        return _Asked(found, request, calibration, about, self._binding.model is not None)

    def _search(self, asked: _Asked) -> Result:
        query, request, store = asked.variants[0].text, asked.request, self._store
        if asked.about_the_corpus:
            request = replace(request, abstain=False)
        for _ in range(_ATTEMPTS):
            with store.reading():
                result = selection.select(query, *self._rank(asked), request, store.fetch)
                if not request.abstain and len(result) < request.wanted:
                    spare = store.find(request.where, limit=2 * request.wanted)
                    result = selection.padded(result, spare, request, store.fetch)
                if not store.behind:
                    break
        if asked.about_the_corpus:
            result = replace(
                result, notes=(*result.notes, "the query is about the corpus as a whole")
            )
        return result

    def _rank(self, asked: _Asked) -> tuple[list[Ranking], list[float]]:
        store, request, own = self._store, asked.request, asked.variants[0]
        scope = store.scope(request.where)
        weight_of = dict(zip(LEGS, check_weights(request.weights, LEGS), strict=True))
        if request.mode != "hybrid":
            weight_of = {request.mode: 1.0}
        rankings, weights = [], []
        for variant in asked.variants:
            legs = {
                lexical.NAME: partial(self._rank_by_words, variant, request, scope),
                dense.NAME: partial(self._rank_by_meaning, variant, asked, scope),
            }
            reason = self._objection(variant, asked, scope)
            ran = {} if reason else {leg: legs[leg] for leg in weight_of if weight_of[leg]}
            answers = dict(zip(ran, store.run(ran, scope), strict=True))
            for leg, weight in weight_of.items():
                ranking = answers[leg] if leg in answers else Ranking(leg, reason=reason)
                rankings.append(pipeline.for_variant(ranking, own.text, variant))
                weights.append(weight * variant.weight)
        return rankings, weights

    def _objection(self, variant: Variant, asked: _Asked, scope: Scope) -> str | None:
        if not scope.size:
            return "no document passes the filter"
        if not scope.has_words and asked.has_model:
            return "the documents hold no words"
        own, vector = asked.variants[0].vector, variant.vector
        if variant.vetted or own is None or vector is None:
            return None
        unrelated = asked.calibration.unrelated(own) if asked.calibration else 0.0
        related = float(own @ vector) - unrelated >= _LEAST_KINSHIP * (1 - unrelated)
        return None if related else "it is not about the same thing as the query"

    def _rank_by_words(self, variant: Variant, request: Request, scope: Scope) -> Ranking:
        terms = self._store.terms(scope)
        return lexical.rank_by_words(terms, self._store.analyzer, variant.text, request.depth)

    def _rank_by_meaning(self, variant: Variant, asked: _Asked, scope: Scope) -> Ranking:
        if variant.vector is None:
            return Ranking(dense.NAME, reason="there is no embedder for this query")
        [(ids, scores)] = self._store.nearest(variant.vector[None], scope, asked.request.depth)
        if not ids:
            return Ranking(dense.NAME, reason="no document passes the filter", evidence=0.0)
        if self._min_similarity is not None:
            return dense.floored(ids, scores, self._min_similarity)
        if asked.calibration is None:
            return dense.uncalibrated(ids, scores)
        levels = asked.calibration.levels_in(self._store, scope)
        one_word = len(variant.text.split()) == 1 and len(variant.text.encode()) <= 24
        return dense.calibrated(ids, scores, levels, asked.calibration.trust, scope.size, one_word)


def _legs(request: Request) -> tuple[str, ...]:
    return LEGS if request.mode == "hybrid" else (request.mode,)


@dataclass(frozen=True)
class _IndexCorpus:
    searcher: Searcher
    store: Store
    request: Request
    vector: Array | None

    def vectors(self, hits: Sequence[Hit]) -> Array:
        return pipeline.stacked(hits, self.searcher.unit_vectors([hit.id for hit in hits]))

    def documents(self, where: Where) -> list[Document]:
        with self.store.reading():
            ids = self.store.find(narrow(self.request.where, where))
            return list(self.store.fetch(ids).values())

    def search(
        self, query: str, k: int, where: Where | None = None, abstain: bool = True
    ) -> list[Hit]:
        request = self.request.but(k, where, abstain=abstain, stages=())
        vectors = None if self.vector is None else np.array([self.vector])
        return list(self.searcher.run([query], vectors, request)[0])
