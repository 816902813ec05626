"""The way of a query, the same for an index, a keyword search and an ensemble.

expand -> legs -> fuse -> read the hits -> stages
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hybrid_retriever.search.request import Request
from hybrid_retriever.search.selection import best_of
from hybrid_retriever.stages.base import Corpus, Variant, descending
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text import identifiers
from hybrid_retriever.types.results import Hit, Ranking, Result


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
        if any(i.kind == "code" and i.term not in own for i in identifiers.asked(variant.text)):
            return Ranking(name, reason="it names a code that the query does not", variant=name)
    return replace(ranking, name=name, variant=variant.text)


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
    return replace(result, hits=best_of(hits, request), notes=tuple(notes))
