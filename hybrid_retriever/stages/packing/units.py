"""Splits a merged text into units that are taken or left whole: sentences, rows and code."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from hybrid_retriever.stages.packing.merging import Member, MergedText

type Kind = Literal["code", "table", "item", "prose"]
type Span = tuple[int, int]

_ITEM = r"[ \t]*(?:[-*+•]|\d{1,3}[.)])[ ]"
_BLOCK = re.compile(
    rf"""(?mx)
      (?P<fence> ^[ \t]*(?P<mark>`{{3,}}+|~{{3,}}+)[^`\n]*\n (?s:.*?)
                 (?:^[ \t]*(?P=mark)[`~]*[ \t\r]*$|\Z) )
    | (?P<table> ^[ \t]*\|.* (?:\n[ \t]*\|.*)*+
               | ^[^|\n]*+\|.*+\n[-: ]+\|[-|: \r]+$ (?:\n.*\|.*)*+ )
    | (?P<item> ^{_ITEM}.* (?:\n(?!{_ITEM}|[ \t]*(?:```|\|))[^\S\n]*\S.*)*+ )
    | (?P<prose> ^[^\S\n]*+\S.* (?:\n(?![ \t]*(?:```|\|)|[-*•][ ])[^\S\n]*+\S.*)*+ )"""
)
_CODE_STARTS, _CODE_ENDS = ("  ", "\t", ">>> ", "$ "), ("{", "}", "\\", ");")
_SYMBOL = re.compile(r"[{}=_\\$]|\w[(\[]|>>>|//|(?<!\S)--?\w")
_HEADING = re.compile(r"#{1,6} .{1,200}|.{1,200}\n[-=~^]{3,}")
_RULE = re.compile(r"[-|: \r]+")
# The pattern starts with one class of characters, which `re` scans for several times as fast.
_SENTENCE_END = re.compile(r"""[.!?…؟।。！？](?:(?<=[。！？])["”」』）]*+\s*+|["'”’)\]]*+\s++)""")
_ABBREVIATION = re.compile(r"(?:\b[^\W\d]|\b(?:Mrs?|Ms|Dr|St|Nr|No|Fig|vs|cf|al|approx|incl))\Z")
# A sentence that starts like this qualifies the previous one, which would mislead without it.
_QUALIFIES = re.compile(
    r"(?i)(?:however|but|except|unless|otherwise|not?|never|only"
    r"|(?:this|that|it) (?:\w+ not|\w+n't)"
    r"|aber|jedoch|außer|mais|cependant|sauf|pero|sin embargo|salvo)\b|但|不过|除非|ただし"
)
# The lengths in characters of a fragment such as "No.", of a title, and of text that has no full
# stops.
_FRAGMENT, _TITLE, _RUN_ON = 12, 80, 500
# Prose has at least this many words in an average line, and this many for each symbol of code.
_WORDS_IN_A_LINE, _WORDS_TO_A_SYMBOL = 6, 20
_PIECE = re.compile(r"\S.{0,160}(?!\S)|\S{1,160}")
_LINE = re.compile(r"[^\S\n]{0,200}+\S(?:.*\S)?")


@dataclass(slots=True)
class Unit:
    """A span of a merged text that is shown whole or not at all."""

    start: int
    end: int
    needs: tuple[int, ...] = ()
    """The indexes of the units that must be shown with it: a header, a lead-in or a fence."""
    is_continued: bool = False
    """Whether its block goes on, so that a passage which ends here is marked as cut."""
    is_heading: bool = False
    text: str = ""
    members: Sequence[Member] = ()
    """The chunks that its text comes from."""
    score: float = 0.0


def split_units(merged: MergedText, fits: Callable[[str], bool]) -> list[Unit]:
    """Returns the units in order. Code that `fits` the budget is one unit."""
    text, units = merged.text, list[Unit]()
    lead: tuple[int, ...] = ()
    for kind, start, end in _blocks(merged):
        first = len(units)
        if kind == "prose" and _HEADING.fullmatch(text, start, end):
            units.append(Unit(start, end, is_heading=True))
            # A chunk from `add_files` is cited with its headings, so its text need not repeat them.
            lead = () if merged.members[0].chunk.is_from_files else (first,)
            continue
        if kind == "table":
            units += _rows(text, start, end, first, lead)
        else:
            for span in [(start, end)] if kind == "code" else _sentences(text, start, end):
                may_be_cut = kind == "code" or span[1] - span[0] > _RUN_ON
                needs = lead if kind == "item" or len(units) == first else ()
                if may_be_cut and not fits(text[slice(*span)]):
                    units += _cut(text, *span, len(units), needs, kind == "code")
                else:
                    units.append(Unit(*span, needs))
        last = text[units[-1].start : end]
        is_title = kind == "prose" and end - start < _TITLE and last[-1].isalnum()
        if kind != "item":  # A lead-in governs every item of its list.
            leads = kind == "prose" and (is_title or last.endswith((":", "：", "?", "？")))
            lead = (len(units) - 1,) * leads
    for unit in units:
        unit.text = text[unit.start : unit.end]
        unit.members = merged.members_in(unit.start, unit.end)
    return units


def _blocks(merged: MergedText) -> Iterator[tuple[Kind, int, int]]:
    """Yields the kind and span of each piece of code, table, list item and paragraph."""
    text = merged.text
    if merged.members[0].chunk.may_be_code and not _is_prose(text):
        for start, end in pairwise([*(member.start for member in merged.members), len(text)]):
            if code := text[start:end].rstrip():
                yield "code", start, start + len(code)
        return
    unfenced: Span | None = None
    opening = ""
    for match in _BLOCK.finditer(text):
        start, end = match.start(), match.start() + len(match[0].rstrip())
        if unfenced and not match["fence"] and _continues_code(opening, match[0]):
            unfenced = unfenced[0], end
            continue
        if unfenced:
            yield "code", *unfenced
        is_code = match["prose"] and _looks_like_code(match[0]) and not _is_prose(match[0])
        unfenced, opening = (start, end) if is_code else None, match[0]
        if match["fence"]:
            yield "code", start, end
        elif not unfenced:
            yield "table" if match["table"] else "item" if match["item"] else "prose", start, end
    if unfenced:
        yield "code", *unfenced


def _looks_like_code(block: str) -> bool:
    """Whether any line is indented, starts with a prompt, or ends as a line of code does."""
    return any(
        line.startswith(_CODE_STARTS) or line.removesuffix("\r").endswith(_CODE_ENDS)
        for line in block.split("\n")
    )


def _continues_code(opening: str, block: str) -> bool:
    """Whether an indented block continues code. Prose does only as a docstring under it."""
    is_indented = block.startswith(("  ", "\t"))
    return is_indented and bool(_SYMBOL.search(opening) or not _is_prose(block))


def _is_prose(text: str) -> bool:
    """Whether a text reads as prose, however it is indented and whatever its file is called."""
    words = len(text.split())
    is_dense = words >= _WORDS_IN_A_LINE * sum(map(bool, map(str.strip, text.split("\n"))))
    return is_dense and words > _WORDS_TO_A_SYMBOL * len(_SYMBOL.findall(text))


def _sentences(text: str, start: int, end: int) -> Iterator[Span]:
    for match in _SENTENCE_END.finditer(text, start, end):
        stop, after = match.start(), match.end()
        if (
            end - after > _FRAGMENT < stop - start
            and not text[after].islower()
            and text[stop] not in "?？"  # A question stays with its answer.
            and not _QUALIFIES.match(text, after)
            and not (text[stop] == "." and _ABBREVIATION.search(text, max(stop - 7, 0), stop))
        ):
            yield start, stop + len(match[0].rstrip())
            start = after
    yield start, end


def _rows(text: str, start: int, end: int, first: int, lead: tuple[int, ...]) -> Iterator[Unit]:
    header, *rows = (line.span() for line in _LINE.finditer(text, start, end))
    if rows and _RULE.fullmatch(text, *rows[0]):
        header = header[0], rows.pop(0)[1]
    yield Unit(*header, lead, is_continued=bool(rows))
    yield from (Unit(*row, (first,), is_continued=row is not rows[-1]) for row in rows)


def _cut(
    text: str, start: int, end: int, first: int, lead: tuple[int, ...], is_code: bool
) -> Iterator[Unit]:
    """Cuts an oversized block at lines, or between words if a line is very long.

    Each piece needs the block's first line, and its closing fence if it has one.
    """
    spans: list[Span] = []
    is_open = False
    for line in _LINE.finditer(text, start, end):
        if len(line[0]) > _RUN_ON:
            spans += (piece.span() for piece in _PIECE.finditer(text, *line.span()))
        elif is_open and line.end() - spans[-1][0] <= _RUN_ON:
            spans[-1] = spans[-1][0], line.end()
        else:
            spans.append(line.span())
        # A comment's sentence that runs over several lines stays whole.
        is_open = is_code and _is_prose(line[0]) and (line[0][-1].isalnum() or line[0][-1] == ",")
    is_fenced = is_code and text[slice(*spans[-1])].lstrip().startswith(("```", "~~~"))
    frame = (*lead, first, *[first + len(spans) - 1] * is_fenced)
    return (Unit(*span, frame, is_continued=span is not spans[-1]) for span in spans)
