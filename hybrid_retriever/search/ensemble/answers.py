"""What a child of an ensemble returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.evidence import LexicalEvidence, WordMatches
from hybrid_retriever.types.results import Ranking

# How far down a child's list to look for hits that pass a filter which it cannot apply.
DEEPEST = 2000


@dataclass(frozen=True)
class StoredMatches:
    """A `Wording.matches` that outlives its index's lock. Other documents match no word."""

    places: Mapping[str, int]
    known: WordMatches

    def __call__(self, ids: Sequence[str]) -> WordMatches:
        nearby, opening, length = self.known
        usual = np.median(length) if len(length) else 0.0
        at = [self.places.get(id_, -1) for id_ in ids]
        padded = ([*nearby, 0.0], [*opening, 0.0], [*length, usual])
        return WordMatches(*(np.take(values, at) for values in padded))


@dataclass(frozen=True)
class Answer:
    rankings: Sequence[Ranking]
    weights: Sequence[float]
    documents: Mapping[str, Document]
    """By the ids in the rankings, with any spare ones. One without an id of its own has ""."""
    original: Callable[[str], Any] | None = None
    """The framework's own object for one of those ids."""
    vectors: Callable[[Sequence[str]], Mapping[str, Array]] | None = None
    space: object = None
    """The same for answers whose vectors can be compared."""
    deep: bool = True
    """Whether the list is long enough, or complete, for its scores to show their spread."""
    subjectless: bool = False
    """Whether the child has found that the query names no subject."""
    testimony: Callable[[], tuple[LexicalEvidence, set[str]] | None] | None = None
    """For a keyword search that is not ours: what ours sees there, and the texts that lead."""
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """The query's subjects that are known to be in none of the child's documents."""

    def placed(self, originals: Sequence[Any], convert: Callable[[Any], Document]) -> Answer:
        """For rankings whose ids are positions among a framework's objects."""
        documents = {id_: convert(originals[int(id_)]) for id_ in self.documents}
        return replace(self, documents=documents, original=lambda id_: originals[int(id_)])

    def listed(self) -> list[str]:
        """The documents' ids, the ranked ones first."""
        ranked = (id_ for ranking in self.rankings for id_ in ranking.ids if id_ in self.documents)
        return list(dict.fromkeys([*ranked, *self.documents]))


type Listing = Sequence[tuple[Document, float | None, Any]]
"""A foreign retriever's hits, best first: each as our document, its score, and as it came."""


def from_listing(listing: Listing, where: Filter | None, deep: bool) -> Answer:
    """Scores are used only if all are there and they fall. A score of zero is no signal."""
    kept = [hit for hit in listing if hit[0].passes(where)]
    scores = [score for _, score, _ in kept]
    known = [score for score in scores if score is not None and np.isfinite(score)]
    falling = all(a >= b for a, b in pairwise(known))
    usable = falling and len(known) == len(scores)
    documents = {str(at): hit[0] for at, hit in enumerate(kept)}
    ids = [id_ for id_ in documents if usable or not falling or scores[int(id_)] != 0]
    ranking = Ranking(
        "",
        ids,
        known if usable else None,
        reason="every hit scores zero" if kept else None,
        floor=0.0 if min(known, default=0.0) >= 0 else None,
    )
    return Answer([ranking], [1.0], documents, lambda id_: kept[int(id_)][2], deep=deep)


def deepened(listing_at: Callable[[int], Listing], request: Request) -> Listing:
    """Ask for a leg's usual depth, and for many more if the filter leaves too few of them."""
    listing = listing_at(request.depth)
    passing = sum(document.passes(request.where) for document, _, _ in listing)
    if passing < request.wanted and request.depth <= len(listing) < DEEPEST:
        with suppress(Exception):  # a hosted store may not allow so many
            return listing_at(DEEPEST)
    return listing
