"""The way of a query, the same for an index, a list of documents and an ensemble.

expand -> embed -> legs -> fuse -> read the hits -> stages
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any, NamedTuple, Protocol

import numpy as np

from hybrid_retriever.filters import Filter, Where, narrow
from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.answerability import stands_alone
from hybrid_retriever.search import history, selection
from hybrid_retriever.search.ensemble.answers import Answer, StoredMatches
from hybrid_retriever.search.ensemble.pool import Pool
from hybrid_retriever.search.passages import PassageFinder, WindowScores
from hybrid_retriever.search.request import DefaultK, Request
from hybrid_retriever.search.selection import Documents
from hybrid_retriever.stages.base import descending
from hybrid_retriever.stages.packing import Pack
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import MAX_K
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.windows import LONG
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.explain import printable, remarks
from hybrid_retriever.types.legs import HISTORY, Variant
from hybrid_retriever.types.results import Hit, Ranking, Result

_EMBEDDED_TOGETHER = 256
_log = logging.getLogger("hybrid_retriever.search")


class LegResults(NamedTuple):
    """What the legs said, and the settings under which it is to be counted."""

    rankings: list[Ranking]
    weights: list[float]
    request: Request
    subjectless: bool = False
    """Whether the query is a follow-up or about the whole corpus, and so cannot be refused."""
    notes: tuple[str, ...] = ()
    vector: Array | None = None
    """The query's, if it has one."""
    missing: tuple[str, ...] = ()
    """The query's subjects that no document holds."""


class Source(Protocol):
    """All that differs between the things that can be searched."""

    def legs(self, request: Request) -> Sequence[str]: ...

    def embedded(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        """Every call to a model that may be slow, made before any lock is taken."""

    def read[T](self, where: Filter | None, work: Callable[[Any], T]) -> T:
        """Calls `work` with the `Documents` inside the filter."""

    def retrieve(
        self, documents: Any, variants: Sequence[Variant], request: Request
    ) -> LegResults: ...


def run(
    source: Source, queries: Sequence[str], vectors: Array | None, request: Request
) -> list[Result]:
    request, results, started = request.staged(), [], time.perf_counter()
    for query, variants in zip(queries, _asked(source, queries, vectors, request), strict=True):
        if variants:
            result, k = source.read(request.where, partial(_search, source, variants, request))
            result = _staged(result, request, k, _Corpus(source, request, variants[0].vector))
            result = selection.cut_off(_paged(result, request.offset), request)
        else:
            result = Result(query, (), dict.fromkeys(source.legs(request), "the query is blank"))
        results.append(result)
        if _log.isEnabledFor(logging.DEBUG):
            elapsed = time.perf_counter() - started
            _log.debug("%d hit(s) in %.1f ms. %s", len(result), elapsed * 1000, _reasons(result))
            started += elapsed
    return results


def listed(source: Source, query: str, request: Request) -> Result:
    """Documents that pass the filter, unranked. `Pack` is the only stage that has a say."""
    request = request.staged()
    request = replace(request, stages=tuple(s for s in request.stages if isinstance(s, Pack)))

    def read(documents: Documents) -> tuple[Hit, ...]:
        found = selection.Reader(request, documents)(documents.ids()[: request.wanted])
        return tuple(Hit(d.id, d.text, d.metadata, node=d.node) for d in found.values())

    result = Result(query, source.read(request.where, read))
    result = _staged(result, request, request.k, _Corpus(source, request, None))
    return _paged(result, request.offset)


def _reasons(result: Result) -> str:
    """Without the variants' wording, which feedback takes from documents."""
    return printable("; ".join(line for line in remarks(result) if ' for "' not in line))


def _paged(result: Result, offset: int) -> Result:
    if not offset:
        return result
    note = f"there are only {len(result)} hit(s), and offset={offset} is past them"
    notes = (*result.notes, note) if 0 < len(result) <= offset else result.notes
    return replace(result, hits=result.hits[offset:], notes=notes, offset=offset)


def answer(source: Source, query: str, vectors: Array | None, request: Request) -> Answer:
    """The legs' rankings before fusion, for an ensemble, which asks about the history itself."""
    request = replace(request, history=())
    [variants] = _asked(source, [query], vectors, request)
    corpus = _Corpus(source, request, None)

    def work(documents: Documents) -> Answer:
        results = source.retrieve(documents, variants, request)
        ids = {id_: None for ranking in results.rankings for id_ in ranking.ids}
        if not request.abstain and len(ids) < request.k:
            ids |= dict.fromkeys(documents.ids(request.k))
        found = documents.fetch(list(ids))
        return Answer(
            [_detached(ranking, results.rankings) for ranking in results.rankings],
            results.weights,
            {id_: found[id_] for id_ in ids if id_ in found and found[id_].passes(request.where)},
            vectors=corpus.units,
            space=source,
            subjectless=results.subjectless,
            notes=results.notes,
            missing=results.missing,
        )

    if not variants:
        return Answer([Ranking("", reason="the query is blank")], [1.0], {})
    return source.read(request.where, work)


def _detached(ranking: Ranking, peers: Sequence[Ranking]) -> Ranking:
    """With the word matches of the legs' best hits worked out now, while the index is held."""
    if not (wording := ranking.lexical) or not wording.matches:
        return ranking
    ids = list({id_: None for peer in peers for id_ in peer.ids[: 2 * constants.CANDIDATES]})
    known = StoredMatches({id_: at for at, id_ in enumerate(ids)}, wording.matches(ids))
    return replace(ranking, lexical=wording._replace(matches=known))


def _asked(
    source: Source, queries: Sequence[str], vectors: Array | None, request: Request
) -> Iterator[list[Variant]]:
    """Each query's variants, the query itself first. A blank query has none."""
    for places in batched(range(len(queries)), _EMBEDDED_TOGETHER):
        given = {at: None if vectors is None else vectors[at] for at in places}
        asked = [_variants(source, queries[at], vector, request) for at, vector in given.items()]
        yield from source.embedded(asked, request)


def _variants(source: Source, query: str, vector: Array | None, request: Request) -> list[Variant]:
    found = {query: Variant(query, vector=vector)} if query.strip() or vector is not None else {}
    for stage in request.stages if query.strip() else ():
        for variant in stage.expand(query, _Corpus(source, request, vector)):
            found.setdefault(variant.text, variant)
    if found and request.history and (text := history.joined(request.history, query)):
        found[text] = Variant(text, constants.HISTORY_WEIGHT, is_history=True)
    return list(found.values())


def for_variant(ranking: Ranking, query: str, variant: Variant) -> Ranking:
    """The ranking under a name of its own, if it answers a variant of the query."""
    if variant.text == query:
        return ranking
    if variant.is_history:
        return replace(ranking, name=f"{ranking.name} with history", variant=HISTORY)
    name = f'{ranking.name} for "{variant.text}"'
    if not variant.vetted:
        own = {identifier.term for identifier in identifiers.asked(query)}
        if any(i.kind == "code" and i.term not in own for i in identifiers.asked(variant.text)):
            return Ranking(name, reason="it names a code that the query does not", variant=name)
    return replace(ranking, name=name, variant=variant.text)


def _search(
    source: Source, variants: list[Variant], asked: Request, documents: Documents
) -> tuple[Result, int]:
    """The fused hits, and how many are wanted in the end."""
    results, query = source.retrieve(documents, variants, asked), variants[0].text
    subject, notes = query, results.notes
    missing = () if results.subjectless or asked.discreet else results.missing
    if is_subjectless := results.subjectless:
        notes += ("the query names no subject of its own, so nothing is refused",)
        if variants[-1].is_history and not stands_alone(results.rankings):
            subject, alone = variants[-1].text, replace(variants[-1], weight=1.0)
            results = source.retrieve(documents, [alone], asked)
    request = replace(results.request, abstain=False) if is_subjectless else results.request
    result = selection.select(subject, results.rankings, results.weights, request, documents)
    if not request.abstain and len(result) < request.wanted:
        result = selection.padded(result, request, documents)
    hits = _with_passages(result.hits, Variant(subject, vector=results.vector), documents)
    return Result(query, hits, result.abstained, (*result.notes, *notes), missing), request.k


def missing_from(rankings: Sequence[Ranking]) -> tuple[str, ...]:
    """The subjects that an index's own keyword leg found in no document."""
    return next((r.lexical.missing for r in rankings if r.lexical and not r.variant), ())


def _with_passages(hits: tuple[Hit, ...], query: Variant, documents: Documents) -> tuple[Hit, ...]:
    if not (long := {h.id: Document(h.id, h.text) for h in hits if len(h.text) > LONG}):
        return hits
    heard = {}
    if query.vector is not None:
        stored = documents.windows(long).items()
        heard = {
            i: WindowScores(spans, np.einsum("ij,j->i", v, query.vector))
            for i, (spans, v) in stored
        }
    return tuple(
        replace(hit, find_passage=PassageFinder(query.text, heard.get(hit.id)))
        if hit.id in long
        else hit
        for hit in hits
    )


def _staged(result: Result, request: Request, k: int, corpus: _Corpus) -> Result:
    if not request.stages:
        return result
    most = MAX_K if request.packs and isinstance(request.k, DefaultK) else k
    hits: Sequence[Hit] = result.hits
    notes = list(result.notes)
    for stage in request.stages:
        if not hits and isinstance(stage, Pack):
            continue  # its note would blame the budget for the refusal
        if hits:
            wanted = most if isinstance(stage, Pack) else k
            hits = descending(stage.apply(result.query, hits, wanted, corpus))
        if note := stage.describe():
            notes.append(note)
    best = selection.best_of(hits, replace(request, k=most))
    return replace(result, hits=best, notes=tuple(notes))


@dataclass(frozen=True)
class _Corpus:
    """What stages may ask of the documents behind one search."""

    source: Source
    request: Request
    vector: Array | None

    def units(self, ids: Sequence[str]) -> Mapping[str, Array]:
        return self.source.read(self.request.where, lambda documents: documents.units(ids))  # type: ignore[no-any-return]

    def vectors(self, hits: Sequence[Hit]) -> Array:
        if not (found := self.units([hit.id for hit in hits])):
            raise LookupError(
                "This stage needs stored vectors, and these hits have none. "
                "Use it with a HybridIndex, or a retriever over one."
            )
        blank = np.zeros_like(next(iter(found.values())))  # for a hit that has just been deleted
        return np.array([found.get(hit.id, blank) for hit in hits])

    def documents(self, where: Where) -> list[Document]:
        return self._read(where, lambda documents: documents.ids())

    def neighbours(self, where: Where) -> list[Document]:
        if self.request.discreet:
            return []
        # An ensemble's children may hide documents, as a subclass may.
        return self._read(where, lambda own: [] if isinstance(own, Pool) else own.ids())

    def _read(self, where: Where, ids: Callable[[Documents], list[str]]) -> list[Document]:
        chosen = narrow(self.request.where, where)
        found = self.source.read(chosen, lambda documents: documents.fetch(ids(documents)))
        return [document for document in found.values() if document.passes(chosen)]

    def search(
        self, query: str, k: int, where: Where | None = None, abstain: bool = True
    ) -> list[Hit]:
        request = self.request.but(k, where, abstain=abstain, stages=())
        request = replace(
            request, min_score=0.0, min_similarity=None, history=(), offset=0
        )  # those come last
        vectors = None if self.vector is None else np.array([self.vector])
        return list(run(self.source, [query], vectors, request)[0])
