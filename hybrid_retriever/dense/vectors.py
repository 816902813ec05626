"""Cosine search over every vector: a scan of one-byte codes, then exact scores for the best."""

from __future__ import annotations

from collections.abc import Mapping

import numkong
import numpy as np

from hybrid_retriever.support.arrays import Array, Growable, best_first, leaders

# Rounding to a byte moves a similarity by about 0.001, so a shortlist twice as long loses nothing.
_SHORTLIST = 2
_PARTS = ("units", "codes", "scales")


def unit(vectors: Array) -> Array:
    """Rows of length one. A zero vector stays zero, and is similar to nothing."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.asarray(vectors / np.maximum(lengths, 1e-30).astype(np.float32)[:, None], np.float32)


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
        codes, scales, keep = self._codes.values, self._scales.values, _SHORTLIST * depth + 16
        if candidates <= keep:
            rows = np.arange(len(codes)) if mask is None else mask.nonzero()[0]
        elif mask is not None and candidates < len(codes) // 4:
            rows = mask.nonzero()[0]
            rows = rows[leaders(_rough(codes.take(rows, axis=0), scales[rows], query), keep)]
        else:
            rough = _rough(codes, scales, query)
            rows = leaders(rough if mask is None else np.where(mask, rough, -np.inf), keep)
        # Unlike BLAS, einsum starts no threads and rounds equal rows alike wherever they stand.
        scores = np.einsum("ij,j->i", self.units.values.take(rows, axis=0), query)
        order = best_first(scores, ties[rows], depth)
        return rows[order], scores[order]


def _rough(codes: Array, scales: Array, query: Array) -> Array:
    products = numkong.dot(codes, _quantize(query[None])[0][0])
    return np.asarray(np.multiply(np.asarray(products), scales, dtype=np.float32))
