"""Reads another library's keyword search as a lexical leg.

Its own scores rank the hits. They cannot tell how much of the query a document holds, as they count
stop words and say nothing of what is missing. So its documents are indexed with our analyzer too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from hybrid_retriever.search.ensemble.pool import Pool
from hybrid_retriever.search.ensemble.results import (
    ChildResult,
    Hits,
    ScoredHits,
    from_hits,
    read_deep,
)
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.background import BackgroundTask, CallBudget
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.evidence import LEADERS, WordMatches
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking


class KeywordChild:
    """The fixed corpus of a keyword search. A document's ref is its position.

    ids: each document's own id, or "" if it has none.
    original: returns the framework's object at a position.
    convert: makes our document from such an object.
    rank_bm25: the child's rank_bm25 object and its tokenizer, if that is what scores it.
    """

    def __init__(
        self,
        ids: Sequence[str],
        original: Callable[[int], Any],
        convert: Callable[[Any], Document],
        rank_bm25: tuple[Any, Callable[[str], list[str]]] | None = None,
    ) -> None:
        self._ids = {str(at): id_ for at, id_ in enumerate(ids)}
        self._refs = list(self._ids)
        self._original, self._convert = original, convert
        self._rank_bm25, self._task = rank_bm25, BackgroundTask()
        self._wrapped: KeywordSearch | None = None
        self._index: KeywordSearch | None = None
        self._by_id = {id_: ref for ref, id_ in self._ids.items()}
        self._by_text_hash: dict[int, str] = {}

    def calibrate(self) -> None:
        """Build the indexes now, which searches would otherwise do."""
        if self._rank_bm25:
            self._postings()
        self._task.finish(self._build_index)

    def search(self, query: str, request: Request) -> ChildResult:
        """Search with the child's rank_bm25 scores, but from postings, which is much faster."""
        if not query.strip():
            return ChildResult([Ranking("", reason="the query is blank")])
        ranking = _rank(postings := self._postings(), query, request)
        refs = list(ranking.ids)
        if not request.abstain and len(refs) < request.wanted:
            refs += postings.read(request.where, lambda view: view.ids(request.wanted))
        return ChildResult([replace(ranking, lexical=None)], self._hits(refs), corpus=self)

    def from_scores(self, scores: Array, request: Request) -> ChildResult:
        """Rank the corpus by the scores that the child has given to all of its documents."""

        def best(depth: int) -> ScoredHits:
            rows = np.arange(len(scores))
            if depth < len(scores):
                rows = np.sort(np.argpartition(-scores, depth)[:depth])
            rows = rows[np.argsort(-scores[rows], kind="stable")]
            refs = [self._refs[row] for row in rows.tolist()]
            return ScoredHits(self._hits(refs), scores[rows].tolist())

        return replace(from_hits(read_deep(best, request), is_deep=True), corpus=self)

    def with_evidence(
        self, ranking: Ranking, listed: Mapping[str, str], query: str, request: Request, pool: Pool
    ) -> tuple[Ranking, set[str]]:
        """Add what our own lexical leg sees in this corpus to the child's pooled ranking.

        `listed` has the keys of the child's hits, by ref. Also return the keys of all the pool's
        documents that were analysed. Until our index is built, nothing is added.
        """
        if self._index is None:
            self._task.push(self._build_index)
        if self._index is None or not (own := _rank(self._index, query, request)).lexical:
            return ranking, set()
        refs = pool.locate(self._hits([]), self._by_id, self._by_text_hash)
        refs.update(zip(listed.values(), listed, strict=True))

        def keys_of(chosen: frozenset[str]) -> frozenset[str]:
            return frozenset([key for key, ref in refs.items() if ref in chosen])

        evidence = own.lexical._replace(
            leaders=keys_of(frozenset(own.ids[:LEADERS])),
            matches=own.lexical.matches and partial(_matches, own.lexical.matches, refs),
        )
        mentions = [mention._replace(holders=keys_of(mention.holders)) for mention in own.mentions]
        return replace(_with_noise(ranking, own), lexical=evidence, mentions=mentions), set(refs)

    def _hits(self, refs: Sequence[str]) -> Hits:
        original = cache(lambda ref: self._original(int(ref)))
        return Hits(
            {ref: self._ids[ref] for ref in refs},
            lambda wanted: {ref: self._convert(original(ref)) for ref in wanted},
            original,
        )

    def _documents(self) -> list[Document]:
        return [self._convert(self._original(at)) for at in range(len(self._refs))]

    def _postings(self) -> KeywordSearch:
        if self._wrapped is None:
            assert self._rank_bm25
            bm25, tokenizer = self._rank_bm25
            self._wrapped = KeywordSearch(self._documents(), tokenizer, bm25=bm25)
        return self._wrapped

    def _build_index(self, budget: CallBudget) -> None:
        if self._index is None:
            documents = self._documents()
            self._by_text_hash = {hash(d.text): str(at) for at, d in enumerate(documents)}
            self._index = KeywordSearch(documents)


def _rank(index: KeywordSearch, query: str, request: Request) -> Ranking:
    legs = index.read(request.where, lambda view: index.retrieve(view, [Variant(query)], request))
    return legs.rankings[0]


def _with_noise(ranking: Ranking, own: Ranking) -> Ranking:
    """Tell fusion which of the child's score differences mean nothing, by our own leg's measure.

    Bare BM25 scores make one stray word, or a lead by chance on a long query, look like a sure hit.
    """
    if ranking.noise is not None or own.noise is None or not (len(ranking) and len(own)):
        return ranking
    assert ranking.scores is not None and own.scores is not None
    if min(theirs := ranking.scores[0], ours := own.scores[0]) <= 0:
        return ranking
    noise = float(own.noise * theirs / ours)
    return replace(ranking, noise=noise, background=0.0, strength=own.strength)


def _matches(
    of_refs: Callable[[Sequence[str]], WordMatches], refs: Mapping[str, str], keys: Sequence[str]
) -> WordMatches:
    """A document that only another child has gets the mean, so that it neither gains nor loses."""
    known = [key in refs for key in keys]
    if not any(known):
        return WordMatches(*np.zeros((3, len(keys))))
    found = of_refs([refs[key] for key in keys if key in refs])
    if all(known):
        return found
    filled = np.repeat(np.mean(found, axis=1, keepdims=True), len(keys), axis=1)
    filled[:, known] = found
    return WordMatches(*filled)
