"""Asks the children, and sends their rankings down the same pipeline as an index's legs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import RRF
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.search import driver, refusals
from hybrid_retriever.search.ensemble.mentions import mentions_among
from hybrid_retriever.search.ensemble.own_child import StoredMatches
from hybrid_retriever.search.ensemble.pool import Pool, WrongMerge
from hybrid_retriever.search.ensemble.results import ChildResult, abstention
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.source import LegResults, for_variant
from hybrid_retriever.support import checks
from hybrid_retriever.support.background import concurrently
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking, Result

type _Reply = ChildResult | Exception


class _Child(Protocol):
    """One of an ensemble's retrievers. `adapting.Child` says more."""

    name: str

    def search(self, query: str, request: Request) -> ChildResult: ...
    def calibrate(self) -> None: ...


@dataclass(frozen=True)
class _RanksOnly(RRF):
    """Plain RRF that still puts the holders of an identifier first."""

    exact_first: ClassVar[bool] = True


class EnsembleSearch:
    """One search of an ensemble. To the driver it is a `Source` whose legs are the children.

    id_key: the metadata key that identifies a document, in place of its id and text.
    skip_failures: whether a child that raises counts as an abstention.
    sizes: each child's own `k`, if the ensemble's is to be their sum.
    """

    def __init__(
        self,
        children: Sequence[_Child],
        request: Request,
        id_key: str | None = None,
        skip_failures: bool = False,
        sizes: Sequence[int] | None = None,
    ) -> None:
        counts = Counter(child.name for child in children)
        self._children = {
            f"{child.name} {number}" if counts[child.name] > 1 else child.name: child
            for number, child in enumerate(children, 1)
        }
        self._weights = check_weights(request.weights, list(self._children))
        self._request, self._id_key, self._sizes = request, id_key, sizes
        self._skip_failures, self._concurrent = skip_failures, False
        # Stages read the pool after the hits are chosen, when it is too late to merge again.
        self._pool = Pool(id_key, request.where, is_exact=bool(id_key or request.stages))
        self._replies: dict[str, list[_Reply]] = {}

    def calibrate(self) -> None:
        """Do now what the children's first searches would."""
        for child in self._children.values():
            child.calibrate()

    def run(self, query: str, concurrent: bool) -> tuple[Result, list[Any]]:
        """Return the result and each hit's framework object, which is None for our own index's.

        With `concurrent` the children are asked at once, and not in turn on the caller's thread.
        """
        self._concurrent = concurrent
        [result] = driver.run(self, [checks.check_query(query)], None, self._request)
        origins = [self._pool.origin(hit.id) for hit in result]
        hits = tuple(
            hit if id_ in (hit.id, "") else replace(hit, id=id_)
            for hit, (id_, _) in zip(result, origins, strict=True)
        )
        return refusals.record(replace(result, hits=hits)), [original for _, original in origins]

    # The driver's `Source` protocol follows.

    def legs(self, request: Request) -> Sequence[str]:
        return list(self._children)

    def prepare(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        return queries

    def read[T](self, where: Filter | None, work: Callable[[Pool], T]) -> T:
        """If the pool has merged hits wrongly, do the work again. No child is asked twice."""
        try:
            return work(self._pool)
        except Exception as error:
            # An exact pool reads each child's rows up front, where a failure can be skipped.
            if self._pool.is_exact or not (isinstance(error, WrongMerge) or self._skip_failures):
                raise
        self._pool = Pool(self._id_key, self._request.where, is_exact=True)
        return work(self._pool)

    def retrieve(
        self, documents: Pool, variants: Sequence[Variant], request: Request
    ) -> LegResults:
        """Ask every child each variant, and return their rankings under the pool's keys."""
        weights, query = self._weights, variants[0].text
        asked = [self._ask(variant.text, request) for variant in variants]
        keys = iter(documents.add([pair for results in asked for pair in enumerate(results)]))
        rankings, shares, analysed = [], [], set[str]()
        for variant, results in zip(variants, asked, strict=True):
            has_model = any(ranking.dense for result in results for ranking in result.rankings)
            for name, weight, result in zip(self._children, weights, results, strict=True):
                own_keys = next(keys)
                for leg, share in zip(result.rankings, result.weights, strict=True):
                    own_name = f"{name} {leg.name}" if len(result.rankings) > 1 else name
                    ranking = _with_keys(leg, own_name, own_keys)
                    if result.corpus and has_model:
                        ranking, seen = result.corpus.with_evidence(
                            ranking, own_keys, variant.text, request, documents
                        )
                        analysed |= seen
                    rankings.append(for_variant(ranking, query, variant))
                    shares.append(weight * share * variant.weight)
        known = [mention for r in rankings if not r.variant for mention in r.mentions]
        mentions = mentions_among(query, documents, known, analysed)
        rankings = [
            replace(r, mentions=mentions) if mentions or r.mentions else r for r in rankings
        ]
        own = dict(zip(self._children, asked[0], strict=True))
        first, *others = (result.missing for result in asked[0])
        return LegResults(
            rankings,
            shares,
            self._settled(request, asked),
            any(result.subjectless for result in asked[0]),
            tuple(f"{name}: {note}" for name, result in own.items() for note in result.notes),
            missing=tuple(subject for subject in first if all(subject in o for o in others)),
        )

    def _settled(self, request: Request, asked: Sequence[Sequence[ChildResult]]) -> Request:
        """Return the request with the settings that depend on what the children returned."""
        fusion, k = request.fusion, request.k
        are_scored = all(
            result.is_deep and ranking.scores is not None
            for results in asked
            for result in results
            for ranking in result.rankings
            if ranking
        )
        if not are_scored and not isinstance(fusion, RRF):
            # Votes from scores and votes from bare ranks have no common scale.
            fusion = _RanksOnly(getattr(fusion, "k", 60))
        if self._sizes is not None:
            sizes = zip(self._sizes, asked[0], strict=True)
            k = sum(size if own.is_deep else max(size, len(own.hits.ids)) for size, own in sizes)
        # A child may hide documents, so none may be reached through a reference to its title.
        return replace(request, fusion=fusion, k=k, may_hide_hits=True)

    def _ask(self, query: str, request: Request) -> list[ChildResult]:
        """Return each child's result, where a failure that is skipped is an abstention."""
        # Stages may search the same text again with other settings.
        if self._request.stages or query not in self._replies:
            calls = [
                partial(
                    self._reply, partial(child.search, query, request) if weight else abstention
                )
                for child, weight in zip(self._children.values(), self._weights, strict=True)
            ]
            self._replies[query] = concurrently(calls) if self._concurrent else [c() for c in calls]
        replies = self._replies[query]
        if self._pool.is_exact:
            replies = [
                reply if isinstance(reply, Exception) else self._reply(partial(_read_all, reply))
                for reply in replies
            ]
        failures = [reply for reply in replies if isinstance(reply, Exception)]
        if len(failures) == sum(map(bool, self._weights)):
            raise failures[0]  # An outage must not pass for "no match".
        return list(map(_as_result, replies))

    def _reply(self, call: Callable[[], ChildResult]) -> _Reply:
        try:
            return call()
        except Exception as error:
            if not self._skip_failures:
                raise
            return error


def _as_result(reply: _Reply) -> ChildResult:
    if isinstance(reply, Exception):
        return abstention(f"it failed: {type(reply).__name__}: {reply}")
    return reply


def _read_all(result: ChildResult) -> ChildResult:
    result.hits.documents(result.hits.ids)
    return result


def _with_keys(ranking: Ranking, name: str, keys: Mapping[str, str]) -> Ranking:
    """Return the ranking under a new name, with the pool's keys in place of its child's refs."""
    found, scores = list(map(keys.get, ranking.ids)), ranking.scores
    distinct: dict[Any, None] = dict.fromkeys(found)
    distinct.pop(None, None)  # The filter has removed a document since it was ranked.
    ids = list(distinct)
    if scores is not None and len(ids) < len(found):
        scores = np.take(scores, [found.index(key) for key in ids]) if ids else []
    mentions = [
        mention._replace(holders=frozenset(keys[ref] for ref in mention.holders if ref in keys))
        for mention in ranking.mentions
    ]
    if (evidence := ranking.lexical) and isinstance(stored := evidence.matches, StoredMatches):
        rows = {keys[ref]: row for ref, row in stored.rows.items() if ref in keys}
        evidence = evidence._replace(matches=replace(stored, rows=rows))
    return replace(ranking, name=name, ids=ids, scores=scores, mentions=mentions, lexical=evidence)
