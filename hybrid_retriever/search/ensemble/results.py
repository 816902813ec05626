"""What a child of an ensemble returns: rankings of its hits' refs, and the hits themselves."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hybrid_retriever.search.ensemble.hits import Hits
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.source import Source
from hybrid_retriever.types.results import Ranking

if TYPE_CHECKING:
    from hybrid_retriever.search.ensemble.keyword_child import KeywordChild

# A child that cannot apply the filter is read this far to find hits that pass it.
_MAX_DEPTH = 2000


@dataclass(frozen=True)
class ChildResult:
    """One child's result for one phrasing of the query."""

    rankings: Sequence[Ranking]
    """One for each of the child's legs."""
    hits: Hits = field(default_factory=lambda: Hits({}, (), lambda _: {}))
    """The ranked documents, then any spare ones that may fill `k`."""
    weights: Sequence[float] = (1.0,)
    is_deep: bool = True
    """Whether the list is long enough, or complete, for its scores to show their spread."""
    source: Source | None = None
    """The index of ours that was searched, which may hold the hits' vectors."""
    corpus: KeywordChild | None = None
    """The documents of another library's keyword search, which our own analyzer can read too."""
    subjectless: bool = False
    """Whether the child has found that the query names no subject."""
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """The query's subjects that are known to be in none of the child's documents."""


def abstention(reason: str | None = None) -> ChildResult:
    """Return the result of a child that casts no vote."""
    return ChildResult([Ranking("", reason=reason)])


BLANK = abstention("the query is blank")


def from_hits(hits: Hits, is_deep: bool) -> ChildResult:
    """Rank another library's hits. Scores count only if every hit has one and they never rise."""
    scores = hits.scores
    known = np.array(scores, float)  # This turns None into NaN.
    known = known[np.isfinite(known)]
    falling = bool((known[:-1] >= known[1:]).all())
    usable = falling and len(known) == len(scores)
    refs = list(hits.ids)
    if falling and not usable:  # Fusion will not see the zeros, which mean "no match".
        refs = [ref for ref, score in zip(refs, scores, strict=True) if score != 0]
    ranking = Ranking(
        "",
        refs,
        known if usable else None,
        reason="every hit scores zero" if scores else None,
        floor=0.0 if known.min(initial=0.0) >= 0 else None,
    )
    return ChildResult([ranking], hits, is_deep=is_deep)


def read_deep(search: Callable[[int], Hits], request: Request) -> Hits:
    """Search to a leg's usual depth, and much deeper if the filter leaves too few hits."""
    found = search(request.depth)
    passing = found.passing(request.where)
    if len(passing.scores) < request.wanted and request.depth <= len(found.scores) < _MAX_DEPTH:
        with suppress(Exception):  # A hosted store may not allow so many.
            return search(_MAX_DEPTH).passing(request.where)
    return passing
