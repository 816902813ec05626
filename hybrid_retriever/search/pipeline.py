"""The way of a query, the same for an index, a keyword search and an ensemble.

expand -> legs -> fuse -> read the hits -> stages
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from hybrid_retriever.fusion.fuse import Tally
from hybrid_retriever.fusion.lookalikes import MissingCodes
from hybrid_retriever.search.request import Request
from hybrid_retriever.stages.base import Corpus, Variant, descending
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text import identifiers
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Hit, Ranking, Result

Fetch = Callable[[Sequence[str]], Mapping[str, Document]]


def variants(query: str, request: Request, corpus: Corpus) -> list[Variant]:
    """The query itself, then each other way to ask it."""
    found = {query: Variant(query)}
    for stage in request.stages:
        for variant in stage.expand(query, corpus):
            found.setdefault(variant.text, variant)
    return list(found.values())


def for_variant(ranking: Ranking, query: str, variant: Variant) -> Ranking:
    """The ranking under a name of its own, if it answers a variant of the query."""
    if variant.text == query:
        return ranking
    name = f'{ranking.name} for "{variant.text}"'
    if not variant.vetted:
        own = {identifier.term for identifier in identifiers.asked(query)}
        if any(i.is_code and i.term not in own for i in identifiers.asked(variant.text)):
            return Ranking(name, reason="it names a code that the query does not", variant=name)
    return replace(ranking, name=name, variant=variant.text)


def select(
    query: str,
    rankings: Sequence[Ranking],
    weights: Sequence[float],
    request: Request,
    fetch: Fetch,
) -> Result:
    """Fuse the rankings, and read the best hits from the record."""
    tally = Tally(rankings, request.fusion, weights, request.abstain)
    missing = None
    if request.abstain and request.fusion.exact_first and any(r.missing for r in rankings):
        missing = MissingCodes(query, [r for r, w in zip(rankings, weights, strict=True) if w])
    candidates, wanted, hits, dropped = tally.hits(), request.wanted, list[Hit](), 0
    size = wanted
    while len(hits) < wanted and (batch := list(islice(candidates, size))):
        documents = fetch([hit.id for hit in batch])
        for hit in batch:
            found = documents.get(hit.id)
            # The legs may lag the record, so it has the last word on the filter.
            if len(hits) < wanted and found and found.passes(request.where):
                hit = Hit(
                    hit.id,
                    found.text,
                    found.metadata,
                    hit.score,
                    hit.votes,
                    hit.exact,
                    (),
                    found.node,
                )
                if request.abstain and query and not (found.node or found.text.strip()):
                    continue  # an empty text's vector is near many queries, and answers none
                if missing is None or missing.admits(hit):
                    hits.append(hit)
                else:
                    dropped += 1
        size *= 2
        if dropped >= max(3 * wanted, 20):  # the code's neighbours fill the list
            break
    abstained, notes = tally.abstained, tally.notes
    if missing and missing.codes:
        notes.append(missing.reason + f"; {dropped} hit(s) without it were dropped" * (dropped > 0))
        if not hits:
            abstained = {ranking.name: missing.reason for ranking in rankings}
    return Result(query, tuple(hits), abstained, tuple(notes))


def padded(result: Result, spare: Sequence[str], request: Request, fetch: Fetch) -> Result:
    """With documents that no leg voted for, up to the number wanted."""
    taken = {hit.id for hit in result}
    found = fetch([id_ for id_ in spare if id_ not in taken])
    padding = [
        Hit(id_, found[id_].text, found[id_].metadata, 0.0, node=found[id_].node)
        for id_ in spare
        if id_ in found and found[id_].passes(request.where)
    ]
    return replace(result, hits=tuple(descending([*result, *padding][: request.wanted])))


def stacked(hits: Sequence[Hit], vectors: Mapping[str, Array]) -> Array:
    """The hits' vectors in their order. One that has just been deleted resembles nothing."""
    if not vectors:
        raise LookupError(
            "This stage needs stored vectors, and these hits have none. "
            "Use it with a HybridIndex, or a retriever over one."
        )
    blank = np.zeros_like(next(iter(vectors.values())))
    return np.array([vectors.get(hit.id, blank) for hit in hits])


def finish(result: Result, request: Request, corpus: Corpus) -> Result:
    """Run the stages, and cut to k."""
    if not request.stages:
        return result
    hits: Sequence[Hit] = result.hits
    notes = list(result.notes)
    for stage in request.stages:
        if hits:
            hits = descending(stage.apply(result.query, hits, request.k, corpus))
        if note := stage.describe():
            notes.append(note)
    return replace(result, hits=tuple(hits[: request.k]), notes=tuple(notes))
