"""Binary codes: one bit for each dimension, to find the few vectors that are worth comparing.

The bits of one dimension lie together, so a query reads only the dimensions that matter most to it.
The counts of agreeing bits stay in that bit-sliced form, in which one operation handles 64 vectors.
"""

from collections.abc import Mapping

import numpy as np

from hybrid_retriever.support.arrays import Array, Growable

# Fewer bits say too little, and such short vectors are quick to scan whole.
FEWEST_DIMENSIONS = 128
_WORD = 64
# Every document has about as much of the corpus's centre, so that part of a query tells little.
_CENTRE_IGNORED = 0.75


class BinaryCodes:
    """A bit says on which side of the corpus's centre a vector lies, in one dimension."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._centre, self._spread = arrays["centre"], arrays["spread"]
        self.centred_on, self._count = arrays["sketched"].tolist()
        self._words = Growable(arrays["bits"].T, "F")

    @classmethod
    def around(cls, sample: Array, count: int) -> BinaryCodes:
        """Empty codes for a corpus of `count` vectors, centred on a sample of them."""
        centre, bits = sample.mean(axis=0), np.zeros((sample.shape[1], 0), np.uint64)
        spread, counts = np.abs(sample - centre).mean(axis=0), np.array([count, 0])
        return cls({"centre": centre, "spread": spread, "sketched": counts, "bits": bits})

    def to_arrays(self) -> dict[str, Array]:
        counts, bits = np.array([self.centred_on, self._count]), self._words.values.T
        return {"centre": self._centre, "spread": self._spread, "sketched": counts, "bits": bits}

    @property
    def settled(self) -> int:
        """How many vectors lie in full words. `extend` takes the vectors from there on."""
        return int(self._count - self._count % _WORD)

    def extend(self, vectors: Array) -> None:
        self._words.values = self._words.values[: self.settled // _WORD]
        self._words.extend(_packed((vectors > self._centre).T).T)
        self._count = self.settled + len(vectors)

    def agreements(self, query: Array, mask: Array | None) -> Agreements:
        """For each vector in `mask`, how many of the query's main dimensions it agrees on."""
        weights = (query - _CENTRE_IGNORED * self._centre) * self._spread
        count = 2 ** (len(query).bit_length() - 2) - 1  # That is a quarter to a half of them.
        main = np.abs(weights).argsort()[-count:]
        below, above = main[weights[main] <= 0], main[weights[main] > 0]
        rows = self._words.values.T[np.concatenate([below, above])]
        np.invert(rows[: len(below)], out=rows[: len(below)])
        if mask is not None:
            return Agreements(_summed(rows), _packed(mask))
        full = np.full(self.settled // _WORD, ~np.uint64(0))
        inside = np.concatenate([full, _packed(np.ones(self._count % _WORD, bool))])
        return Agreements(_summed(rows), inside)


class Agreements:
    """A count for each vector, as binary digits, lowest first. Only those `inside` take part."""

    def __init__(self, digits: list[Array], inside: Array) -> None:
        self._digits, self._inside = digits, inside

    def highest(self, size: int) -> Array:
        """The `size` vectors with the highest counts, and all that tie with the last, in order."""
        # This is a radix select: each digit splits the vectors that are still tied.
        chosen, tied = np.zeros_like(self._inside), self._inside
        for digit in reversed(self._digits):
            higher = tied & digit
            if (count := int(np.bitwise_count(higher).sum(dtype=np.uint32))) >= size:
                tied = higher
            else:
                chosen |= higher
                size, tied = size - count, tied ^ higher
        flags = (chosen | tied).view(np.uint8)
        filled = (flags != 0).nonzero()[0]  # Few bytes have a bit set, so only those are unpacked.
        places = np.unpackbits(flags.take(filled)).view(bool).nonzero()[0]
        return np.asarray(filled.take(places >> 3) << 3 | places & 7)


def _packed(flags: Array) -> Array:
    """The flags along the last axis as 64-bit words."""
    count = flags.shape[-1]
    packed = np.zeros((*flags.shape[:-1], (count + -count % _WORD) // 8), np.uint8)
    packed[..., : (count + 7) // 8] = np.packbits(flags, axis=-1)
    return packed.view(np.uint64)


def _summed(rows: Array) -> list[Array]:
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
            carry ^= second  # This is now the sum,
            first ^= carry  # and this the carry.
            sums.append(carry)
            carry = first
        digits = [*sums, carry]
    return [digit[0] for digit in digits]
