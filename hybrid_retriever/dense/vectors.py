"""Cosine search over scalar-quantized vectors: scan one byte a dimension, then rescore the best.

A second byte holds what the first leaves out, so rescored cosines are right to about 0.00001. In a
large corpus, binary codes choose a shortlist, and only that is scanned.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numkong
import numpy as np

from hybrid_retriever.dense.binary_codes import FEWEST_DIMENSIONS, BinaryCodes
from hybrid_retriever.filters import Filter
from hybrid_retriever.support.arrays import (
    Array,
    Growable,
    best_first,
    nth_highest,
    run_starts,
    top_positions,
    unit,
)
from hybrid_retriever.types.documents import Document, Row

# Up to this many vectors, a scan of them all is about as fast as one of their binary codes.
SCANNED_WHOLE = 32_768
# A shortlist starts at this multiple of the square root of the number of vectors. It grows by
# `_WIDENING` until the best `_CHECKED` documents all came from its most promising part, as then few
# better ones can lie beyond it.
_SHORTLISTED, _FEWEST_SHORTLISTED = 5, 1500
_WIDENING, _CHECKED = 4, 20
# Copying a vector out costs as much as scanning this many.
_COPY_COST = 3
# Rescoring takes every vector within this many deviations of the rounding error of the last wanted.
_DEVIATIONS = 7
_FINE_STEPS = 256
_BYTE_WEIGHTS = np.array([1, 1 / _FINE_STEPS])
_PARTS = {
    "codes": np.int8,
    "rests": np.int8,
    "scales": np.float32,
    "spans": np.int32,
    "owners": np.int32,
}
_BLOCK = 8192


class VectorIndex(Protocol):
    """The documents inside one filter, as the dense leg and its calibration see them."""

    @property
    def where(self) -> Filter | None: ...
    @property
    def size(self) -> int: ...
    @property
    def has_windows(self) -> bool: ...
    @property
    def version(self) -> int:
        """Under a filter, it changes when the documents inside the filter do."""

    def nearest(self, query: Array, depth: int) -> tuple[list[str], Array]:
        """Ids and cosine similarities, best first, for a unit vector."""

    def sample(self, size: int) -> Array:
        """The unit vectors of `ids(size)`."""

    def ids(self, sample: int | None = None) -> list[str]: ...
    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]: ...
    @property
    def fetch(self) -> Callable[[Sequence[str]], dict[str, Document]]: ...


def _quantize(units: Array) -> tuple[Array, Array, Array]:
    """Split unit vectors into two bytes a dimension.

    Each vector is `(codes + rests / _FINE_STEPS) * scale`.
    """
    steps = units * (127 * _FINE_STEPS / np.abs(units).max(axis=1, initial=1e-30, keepdims=True))
    rounded = np.rint(steps, out=steps)
    # The scale keeps the vector's length, so that its cosine with itself is still 1.
    squares = np.vecdot(units, units) / (np.vecdot(rounded, rounded) + 1)
    fine = rounded.astype(np.int16)
    rests = fine.astype(np.int8)  # This keeps the low byte, from -128 to 127.
    return ((fine - rests) >> 8).astype(np.int8), rests, _FINE_STEPS * np.sqrt(squares) + 1e-30


def blended(vectors: Array) -> Array:
    """What is scanned for a row's vectors: its own, or each window's halfway to their mean.

    A document then scores the mean of its best window's similarity and its windows' average.
    """
    if len(vectors) == 1:
        return unit(vectors)
    windows = unit(vectors[1:])
    return np.asarray((windows + windows.mean(axis=0)) / 2)


class Vectors:
    """The documents' quantized vectors.

    Each document has a run of entries: one, or one for each window.
    """

    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self._parts = {
            name: Growable(arrays[name] if arrays else np.zeros(0, kind))
            for name, kind in _PARTS.items()
        }
        self._codes, self._rests, self._scales, self._spans, self._owners = self._parts.values()
        self._ends = Growable(arrays["ends"] if arrays else np.zeros(1, np.int64))
        """Zero, then the end of each document's run of entries."""
        self._largest_scale = float(self._scales.values.max(initial=0))
        self._binary_codes = BinaryCodes(arrays) if arrays and "bits" in arrays else None
        if self._binary_codes is None:
            self._binarize()

    def __len__(self) -> int:
        return len(self._ends.values) - 1

    @property
    def has_windows(self) -> bool:
        return len(self._owners.values) != len(self)

    def to_arrays(self) -> dict[str, Array]:
        parts = {name: part.values for name, part in self._parts.items()}
        binary_codes = self._binary_codes.to_arrays() if self._binary_codes else {}
        return {"ends": self._ends.values, **parts, **binary_codes}

    def extend(self, rows: Sequence[Row]) -> None:
        entries = unit(np.array([row.vectors[0] for row in rows]))
        if any(row.windows for row in rows):
            entries = np.concatenate([blended(row.vectors) for row in rows])
        spans = np.array([span for row in rows for span in row.windows or [(0, 0)]], np.int32)
        sizes = [len(row.windows) or 1 for row in rows]
        owners = np.arange(len(self), len(self) + len(rows)).repeat(sizes)
        codes, rests, scales = _quantize(entries)
        parts: tuple[Array, ...] = (codes, rests, scales, spans, owners)
        for part, more in zip(self._parts.values(), parts, strict=True):
            part.extend(more)
        self._largest_scale = max(self._largest_scale, float(scales.max()))
        self._ends.extend(self._ends.values[-1] + np.cumsum(sizes))
        self._binarize()

    def _binarize(self) -> None:
        """Gives new entries their binary codes. All are made again when the corpus has doubled."""
        count = len(self._owners.values)
        if count <= SCANNED_WHOLE or self._codes.values.shape[1] < FEWEST_DIMENSIONS:
            return
        if self._binary_codes is None or count > 2 * self._binary_codes.centred_on:
            sample = np.random.default_rng(0).integers(count, size=_BLOCK)
            self._binary_codes = BinaryCodes.around(self._entries(sample), count)
        for start in range(self._binary_codes.settled, count, _BLOCK):
            self._binary_codes.extend(self._entries(np.arange(start, min(start + _BLOCK, count))))

    def compacted(self, alive: Array) -> Vectors:
        sizes, staying = np.diff(self._ends.values)[alive], alive.take(self._owners.values)
        kept = {name: part.values[staying] for name, part in self._parts.items()}
        kept["owners"] = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
        return Vectors({**kept, "ends": np.concatenate([[0], sizes.cumsum()])})

    def _entries(self, places: Array) -> Array:
        steps: Array = self._rests.values.take(places, 0).astype(np.float32)
        steps *= 1 / _FINE_STEPS
        steps += self._codes.values.take(places, 0)
        steps *= self._scales.values.take(places)[:, None]
        return steps

    def windows(self, row: int) -> tuple[Array, Array]:
        run = np.arange(*self._ends.values[row : row + 2])
        return self._spans.values.take(run, 0), self._entries(run)

    def of_documents(self, rows: Sequence[int]) -> Array:
        """A unit vector for each of these documents."""
        if not rows:
            return np.zeros((0, 0))
        if not self.has_windows:
            return self._entries(np.array(rows))
        firsts = self._ends.values.take(rows)
        sizes = self._ends.values[1:].take(rows) - firsts
        starts = sizes.cumsum() - sizes
        places = np.arange(sizes.sum()) + (firsts - starts).repeat(sizes)
        return unit(np.add.reduceat(self._entries(places), starts))

    def nearest(
        self, query: Array, mask: Array | None, depth: int, tiebreaks: Array
    ) -> tuple[Array, Array]:
        """Rows and similarities, best first, for a unit query among the rows in `mask`."""
        if mask is not None and self.has_windows:
            mask = mask.take(self._owners.values)
        inside = len(self._owners.values) if mask is None else int(np.count_nonzero(mask))
        if not inside:
            return np.zeros(0, np.intp), np.zeros(0, np.float32)
        if found := self._by_shortlist(query, mask, inside, depth, tiebreaks):
            return found
        if mask is not None and _COPY_COST * inside < len(mask):
            return self._best(query, mask.nonzero()[0], None, depth, tiebreaks)
        return self._best(query, None, mask, depth, tiebreaks)

    def _by_shortlist(
        self, query: Array, mask: Array | None, inside: int, depth: int, tiebreaks: Array
    ) -> tuple[Array, Array] | None:
        """Search only the entries that their binary codes favour.

        Return None if those cannot single out the best of the `inside` entries in `mask`.
        """
        size = max(_SHORTLISTED * math.isqrt(inside), _FEWEST_SHORTLISTED, 10 * depth)
        if self._binary_codes is None or _WIDENING * size > inside:
            return None
        agreements = self._binary_codes.agreements(query, mask)
        while _WIDENING * size <= inside:
            shortlist, first = agreements.highest(size), agreements.highest(size // _WIDENING)
            rows, scores = self._best(query, shortlist, None, max(depth, _CHECKED), tiebreaks)
            expected = set(self._owners.values.take(first).tolist())
            if len(rows) >= depth and expected.issuperset(rows[:_CHECKED].tolist()):
                return rows[:depth], scores[:depth]
            size *= _WIDENING
        return None

    def _best(
        self, query: Array, places: Array | None, mask: Array | None, depth: int, tiebreaks: Array
    ) -> tuple[Array, Array]:
        """The best rows among the entries at `places`, or else in `mask`, or else among all."""
        code, rest, steps = _quantize(query[None])
        codes, scales, step = self._codes.values, self._scales.values, float(steps[0])
        if places is not None:
            codes, scales = codes.take(places, 0), scales.take(places)
        rough = np.asarray(numkong.dot(codes, code[0], out_dtype="float32"))
        rough *= scales
        if mask is not None:
            rough = np.where(mask, rough, -np.inf)
        # Each side's rounding is uniform over one step, and is weighed by the other's unit vector.
        slack = _DEVIATIONS * math.hypot(self._largest_scale, step) / math.sqrt(12) / step
        if self.has_windows:
            owners = self._owners.values if places is None else self._owners.values.take(places)
            rows, bests = self._by_document(rough, owners)
            kept = (rough > nth_highest(bests, depth) - slack).nonzero()[0]
            # Only a window that may be its document's best needs rescoring.
            own_best = bests.take(rows.searchsorted(owners.take(kept)))
            kept = kept[rough.take(kept) > own_best - slack]
        else:
            kept = top_positions(rough, depth, slack)
        kept = kept if places is None else places.take(kept)
        exact = self._exact(kept, np.concatenate([code, rest]), step)
        rows, scores = self._by_document(exact, self._owners.values.take(kept))
        order = best_first(scores, tiebreaks.take(rows), depth)
        return rows.take(order), scores.take(order)

    def _exact(self, places: Array, query: Array, step: float) -> Array:
        """Cosines from both bytes. The sums are whole numbers, so equal vectors score alike."""
        packed = numkong.dots_pack(query)
        coarse, fine = (
            np.asarray(numkong.dots_packed(part.values.take(places, 0), packed))
            for part in (self._codes, self._rests)
        )
        sums = (coarse + fine / _FINE_STEPS).dot(_BYTE_WEIGHTS)
        return np.asarray(sums * (self._scales.values.take(places) * step), np.float32)

    def _by_document(self, scores: Array, owners: Array) -> tuple[Array, Array]:
        if not self.has_windows:
            return owners, scores
        starts = self._ends.values[:-1] if owners is self._owners.values else run_starts(owners)
        return owners.take(starts), np.maximum.reduceat(scores, starts)
