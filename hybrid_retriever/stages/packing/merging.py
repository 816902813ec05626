"""Reads the best hit's neighbours, and merges chunks that follow each other into one text."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from hybrid_retriever.stages.base import Corpus
from hybrid_retriever.stages.packing.chunks import Chunk
from hybrid_retriever.types.results import Hit

# The previous chunk may start _REACH characters back. A shorter overlap than _LEAST_OVERLAP
# characters could be an accident.
_REACH, _LEAST_OVERLAP = 1200, 24
# A line this long may be a piece of a paragraph, whose other pieces have the same line number.
_LONG_LINE = 200
_TABLE_HEADER = re.compile(r"\|.*\n(?:[-|: ]+\n)?")
_START = attrgetter("start")


class Joint(NamedTuple):
    """How a chunk attaches to the previous one."""

    gap: str
    """The white space to put between the two."""
    overlap: int = 0
    """How many of the chunk's first characters repeat the end of the previous one."""
    header: int = 0
    """How many of the chunk's first characters repeat a table's header."""


class Member(NamedTuple):
    """A chunk within a merged text."""

    chunk: Chunk
    start: int
    """Where the text that the chunk adds begins in the merged text."""
    joint: Joint

    def chunk_offset(self, offset: int) -> int:
        """Converts an offset in the merged text to one in the chunk."""
        return offset - self.start + self.joint.overlap + self.joint.header


@dataclass(eq=False)
class MergedText:
    """The unbroken text of one or more adjacent chunks."""

    text: str = ""
    members: list[Member] = field(default_factory=list)

    def append(self, chunk: Chunk, joint: Joint) -> None:
        """Adds the text of the next chunk, less what it repeats."""
        self.members.append(Member(chunk, len(self.text) + len(joint.gap), joint))
        self.text += joint.gap + chunk.text[joint.overlap + joint.header :]

    def members_in(self, start: int, end: int) -> list[Member]:
        """Returns the chunks that a span of the merged text comes from."""
        if len(self.members) == 1:
            return self.members
        first = bisect_right(self.members, start, key=_START)
        last = bisect_right(self.members, end - 1, first, key=_START)
        return self.members[first - 1 : last]


def merge(chunks: Sequence[Chunk], corpus: Corpus) -> list[MergedText]:
    """Merges the chunks, which are given best first, and the neighbours of the best one.

    Only that one's neighbours are read: each read costs time, and a lower hit seldom earns more
    room than its own text.
    """
    where = _neighbour_filter(chunks[0])
    found = corpus.neighbours(where) if where else []
    near = [Hit(d.id, d.text, d.metadata, node=d.node) for d in found]
    known, read = {chunk.hit.id for chunk in chunks}, {hit.id for hit in near}
    keys: list[object] = []  # Metadata cannot be hashed, so groups are found by position.
    groups: list[list[Chunk]] = []
    for chunk in [*chunks, *(Chunk(hit) for hit in near if hit.id not in known)]:
        if (key := chunk.merge_key()) and key in keys:
            groups[keys.index(key)].append(chunk)
        elif chunk.rank is not None:
            keys.append(key)
            groups.append([chunk])
    return [merged for group in groups for merged in _merge_group(group, read)]


def _neighbour_filter(chunk: Chunk) -> dict[str, Any] | None:
    """Returns a filter for the chunks on either side, if metadata can name them."""
    metadata, length = chunk.hit.metadata, len(chunk.text)
    if not (isinstance(source := metadata.get("source"), str) and chunk.merge_key()):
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


def _merge_group(group: list[Chunk], read: set[str]) -> Iterator[MergedText]:
    """Merges each run of adjacent chunks that holds a hit, with one neighbour on each side."""
    if len(group) == 1:  # Most hits have no other from their section, and this is quicker.
        yield MergedText(group[0].text, [Member(group[0], 0, Joint(""))])
        return
    ordered = _in_order(group)
    runs = [[(ordered[0], Joint(""))]]
    for before, chunk in pairwise(ordered):
        if joint := _joint(before, chunk, group, {before.hit.id, chunk.hit.id} <= read):
            runs[-1].append((chunk, joint))
        else:
            runs.append([(chunk, Joint(""))])
    for run in runs:
        if hits := [at for at, (chunk, _) in enumerate(run) if chunk.rank is not None]:
            merged = MergedText()
            for chunk, joint in run[max(hits[0] - 1, 0) : hits[-1] + 2]:
                merged.append(chunk, joint if merged.members else Joint(""))
            yield merged


def _in_order(group: list[Chunk]) -> list[Chunk]:
    """Sorts chunks by position. Without positions, one follows the chunk whose end it repeats."""
    if all((c.offset, c.number, c.line) != (None, None, None) for c in group):
        return sorted(group, key=lambda c: (c.offset or 0, c.number or 0, c.line or 0, c.last_line))
    chains: list[list[Chunk]] = []
    for chunk in group:
        before = next((c for c in chains if _overlap(c[-1].text, chunk.text)), [])
        after = next((c for c in chains if c is not before and _overlap(chunk.text, c[0].text)), [])
        chains = [c for c in chains if c is not before and c is not after]
        chains.append([*before, chunk, *after])
    return [chunk for chain in chains for chunk in chain]


def _joint(before: Chunk, after: Chunk, group: Sequence[Chunk], are_read: bool) -> Joint | None:
    """Returns how `after` attaches to `before`, or None unless it is known to come next.

    `are_read` says that both came from the read of neighbours, so no unseen chunk lies between
    them.
    """
    if before.offset is not None and after.offset is not None:
        gap = after.offset - before.offset - len(before.text)
        if gap < 0:
            return Joint("", -gap) if before.text.endswith(after.text[:-gap]) else None
        return Joint(["", " ", "\n\n"][gap]) if gap <= 2 else None
    if before.number is not None and after.number is not None:
        if after.number != before.number + 1:
            return None
        overlap = _overlap(before.text, after.text)
        return Joint("" if overlap else "\n", overlap)
    if before.line is None or after.line is None:
        overlap = _overlap(before.text, after.text)
        return Joint("", overlap) if overlap else None
    return _joint_by_lines(before, after, group, are_read)


def _joint_by_lines(
    before: Chunk, after: Chunk, group: Sequence[Chunk], are_read: bool
) -> Joint | None:
    """Returns how two chunks join, judging by their line numbers, or None if they do not."""
    assert before.line is not None and after.line is not None
    step, lines = after.line - before.last_line, before.text.split("\n")
    # Chunks from a user's splitter may overlap.
    if step <= 0 and (overlap := _overlap(before.text, after.text)):
        return Joint("", overlap)
    header = _TABLE_HEADER.match(after.text) if lines[-1].startswith("|") else None
    if header and header[0] in before.text and step <= 1:
        return Joint("\n", header=header.end())
    if not are_read and max(len(lines[-1]), len(after.text.partition("\n")[0])) > _LONG_LINE:
        return None
    # Nothing records the order of pieces that lie within one line.
    inside = [
        c for c in group if c.line == c.last_line and c.line in (before.last_line, after.line)
    ]
    if len({c.line for c in inside}) < len(inside):
        return None
    # In a converted format, line numbers do not count blank lines.
    if before.layout != "lines":
        return Joint("\n\n") if after.line == before.line + sum(map(bool, lines)) else None
    return Joint("\n" * step or " ") if (0 if are_read else 1) <= step <= 2 else None


def _overlap(before: str, after: str) -> int:
    """Returns the length of the longest end of `before` that starts `after`, or else 0."""
    opening = after[:_LEAST_OVERLAP]
    at = before.find(opening, max(len(before) - len(after) + 1, 1))
    while at >= 0 and not after.startswith(before[at:]):
        at = before.find(opening, at + 1)
    return len(before) - at if at >= 0 else 0
