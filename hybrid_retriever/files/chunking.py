"""Packs blocks into chunks, each with its headings and place. It knows no file format."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise, takewhile
from typing import Any, NamedTuple

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from hybrid_retriever.files.blocks import Block, Place, shorten
from hybrid_retriever.text.windows import split
from hybrid_retriever.types.places import HEADINGS

# About 256 tokens, which the built-in models read whole.
CHUNK_SIZE = 1000
SMALLEST_CHUNK_SIZE = 50
# A definition up to _TINY of a chunk may share one with its neighbours. A fragment up to _FRAGMENT,
# such as a closing brace, joins the definition beside it.
_TINY, _FRAGMENT = 1 / 4, 1 / 10
# A piece of a long paragraph aims at this share of a chunk, which leaves room to reach the end of a
# sentence.
_PIECE = 3 / 4
_SENTENCE_END = re.compile(r"[.!?]\s+|[。！？]|\n")

type Headings = tuple[str, ...]


class Chunk(NamedTuple):
    """A text that becomes one document of the index."""

    text: str
    metadata: dict[str, Any]


def chunk(text: str, headings: Headings, place: Place) -> Chunk:
    """Makes a chunk. One that lies under no heading gets no `headings` key."""
    return Chunk(text, {**({HEADINGS: list(headings)} if headings else {}), **place})


def pack(blocks: Iterable[Block], size: int) -> Iterator[Chunk]:
    """Packs blocks into chunks of up to `size` characters. None spans two sections or pages."""
    for headings, section in sections(blocks):
        scopes = (list(run) for _, run in groupby(section, lambda block: block.scope))
        for run in _merge_small_scopes((list(_fill(scope, size)) for scope in scopes), size):
            text = run[0].text + "".join(block.gap + block.text for block in run[1:])
            yield chunk(text, headings + shared_scope(run), run[0].place)


def sections(blocks: Iterable[Block]) -> Iterator[tuple[Headings, list[Block]]]:
    """Groups the non-blank blocks by section and page, each group with the headings above it."""
    headings: list[tuple[int, str]] = []
    section: list[Block] = []
    for block in blocks:
        if section and _starts_section(section[-1], block):
            yield tuple(title for _, title in headings if title), section
            section = []
        if block.heading:
            headings = [
                *(above for above in headings if above[0] < block.heading[0]),
                block.heading,
            ]
        if block.text.strip():
            # JSON and PDF can spell lone surrogates, which cannot be stored.
            text = block.text.encode(errors="replace").decode()
            section.append(block if text == block.text else replace(block, text=text))
    yield tuple(title for _, title in headings if title), section


def _starts_section(last: Block, block: Block) -> bool:
    if last.place.get("page") != block.place.get("page"):
        return True
    # A heading that is followed at once by a subheading shares that subheading's section.
    return bool(block.heading and not (last.heading and last.heading[0] < block.heading[0]))


def shared_scope(blocks: Iterable[Block]) -> Headings:
    """Returns the scope of the one function in these blocks, or the scope that all share."""
    scopes = sorted({block.scope for block in blocks})
    innermost = [scope for scope, after in pairwise(scopes) if not _encloses(scope, after)]
    levels = zip(*innermost, scopes[-1], strict=False)
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _encloses(outer: Headings, inner: Headings) -> bool:
    return inner[: len(outer)] == outer


def _merge_small_scopes(scopes: Iterable[list[Block]], size: int) -> Iterator[list[Block]]:
    """Groups small definitions, and joins a fragment to the definition that it belongs to."""
    run: list[Block] = []
    length, all_tiny = 0, False
    for pieces in scopes:
        for block in pieces:
            tiny = len(pieces) == 1 and len(block.text) <= _TINY * size
            joins = run and (
                (tiny and all_tiny)
                or (length <= _FRAGMENT * size and _encloses(run[-1].scope, block.scope))
                or (len(block.text) <= _FRAGMENT * size and _encloses(block.scope, run[-1].scope))
            )
            if joins and block is pieces[0] and length + len(block.gap + block.text) <= size:
                run.append(block)
                length, all_tiny = length + len(block.gap + block.text), all_tiny and tiny
                continue
            if run:
                yield run
            run, length, all_tiny = [block], len(block.text), tiny
    if run:
        yield run


def _fill(blocks: Sequence[Block], size: int) -> Iterator[Block]:
    """Merges blocks up to `size`, but starts a new chunk if that keeps a nested group whole."""
    pieces = [piece for block in _attach_leads(blocks, size) for piece in _split_block(block, size)]
    first: Block | None = None
    text = ""
    for block, group in zip(pieces, _group_sizes(pieces), strict=True):
        header = _header(block, size)
        needed = group if len(header) + group <= size else len(block.text)
        if first and len(text) + len(block.gap) + needed <= size:
            text += block.gap + block.text
            continue
        if first:
            yield replace(first, text=text)
        first, text = block, header + block.text
    if first:
        yield replace(first, text=text)


def _group_sizes(blocks: Sequence[Block]) -> list[int]:
    """Returns the length of each block together with the deeper blocks that follow it."""
    starts = [0, *accumulate(len(block.gap) + len(block.text) for block in blocks)]
    ends, unclosed = [len(blocks)] * len(blocks), list[int]()
    for at, block in enumerate(blocks):
        while unclosed and blocks[unclosed[-1]].depth >= block.depth:
            ends[unclosed.pop()] = at
        unclosed.append(at)
    return [starts[ends[at]] - starts[at] - len(block.gap) for at, block in enumerate(blocks)]


def _header(block: Block, size: int) -> str:
    """Returns the line to repeat before the block if the block starts a chunk."""
    if not block.header or block.text.startswith(block.header):
        return ""
    return shorten(block.header, size * 2 // 5) + "\n"


def _attach_leads(blocks: Sequence[Block], size: int) -> Iterator[Block]:
    """Joins headings, terms and lead-ins to the next block, so that none ends a chunk."""
    lead: Block | None = None
    for block in blocks:
        rest: list[Block] = []
        if lead and _lead_length(lead, block, size) + len(block.text) > size:
            *before, lead = _split_last_sentence(lead, size)
            yield from before
        if (
            lead
            and (taken := _lead_length(lead, block, size)) + min(len(block.text), size // 4) > size
        ):
            yield lead
        elif lead:
            first, *rest = _split_block(block, size, taken)
            text = lead.text + block.gap + first.text
            block = replace(lead, text=text, leads=block.leads)
        done = [block, *rest]
        lead = done.pop() if done[-1].leads else None
        yield from done
    if lead:
        yield lead


def _lead_length(lead: Block, block: Block, size: int) -> int:
    return len(_header(lead, size)) + len(lead.text) + len(block.gap)


def _split_last_sentence(lead: Block, size: int) -> list[Block]:
    """Splits a long lead-in, since only its last sentence has to stay with the next block."""
    ends = [match.end() for match in _SENTENCE_END.finditer(lead.text.rstrip()[:-1])]
    if len(lead.text) <= size // 2 or not ends or not (before := lead.text[: ends[-1]].rstrip()):
        return [lead]
    gap, last = lead.text[len(before) : ends[-1]], lead.text[ends[-1] :]
    place, depth = lead.place_at(ends[-1]), lead.depth + 1
    return [replace(lead, text=before), replace(lead, text=last, place=place, gap=gap, depth=depth)]


def _split_block(block: Block, size: int, taken: int = 0) -> Iterator[Block]:
    """Cuts a block into pieces that fit a chunk after a header or `taken` characters."""
    header = min(len(block.header), size * 2 // 5) + bool(block.header)
    whole, room = block.text, size - max(taken, header)
    if len(whole) <= room and not whole[-1:].isspace() and whole.partition("\n")[0].strip():
        yield block  # Most blocks fit, and have no blank line to trim.
        return
    if len(whole) <= room:
        pieces: Iterable[tuple[int, str]] = [(0, whole)]
    else:
        # The pieces are of even size, since full ones could leave a last one that is too short to
        # be understood.
        even = len(whole) // math.ceil(len(whole) / (_PIECE * room))
        kind = MarkdownSplitter if block.markdown else TextSplitter
        pieces = split(kind((even, room), trim=False), whole)
    line, done = block.place["line"], 0
    for offset, piece in pieces:
        if piece.strip():
            start = offset + piece.rfind("\n", 0, len(piece) - len(piece.lstrip())) + 1
            end = offset + len(piece.rstrip())
            between, text = whole[done:start], whole[start:end]
            line += between.count("\n")
            place = block.place if block.flat else {**block.place, "line": line}
            gap, depth = (between, block.depth + 1) if done else (block.gap, block.depth)
            yield replace(block, text=text, place=place, gap=gap, depth=depth)
            line, done = line + text.count("\n"), end
