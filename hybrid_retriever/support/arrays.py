"""Array helpers shared by the postings, the vectors and the filter columns."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

type Array = NDArray[Any]
BATCH = 4096
"""How many rows are handled at a time: well under Chroma's largest write, which is 5,461."""
TIES = 2**31
"""Every `tiebreak` is under this."""


def hash_text(text: str) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))


def hash_texts(texts: Iterable[str]) -> Array:
    return np.array(
        [xxh3_64_intdigest(text.encode("utf-8", "surrogatepass")) for text in texts], np.uint64
    )


def tiebreak(id_: str) -> int:
    """Orders equal scores the same way whatever the order of writes, and on any back end."""
    return hash_text(id_) >> 33


def unit(vectors: Array) -> Array:
    """A vector, or each row, at length one. A zero vector stays zero, and is similar to nothing."""
    lengths = np.sqrt(np.vecdot(vectors, vectors, dtype=np.float64, keepdims=True))
    return np.asarray(vectors / np.maximum(lengths, 1e-30).astype(np.float32), np.float32)


class Growable:
    """An array that appends in amortised constant time. `values` is the filled part."""

    def __init__(self, values: Array, order: Literal["C", "F"] = "C") -> None:
        self.values = self._buffer = values
        self._order = order

    def extend(self, more: Array) -> None:
        old, new = len(self.values), len(self.values) + len(more)
        if new > len(self._buffer):
            shape = (new + new // 2, *more.shape[1:])
            self._buffer = np.empty(shape, self._buffer.dtype, self._order)
            if old:
                self._buffer[:old] = self.values
        self._buffer[old:new] = more
        self.values = self._buffer[:new]


def run_starts(ordered: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.concatenate([[len(ordered) > 0], ordered[1:] != ordered[:-1]]))


def top_positions(scores: Array, depth: int, slack: float = 0.0, above: float = -math.inf) -> Array:
    """The positions of the `depth` highest scores over `above`, in ascending order of position.

    Those within `slack` of the last, or equal to it, are included.
    """
    # The depth-th highest of a part is no higher than that of the whole, so it bounds the search.
    part = scores[:: math.isqrt(len(scores) // depth)] if len(scores) > 16 * depth else scores
    bound = nth_highest(part, depth) - slack
    places = (scores >= bound if bound > above else scores > above).nonzero()[0]
    if part is scores:
        return places
    kept = scores.take(places)
    return places[kept >= nth_highest(kept, depth) - slack]


def nth_highest(scores: Array, n: int) -> float:
    """Minus infinity if there are fewer than `n` scores."""
    # Many scores may be equal, which slows a partition much more than a sort.
    return float(np.sort(scores)[-n]) if len(scores) >= n else -math.inf


def best_first(scores: Array, tiebreaks: Array, depth: int) -> Array:
    """The positions of the `depth` highest scores, in order. `tiebreaks` orders equal ones."""
    return np.lexsort((tiebreaks, -scores))[:depth]
