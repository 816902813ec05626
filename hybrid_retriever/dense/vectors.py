"""Cosine search over every vector: a scan of one-byte codes, then exact scores for the best."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numkong
import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.support.arrays import Array, Growable, best_first, leaders, unit
from hybrid_retriever.types.documents import Document

# The shortlist reaches this many deviations of the rounding error below the last that is wanted.
_DEVIATIONS = 7
_PARTS = ("units", "codes", "scales")


class VectorIndex(Protocol):
    """The documents inside one filter, as the dense leg and its calibration see them."""

    @property
    def where(self) -> Filter | None: ...
    @property
    def size(self) -> int: ...

    def nearest(self, query: Array, depth: int) -> tuple[list[str], Array]:
        """Ids and cosine similarities, best first, for a unit vector."""

    def ids(self, sample: int | None = None) -> list[str]: ...
    def units(self, ids: Sequence[str]) -> dict[str, Array]: ...
    def fetch(self, ids: Sequence[str]) -> dict[str, Document]: ...


def _quantize(units: Array) -> tuple[Array, Array]:
    scales = np.maximum(np.abs(units).max(axis=1), 1e-30) / 127
    return np.rint(units / scales[:, None]).astype(np.int8), scales


class Vectors:
    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        empty = np.zeros(0, np.float32)
        arrays = arrays or {"units": empty, "codes": np.zeros(0, np.int8), "scales": empty}
        self.units, self._codes, self._scales = (Growable(arrays[name]) for name in _PARTS)

    def to_arrays(self) -> dict[str, Array]:
        parts = (self.units, self._codes, self._scales)
        return {name: part.values for name, part in zip(_PARTS, parts, strict=True)}

    def extend(self, vectors: Array) -> None:
        units = unit(vectors)
        codes, scales = _quantize(units)
        self.units.extend(units)
        self._codes.extend(codes)
        self._scales.extend(scales)

    def compacted(self, alive: Array) -> Vectors:
        return Vectors({name: array[alive] for name, array in self.to_arrays().items()})

    def nearest(
        self, query: Array, mask: Array | None, candidates: int, depth: int, ties: Array
    ) -> tuple[Array, Array]:
        """Rows and similarities, best first, for a unit query among the rows in `mask`."""
        codes, scales = self._codes.values, self._scales.values
        if candidates <= 2 * depth:
            rows = np.arange(len(codes)) if mask is None else mask.nonzero()[0]
        elif mask is not None and candidates < len(codes) // 4:
            rows = mask.nonzero()[0]
            rows = rows[_shortlist(codes.take(rows, axis=0), scales[rows], None, query, depth)]
        else:
            rows = _shortlist(codes, scales, mask, query, depth)
        # Unlike BLAS, einsum starts no threads and rounds equal rows alike wherever they stand.
        scores = np.einsum("ij,j->i", self.units.values.take(rows, axis=0), query)
        order = best_first(scores, ties[rows], depth)
        return rows[order], scores[order]


def _shortlist(codes: Array, scales: Array, mask: Array | None, query: Array, depth: int) -> Array:
    """Every row that rounding could have kept out of the best `depth`."""
    [query_code], [query_scale] = _quantize(query[None])
    rough = np.multiply(np.asarray(numkong.dot(codes, query_code)), scales, dtype=np.float32)
    if mask is not None:
        rough = np.where(mask, rough, -np.inf)
    best = leaders(rough, depth)
    # Each side's rounding is uniform over one step, and is weighed by the other's unit vector.
    error = math.hypot(scales.take(best).max(), query_scale) / math.sqrt(12)
    return np.flatnonzero(rough >= rough.take(best).min() - _DEVIATIONS * error / query_scale)
