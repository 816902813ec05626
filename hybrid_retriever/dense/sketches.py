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


class Sketches:
    """A bit says on which side of the corpus's centre a vector lies."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._centre, self.centred_on = arrays["centre"], int(arrays["centred_on"])
        # An array for each 64 dimensions, as NumPy is fast along an array and slow across one.
        self._words = [Growable(words) for words in arrays["bits"]]

    @classmethod
    def around(cls, centre: Array, count: int) -> Sketches:
        bits = np.zeros((math.ceil(len(centre) / 64), 0), np.uint64)
        return cls({"centre": centre, "centred_on": np.array(count), "bits": bits})

    def __len__(self) -> int:
        return len(self._words[0].values)

    def to_arrays(self) -> dict[str, Array]:
        bits = np.array([words.values for words in self._words])
        return {"centre": self._centre, "centred_on": np.array(self.centred_on), "bits": bits}

    def _bits(self, vectors: Array) -> Array:
        signs = np.zeros((len(vectors), 64 * len(self._words)), bool)
        np.greater(vectors, self._centre, out=signs[:, : len(self._centre)])
        return np.packbits(signs, axis=1).view(np.uint64)

    def extend(self, vectors: Array) -> None:
        for words, more in zip(self._words, self._bits(vectors).T, strict=True):
            words.extend(more)

    @staticmethod
    def shortlist_size(candidates: int, depth: int) -> int:
        return max(int(_SHARE * candidates), _FEWEST, 10 * depth)

    def shortlist(self, query: Array, mask: Array | None, size: int) -> Array:
        """About `size` of those in `mask`, in their order, whose bits are most like the query's."""
        distances = np.zeros(len(self), np.uint16)
        differing = np.empty(len(self), np.uint64)
        for words, own in zip(self._words, self._bits(query[None])[0], strict=True):
            distances += np.bitwise_count(np.bitwise_xor(words.values, own, out=differing))
        inside = distances if mask is None else distances[mask]
        # A sample finds the cut, unless the order of the vectors keeps time with it.
        sample = np.sort(inside[::_SAMPLED_EVERY])
        cut = int(sample[size // _SAMPLED_EVERY])
        if len(near := inside[inside <= cut]) < size // 2:
            cut, near = int(np.partition(inside, size)[size]), inside
        # Bits cannot order near-identical vectors, so all that are about as near as the best stay.
        cut = max(cut, int(np.partition(near, _BEST)[_BEST]) + math.isqrt(len(query)))
        return np.flatnonzero(distances <= cut if mask is None else (distances <= cut) & mask)
