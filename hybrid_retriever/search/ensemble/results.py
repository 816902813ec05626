"""What a child of an ensemble returns: rankings, and the documents behind them.

A ranking names a document by a *ref*, which has a meaning only inside its own child's result.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import constants
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.source import Documents, Source
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.evidence import WordMatches
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking

if TYPE_CHECKING:
    from hybrid_retriever.search.ensemble.keyword_child import KeywordChild

# A child that cannot apply the filter is read this far to find hits that pass it.
_MAX_DEPTH = 2000


class Hits:
    """A child's hits. Documents and framework objects are made only when they are asked for.

    ids: maps each hit's ref to its document's own id, or to "" if it has none. Best first.
    read: returns the documents for some refs, less any that have been deleted since the search.
    original: returns the framework's own object for a ref. An index of ours has none.
    """

    def __init__(
        self,
        ids: Mapping[str, str],
        read: Callable[[list[str]], Mapping[str, Document]],
        original: Callable[[str], Any] | None = None,
    ) -> None:
        self.ids, self.original, self._read = ids, original, read
        self.loaded: dict[str, Document] = {}
        """The documents that have been read so far, by ref."""

    @classmethod
    def of(
        cls, documents: Mapping[str, Document], original: Callable[[str], Any] | None = None
    ) -> Hits:
        """Wrap documents that are already at hand, by their refs."""
        hits = cls({ref: document.id for ref, document in documents.items()}, _nothing, original)
        hits.loaded.update(documents)
        return hits

    def documents(self, refs: Collection[str]) -> dict[str, Document]:
        """Return the documents for these refs. Each is read only once."""
        if unread := [ref for ref in refs if ref not in self.loaded]:
            self.loaded.update(self._read(unread))
        return {ref: self.loaded[ref] for ref in refs if ref in self.loaded}

    def text_hashes(self) -> dict[str, int]:
        """Return a hash of each hit's text, by ref, to recognise it among another child's hits."""
        return {ref: hash(document.text) for ref, document in self.documents(self.ids).items()}


def _nothing(refs: list[str]) -> dict[str, Document]:
    return {}


class ScoredHits(NamedTuple):
    """The hits of another library's retriever, with one score for each, or None where unknown."""

    hits: Hits
    scores: Sequence[float | None]

    @classmethod
    def of[T](
        cls, scored: Sequence[tuple[T, float | None]], convert: Callable[[T], Document]
    ) -> ScoredHits:
        """Wrap pairs of a framework's object and its score, best first."""
        documents = {str(at): convert(original) for at, (original, _) in enumerate(scored)}
        hits = Hits.of(documents, lambda ref: scored[int(ref)][0])
        return cls(hits, [score for _, score in scored])

    def passing(self, where: Filter | None) -> ScoredHits:
        """Return the hits that pass a filter."""
        if where is None:
            return self
        found = self.hits.documents(self.hits.ids)
        kept = {ref: document for ref, document in found.items() if document.passes(where)}
        scores = compress(self.scores, (ref in kept for ref in self.hits.ids))
        return ScoredHits(Hits.of(kept, self.hits.original), list(scores))


@dataclass(frozen=True)
class ChildResult:
    """One child's result for one phrasing of the query."""

    rankings: Sequence[Ranking]
    """One for each of the child's legs."""
    hits: Hits = field(default_factory=lambda: Hits.of({}))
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

    def with_originals[T](
        self, originals: Sequence[T], convert: Callable[[T], Document]
    ) -> ChildResult:
        """Attach a framework's objects to a result whose refs are positions in their list."""
        documents = {ref: convert(originals[int(ref)]) for ref in self.hits.ids}
        return replace(self, hits=Hits.of(documents, lambda ref: originals[int(ref)]))


def from_hits(found: ScoredHits, is_deep: bool) -> ChildResult:
    """Rank another library's hits. Scores count only if every hit has one and they never rise."""
    hits, scores = found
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


def read_deep(search: Callable[[int], ScoredHits], request: Request) -> ScoredHits:
    """Search to a leg's usual depth, and much deeper if the filter leaves too few hits."""
    found = search(request.depth)
    passing = found.passing(request.where)
    if len(passing.scores) < request.wanted and request.depth <= len(found.scores) < _MAX_DEPTH:
        with suppress(Exception):  # A hosted store may not allow so many.
            return search(_MAX_DEPTH).passing(request.where)
    return passing


def from_source(
    source: Source, query: str, own: Request, outer: Request, vector: Any = None
) -> ChildResult:
    """Run the legs of a retriever of ours, whose settings are `own`, without fusing them."""
    if not query.strip() and vector is None:
        return ChildResult([Ranking("", reason="the query is blank")])
    request = own.but(outer.depth, outer.where, abstain=own.abstain and outer.abstain)
    given = None if vector is None else as_vectors([vector], 1)[0]
    [variants] = source.embedded([[Variant(query, vector=given)]], request)

    def search(documents: Documents) -> ChildResult:
        legs = source.retrieve(documents, variants, request)
        ids = _distinct(ranking.ids for ranking in legs.rankings)
        if not request.abstain and len(ids) < request.k:
            ids = _distinct([ids, documents.ids(request.k)])
        found = documents.fetch(ids)
        kept = {id_: found[id_] for id_ in ids if id_ in found and found[id_].passes(request.where)}
        best = _distinct(ranking.ids[: 2 * constants.CANDIDATES] for ranking in legs.rankings)
        return ChildResult(
            [_with_stored_matches(ranking, best) for ranking in legs.rankings],
            Hits.of(kept),
            legs.weights,
            source=source,
            subjectless=legs.subjectless,
            notes=legs.notes,
            missing=legs.missing,
        )

    return source.read(request.where, search)


def _distinct(lists: Iterable[Sequence[str]]) -> list[str]:
    return list({id_: None for ids in lists for id_ in ids})


@dataclass(frozen=True)
class StoredMatches:
    """A `LexicalEvidence.matches` that needs no index. Documents outside `rows` match no word."""

    rows: Mapping[str, int]
    known: WordMatches

    def __call__(self, ids: Sequence[str]) -> WordMatches:
        nearby, opening, length = self.known
        usual = np.median(length) if len(length) else 0.0
        at = [self.rows.get(id_, -1) for id_ in ids]
        padded = ([*nearby, 0.0], [*opening, 0.0], [*length, usual])
        return WordMatches(*(np.take(values, at) for values in padded))


def _with_stored_matches(ranking: Ranking, ids: Sequence[str]) -> Ranking:
    """Work out these documents' word matches now, as the index may change before fusion."""
    if not (evidence := ranking.lexical) or not evidence.matches:
        return ranking
    stored = StoredMatches({id_: row for row, id_ in enumerate(ids)}, evidence.matches(ids))
    return replace(ranking, lexical=evidence._replace(matches=stored))
