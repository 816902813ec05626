"""From the legs' rankings to hits: fuse, read the best documents, and judge them by their text."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Protocol

from hybrid_retriever.dense.leg import DenseLeg
from hybrid_retriever.fusion import EvidenceRRF, constants
from hybrid_retriever.fusion.exactness import AbsentCodes, Texts, precedence
from hybrid_retriever.fusion.fuse import FusedVotes, ScoredId
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.scoring import Candidates, Corpus
from hybrid_retriever.stages.base import descending, weighted
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Hit, Ranking, Result


class Documents(Corpus, Protocol):
    """Those inside one filter."""

    def ids(self, sample: int | None = None) -> list[str]: ...
    def fetch(self, ids: Sequence[str]) -> Mapping[str, Document]: ...
    def units(self, ids: Sequence[str]) -> Mapping[str, Array]: ...
    def windows(self, documents: Mapping[str, Document]) -> Mapping[str, tuple[Array, Array]]: ...
    @property
    def indexer(self) -> Indexer: ...


def select(
    query: str,
    rankings: Sequence[Ranking],
    weights: Sequence[float],
    request: Request,
    documents: Documents,
) -> Result:
    tally = FusedVotes(rankings, request.fusion, weights, request.abstain)
    read, mentions = Reader(request, documents), tally.mentions * request.fusion.exact_first
    if isinstance(request.fusion, EvidenceRRF) and tally.verdict and tally.order:
        standings = candidates_of(query, tally, request, read).standings(tally.verdict)
    else:
        standings = tally.standings(precedence(query, mentions, tally.order, read.texts))
    hits, dropped = read.filled(standings), list[Hit]()
    if request.abstain:  # an empty text's vector is near many queries, and answers none
        hits = (hit for hit in hits if hit.node or hit.text.strip() or not query)
    absent = AbsentCodes(query, mentions, tally.own) if mentions and request.abstain else None
    if absent and absent.codes:
        hits = _admitted(
            hits, read.texts, absent, dropped, most_dropped=max(3 * request.wanted, 20)
        )
    # Which copy of a text is the best one is for the stages to say.
    chosen = tuple(_distinct(hits, request.wanted)) if request.stages else best_of(hits, request)
    abstained, notes = tally.abstained, tally.notes
    if absent and absent.codes:
        notes.append(absent.reason + f"; {len(dropped)} hit(s) were dropped for it" * bool(dropped))
        if not chosen:
            abstained = {ranking.name: absent.reason for ranking in rankings}
    return Result(query, chosen, abstained, tuple(notes))


def candidates_of(query: str, tally: FusedVotes, request: Request, read: Reader) -> Candidates:
    """The best fused hits, after their references and the rules have moved them."""
    candidates = Candidates(query, tally, read.documents, read.texts)
    # A document that holds the whole query leaves nothing for a second one to add.
    covered = max((r.lexical.coverage for r in tally.own if r.lexical), default=0.0)
    if candidates.is_hybrid and covered < constants.ONE_HOP_COVERAGE and not request.discreet:
        read(candidates.ordered()[: request.wanted])  # one request in place of two
        candidates.follow_references(query)
    if tally.mentions:
        order = [*candidates.ordered(), *tally.order[constants.CANDIDATES :]]
        candidates.apply(precedence(query, tally.mentions, order, read.texts))
    return candidates


def padded(result: Result, request: Request, documents: Documents) -> Result:
    """With documents that no leg voted for, up to the number wanted."""
    taken, spare = {hit.id for hit in result}, documents.ids(2 * request.wanted)
    padding = Reader(request, documents).filled(ScoredId(i, 0, {}) for i in spare if i not in taken)
    wanted = max(request.wanted, len(result))
    return replace(result, hits=tuple(descending([*result, *padding][:wanted])))


def cut_off(result: Result, request: Request) -> Result:
    """The last step of a search, so that a stricter setting can only remove hits."""
    if least := request.min_score:
        result = _without(result, lambda hit: hit.score < least, f"min_score={least:g}")
    if (floor := request.min_similarity) is not None and request.abstain:
        result = _without(result, partial(_is_only_near, floor), f"min_similarity={floor:g}")
    return result


def _is_only_near(floor: float, hit: Hit) -> bool:
    votes = hit.votes.items()
    return all(leg.startswith(DenseLeg.NAME) and (vote.score or 0) < floor for leg, vote in votes)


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
            self._read.update(dict.fromkeys(new))
            self._read.update(pair for pair in found.items() if pair[1].passes(where))
        return {id_: document for id_ in ids if (document := self._read[id_])}

    def texts(self, ids: Sequence[str]) -> dict[str, str]:
        """With the fields that are searched."""
        return {id_: self.documents.indexer.text_of(found) for id_, found in self(ids).items()}

    def filled(self, standings: Iterator[ScoredId]) -> Iterator[Hit]:
        size = self._request.wanted
        while batch := list(islice(standings, size)):
            found = self([standing.id for standing in batch])
            for id_, score, votes, exact, notes, parts in batch:
                if d := found.get(id_):
                    yield Hit(
                        id_, d.text, d.metadata, score, votes, exact, notes, d.node, None, parts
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
            if len(dropped) >= most_dropped:  # the code's look-alikes fill the list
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


def best_of(hits: Iterable[Hit], request: Request) -> tuple[Hit, ...]:
    return tuple(
        islice(
            _copies_later(hits) if request.fusion.exact_first else hits, request.offset + request.k
        )
    )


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
