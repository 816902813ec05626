"""Asks the children at once, and sends their answers down the same pipeline as an index's legs."""

from __future__ import annotations

import contextvars
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import RRF
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.search import driver
from hybrid_retriever.search.ensemble.answers import Answer
from hybrid_retriever.search.ensemble.mentions import mentions_among
from hybrid_retriever.search.ensemble.pool import Pool
from hybrid_retriever.search.request import Request
from hybrid_retriever.support import checks
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Hit, Ranking, Result

T = TypeVar("T")
Child = Callable[[str, Request], Answer]


@dataclass(frozen=True)
class _RanksOnly(RRF):
    exact_first: ClassVar[bool] = True


def distinct_names(names: Sequence[str]) -> list[str]:
    repeated = {name for name, count in Counter(names).items() if count > 1}
    return [f"{name} {at}" if name in repeated else name for at, name in enumerate(names, 1)]


@dataclass
class EnsembleSearch:
    """One search. Afterwards `pool` holds the children's own objects for the hits."""

    children: dict[str, Child]
    request: Request
    id_key: str | None = None
    skip_failures: bool = False
    concurrent: bool = True
    pool: Pool = field(init=False)

    def __post_init__(self) -> None:
        self.pool = Pool(self.id_key)

    def run(self, query: str) -> Result:
        return driver.run(self, [checks.check_query(query)], None, self.request)[0]

    def legs(self, request: Request) -> Sequence[str]:
        return list(self.children)

    def embedded(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        return queries

    def read(self, where: Filter | None, work: Callable[[Pool], T]) -> T:
        """The corpus is known only as far as the children have shown it."""
        return work(self.pool)

    def poll(self, documents: Pool, variants: Sequence[Variant], request: Request) -> driver.Poll:
        weights, query = check_weights(request.weights, list(self.children)), variants[0].text
        rankings, shares, graded = [], [], True
        for variant in variants:
            answers = self._ask(variant.text, request, weights)
            for at, (name, answer) in enumerate(zip(self.children, answers, strict=True)):
                for ranking, share in zip(self.pool.add(at, answer), answer.weights, strict=True):
                    own = f"{name} {ranking.name}" if len(answer.rankings) > 1 else name
                    rankings.append(driver.for_variant(replace(ranking, name=own), query, variant))
                    shares.append(weights[at] * share * variant.weight)
                    graded &= not ranking or (answer.deep and ranking.scores is not None)
        if not graded and not isinstance(request.fusion, RRF):
            # Graded votes and bare ranks have no common scale.
            request = replace(request, fusion=_RanksOnly(getattr(request.fusion, "k", 60)))
        return driver.Poll(self._with_mentions(query, rankings), shares, request)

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

    def original(self, hit: Hit) -> Any:
        return self.pool.original(hit.id)
