"""Reads a PDF as one block for each sentence, with its bookmarks as headings."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from hybrid_retriever.files.blocks import Block, Part, heading, paragraph
from hybrid_retriever.files.loading import File, parsing

if TYPE_CHECKING:
    from hybrid_retriever.files.readers.pdfium import Bookmark, Line, Page

# PDFium joins a word that was broken at a line's end, with one of these for the hyphen.
_BROKEN = re.compile(r"\b(\w++)[\x02\ufffe](\w+)")
_HYPHENATED = re.compile(r"\b(?=(\w++-\w+))")
_BETWEEN_SENTENCES = re.compile(
    r"(?:(?<=[^\W\d]{3}[.!?])|(?<=[.!?][\"”’)])|(?<=[)\]]\.))\s+(?![\sa-z])"
    r"|(?<=[.!?:])\n(?![a-z])|(?<=[。！？])\s*"
)
_ENDED = re.compile(r"[.!?:。！？][\"”’)]?\Z")
_LONGEST_REMAINDER, _FULL_LINE = 500, 50
# Running headers and footers lie in this share of the page's height, and in at most this many
# lines, at its top or bottom.
_MARGIN, _MARGIN_LINES = 0.15, 3
# A book's first pages have Roman numbers.
_ROMAN = re.compile(r"\A\W*[ivxIVX]{1,7}\W*\Z")
_PAGE_NUMBER = re.compile(rf"\W*(?:[^\W\d]+\W*)?\d+(?:\W*[^\W\d]*\W*\d+)?\W*|{_ROMAN.pattern}")


def pages(file: File) -> Iterator[Part]:
    """Reads a PDF with its form values and comments. A running header is kept only once."""
    from hybrid_retriever.files.readers import pdfium

    with parsing("PDF"):
        found = pdfium.extract(file.data)
    blank = sum(not page.annotations and not any(t for t, _ in page.lines) for page in found)
    if blank == len(found):
        raise ValueError("a PDF without text; a scan needs OCR first")
    if 4 * blank > len(found):
        file.notes.append(f"{blank} of its {len(found)} pages hold no text; scans need OCR")
    running = _running_lines(found)
    compounds = {w.lower() for page in found for t, _ in page.lines for w in _HYPHENATED.findall(t)}

    def mended(match: re.Match[str]) -> str:
        """Joins a broken word. One that has a hyphen elsewhere, as apt-get does, keeps it."""
        word = "-".join(match.groups())
        return word if word.lower() in compounds else "".join(match.groups())

    bodies, extras = [], []
    for number, page in enumerate(found, 1):
        lines = [_BROKEN.sub(mended, line.text) for line in page.lines]
        apart = {at: running[number, at] for at in range(len(lines)) if (number, at) in running}
        body = ["" if at in apart else line for at, line in enumerate(lines)]
        bodies.append(list(_blocks(body, page.bookmarks, number)))
        texts = [*page.annotations, *(lines[at] for at, kept in apart.items() if kept)]
        extras.append([Block(text, {"page": number, "line": len(lines) + 1}) for text in texts])
    for before, after in pairwise(bodies):
        if before and after and _runs_on(before[-1], after[0]):
            joined = f"{before[-1].text}\n{after.pop(0).text}"
            joined = re.sub(r"\b(\w++)[-\x02\ufffe]\n([a-z]\w*)", mended, joined)
            before[-1] = replace(before[-1], text=joined)
    yield Part(chain.from_iterable(map(chain, bodies, extras, strict=True)))


def _running_lines(pages: Sequence[Page]) -> dict[tuple[int, int], bool]:
    """Finds headers and footers that recur. Maps each (page, line) to whether it is kept."""
    seen: dict[tuple[object, ...], list[tuple[int, int]]] = defaultdict(list)
    for number, page in enumerate(pages, 1):
        for at in _in_margins(page.lines):
            text, height = page.lines[at]
            seen[_ROMAN.sub("i", text), round(100 * height)].append((number, at))
            # A printed page number changes, but its offset from the page's position does not.
            for digits in re.finditer(r"(?<!\d)\d{1,5}(?!\d)", text[:200]):
                rest = text[: digits.start()], text[digits.end() :]
                seen[*rest, int(digits[0]) - number, round(100 * height)].append((number, at))
    running: dict[tuple[int, int], bool] = {}
    for places in seen.values():
        numbers = sorted({number for number, _ in places})
        near = sum(b - a <= 2 for a, b in pairwise(numbers))
        if near >= 2 or near == len(pages) - 1 == 1:
            for place in places:
                is_number = _PAGE_NUMBER.fullmatch(pages[place[0] - 1].lines[place[1]].text[:200])
                running[place] = running.get(place, True) and place == places[0] and not is_number
    return running


def _in_margins(lines: Sequence[Line]) -> set[int]:
    """Returns the lines near the page's top and bottom, each at most a third of all lines."""
    rising = sorted((at for at, line in enumerate(lines) if line.text), key=lambda at: lines[at][1])
    most = min(_MARGIN_LINES, len(rising) // 3)
    low = {at for at in rising[:most] if lines[at].height < _MARGIN}
    return low | {at for at in rising[::-1][:most] if lines[at].height > 1 - _MARGIN}


def _runs_on(last: Block, first: Block) -> bool:
    """Whether a page's last sentence ends on the next page."""
    if last.heading or first.heading or _ENDED.search(last.text):
        return False
    if len(first.text) > _LONGEST_REMAINDER:
        return False
    is_full = len(last.text.rpartition("\n")[2].encode()) >= _FULL_LINE
    return first.text[0].islower() or (is_full and bool(_ENDED.search(first.text)))


def _blocks(lines: list[str], bookmarks: list[Bookmark], page: int) -> Iterator[Block]:
    """Cuts a page into blocks. A section starts at its title's line, or as early as it can."""
    letters, done = [_letters(line) for line in lines] if bookmarks else [], 0
    for level, title in bookmarks:
        wanted = _letters(title)
        at = next((at for at in range(done, len(lines)) if _spells(letters[at], wanted)), None)
        start, end = (done, done) if at is None else (at, at + 1)
        yield from _sentences("\n".join(lines[done:start]), page, done + 1)
        yield heading(title, level, {"page": page, "line": start + 1}, "".join(lines[start:end]))
        done = end
    yield from _sentences("\n".join(lines[done:]), page, done + 1)


def _sentences(text: str, page: int, line: int) -> Iterator[Block]:
    """Yields sentence blocks. One that starts mid-line is nested, to stay with the one before."""
    line += text.count("\n", 0, len(text) - len(text.lstrip()))
    text, start, gap = text.strip(), 0, "\n\n"
    for end, after in [*(m.span() for m in _BETWEEN_SENTENCES.finditer(text)), (len(text),) * 2]:
        if sentence := text[start:end]:
            yield paragraph(
                sentence, {"page": page, "line": line}, gap=gap, depth=int("\n" not in gap)
            )
        line, start, gap = line + text.count("\n", start, after), after, text[end:after]


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).casefold()


def _spells(line: str, title: str) -> bool:
    """Whether the line is the title, or the first line of a title that wraps."""
    return bool(line) and (line == title or (len(line) > 20 and title.startswith(line)))
