"""The dense leg on a Chroma server."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.chroma import for_our_rows
from hybrid_retriever.store.chroma import ChromaRows, documents_in
from hybrid_retriever.support.arrays import Array, best_first, tiebreak, unit

_DEEPEST = 16_000

Neighbours = tuple[list[str], Array]


def among(ids: list[str], units: Array, query: Array, depth: int) -> Neighbours:
    return ordered(ids, np.einsum("ij,j->i", units, query) if ids else np.zeros(0), depth)


def ordered(ids: list[str], scores: Array, depth: int) -> Neighbours:
    order = best_first(scores, np.array(list(map(tiebreak, ids))), depth)
    return [ids[at] for at in order.tolist()], scores[order]


def by_query(
    chroma: ChromaRows, query: Array, where: Filter | None, times: bool, depth: int
) -> Neighbours:
    """What Chroma cannot express of the filter is applied to ever deeper fetches."""
    configuration: Any = chroma.collection.configuration_json
    cosine = (configuration.get("hnsw") or configuration.get("spann") or {}).get(
        "space"
    ) == "cosine"
    include = ["distances" if cosine else "embeddings"] + ["documents", "metadatas"] * (
        where is not None
    )
    pushed, size = for_our_rows(where, times), depth
    while True:
        reply = chroma.call(
            chroma.collection.query,
            query_embeddings=[query],
            n_results=size,
            where=pushed,
            include=include,
        )
        found = {name: reply[name][0] for name in ("ids", *include)}
        kept = list(range(len(found["ids"])))
        if where is not None:
            kept = [at for at, d in enumerate(documents_in(found)) if d and d.passes(where)]
        if len(kept) >= depth or len(found["ids"]) < size or size >= _DEEPEST:
            break
        size = min(4 * size, _DEEPEST)
    ids = [found["ids"][at] for at in kept]
    if cosine or not ids:
        return ordered(ids, 1 - np.array(found.get("distances", []))[kept], depth)
    return among(ids, unit(np.asarray(found["embeddings"], np.float32)[kept]), query, depth)
