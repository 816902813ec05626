"""The format-neutral output of a reader: parts of a file, each a sequence of text blocks."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase
from typing import Any

_LONGEST_HEADING, _LONGEST_HEADER = 200, 400
_PARAGRAPH = re.compile(r"(?m)^[^\S\n]*+\S.*(?:\n[^\S\n]*+\S.*)*+")
_INDENTED = re.compile(r"\n\n[ \t]+\S")
_LIST_OR_CODE = re.compile(r"\s|[-*•] |\d+[.)] ")
_ROMAN_DIGITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
STRUCK = "~~"
"""Markdown's mark around text that is struck out. Without it, an old price joins the new one."""

type Place = dict[str, Any]


# A frozen class is slow to construct, and source code has a block for each statement.
@dataclass(slots=True)
class Block:
    """A paragraph, heading, table row or statement. It is cut only if it exceeds a chunk."""

    text: str
    place: Place
    """Where the block starts: its `line`, and the page, slide or cell that the line is in."""
    heading: tuple[int, str] | None = None
    """For a heading, the level and title of the section that it opens."""
    scope: tuple[str, ...] = ()
    """In source code, the names of the enclosing class and function."""
    header: str = ""
    """The line to repeat first if a chunk starts in this block, such as a table's header row."""
    gap: str = "\n\n"
    """The white space between the previous block and this one."""
    depth: int = 0
    """The nesting level. A block shares a chunk with the deeper ones after it, if they fit."""
    leads: bool = False
    """Whether the block must stay with the next one, as a term stays with its definition."""
    flat: bool = False
    """Whether every line of the block is cited by the same place, as a record's field is."""
    markdown: bool = False
    """Whether the text is Markdown, so that a long block is cut at Markdown's boundaries."""

    def place_at(self, offset: int) -> Place:
        """Returns the place of the character at `offset` in the text."""
        lines = 0 if self.flat else self.text.count("\n", 0, offset)
        return {**self.place, "line": self.place["line"] + lines}


@dataclass(frozen=True, slots=True)
class Part:
    """A document, a record, a slide or a message. No chunk spans two."""

    blocks: Iterable[Block]
    metadata: Mapping[str, Any] = field(default_factory=dict)


def heading(title: str, level: int, place: Place, text: str | None = None) -> Block:
    """Makes a heading block. `text` is the heading with its markup, if it has any."""
    title = " ".join(title.split())
    return Block(title if text is None else text, place, (level, shorten(title)), leads=True)


def paragraph(text: str, place: Place, **options: Any) -> Block:
    """Makes a block of prose. One that ends in a colon stays with the next block."""
    return Block(text, place, leads=text.rstrip().endswith((":", "：")), **options)


def paragraphs(text: str, line: int = 1) -> Iterator[Block]:
    """Splits plain text into paragraph blocks. `line` is the number of its first line."""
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
    """Makes a block for each row. The first row is the header, which later chunks repeat."""
    for header, place in rows[:1]:
        yield Block(header, place, depth=1, leads=len(rows) > 1)
        repeated = shorten(header, _LONGEST_HEADER)
        for text, place in rows[1:]:
            yield Block(text, place, header=repeated, gap="\n", depth=2)


def table_row(cells: Iterable[str]) -> str:
    """Formats cells as a row of a Markdown table."""
    return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"


def list_marker(number: int, style: str) -> str:
    """Formats an item's number, as others refer to it. `style` is how 1 looks: 1, a, A, i or I."""
    text = str(number)
    if style.lower() == "a" and 0 < number <= 26:
        text = ascii_lowercase[number - 1]
    elif style.lower() == "i" and 0 < number < 40:
        text = "x" * (number // 10) + _ROMAN_DIGITS[number % 10]
    return f"{text.upper() if style.isupper() else text}."


def numbered(blocks: Iterable[Block], within: Place) -> Iterator[Block]:
    """Gives consecutive line numbers to the blocks of a format that has no lines of its own."""
    line = 1
    for block in blocks:
        if block.text.strip():
            yield replace(block, place={**within, "line": line})
            line += block.text.count("\n") + 1


def shorten(text: str, size: int = _LONGEST_HEADING) -> str:
    """Cuts a text that is longer than `size` between words, and ends it with an ellipsis."""
    if len(text) <= size:
        return text
    return "".join(textwrap.wrap(text[: size + 1], size - 2)[:1]) + " …"
