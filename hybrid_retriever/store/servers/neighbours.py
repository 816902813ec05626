"""The dense leg on a Chroma server."""

from collections.abc import Callable
from itertools import batched
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.chroma import OVERFLOWS
from hybrid_retriever.store.chroma.collection import ChromaRows
from hybrid_retriever.store.rows import from_row
from hybrid_retriever.support.arrays import Array, best_first, tiebreak, unit

# Without a `where`, Chroma fails on an id that it does not hold.
_ANY_ROW = {OVERFLOWS: {"$ne": False}}

type Neighbours = tuple[list[str], Array]
type Scope = Callable[[], list[str]]


def among(ids: list[str], units: Array, query: Array, depth: int) -> Neighbours:
    """Find the nearest of these vectors by an exact scan."""
    return ordered(ids, np.einsum("ij,j->i", units, query) if ids else np.zeros(0), depth)


def ordered(ids: list[str], scores: Array, depth: int) -> Neighbours:
    """Return the `depth` best ids with their scores, best first."""
    order = best_first(scores, np.array(list(map(tiebreak, ids))), depth)
    return [ids[at] for at in order.tolist()], scores[order]


def by_query(
    chroma: ChromaRows, query: Array, where: Filter | None, times: bool, depth: int, scope: Scope
) -> Neighbours:
    """Ask Chroma for the nearest documents that pass the filter.

    What Chroma cannot express of the filter is applied to ever deeper fetches. If the deepest is
    not enough, Chroma is asked about the ids that `scope` lists, a page at a time.
    """
    size = min(depth, chroma.most_results)
    while True:
        scores, is_full = _asked(chroma, query, where, size, where=chroma.pushed(where, times))
        if len(scores) >= depth or not is_full:
            break
        if size == chroma.most_results:
            for ids in batched([id_ for id_ in scope() if id_ not in scores], chroma.page_size):
                size = min(depth, len(ids))
                scores |= _asked(chroma, query, where, size, ids=list(ids), where=_ANY_ROW)[0]
            break
        size = min(4 * size, chroma.most_results)
    return ordered(list(scores), np.array(list(scores.values())), depth)


def _asked(
    chroma: ChromaRows, query: Array, passing: Filter | None, size: int, **selection: Any
) -> tuple[dict[str, float], bool]:
    """Send one query. Return the similarities of the hits that pass, and if there may be more."""
    settings: Any = chroma.collection.configuration_json
    cosine = (settings.get("hnsw") or settings.get("spann") or {}).get("space") == "cosine"
    include = ["distances" if cosine else "embeddings"] + ["metadatas"] * (passing is not None)
    reply = chroma.call(
        chroma.collection.query,
        query_embeddings=[query],
        n_results=size,
        include=include,
        **selection,
    )
    if not (ids := reply["ids"][0]):
        return {}, False
    if cosine:
        similarities = 1 - np.array(reply["distances"][0])
    else:
        units = unit(np.asarray(reply["embeddings"][0], np.float32))
        similarities = np.einsum("ij,j->i", units, query)
    scores = dict(zip(ids, similarities.tolist(), strict=True))
    if passing is not None:
        found = zip(ids, reply["metadatas"][0], strict=True)
        scores = {i: scores[i] for i, row in found if from_row(i, "", row).passes(passing)}
    return scores, len(ids) >= size
