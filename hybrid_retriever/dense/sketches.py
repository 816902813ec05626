"""One bit for each dimension of a vector, to find the few in a large corpus worth comparing."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from hybrid_retriever.support.arrays import Array, Growable

# With the default model, a shortlist of this share holds over 99.5% of the true best ten.
_SHARE, _FEWEST = 0.025, 4000
_SAMPLED_EVERY = 37
_BEST = 10
# What is compared at once stays in the processor's cache.
_BLOCK_WORDS = 200_000


class Sketches:
    """A bit says on which side of the corpus's centre a vector lies."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._centre, self.centred_on = arrays["centre"], int(arrays["centred_on"])
        # Column by column, as NumPy is fast along a long row and slow across many short ones.
        self._words = Growable(arrays["bits"].T, "F")

    @classmethod
    def around(cls, centre: Array, count: int) -> Sketches:
        bits = np.zeros((math.ceil(len(centre) / 64), 0), np.uint64)
        return cls({"centre": centre, "centred_on": np.array(count), "bits": bits})

    def __len__(self) -> int:
        return len(self._words.values)

    def to_arrays(self) -> dict[str, Array]:
        bits = self._words.values.T
        return {"centre": self._centre, "centred_on": np.array(self.centred_on), "bits": bits}

    def _bits(self, vectors: Array) -> Array:
        signs = np.zeros((len(vectors), 64 * self._words.values.shape[1]), bool)
        np.greater(vectors, self._centre, out=signs[:, : len(self._centre)])
        return np.packbits(signs, axis=1).view(np.uint64)

    def extend(self, vectors: Array) -> None:
        self._words.extend(self._bits(vectors))

    def _distances(self, query: Array) -> Array:
        words, own = self._words.values.T, self._bits(query[None]).T
        distances, step = np.empty(len(self), np.uint16), _BLOCK_WORDS // len(own)
        for start in range(0, len(self), step):
            counts = np.bitwise_count(words[:, start : start + step] ^ own)
            counts.sum(axis=0, dtype=np.uint16, out=distances[start : start + step])
        return distances

    @staticmethod
    def shortlist_size(candidates: int, depth: int) -> int:
        return max(int(_SHARE * candidates), _FEWEST, 10 * depth)

    def shortlist(self, query: Array, mask: Array | None, size: int) -> Array:
        """About `size` of those in `mask`, in their order, whose bits are most like the query's."""
        distances = self._distances(query)
        if mask is not None:
            distances += ~mask * np.uint16(len(query) + 1)
        # A sample finds the cut, unless the order of the vectors keeps time with it.
        cut = int(np.sort(distances[::_SAMPLED_EVERY])[size // _SAMPLED_EVERY])
        near = np.flatnonzero(distances <= min(cut, len(query)))
        if not size // 2 < len(near) < 3 * size:
            cut = int(np.partition(distances, size)[size])
            near = np.flatnonzero(distances <= cut)
        # Bits cannot order near-identical vectors, so all that are about as near as the best stay.
        reach = int(np.partition(distances.take(near), _BEST)[_BEST]) + math.isqrt(len(query))
        return near if reach <= cut else np.flatnonzero(distances <= min(reach, len(query)))
