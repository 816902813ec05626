"""Finds the hits' neighbours, and joins chunks that follow each other into stretches of text."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from hybrid_retriever.stages.base import Corpus
from hybrid_retriever.stages.packing.chunks import Chunk
from hybrid_retriever.types.results import Hit

# In characters: how far back the chunk before may start, and the least overlap that is no accident.
_REACH, _LEAST_OVERLAP = 1200, 24
# A line this long may be a piece of a paragraph, whose other pieces have the same line number.
_LONG_LINE = 200
_TABLE_HEADER = re.compile(r"\|.*\n(?:[-|: ]+\n)?")


class Seam(NamedTuple):
    """How a chunk goes on from the one before."""

    gap: str
    overlap: int = 0
    """How many of its first characters end the chunk before."""
    header: int = 0
    """How many of them repeat a table's header."""


class Member(NamedTuple):
    """A chunk in a stretch."""

    chunk: Chunk
    start: int
    """Where the text that it adds begins in the stretch."""
    seam: Seam

    def own(self, offset: int) -> int:
        """An offset in the stretch, as one in the chunk."""
        return offset - self.start + self.seam.overlap + self.seam.header


@dataclass(eq=False)
class Stretch:
    """Unbroken text from one source."""

    text: str = ""
    members: list[Member] = field(default_factory=list)

    def append(self, chunk: Chunk, seam: Seam) -> None:
        self.members.append(Member(chunk, len(self.text) + len(seam.gap), seam))
        self.text += seam.gap + chunk.text[seam.overlap + seam.header :]

    def members_in(self, start: int, end: int) -> list[Member]:
        """Those whose text lies in a span."""
        if len(self.members) == 1:
            return self.members
        first, last = (
            bisect_right(self.members, at, key=lambda member: member.start)
            for at in (start, end - 1)
        )
        return self.members[first - 1 : last]


def stretches(chunks: Sequence[Chunk], corpus: Corpus) -> list[Stretch]:
    """Every one of these chunks is in one, and so are the neighbours of the best.

    Neighbours cost reads, and a lower hit seldom earns more room than its own text.
    """
    near = _nearby(chunks[0], corpus)
    known, read = {chunk.hit.id for chunk in chunks}, {hit.id for hit in near}
    families: list[list[Chunk]] = []
    for chunk in [*chunks, *(Chunk(hit) for hit in near if hit.id not in known)]:
        own = chunk.family and next((f for f in families if f[0].family == chunk.family), None)
        if own:
            own.append(chunk)
        elif chunk.rank is not None:
            families.append([chunk])
    return [stretch for family in families for stretch in _joined(family, read)]


def _nearby(chunk: Chunk, corpus: Corpus) -> list[Hit]:
    found = corpus.neighbours(where) if chunk.family and (where := _around(chunk)) else []
    return [Hit(d.id, d.text, d.metadata, node=d.node) for d in found]


def _around(chunk: Chunk) -> dict[str, Any] | None:
    """A filter for the chunks on either side, if metadata can name them."""
    metadata, length = chunk.hit.metadata, len(chunk.text)
    if not isinstance(source := metadata.get("source"), str):
        return None
    if chunk.is_from_files and chunk.line is not None:
        lines = chunk.text.count("\n") + 1
        key, before, after = "line", max(_REACH * lines // length, 2), lines + 2
    elif chunk.offset is not None and "start_index" in metadata:
        key, before, after = "start_index", max(_REACH, length), length + 4
    elif chunk.number is not None:
        key, before, after = chunk.number_key, 1, 1
    else:
        return None
    where = {"source": source, key: {"$gte": metadata[key] - before, "$lte": metadata[key] + after}}
    return where | ({"page": metadata["page"]} if type(metadata.get("page")) is int else {})


def _joined(family: list[Chunk], read: set[str]) -> Iterator[Stretch]:
    ordered = _in_order(family)
    runs = [[(ordered[0], Seam(""))]]
    for before, chunk in pairwise(ordered):
        if seam := _seam(before, chunk, family, {before.hit.id, chunk.hit.id} <= read):
            runs[-1].append((chunk, seam))
        else:
            runs.append([(chunk, Seam(""))])
    for run in runs:
        if hits := [at for at, (chunk, _) in enumerate(run) if chunk.rank is not None]:
            stretch = Stretch()
            for chunk, seam in run[max(hits[0] - 1, 0) : hits[-1] + 2]:
                stretch.append(chunk, seam if stretch.members else Seam(""))
            yield stretch


def _in_order(family: list[Chunk]) -> list[Chunk]:
    """By position. Without one, a chunk follows the one whose end it repeats."""
    if all((c.offset, c.number, c.line) != (None, None, None) for c in family):
        return sorted(family, key=lambda c: (c.offset or 0, c.number or 0, c.line or 0, _last(c)))
    chains: list[list[Chunk]] = []
    for chunk in family:
        before = next((c for c in chains if _overlap(c[-1].text, chunk.text)), [])
        after = next((c for c in chains if c is not before and _overlap(chunk.text, c[0].text)), [])
        chains = [c for c in chains if c is not before and c is not after]
        chains.append([*before, chunk, *after])
    return [chunk for chain in chains for chunk in chain]


def _last(chunk: Chunk) -> int:
    return (chunk.line or 0) + chunk.text.count("\n")


def _seam(before: Chunk, after: Chunk, family: Sequence[Chunk], are_read: bool) -> Seam | None:
    """None unless `after` is known to come next. If they `are_read`, so is all between them."""
    if before.offset is not None and after.offset is not None:
        gap = after.offset - before.offset - len(before.text)
        if gap < 0:
            return Seam("", -gap) if before.text.endswith(after.text[:-gap]) else None
        return Seam(["", " ", "\n\n"][gap]) if gap <= 2 else None
    if before.number is not None and after.number is not None:
        if after.number != before.number + 1:
            return None
        overlap = _overlap(before.text, after.text)
        return Seam("" if overlap else "\n", overlap)
    if before.line is None or after.line is None:
        overlap = _overlap(before.text, after.text)
        return Seam("", overlap) if overlap else None
    return _seam_of_lines(before, after, family, are_read)


def _seam_of_lines(
    before: Chunk, after: Chunk, family: Sequence[Chunk], are_read: bool
) -> Seam | None:
    assert before.line is not None and after.line is not None
    step, lines = after.line - _last(before), before.text.split("\n")
    if step <= 0 and (overlap := _overlap(before.text, after.text)):  # a user's splitter
        return Seam("", overlap)
    header = _TABLE_HEADER.match(after.text) if lines[-1].startswith("|") else None
    if header and header[0] in before.text and step <= 1:
        return Seam("\n", header=header.end())
    if not are_read and max(len(lines[-1]), len(after.text.partition("\n")[0])) > _LONG_LINE:
        return None
    # Nothing records the order of pieces that lie within one line.
    inside = [c for c in family if c.line == _last(c) and c.line in (_last(before), after.line)]
    if len({c.line for c in inside}) < len(inside):
        return None
    if before.layout != "lines":  # such a file's blank lines are not counted
        return Seam("\n\n") if after.line == before.line + sum(map(bool, lines)) else None
    return Seam("\n" * step or " ") if (0 if are_read else 1) <= step <= 2 else None


def _overlap(before: str, after: str) -> int:
    """The length of the longest end of one text that starts the other, or else 0."""
    opening = after[:_LEAST_OVERLAP]
    at = before.find(opening, max(len(before) - len(after) + 1, 1))
    while at >= 0 and not after.startswith(before[at:]):
        at = before.find(opening, at + 1)
    return len(before) - at if at >= 0 else 0
