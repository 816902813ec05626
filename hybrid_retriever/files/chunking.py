"""Packs a file's blocks into chunks that know their headings and their place."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from hybrid_retriever.files.kinds import HEADINGS
from hybrid_retriever.text.windows import split

# About 256 tokens, which the built-in models read whole.
CHUNK_CHARACTERS = 1000
_LONGEST_HEADING, _LONGEST_HEADER = 200, 400

type Place = dict[str, Any]


class Chunk(NamedTuple):
    text: str
    metadata: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Block:
    """A paragraph, a heading, a table's row or the like. It is cut only if it fills a chunk."""

    text: str
    place: Place
    """Where it starts: `line`, and the page, slide or cell that the line is counted in."""
    heading: tuple[int, str] | None = None
    """The level and title of the section that it opens."""
    header: str = ""
    """What a chunk that starts in this block must start with."""
    gap: str = "\n\n"
    """What separates it from the block before."""
    leads: bool = False
    """Whether it belongs with the next block, as a table's header does."""
    flat: bool = False
    """Whether all of it has the one place, as a record's field has."""
    markdown: bool = False


def heading(title: str, level: int, place: Place, text: str | None = None) -> Block:
    """`text` is the heading as the file spells it."""
    title = " ".join(title.split())
    return Block(title if text is None else text, place, (level, _cut(title, _LONGEST_HEADING)))


def table(rows: Sequence[tuple[str, Place]]) -> Iterator[Block]:
    """The first row is the header."""
    for header, place in rows[:1]:
        yield Block(header, place, leads=True)
        repeated = _cut(header, _LONGEST_HEADER)
        yield from (Block(text, place, header=repeated, gap="\n") for text, place in rows[1:])


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"


def _cut(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    return textwrap.wrap(text[: size + 1], size - 2)[0] + " …"


def chunks(blocks: Iterable[Block], metadata: dict[str, Any] | None = None) -> Iterator[Chunk]:
    """No chunk spans two sections, or two pages."""
    for trail, section in _sections(blocks):
        for text, place in _packed(section):
            yield Chunk(text, {**(metadata or {}), **({HEADINGS: trail} if trail else {}), **place})


def _sections(blocks: Iterable[Block]) -> Iterator[tuple[list[str], list[Block]]]:
    trail: list[tuple[int, str]] = []
    section: list[Block] = []
    for block in blocks:
        if section and _ends(section[-1], block):
            yield [title for _, title in trail if title], section
            section = []
        if block.heading:
            trail = [*(above for above in trail if above[0] < block.heading[0]), block.heading]
        if block.text.strip():
            section.append(block)
    yield [title for _, title in trail if title], section


def _ends(last: Block, block: Block) -> bool:
    if last.place.get("page") != block.place.get("page"):
        return True
    # A heading with nothing under it but another goes with that one.
    return bool(block.heading and not (last.heading and last.heading[0] < block.heading[0]))


def _packed(blocks: Sequence[Block]) -> Iterator[tuple[str, Place]]:
    text = ""
    place: Place = {}
    for whole in _with_leads(blocks):
        for block in _pieces(whole):
            if text and len(text) + len(block.gap) + len(block.text) <= CHUNK_CHARACTERS:
                text += block.gap + block.text
                continue
            if text:
                yield text, place
            text, place = block.text, block.place
            if not text.startswith(block.header):
                text = f"{block.header}\n{text}"
    if text:
        yield text, place


def _with_leads(blocks: Sequence[Block]) -> Iterator[Block]:
    """Joins headings and headers to the start of what follows, so that none ends a chunk."""
    lead: Block | None = None
    for block in blocks:
        rest: list[Block] = []
        is_lead = block.leads or bool(block.heading)
        if lead and len(lead.text) > CHUNK_CHARACTERS // 2:
            yield lead
        elif lead:
            first, *rest = _pieces(block, len(lead.text) + len(block.gap))
            block = replace(lead, text=lead.text + block.gap + first.text)
        lead = block if is_lead and not rest else None
        yield from () if lead else (block, *rest)
    if lead:
        yield lead


def _pieces(block: Block, taken: int = 0) -> Iterator[Block]:
    """Each fits a chunk, after its header or `taken` characters, and keeps its indentation."""
    room = CHUNK_CHARACTERS - max(taken, len(block.header) + bool(block.header))
    whole = block.text.encode(errors="replace").decode()  # JSON and PDF can spell lone surrogates
    line, done = block.place["line"], 0
    splitter = (MarkdownSplitter if block.markdown else TextSplitter)(room, trim=False)
    for offset, piece in split(splitter, whole) if len(whole) > room else [(0, whole)]:
        if piece.strip():
            start = offset + piece.rfind("\n", 0, len(piece) - len(piece.lstrip())) + 1
            end = offset + len(piece.rstrip())
            between = whole[done:start]
            line += between.count("\n")
            text = whole[start:end]
            place = block.place if block.flat else {**block.place, "line": line}
            yield replace(block, text=text, place=place, gap=between if done else block.gap)
            line, done = line + text.count("\n"), end
