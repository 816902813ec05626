"""From scored ids to hits: read the documents, and drop or move hits by what their texts say."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.exactness import AbsentCodes, Texts
from hybrid_retriever.fusion.fuse import FusedVotes, ScoredId
from hybrid_retriever.search.passages import passage_finders
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.source import Documents, LegResults
from hybrid_retriever.stages.base import descending, weighted
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.legs import DENSE
from hybrid_retriever.types.results import Hit, Result


def select(
    query: str, legs: LegResults, fused: FusedVotes, scored: Iterator[ScoredId], reader: Reader
) -> tuple[tuple[Hit, ...], Mapping[str, str], list[str]]:
    """The hits, each leg's reason if it abstained, and notes on what was dropped."""
    request, mentions = reader.request, fused.mentions
    hits, dropped = reader.hits(scored, query, legs.vector), list[Hit]()
    if request.abstain:  # An empty text's vector is near many queries, and answers none.
        hits = (hit for hit in hits if hit.node or hit.text.strip() or not query)
    absent = AbsentCodes(query, mentions, fused.legs) if mentions and request.abstain else None
    if absent and absent.codes:
        hits = _admitted(hits, reader.texts, absent, dropped, max(3 * request.wanted, 20))
    # With stages, the copies of a text are kept, as a stage may prefer any one of them.
    if request.stages:
        chosen = tuple(_distinct(hits, request.wanted))
    else:
        chosen = best_of(hits, request, request.k)
    abstained, notes = fused.abstained, fused.notes
    if absent and absent.codes:
        notes.append(absent.reason + f"; {len(dropped)} hit(s) were dropped for it" * bool(dropped))
        if not chosen:
            abstained = {ranking.name: absent.reason for ranking in legs.rankings}
    if not request.abstain and len(chosen) < request.wanted:
        taken, spare = {hit.id for hit in chosen}, reader.documents.ids(2 * request.wanted)
        unranked = (ScoredId(id_, 0, {}) for id_ in spare if id_ not in taken)
        padded = [*chosen, *reader.hits(unranked, query, legs.vector)]
        chosen = tuple(descending(padded[: request.wanted]))
    return chosen, abstained, notes


def page(result: Result, offset: int) -> Result:
    """The result without its first `offset` hits."""
    if not offset:
        return result
    note = f"there are only {len(result)} hit(s), and offset={offset} is past them"
    notes = (*result.notes, note) if 0 < len(result) <= offset else result.notes
    return replace(result, hits=result.hits[offset:], notes=notes, offset=offset)


def cut_off(result: Result, request: Request) -> Result:
    """Apply `min_score` and `min_similarity`. This comes last, so they can only remove hits."""
    if least := request.min_score:
        result = _without(result, lambda hit: hit.score < least, f"min_score={least:g}")
    if (floor := request.min_similarity) is not None and request.abstain:
        result = _without(result, partial(_is_only_near, floor), f"min_similarity={floor:g}")
    return result


def _is_only_near(floor: float, hit: Hit) -> bool:
    votes = hit.votes.items()
    return all(leg.startswith(DENSE) and (vote.score or 0) < floor for leg, vote in votes)


def _without(result: Result, fails: Callable[[Hit], bool], setting: str) -> Result:
    kept = tuple(hit for hit in result if not fails(hit))
    if len(kept) == len(result):
        return result
    note = f"{len(result) - len(kept)} hit(s) were under {setting}"
    return replace(result, hits=kept, notes=(*result.notes, note))


class Reader:
    """Reads a search's documents, each only once.

    The legs may lag the record, so the filter is tested again.
    """

    def __init__(self, request: Request, documents: Documents) -> None:
        self.request, self.documents = request, documents
        self._read: dict[str, Document | None] = {}

    def read(self, ids: Sequence[str]) -> dict[str, Document]:
        """Those of the documents that exist and pass the filter."""
        if new := [id_ for id_ in ids if id_ not in self._read]:
            found, where = self.documents.fetch(new), self.request.where
            if where is not None:
                found = {id_: document for id_, document in found.items() if document.passes(where)}
            self._read.update(zip(new, map(found.get, new), strict=True))
        return {id_: document for id_ in ids if (document := self._read[id_])}

    def texts(self, ids: Sequence[str]) -> dict[str, str]:
        """The documents' texts, with the metadata fields that are searched."""
        text_of = self.documents.indexer.text_of
        return {id_: text_of(document) for id_, document in self.read(ids).items()}

    def hits(self, scored: Iterator[ScoredId], query: str, vector: Array | None) -> Iterator[Hit]:
        """Reads the documents in batches that double, as few beyond the first are needed."""
        size = self.request.wanted
        while batch := list(islice(scored, size)):
            found = self.read([own.id for own in batch])
            finders = passage_finders(query, vector, self.documents, found)
            for id_, score, votes, exact, notes, parts in batch:
                if d := found.get(id_):
                    finder = finders.get(id_)
                    yield Hit(
                        id_, d.text, d.metadata, score, votes, exact, notes, d.node, finder, parts
                    )
            size *= 2


def _admitted(
    hits: Iterable[Hit], texts: Texts, absent: AbsentCodes, dropped: list[Hit], most_dropped: int
) -> Iterator[Hit]:
    for hit in hits:
        if absent.admits(hit, texts([hit.id])[hit.id]):
            yield hit
        else:
            dropped.append(hit)
            if len(dropped) >= most_dropped:  # The code's look-alikes fill the whole list.
                return


def _distinct(hits: Iterable[Hit], wanted: int) -> Iterator[Hit]:
    """Yield hits until there are `wanted` different texts, with at most so many copies of each."""
    seen: Counter[str] = Counter()
    for hit in hits:
        seen[hit.text] += 1
        if seen[hit.text] <= wanted:
            yield hit
        if len(seen) >= wanted:
            return


def best_of(hits: Iterable[Hit], request: Request, k: int) -> tuple[Hit, ...]:
    """The first `k` hits of the page that was asked for, and those of the pages before it."""
    ordered = _copies_later(hits) if request.fusion.exact_first else hits
    return tuple(islice(ordered, request.offset + k))


def _copies_later(hits: Iterable[Hit]) -> Iterator[Hit]:
    """Move a hit whose text is already listed behind the other good hits, but not the weak ones."""
    first: dict[str, str] = {}
    waiting: deque[Hit] = deque()
    for hit in hits:
        if hit.text and first.setdefault(hit.text, hit.id) != hit.id:
            note = f"the same text as {first[hit.text]}, so it goes after the other good hits"
            waiting.append(weighted(hit, constants.COPY_WEIGHT, note))
            continue
        while waiting and (waiting[0].exact, waiting[0].score) > (hit.exact, hit.score):
            copy = waiting.popleft()
            yield replace(copy, score=max(copy.score, hit.score))
        yield hit
    yield from waiting
