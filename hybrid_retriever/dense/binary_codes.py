"""One bit for each dimension of a vector, to find the few in a large corpus worth comparing.

The bits of one dimension lie together, so a query reads only the dimensions that it leans on most.
"""

from collections.abc import Mapping

import numpy as np

from hybrid_retriever.support.arrays import Array, Growable

# Fewer bits say too little, and such short vectors are quick to scan whole.
FEWEST_DIMENSIONS = 128
_WORD = 64
# Every document has about as much of the corpus's centre, so that part of a query tells little.
_CENTRE_IGNORED = 0.75
_SAMPLED_EVERY = 37


class BinaryCodes:
    """A bit says on which side of the corpus's centre a vector lies."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._centre, self._spread = arrays["centre"], arrays["spread"]
        self.centred_on, self._count = arrays["sketched"].tolist()
        self._words = Growable(arrays["bits"].T, "F")

    @classmethod
    def around(cls, sample: Array, count: int) -> BinaryCodes:
        """Empty ones, for a corpus of `count` vectors that are like these."""
        centre, bits = sample.mean(axis=0), np.zeros((sample.shape[1], 0), np.uint64)
        spread, sketched = np.abs(sample - centre).mean(axis=0), np.array([count, 0])
        return cls({"centre": centre, "spread": spread, "sketched": sketched, "bits": bits})

    def to_arrays(self) -> dict[str, Array]:
        sketched, bits = np.array([self.centred_on, self._count]), self._words.values.T
        return {"centre": self._centre, "spread": self._spread, "sketched": sketched, "bits": bits}

    @property
    def settled(self) -> int:
        """How many vectors lie in full words. `extend` takes the vectors from there on."""
        return int(self._count - self._count % _WORD)

    def extend(self, vectors: Array) -> None:
        sides = np.zeros((len(self._centre), len(vectors) + -len(vectors) % _WORD), bool)
        sides[:, : len(vectors)] = (vectors > self._centre).T
        self._words.values = self._words.values[: self.settled // _WORD]
        self._words.extend(np.packbits(sides, axis=1).view(np.uint64).T)
        self._count = self.settled + len(vectors)

    def agreements(self, query: Array) -> Array:
        """For each vector, one more than the number of telling dimensions on the query's side."""
        leaning = (query - _CENTRE_IGNORED * self._centre) * self._spread
        count = 2 ** (len(query).bit_length() - 2) - 1  # from a quarter to a half of them
        telling = np.abs(leaning).argsort()[-count:]
        below, above = telling[leaning[telling] <= 0], telling[leaning[telling] > 0]
        rows = self._words.values.T[np.concatenate([below, above])]
        np.invert(rows[: len(below)], out=rows[: len(below)])
        sums = np.zeros(self._count, np.min_scalar_type(count + 1))
        for digit in reversed(_counted(rows)):
            sums += sums
            sums += np.unpackbits(digit.view(np.uint8), count=self._count)
        sums += 1
        return sums


def _counted(rows: Array) -> list[Array]:
    """How many of 2^n - 1 rows have each bit set, as n binary digits, lowest first.

    It is a tree of adders, each of which takes one more row as its carry. It overwrites the rows.
    """
    half = (len(rows) + 1) // 2
    digits, unused = [rows[:half]], rows[half:]
    while half := half // 2:
        carry, unused, sums = unused[:half], unused[half:], []
        for digit in digits:
            first, second = digit[:half], digit[half:]
            second ^= first
            first ^= carry
            first |= second
            carry ^= second  # now the sum
            first ^= carry  # now the carry
            sums.append(carry)
            carry = first
        digits = [*sums, carry]
    return digits


def highest(agreements: Array, size: int) -> Array:
    """The places of about `size` of the highest, with all that tie, and none that is zero."""
    # A sample finds the cut, unless the order of the vectors keeps time with it.
    cut = np.sort(agreements[::_SAMPLED_EVERY], kind="stable")[-1 - size // _SAMPLED_EVERY]
    places = (agreements >= max(cut, 1)).nonzero()[0]
    if size // 2 < len(places) < 3 * size:
        return places
    return (agreements >= max(np.sort(agreements, kind="stable")[-size], 1)).nonzero()[0]
