"""The inverted index: postings as sorted arrays, in segments, so that a small write is cheap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, compress, count, pairwise
from typing import Any, NamedTuple

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import Array, hash_texts, run_starts
from hybrid_retriever.text.terms import STOP

# A posting is four 16-bit numbers: its row within the segment, its count, its marks and its blocks.
SEGMENT_ROWS = 1 << 16
# The top mark says that the term is among the text's first. The other fifteen are a Bloom filter
# of the terms that follow it, which finds adjacent words without storing positions.
LEAD_MARK = 1 << 15
_FOLLOWER_MARKS = 15
# A text is cut into blocks of about a sentence, and a term has a bit for each block that it is in.
# After the last bit they start again, so in a long text words can seem nearer than they are.
BLOCKS, _BLOCK_TERMS = 16, 16
ROW_BITS = 32
_NO_POSTINGS = np.zeros((4, 0), np.uint16)
_LAST_HASH = np.array([np.iinfo(np.uint64).max], np.uint64)
# The lengths of the terms in which a fragment is searched for.
_SHORTEST, _LONGEST = 5, 256
# This is far more terms than contain any fragment of four letters in a real corpus.
MOST_FOUND = 10_000


def follower_mark(term_hash: Any) -> Any:
    """The Bloom filter's bit for a term's hash, or for each of an array of them."""
    return 1 << (term_hash % _FOLLOWER_MARKS)


class Segment(NamedTuple):
    """The postings of a run of rows. It never changes, but may be merged with its neighbour."""

    first_row: int
    rows: int
    terms: Array
    """Sorted 64-bit hashes, ended by the largest, so that a search always lands on an entry."""
    offsets: Array
    postings: Array

    @classmethod
    def of(cls, first_row: int, rows: int, hashes: Array, postings: Array) -> Segment:
        """A segment of postings, one for each hash. Their rows must ascend within each term."""
        order = np.argsort(hashes, kind="stable")
        hashes = hashes[order]
        starts = run_starts(hashes)
        offsets = np.concatenate([starts, [len(hashes)] * 2]).astype(np.uint32)
        terms = np.concatenate([hashes[starts], _LAST_HASH])
        return cls(first_row, rows, terms, offsets, postings.take(order, axis=1))

    def hashes(self) -> Array:
        return np.repeat(self.terms, np.diff(self.offsets))

    def spans(self, hashes: Array) -> tuple[Array, Array]:
        """Where each term's postings start and end."""
        at = self.terms.searchsorted(hashes)
        return self.offsets.take(at), self.offsets.take(at + (self.terms.take(at) == hashes))


class Gathered(NamedTuple):
    """The postings of some terms, ordered by term, then row."""

    rows: Array
    counts: Array
    marks: Array
    blocks: Array
    frequencies: list[int]
    """How many postings each term has."""
    hashes: list[int]
    keys: Array
    """For each posting, its row, with the number of its term above `ROW_BITS`. They ascend."""

    def locate(self, rows: Array, terms: Array) -> tuple[Array, Array]:
        """For each row and each term's number: where its posting is, and whether it has one."""
        wanted = rows[:, None] + (terms << ROW_BITS)
        at = self.keys[:-1].searchsorted(wanted)
        return at, self.keys.take(at) == wanted

    def spread(self, by_term: Sequence[float], dtype: type = np.float64) -> Array:
        """One value for each term, repeated for each of its postings."""
        return np.array(by_term, dtype).repeat(self.frequencies)


class Postings:
    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.vocabulary = Vocabulary()

    @property
    def rows(self) -> int:
        return self.segments[-1].first_row + self.segments[-1].rows if self.segments else 0

    def add(self, documents: Sequence[Sequence[str]]) -> Array:
        """Append documents, given as terms, and return their lengths."""
        lengths = [np.zeros(0, np.int64)]
        for start in range(0, len(documents), 4096):
            segment, added, terms = _index(documents[start : start + 4096], self.rows)
            self.vocabulary.extend(compress(terms, (self.counts(hash_texts(terms)) == 0).tolist()))
            self._append(segment)
            lengths.append(added)
        return np.concatenate(lengths)

    def _append(self, segment: Segment) -> None:
        # Sizes fall off geometrically, so there are few segments, and a row is merged rarely.
        while self.segments and self.segments[-1].rows <= min(
            4 * segment.rows, SEGMENT_ROWS - segment.rows
        ):
            segment = _merge(self.segments.pop(), segment)
        self.segments.append(segment)

    def gather(self, hashes: Array, mask: Array | None) -> Gathered:
        """The postings of these terms in the rows that `mask` lets through."""
        parts, firsts, sizes, frequencies = [_NO_POSTINGS], [], [], [0] * len(hashes)
        spans = [[side.tolist() for side in segment.spans(hashes)] for segment in self.segments]
        for term in range(len(hashes)):
            for segment, (starts, ends) in zip(self.segments, spans, strict=True):
                if size := ends[term] - starts[term]:
                    parts.append(segment.postings[:, starts[term] : ends[term]])
                    firsts.append((term << ROW_BITS) + segment.first_row)
                    sizes.append(size)
                    frequencies[term] += size
        found = np.concatenate(parts, axis=1)
        keys = np.array(firsts, np.int64).repeat(sizes)
        keys += found[0]
        rows = keys & (1 << ROW_BITS) - 1
        if mask is not None:
            kept = mask.take(rows).nonzero()[0]
            keys, rows, found = keys.take(kept), rows.take(kept), found.take(kept, axis=1)
            ends = kept.searchsorted(list(accumulate(frequencies))).tolist()
            frequencies = [end - start for start, end in pairwise([0, *ends])]
        return Gathered(rows, found[1], found[2], found[3], frequencies, hashes.tolist(), keys)

    def counts(self, hashes: Array) -> Array:
        """How many rows, live or not, hold each of these terms."""
        counts = np.zeros(len(hashes), np.int64)
        for segment in self.segments:
            starts, ends = segment.spans(hashes)
            counts += ends - starts
        return counts

    def compacted(self, alive: Array) -> Postings:
        """The same postings without the dead rows, renumbered."""
        compact = Postings()
        for segment in self.segments:
            living = alive[segment.first_row : segment.first_row + segment.rows]
            kept = living[segment.postings[0]]
            postings = segment.postings[:, kept]
            postings[0] = (living.cumsum() - 1)[postings[0]]
            if rows := int(living.sum()):
                compact._append(Segment.of(compact.rows, rows, segment.hashes()[kept], postings))
        terms = self.vocabulary.terms()
        compact.vocabulary.extend(compress(terms, compact.counts(hash_texts(terms)).tolist()))
        return compact

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"segment_rows": np.array([segment.rows for segment in self.segments], np.int64)}
        arrays["vocabulary"] = np.frombuffer(bytes(self.vocabulary.lines), np.uint8)
        for number, segment in enumerate(self.segments):
            for name in ("terms", "offsets", "postings"):
                arrays[f"{name}_{number}"] = getattr(segment, name)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Postings:
        loaded = cls()
        loaded.vocabulary = Vocabulary(arrays["vocabulary"].tobytes())
        for number, rows in enumerate(arrays["segment_rows"].tolist()):
            parts = (arrays[f"{name}_{number}"] for name in ("terms", "offsets", "postings"))
            loaded.segments.append(Segment(loaded.rows, rows, *parts))
        return loaded


def _merge(older: Segment, newer: Segment) -> Segment:
    postings = np.concatenate([older.postings, newer.postings], axis=1)
    postings[0, older.postings.shape[1] :] += older.rows
    hashes = np.concatenate([older.hashes(), newer.hashes()])
    return Segment.of(older.first_row, older.rows + newer.rows, hashes, postings)


def _index(documents: Sequence[Sequence[str]], first_row: int) -> tuple[Segment, Array, list[str]]:
    numbering: defaultdict[str, int] = defaultdict(count().__next__)
    terms = np.fromiter(map(numbering.__getitem__, chain.from_iterable(documents)), np.int64)
    hashes = hash_texts(numbering)
    is_stop = np.array([term[:1] == STOP for term in numbering], bool)[terms]
    rows = np.repeat(np.arange(len(documents)), [len(document) for document in documents])

    marks = np.zeros(len(terms), np.uint16)
    content = np.flatnonzero(~is_stop)
    # A word is followed by the next word that is not a stop word; a stop word by its neighbour.
    stop_pairs = np.flatnonzero(is_stop[:-1] & is_stop[1:])
    for before, after in ((content[:-1], content[1:]), (stop_pairs, stop_pairs + 1)):
        marks[before] = follower_mark(hashes)[terms[after]] * (rows[before] == rows[after])
    lengths = np.bincount(rows[content], minlength=len(documents))
    position = np.arange(len(content)) - (lengths.cumsum() - lengths)[rows[content]]
    marks[content[position < constants.LEAD_TERMS]] |= LEAD_MARK
    blocks = np.zeros(len(terms), np.uint16)
    blocks[content] = 1 << (position // _BLOCK_TERMS % BLOCKS)

    keys = terms * SEGMENT_ROWS + rows
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    first = order[starts]
    counts = np.minimum(np.diff(starts, append=len(keys)), np.iinfo(np.uint16).max)
    bits = [
        np.bitwise_or.reduceat(of[order], starts) if len(keys) else of for of in (marks, blocks)
    ]
    postings = np.array([rows[first], counts, *bits], np.uint16)
    return (
        Segment.of(first_row, len(documents), hashes[terms[first]], postings),
        lengths,
        list(numbering),
    )


def is_searched_inside(term: str) -> bool:
    return _SHORTEST <= len(term) <= _LONGEST and term[0].isalnum() and term.isprintable()


class Vocabulary:
    """The longer terms as one text, in which a fragment is found at the speed of `find`."""

    def __init__(self, lines: bytes = b"\n") -> None:
        self.lines = bytearray(lines)

    def extend(self, new_terms: Iterable[str]) -> None:
        self.lines += "".join(f"{t}\n" for t in new_terms if is_searched_inside(t)).encode()

    def terms(self) -> list[str]:
        return self.lines.decode().split("\n")[1:-1]

    def containing(self, fragment: str) -> list[str]:
        lines, wanted, found, end = self.lines, fragment.encode(), list[str](), 0
        while len(found) < MOST_FOUND and (at := lines.find(wanted, end)) >= 0:
            end = lines.index(b"\n", at)
            found.append(lines[lines.rindex(b"\n", 0, at) + 1 : end].decode())
        return found
