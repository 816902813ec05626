"""From the legs' rankings to hits: fuse, read the best documents, and judge them by their text."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from hybrid_retriever.fusion import EvidenceRRF, constants
from hybrid_retriever.fusion.exactness import AbsentCodes, Texts, precedence
from hybrid_retriever.fusion.fuse import FusedVotes, ScoredId
from hybrid_retriever.search.passages import passage_finders
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.scoring import Candidates
from hybrid_retriever.search.source import Documents, LegResults
from hybrid_retriever.stages.base import descending, weighted
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.legs import DENSE
from hybrid_retriever.types.results import Hit, Result


def select(
    query: str, legs: LegResults, request: Request, documents: Documents
) -> tuple[tuple[Hit, ...], Mapping[str, str], list[str]]:
    """The hits, each leg's reason if it abstained, and notes on what was dropped."""
    fused = FusedVotes(legs.rankings, request.fusion, legs.weights, request.abstain)
    read, mentions = Reader(request, documents), fused.mentions * request.fusion.exact_first
    if isinstance(request.fusion, EvidenceRRF) and fused.answerability and fused.order:
        scored = candidates_of(query, fused, request, read).scored(fused.answerability)
    else:
        scored = fused.scored(precedence(query, mentions, fused.order, read.texts))
    hits, dropped = read.hits(scored, query, legs.vector), list[Hit]()
    if request.abstain:  # An empty text's vector is near many queries, and answers none.
        hits = (hit for hit in hits if hit.node or hit.text.strip() or not query)
    absent = AbsentCodes(query, mentions, fused.legs) if mentions and request.abstain else None
    if absent and absent.codes:
        hits = _admitted(hits, read.texts, absent, dropped, max(3 * request.wanted, 20))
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
        taken, spare = {hit.id for hit in chosen}, documents.ids(2 * request.wanted)
        unranked = (ScoredId(id_, 0, {}) for id_ in spare if id_ not in taken)
        padded = [*chosen, *read.hits(unranked, query, legs.vector)]
        chosen = tuple(descending(padded[: request.wanted]))
    return chosen, abstained, notes


def candidates_of(query: str, fused: FusedVotes, request: Request, read: Reader) -> Candidates:
    """The best fused hits, after their references and the rules for identifiers have moved them."""
    candidates = Candidates(query, fused, read.documents, read.texts)
    # A document that holds the whole query leaves nothing for a second one to add.
    covered = max([r.lexical.coverage for r in fused.legs if r.lexical], default=0.0)
    if candidates.is_hybrid and covered < constants.ONE_HOP_COVERAGE and not request.discreet:
        read(candidates.ordered()[: request.wanted])  # Reading these now saves a second request.
        candidates.follow_references(query)
    if fused.mentions:
        order = [*candidates.ordered(), *fused.order[constants.CANDIDATES :]]
        candidates.apply(precedence(query, fused.mentions, order, read.texts))
    return candidates


def cut_off(result: Result, request: Request) -> Result:
    """The last step of a search, so that a stricter setting can only remove hits."""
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
    """Reads each document once. The legs may lag the record, so the filter is tested again."""

    def __init__(self, request: Request, documents: Documents) -> None:
        self._request, self.documents = request, documents
        self._read: dict[str, Document | None] = {}

    def __call__(self, ids: Sequence[str]) -> dict[str, Document]:
        if new := [id_ for id_ in ids if id_ not in self._read]:
            found, where = self.documents.fetch(new), self._request.where
            if where is not None:
                found = {id_: document for id_, document in found.items() if document.passes(where)}
            self._read.update(zip(new, map(found.get, new), strict=True))
        return {id_: document for id_ in ids if (document := self._read[id_])}

    def texts(self, ids: Sequence[str]) -> dict[str, str]:
        """The documents' texts, with the metadata fields that are searched."""
        return {id_: self.documents.indexer.text_of(found) for id_, found in self(ids).items()}

    def hits(self, scored: Iterator[ScoredId], query: str, vector: Array | None) -> Iterator[Hit]:
        """Reads the documents in batches that double, as few beyond the first are needed."""
        size = self._request.wanted
        while batch := list(islice(scored, size)):
            found = self([own.id for own in batch])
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
    """Up to the `wanted`-th different text, with no more copies of one than that."""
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
    """A text that is already listed goes behind the other good hits, but not the weak ones."""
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
