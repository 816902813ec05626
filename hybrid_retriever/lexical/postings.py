"""The inverted index: postings as sorted arrays, in segments, so that a small write is cheap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import accumulate, chain, compress, count, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import BATCH, Array, hash_texts, run_starts
from hybrid_retriever.text.terms import STOP

# A posting is a row, with three 16-bit numbers: the term's count, its marks and its blocks.
# The top mark says that the term is among the text's first. The other fifteen are a Bloom filter
# of the terms that follow it, which finds adjacent words without storing positions.
LEAD_MARK = 1 << 15
_FOLLOWER_MARKS = 15
# A text is cut into blocks of about a sentence, and a term has a bit for each block that it is in.
# After the last bit they start again, so in a long text words can seem nearer than they are.
BLOCKS, _BLOCK_TERMS = 16, 16
ROW_BITS = 32
_NO_ROWS, _NO_DETAILS = np.zeros(0, np.uint32), np.zeros((3, 0), np.uint16)
_LAST_HASH = np.array([np.iinfo(np.uint64).max], np.uint64)
# The lengths of the terms in which a fragment is searched for.
_SHORTEST, _LONGEST = 5, 256
# This is far more terms than contain any fragment of four letters in a real corpus.
MOST_FOUND = 10_000


def _follower_marks(hashes: Array) -> Array:
    """The Bloom filter's bit for each of these terms."""
    return np.asarray(1 << hashes % _FOLLOWER_MARKS)


@dataclass(frozen=True)
class Segment:
    """The postings of a run of rows, ordered by term, then row. It never changes."""

    terms: Array
    """Sorted 64-bit hashes, ended by the largest, so that a search always lands on an entry."""
    offsets: Array
    """Where each term's postings start, and then where the last ones end."""
    rows: Array
    details: Array
    """The postings' counts, marks and blocks."""

    @classmethod
    def of(cls, terms: Array, sizes: Array, rows: Array, details: Array) -> Segment:
        """Make a segment of the terms that have postings. `sizes` says how many each has."""
        held = sizes.nonzero()[0]
        offsets = np.concatenate([[0], sizes[held], [0]]).cumsum(dtype=np.uint32)
        return cls(np.concatenate([terms[held], _LAST_HASH]), offsets, rows, details)

    def spans(self, hashes: Array) -> tuple[Array, Array]:
        """Where each term's postings start and end."""
        at = self.terms.searchsorted(hashes)
        return self.offsets.take(at), self.offsets.take(at + (self.terms.take(at) == hashes))

    def merged(self, newer: Segment) -> Segment:
        """One segment with the postings of both. `newer` has the later rows."""
        terms = np.sort(np.concatenate([self.terms, newer.terms]), kind="stable")
        terms = terms[run_starts(terms)]
        sizes = np.stack([end - start for start, end in (self.spans(terms), newer.spans(terms))], 1)
        is_older = np.tile([True, False], len(terms)).repeat(sizes.ravel())
        is_newer, details = ~is_older, np.empty((3, len(is_older)), np.uint16)
        rows = np.empty(len(is_older), np.uint32)
        columns = [rows, *details], [self.rows, *self.details], [newer.rows, *newer.details]
        for both, first, second in zip(*columns, strict=True):
            both[is_older], both[is_newer] = first, second
        return Segment.of(terms, sizes.sum(axis=1, dtype=np.int64), rows, details)

    def compacted(self, alive: Array) -> Segment:
        """The postings of the living rows, renumbered."""
        kept = alive[self.rows]
        ends = np.concatenate([[False], kept]).cumsum(dtype=np.uint32)[self.offsets]
        rows = (alive.cumsum(dtype=np.uint32) - 1)[self.rows[kept]]
        return Segment.of(self.terms, np.diff(ends), rows, self.details.compress(kept, axis=1))


class Gathered(NamedTuple):
    """The postings of some terms, ordered by term, then row."""

    rows: Array
    term_freqs: Array
    marks: Array
    blocks: Array
    doc_freqs: list[int]
    """How many postings each term has."""
    hashes: Array
    keys: Array
    """For each posting, its row, with the number of its term above `ROW_BITS`. They ascend."""

    def locate(self, rows: Array, terms: Array) -> tuple[Array, Array]:
        """For each row and each term's number: where its posting is, and whether it has one."""
        wanted = rows[:, None] + (terms << ROW_BITS)
        at = self.keys[:-1].searchsorted(wanted)
        return at, self.keys.take(at) == wanted

    def adjacent(self, followers: Mapping[int, int]) -> Array:
        """The postings whose term is followed by its follower. Terms are given by number."""
        marks, steps = [0] * len(self.hashes), [0] * len(self.hashes)
        bits = _follower_marks(self.hashes).tolist()
        for at, after in followers.items():
            marks[at], steps[at] = bits[after], (after - at) << ROW_BITS
        marked = ((self.marks & self.spread(marks, np.uint16)) > 0).nonzero()[0]
        # A mark can be another word's, so the follower has to be in the document too.
        keys, wanted = self.keys, self.keys.take(marked)
        wanted += np.array(steps).take(wanted >> ROW_BITS)
        return np.asarray(marked[keys.take(keys.searchsorted(wanted), mode="clip") == wanted])

    def spread(self, by_term: Sequence[float], dtype: DTypeLike) -> Array:
        """One value for each term, repeated for each of its postings."""
        return np.array(by_term, dtype).repeat(self.doc_freqs)


class Postings:
    """The inverted index of a list of documents, which are numbered as rows."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.vocabulary = Vocabulary()

    def add(self, documents: Sequence[Sequence[str]], first_row: int = 0) -> Array:
        """Append documents, given as terms, and return their lengths."""
        lengths = [np.zeros(0, np.int64)]
        for start in range(0, len(documents), BATCH):
            segment, added, terms = _index(documents[start : start + BATCH], first_row + start)
            self.vocabulary.extend(
                compress(terms, (self.doc_freqs(hash_texts(terms)) == 0).tolist())
            )
            self._append(segment)
            lengths.append(added)
        return np.concatenate(lengths)

    def _append(self, segment: Segment) -> None:
        # Sizes fall off geometrically, so there are few segments, and a row is merged rarely.
        segments = self.segments
        while segments and len(segments[-1].rows) <= 4 * len(segment.rows):
            segment, segments = segments[-1].merged(segment), segments[:-1]
        self.segments = [*segments, segment]

    def gather(self, hashes: Array, mask: Array | None) -> Gathered:
        """The postings of these terms in the rows that `mask` lets through."""
        row_parts, detail_parts, doc_freqs = [_NO_ROWS], [_NO_DETAILS], [0] * len(hashes)
        spans = [[side.tolist() for side in segment.spans(hashes)] for segment in self.segments]
        for term in range(len(hashes)):
            for segment, (starts, ends) in zip(self.segments, spans, strict=True):
                if (start := starts[term]) < (end := ends[term]):
                    row_parts.append(segment.rows[start:end])
                    detail_parts.append(segment.details[:, start:end])
                    doc_freqs[term] += end - start
        rows, details = np.concatenate(row_parts, dtype=np.int64), np.concatenate(detail_parts, 1)
        if mask is not None:
            kept = mask.take(rows).nonzero()[0]
            rows, details = rows.take(kept), details.take(kept, axis=1)
            ends = kept.searchsorted(list(accumulate(doc_freqs))).tolist()
            doc_freqs = [end - start for start, end in pairwise([0, *ends])]
        keys = np.arange(0, len(hashes) << ROW_BITS, 1 << ROW_BITS).repeat(doc_freqs)
        keys += rows
        return Gathered(rows, details[0], details[1], details[2], doc_freqs, hashes, keys)

    def doc_freqs(self, hashes: Array) -> Array:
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
            compact._append(segment.compacted(alive))
        terms = self.vocabulary.terms()
        compact.vocabulary.extend(compress(terms, compact.doc_freqs(hash_texts(terms)).tolist()))
        return compact

    def to_arrays(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {"segments": np.array([len(self.segments)])}
        arrays["vocabulary"] = np.frombuffer(bytes(self.vocabulary.lines), np.uint8)
        for number, segment in enumerate(self.segments):
            arrays |= {f"{name}_{number}": array for name, array in vars(segment).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Postings:
        loaded = cls()
        loaded.vocabulary = Vocabulary(arrays["vocabulary"].tobytes())
        for number in range(arrays["segments"].item()):
            parts = (arrays[f"{field.name}_{number}"] for field in fields(Segment))
            loaded.segments.append(Segment(*parts))
        return loaded


def _index(documents: Sequence[Sequence[str]], first_row: int) -> tuple[Segment, Array, list[str]]:
    """Invert a batch of documents. Return its segment, their lengths and their distinct terms."""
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
        marks[before] = _follower_marks(hashes)[terms[after]] * (rows[before] == rows[after])
    lengths = np.bincount(rows[content], minlength=len(documents))
    position = np.arange(len(content)) - (lengths.cumsum() - lengths)[rows[content]]
    marks[content[position < constants.LEAD_TERMS]] |= LEAD_MARK
    blocks = np.zeros(len(terms), np.uint16)
    blocks[content] = 1 << (position // _BLOCK_TERMS % BLOCKS)

    distinct, ranks = np.unique(hashes, return_inverse=True)
    keys = ranks[terms] << ROW_BITS | rows
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    first = order[starts]
    counts = np.minimum(np.diff(starts, append=len(keys)), np.iinfo(np.uint16).max)
    bits = [
        np.bitwise_or.reduceat(of[order], starts) if len(keys) else of for of in (marks, blocks)
    ]
    sizes, details = np.bincount(keys[first] >> ROW_BITS), np.array([counts, *bits], np.uint16)
    segment = Segment.of(distinct, sizes, (rows[first] + first_row).astype(np.uint32), details)
    return segment, lengths, list(numbering)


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
