"""Cuts a long text into windows, which a model reads one at a time."""

from collections.abc import Iterator

from semantic_text_splitter import MarkdownSplitter, TextSplitter

type Span = tuple[int, int]
LONG = 1000
_WINDOW = 500
# The splitters take quadratic time on text without line breaks, so they see this much at once.
_STRETCH = 8000


def split(splitter: TextSplitter | MarkdownSplitter, text: str) -> Iterator[tuple[int, str]]:
    """The splitter's pieces with their offsets, in time that grows only as the text does."""
    start = 0
    while start < len(text):
        pieces, step = splitter.chunk_indices(text[start : start + _STRETCH]), _STRETCH
        if start + step < len(text) and pieces and pieces[-1][0]:
            step, _ = pieces.pop()  # The last piece may be cut short, so it is split again.
        yield from ((start + offset, piece) for offset, piece in pieces)
        start += step


def windows_of(text: str) -> tuple[Span, ...]:
    """Where each window starts and ends, at a break if it can. A short text has none."""
    if len(text) <= LONG:
        return ()
    # Within a range the splitter fills a window, where with one size it would stop at any break.
    pieces = list(split(TextSplitter((_WINDOW * 3 // 4, _WINDOW * 5 // 4)), text))
    return tuple((start, start + len(piece)) for start, piece in pieces) if len(pieces) > 1 else ()
