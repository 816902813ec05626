"""What a reader yields: parts of a file, each a run of blocks that know their place."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

_LONGEST_HEADING, _LONGEST_HEADER = 200, 400
_PARAGRAPH = re.compile(r"(?m)^[^\S\n]*+\S.*(?:\n[^\S\n]*+\S.*)*+")
_INDENTED = re.compile(r"\n\n[ \t]+\S")
_LIST_OR_CODE = re.compile(r"\s|[-*•] |\d+[.)] ")

type Place = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Block:
    """A paragraph, a heading, a table's row, a statement or the like.

    It is cut only if it fills a chunk.
    """

    text: str
    place: Place
    """Where it starts: `line`, and the page, slide or cell that the line is counted in."""
    heading: tuple[int, str] | None = None
    """The level and title of the section that it opens."""
    scope: tuple[str, ...] = ()
    """The class and function that it lies in."""
    header: str = ""
    """What a chunk that starts in this block must start with, such as a table's first row."""
    gap: str = "\n\n"
    """What separates it from the block before."""
    depth: int = 0
    """A block and the deeper ones after it share a chunk if they fit in one."""
    leads: bool = False
    """Whether it must not end a chunk, as a term must not be cut from its definition."""
    flat: bool = False
    """Whether all of it has the one place, as a record's field has."""
    markdown: bool = False

    def place_at(self, offset: int) -> Place:
        """The place of one of its characters."""
        lines = 0 if self.flat else self.text.count("\n", 0, offset)
        return {**self.place, "line": self.place["line"] + lines}


@dataclass(frozen=True, slots=True)
class Part:
    """A document, a record, a slide or a message. No chunk spans two."""

    blocks: Iterable[Block]
    metadata: Mapping[str, Any] = field(default_factory=dict)


def heading(title: str, level: int, place: Place, text: str | None = None) -> Block:
    """`text` is the heading as the file spells it."""
    title = " ".join(title.split())
    return Block(title if text is None else text, place, (level, shorten(title)), leads=True)


def paragraph(text: str, place: Place, **options: Any) -> Block:
    """Prose. If it ends in a colon, it leads into what follows."""
    return Block(text, place, leads=text.rstrip().endswith((":", "：")), **options)


def paragraphs(text: str, line: int = 1) -> Iterator[Block]:
    """The paragraphs of plain text that starts on `line`."""
    done = 0
    for match in _PARAGRAPH.finditer(text):
        gap, body = text[done : match.start()], match[0].rstrip()
        line += gap.count("\n")
        depth = int(bool(_LIST_OR_CODE.match(body)))
        block = paragraph(body, {"line": line}, gap=gap if done else "\n\n", depth=depth)
        is_term = not depth and "\n" not in body and _INDENTED.match(text, match.end())
        yield replace(block, leads=True) if is_term else block
        line, done = line + body.count("\n"), match.start() + len(body)


def table(rows: Sequence[tuple[str, Place]]) -> Iterator[Block]:
    """The first row is the header."""
    for header, place in rows[:1]:
        yield Block(header, place, depth=1, leads=len(rows) > 1)
        repeated = shorten(header, _LONGEST_HEADER)
        for text, place in rows[1:]:
            yield Block(text, place, header=repeated, gap="\n", depth=2)


def table_row(cells: Iterable[str]) -> str:
    """A row as Markdown spells it."""
    return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"


def numbered(blocks: Iterable[Block], within: Place) -> Iterator[Block]:
    """For a file with no lines of its own, where each paragraph and row counts as one."""
    line = 1
    for block in blocks:
        if block.text.strip():
            yield replace(block, place={**within, "line": line})
            line += block.text.count("\n") + 1


def shorten(text: str, size: int = _LONGEST_HEADING) -> str:
    """Cut between words if it is longer than `size`, and marked as cut."""
    if len(text) <= size:
        return text
    return "".join(textwrap.wrap(text[: size + 1], size - 2)[:1]) + " …"
