"""Reads another library's keyword search as a lexical leg.

Its own scores rank the hits. They cannot tell how much of the query a document holds, as they count
stop words and say nothing of what is missing. So its documents are indexed with our analyzer too.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hybrid_retriever.search.ensemble.hits import Convert, Hits
from hybrid_retriever.search.ensemble.pool import Pool
from hybrid_retriever.search.ensemble.results import BLANK, ChildResult, from_hits, read_deep
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.background import BackgroundTask, CallBudget
from hybrid_retriever.support.object_cache import cached_for
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.evidence import LEADERS, WordMatches
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking

type Scoring = Callable[[str], Array] | tuple[Any, Callable[[str], list[str]]]
"""A function from a query to every document's score, or a rank_bm25 object and its tokenizer."""


class _Corpus:
    """What is kept of a child's documents between searches. A document's ref is its position."""

    def __init__(self, size: int, original: Callable[[int], Any], convert: Convert) -> None:
        self.refs, self._original, self._convert = list(map(str, range(size))), original, convert
        self.task = BackgroundTask()
        self.index: KeywordSearch | None = None
        """The documents under our own analyzer, once `task` has indexed them."""
        self.postings: KeywordSearch | None = None
        """The documents under the child's rank_bm25 object, if it has one."""

    @cached_property
    def documents(self) -> dict[str, Document]:
        return {ref: self._convert(self._original(int(ref))) for ref in self.refs}

    @cached_property
    def ids(self) -> dict[str, str]:
        return {ref: document.id for ref, document in self.documents.items()}

    def hits(self, refs: Sequence[str], scores: Sequence[float] = ()) -> Hits:
        def read(wanted: list[str]) -> dict[str, Any]:
            return {ref: self._original(int(ref)) for ref in wanted}

        ids = dict(zip(refs, map(self.ids.__getitem__, refs), strict=True))
        return Hits(ids, scores, read, self._convert)

    def build_index(self, budget: CallBudget) -> None:
        if self.index is None:
            self.by_id = {id_: ref for ref, id_ in self.ids.items()}
            self.by_text_hash = {hash(d.text): ref for ref, d in self.documents.items()}
            self.index = KeywordSearch(list(self.documents.values()))


class KeywordChild:
    """Another library's keyword search over a fixed corpus, for one search of an ensemble.

    retriever: the child. Its corpus is indexed once for each `version`, and kept while it lives.
    size: how many documents it has.
    original: returns the framework's object at a position. It must not refer to the retriever.
    """

    def __init__(
        self,
        retriever: object,
        version: Hashable,
        size: int,
        original: Callable[[int], Any],
        convert: Convert,
        scoring: Scoring,
    ) -> None:
        make = partial(_Corpus, size, original, convert)
        self._corpus, self._scoring = cached_for(retriever, (version, size), make, 1), scoring

    def calibrate(self) -> None:
        """Build the indexes now, which searches would otherwise do."""
        if isinstance(self._scoring, tuple):
            self._postings(*self._scoring)
        self._corpus.task.finish(self._corpus.build_index)

    def search(self, query: str, request: Request) -> ChildResult:
        """Rank the corpus by the child's own scores."""
        if not query.strip():
            return BLANK
        if not isinstance(self._scoring, tuple):
            found = read_deep(partial(self._best, self._scoring(query)), request)
            return replace(from_hits(found, is_deep=True), corpus=self)
        ranking = _rank(postings := self._postings(*self._scoring), query, request)
        refs = list(ranking.ids)
        if not request.abstain and len(refs) < request.wanted:
            refs += postings.read(request.where, lambda view: view.ids(request.wanted))
        return ChildResult([replace(ranking, lexical=None)], self._corpus.hits(refs), corpus=self)

    def _postings(self, bm25: Any, tokenizer: Callable[[str], list[str]]) -> KeywordSearch:
        """Postings give the same scores as rank_bm25 does, and much faster."""
        if (corpus := self._corpus).postings is None:
            corpus.postings = KeywordSearch(list(corpus.documents.values()), tokenizer, bm25=bm25)
        return corpus.postings

    def _best(self, scores: Array, depth: int) -> Hits:
        rows = np.arange(len(scores))
        if depth < len(scores):
            rows = np.sort(np.argpartition(-scores, depth)[:depth])
        rows, refs = rows[np.argsort(-scores[rows], kind="stable")], self._corpus.refs
        return self._corpus.hits([refs[row] for row in rows.tolist()], scores[rows].tolist())

    def with_evidence(
        self, ranking: Ranking, listed: Mapping[str, str], query: str, request: Request, pool: Pool
    ) -> tuple[Ranking, set[str]]:
        """Add our own lexical leg's evidence to the child's pooled ranking.

        `listed` has the keys of the child's hits, by ref. Also return the keys of all the pool's
        documents that were analysed. Until our index is built, nothing is added.
        """
        if (corpus := self._corpus).index is None:
            corpus.task.push(corpus.build_index)
        if corpus.index is None or not (own := _rank(corpus.index, query, request)).lexical:
            return ranking, set()
        refs = pool.locate(corpus.hits([]), corpus.by_id, corpus.by_text_hash)
        refs.update(zip(listed.values(), listed, strict=True))

        def keys_of(chosen: frozenset[str]) -> frozenset[str]:
            return frozenset([key for key, ref in refs.items() if ref in chosen])

        evidence = own.lexical._replace(
            leaders=keys_of(frozenset(own.ids[:LEADERS])),
            matches=own.lexical.matches and partial(_matches, own.lexical.matches, refs),
        )
        mentions = [mention._replace(holders=keys_of(mention.holders)) for mention in own.mentions]
        return replace(_with_noise(ranking, own), lexical=evidence, mentions=mentions), set(refs)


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
