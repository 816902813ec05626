"""What a child of an ensemble returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Ranking

# How far down a child's list to look for hits that pass a filter which it cannot apply.
DEEPEST = 2000


@dataclass(frozen=True)
class Answer:
    rankings: Sequence[Ranking]
    weights: Sequence[float]
    documents: Mapping[str, Document]
    """By the ids in the rankings. A document's own id is "" if it has none."""
    original: Callable[[str], Any] | None = None
    """The framework's own object for one of those ids."""
    vectors: Callable[[Sequence[str]], Mapping[str, Array]] | None = None
    deep: bool = True
    """Whether the list is long enough, or complete, for its scores to show their spread."""

    def placed(self, originals: Sequence[Any], convert: Callable[[Any], Document]) -> Answer:
        """For rankings whose ids are positions among a framework's objects."""
        documents = {id_: convert(originals[int(id_)]) for id_ in self.listed()}
        return replace(self, documents=documents, original=lambda id_: originals[int(id_)])

    def listed(self) -> list[str]:
        return list(dict.fromkeys(id_ for ranking in self.rankings for id_ in ranking.ids))


Listing = Sequence[tuple[Document, float | None, Any]]
"""A foreign retriever's hits, best first: each as our document, its score, and as it came."""


def from_listing(listing: Listing, where: Filter | None, deep: bool) -> Answer:
    """Scores are used only if all are there and they fall. A score of zero is no signal."""
    kept = [hit for hit in listing if hit[0].passes(where)]
    scores = [score for _, score, _ in kept]
    known = [score for score in scores if score is not None and np.isfinite(score)]
    falling = all(a >= b for a, b in pairwise(known))
    usable = falling and len(known) == len(scores)
    if falling and not usable:
        kept = [hit for hit in kept if hit[1] != 0]
    ids = [str(at) for at in range(len(kept))]
    ranking = Ranking(
        "",
        ids,
        known if usable else None,
        reason="every hit scores zero" if kept else None,
        floor=0.0 if min(known, default=0.0) >= 0 else None,
    )
    documents = {id_: hit[0] for id_, hit in zip(ids, kept, strict=True)}
    return Answer([ranking], [1.0], documents, lambda id_: kept[int(id_)][2], deep=deep)


def deepened(
    listing_at: Callable[[int], Listing], where: Filter | None, depth: int, k: int
) -> Answer:
    """Ask for `depth` hits, and for many more if the filter leaves too few of them."""
    listing = listing_at(depth)
    answer = from_listing(listing, where, deep=True)
    if len(answer.documents) < k and depth <= len(listing) < DEEPEST:
        return from_listing(listing_at(DEEPEST), where, deep=True)
    return answer
