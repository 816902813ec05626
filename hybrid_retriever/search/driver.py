"""The way of a query, which is the same for an index, a list of documents and an ensemble.

The steps are numbered as in docs/architecture.md.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, repeat

from hybrid_retriever.fusion import constants
from hybrid_retriever.fusion.abstention import stands_alone
from hybrid_retriever.fusion.fuse import FusedVotes
from hybrid_retriever.search import history, scoring, selection
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.source import Documents, LegResults, Source
from hybrid_retriever.search.staging import StageCorpus, apply_stages
from hybrid_retriever.stages.packing import Pack
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.explain import printable, remarks
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Hit, Result

_EMBEDDED_TOGETHER = 256
_log = logging.getLogger("hybrid_retriever.search")


def run(
    source: Source, queries: Sequence[str], vectors: Array | None, request: Request
) -> list[Result]:
    """One result for each query. `vectors` are the queries' embeddings, if the caller has them."""
    request, results = request.staged(), []
    given = repeat(None, len(queries)) if vectors is None else vectors
    for batch in batched(zip(queries, given, strict=True), _EMBEDDED_TOGETHER):
        started = time.perf_counter()
        # 1. Word each query in all the ways that are to be searched.
        asked = [_variants(source, query, vector, request) for query, vector in batch]
        # 2. Embed the variants and calibrate the model, before any lock is taken.
        for (query, _), variants in zip(batch, source.prepare(asked, request), strict=True):
            results.append(result := _search(source, query, variants, request))
            if _log.isEnabledFor(logging.DEBUG):
                took, started = time.perf_counter() - started, time.perf_counter()
                _log.debug("%d hit(s) in %.1f ms. %s", len(result), took * 1000, _reasons(result))
    return results


def _search(source: Source, query: str, variants: list[Variant], request: Request) -> Result:
    """Take steps 3 to 8 for one query."""
    if not variants:
        return Result(query, (), dict.fromkeys(source.legs(request), "the query is blank"))

    def rank(documents: Documents) -> tuple[Result, LegResults]:
        # 4. Run each leg on each variant.
        legs = own = source.retrieve(documents, variants, request)
        subject, settings, notes = variants[0].text, legs.request, legs.notes
        missing = () if legs.subjectless or request.may_hide_hits else legs.missing
        if legs.subjectless:  # A follow-up, such as "tell me more", is about the turns before it.
            if variants[-1].is_history and not stands_alone(legs.rankings):
                subject = variants[-1].text
                legs = source.retrieve(documents, [replace(variants[-1], weight=1.0)], request)
            settings = replace(legs.request, abstain=False)
            notes += ("the query names no subject of its own, so nothing is refused",)
        # 5. Judge whether the query has an answer, and sum the votes of legs that do not abstain.
        fused = FusedVotes(legs.rankings, settings.fusion, legs.weights, settings.abstain)
        # 6. Order the best ids by their features. Each gets its score as step 7 asks for it.
        reader = selection.Reader(settings, documents)
        scored = scoring.scored_ids(subject, fused, reader)
        # 7. Make hits until there are enough. The reader keeps what step 6 had to read.
        hits, abstained, remarked = selection.select(subject, legs, fused, scored, reader)
        return Result(variants[0].text, hits, abstained, (*remarked, *notes), missing), own

    # 3. Hold the documents inside the filter still, for steps 4 to 7.
    result, legs = source.read(request.where, rank)
    # 8. Apply the stages, then the offset and the cut-offs.
    if request.stages:
        corpus = StageCorpus(run, source, legs.request, legs.vector)
        result = apply_stages(result, request, legs.request.k, corpus)
    return selection.cut_off(selection.page(result, request.offset), request)


def _variants(source: Source, query: str, vector: Array | None, request: Request) -> list[Variant]:
    """The query itself, its rewrites by the stages, and the query joined to its history."""
    found = {query: Variant(query, vector=vector)} if query.strip() or vector is not None else {}
    for stage in request.stages if query.strip() else ():
        for variant in stage.expand(query, StageCorpus(run, source, request, vector)):
            found.setdefault(variant.text, variant)
    if found and request.history and (text := history.joined(request.history, query)):
        found[text] = Variant(text, constants.HISTORY_WEIGHT, is_history=True)
    return list(found.values())


def listed(source: Source, query: str, request: Request) -> Result:
    """Documents that pass the filter, unranked. Of the stages, only `Pack` applies."""
    request = request.staged()
    request = replace(request, stages=tuple(s for s in request.stages if isinstance(s, Pack)))

    def read(documents: Documents) -> tuple[Hit, ...]:
        found = selection.Reader(request, documents).read(documents.ids()[: request.wanted])
        return tuple(Hit(d.id, d.text, d.metadata, node=d.node) for d in found.values())

    result = Result(query, source.read(request.where, read))
    if request.stages:
        result = apply_stages(result, request, request.k, StageCorpus(run, source, request, None))
    return selection.page(result, request.offset)


def _reasons(result: Result) -> str:
    """A result's reasons for the log, less those that quote a variant and so perhaps a document."""
    return printable("; ".join(line for line in remarks(result) if ' for "' not in line))
