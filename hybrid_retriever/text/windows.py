"""Cuts a long text into windows, which a model reads one at a time."""

from __future__ import annotations

from semantic_text_splitter import TextSplitter

Span = tuple[int, int]
LONG = 1000
_WINDOW = 500


def windows_of(text: str) -> tuple[Span, ...]:
    """Where each starts and ends, at a paragraph or a sentence if it can. None in a short text."""
    if len(text) <= LONG:
        return ()
    # Within a range the splitter fills a window, where with one size it would stop at any break.
    pieces = TextSplitter((_WINDOW * 3 // 4, _WINDOW * 5 // 4)).chunk_indices(text)
    return tuple((start, start + len(piece)) for start, piece in pieces) if len(pieces) > 1 else ()
