"""Cosine search over every vector: a scan of one-byte codes, then exact scores for the best."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numkong
import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.support.arrays import Array, Growable, best_first, leaders, unit
from hybrid_retriever.types.documents import Document, Row

# The shortlist reaches this many deviations of the rounding error below the last that is wanted.
_DEVIATIONS = 7
_PARTS = {"entries": np.float32, "codes": np.int8, "scales": np.float32, "spans": np.int32}


class VectorIndex(Protocol):
    """The documents inside one filter, as the dense leg and its calibration see them."""

    @property
    def where(self) -> Filter | None: ...
    @property
    def size(self) -> int: ...
    @property
    def has_windows(self) -> bool: ...

    def nearest(self, query: Array, depth: int) -> tuple[list[str], Array]:
        """Ids and cosine similarities, best first, for a unit vector."""

    def ids(self, sample: int | None = None) -> list[str]: ...
    def units(self, ids: Sequence[str]) -> dict[str, Array]: ...
    def fetch(self, ids: Sequence[str]) -> dict[str, Document]: ...


def _quantize(units: Array) -> tuple[Array, Array]:
    scales = np.maximum(np.abs(units).max(axis=1), 1e-30) / 127
    return np.rint(units / scales[:, None]).astype(np.int8), scales


def blended(vectors: Array) -> Array:
    """What is scanned for a row's vectors: its own, or each window's halfway to their mean.

    A document then scores the mean of its best window's similarity and its windows' average.
    """
    if len(vectors) == 1:
        return unit(vectors)
    windows = unit(vectors[1:])
    return np.asarray((windows + windows.mean(axis=0)) / 2)


class Vectors:
    """Each document has a run of entries: one, or one for each window."""

    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self._parts = {
            name: Growable(arrays[name] if arrays else np.zeros(0, kind))
            for name, kind in _PARTS.items()
        }
        self._ends = Growable(arrays["ends"] if arrays else np.zeros(1, np.int64))
        """Zero, then where each document's run ends."""

    def __len__(self) -> int:
        return len(self._ends.values) - 1

    @property
    def has_windows(self) -> bool:
        return bool(self._ends.values[-1] != len(self))

    def to_arrays(self) -> dict[str, Array]:
        return {"ends": self._ends.values, **{name: p.values for name, p in self._parts.items()}}

    def extend(self, rows: Sequence[Row]) -> None:
        entries = unit(np.array([row.vectors[0] for row in rows]))
        if any(row.windows for row in rows):
            entries = np.concatenate([blended(row.vectors) for row in rows])
        spans = np.array([span for row in rows for span in row.windows or [(0, 0)]], np.int32)
        for part, more in zip(
            self._parts.values(), (entries, *_quantize(entries), spans), strict=True
        ):
            part.extend(more)
        self._ends.extend(self._ends.values[-1] + np.cumsum([len(r.windows) or 1 for r in rows]))

    def compacted(self, alive: Array) -> Vectors:
        sizes = np.diff(self._ends.values)
        kept = {name: part.values[alive.repeat(sizes)] for name, part in self._parts.items()}
        return Vectors({**kept, "ends": np.concatenate([[0], sizes[alive].cumsum()])})

    def windows(self, row: int) -> tuple[Array, Array]:
        run = slice(*self._ends.values[row : row + 2])
        return self._parts["spans"].values[run].copy(), self._parts["entries"].values[run]

    def wholes(self, rows: Sequence[int]) -> Array:
        """A unit vector for each of these documents."""
        if not rows:
            return np.zeros((0, 0))
        places, starts = self._runs(np.array(rows))
        entries = self._parts["entries"].values.take(places, axis=0)
        return entries if starts is None else unit(np.add.reduceat(entries, starts))

    def _runs(self, rows: Array) -> tuple[Array, Array | None]:
        """These documents' entries, and where each one's start among them, if any has several."""
        ends = self._ends.values
        if not self.has_windows:
            return rows, None
        firsts = ends.take(rows)
        sizes = ends.take(rows + 1) - firsts
        starts = sizes.cumsum() - sizes
        return np.arange(sizes.sum()) + (firsts - starts).repeat(sizes), starts

    def nearest(
        self, query: Array, mask: Array | None, candidates: int, depth: int, ties: Array
    ) -> tuple[Array, Array]:
        """Rows and similarities, best first, for a unit query among the rows in `mask`."""
        codes, scales = self._parts["codes"].values, self._parts["scales"].values
        if not candidates:
            return np.zeros(0, np.intp), np.zeros(0, np.float32)
        if candidates <= 2 * depth:
            rows = np.arange(len(self)) if mask is None else mask.nonzero()[0]
        elif mask is not None and candidates < len(self) // 4:
            places, starts = self._runs(rows := mask.nonzero()[0])
            rows = rows[
                _shortlist(codes.take(places, axis=0), scales[places], starts, None, query, depth)
            ]
        else:
            starts = self._ends.values[:-1] if self.has_windows else None
            rows = _shortlist(codes, scales, starts, mask, query, depth)
        places, starts = self._runs(rows)
        # Unlike BLAS, einsum starts no threads and rounds equal rows alike wherever they stand.
        scores = np.einsum("ij,j->i", self._parts["entries"].values.take(places, axis=0), query)
        scores = scores if starts is None else np.maximum.reduceat(scores, starts)
        order = best_first(scores, ties[rows], depth)
        return rows[order], scores[order]


def _shortlist(
    codes: Array, scales: Array, starts: Array | None, mask: Array | None, query: Array, depth: int
) -> Array:
    """Every row that rounding could have kept out of the best `depth`."""
    [query_code], [query_scale] = _quantize(query[None])
    rough = np.multiply(np.asarray(numkong.dot(codes, query_code)), scales, dtype=np.float32)
    if starts is not None:
        rough = np.maximum.reduceat(rough, starts)
    if mask is not None:
        rough = np.where(mask, rough, -np.inf)
    best = leaders(rough, depth)
    # Each side's rounding is uniform over one step, and is weighed by the other's unit vector.
    error = math.hypot(
        scales.take(best if starts is None else starts.take(best)).max(), query_scale
    ) / math.sqrt(12)
    return np.flatnonzero(rough >= rough.take(best).min() - _DEVIATIONS * error / query_scale)
