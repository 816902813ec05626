"""Asks the children, and sends their answers down the same pipeline as an index's legs."""

import contextvars
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import RRF
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.search import driver, refusals
from hybrid_retriever.search.ensemble.answers import Answer
from hybrid_retriever.search.ensemble.mentions import mentions_among
from hybrid_retriever.search.ensemble.pool import Pool
from hybrid_retriever.search.request import Request
from hybrid_retriever.support import checks
from hybrid_retriever.types.evidence import LexicalEvidence
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking, Result

type Child = Callable[[str, Request], Answer]


@dataclass(frozen=True)
class _RanksOnly(RRF):
    exact_first: ClassVar[bool] = True


def distinct_names(names: Sequence[str]) -> list[str]:
    repeated = {name for name, count in Counter(names).items() if count > 1}
    return [f"{name} {at}" if name in repeated else name for at, name in enumerate(names, 1)]


@dataclass
class EnsembleSearch:
    """One search. Unless `concurrent`, the children are asked in turn, on the caller's thread."""

    children: dict[str, Child]
    request: Request
    id_key: str | None = None
    skip_failures: bool = False
    concurrent: bool = False
    own_sizes: Sequence[int] | None = None
    """If k is to be the sum of the children's: what each is set to return, as far as is known."""
    pool: Pool = field(init=False)

    def __post_init__(self) -> None:
        self.pool = Pool(self.id_key)

    def run(self, query: str) -> Result:
        return self.with_originals(query)[0]

    def with_originals(self, query: str) -> tuple[Result, list[Any]]:
        """With the framework's own object for each hit, or None if an index of ours found it."""
        [result] = driver.run(self, [checks.check_query(query)], None, self.request)
        entries = self.pool.entries
        hits = tuple(replace(hit, id=entries[hit.id].document.id or hit.id) for hit in result)
        originals = [self.pool.original(hit.id) for hit in result]
        return refusals.announced(replace(result, hits=hits)), originals

    def legs(self, request: Request) -> Sequence[str]:
        return list(self.children)

    def embedded(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        return queries

    def read[T](self, where: Filter | None, work: Callable[[Pool], T]) -> T:
        """The corpus is known only as far as the children have shown it."""
        return work(self.pool)

    def retrieve(
        self, documents: Pool, variants: Sequence[Variant], request: Request
    ) -> driver.LegResults:
        weights, query = check_weights(request.weights, list(self.children)), variants[0].text
        rankings, shares, graded = [], [], True
        asked = [self._ask(variant.text, request, weights) for variant in variants]
        for variant, answers in zip(variants, asked, strict=True):
            judged = any(r.dense for answer in answers for r in answer.rankings)
            pooled = [self.pool.add(at, answer) for at, answer in enumerate(answers)]
            for at, (name, answer) in enumerate(zip(self.children, answers, strict=True)):
                for ranking, share in zip(pooled[at], answer.weights, strict=True):
                    if answer.testimony:
                        seen = answer.testimony() if judged else None
                        ranking = replace(ranking, lexical=seen and self._pooled(*seen))
                    own = f"{name} {ranking.name}" if len(answer.rankings) > 1 else name
                    rankings.append(driver.for_variant(replace(ranking, name=own), query, variant))
                    shares.append(weights[at] * share * variant.weight)
                    graded &= not ranking or (answer.deep and ranking.scores is not None)
        if not graded and not isinstance(request.fusion, RRF):
            # Graded votes and bare ranks have no common scale.
            request = replace(request, fusion=_RanksOnly(getattr(request.fusion, "k", 60)))
        if self.own_sizes is not None:
            sizes = zip(self.own_sizes, asked[0], strict=True)
            total = sum(size if a.deep else max(size, len(a.documents)) for size, a in sizes)
            request = replace(request, k=total)
        subjectless = any(answer.subjectless for answer in asked[0])
        named = zip(self.children, asked[0], strict=True)
        notes = tuple(f"{name}: {note}" for name, answer in named for note in answer.notes)
        rankings = self._with_mentions(query, rankings)
        first, *others = (answer.missing for answer in asked[0])
        missing = tuple(subject for subject in first if all(subject in own for own in others))
        return driver.LegResults(rankings, shares, request, subjectless, notes, missing=missing)

    def _pooled(self, wording: LexicalEvidence, leading_texts: set[str]) -> LexicalEvidence:
        entries = self.pool.entries.values()
        return wording._replace(
            leaders={e.key for e in entries if e.document.text in leading_texts}
        )

    def _ask(self, query: str, request: Request, weights: Sequence[float]) -> list[Answer]:
        failures: list[Exception] = []

        def ask(child: Child, weight: float) -> Answer:
            try:
                return child(query, request) if weight else Answer([Ranking("")], [1.0], {})
            except Exception as error:
                if not self.skip_failures:
                    raise
                failures.append(error)
                reason = f"it failed: {type(error).__name__}: {error}"
                return Answer([Ranking("", reason=reason)], [1.0], {})

        first, *rest = calls = list(zip(self.children.values(), weights, strict=True))
        if self.concurrent and rest:
            with ThreadPoolExecutor(len(rest)) as pool:
                futures = [
                    pool.submit(contextvars.copy_context().run, partial(ask, *call))
                    for call in rest
                ]
                answers = [ask(*first), *(future.result() for future in futures)]
        else:
            answers = [ask(*call) for call in calls]
        if len(failures) == sum(map(bool, weights)):  # an outage must not pass for "no match"
            raise failures[0]
        return answers

    def _with_mentions(self, query: str, rankings: list[Ranking]) -> list[Ranking]:
        known = [m for r in rankings if not r.variant for m in r.mentions]
        found = mentions_among(query, self.pool.fetch(self.pool.ids()), known)
        return [replace(ranking, mentions=found) for ranking in rankings] if found else rankings
