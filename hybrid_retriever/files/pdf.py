"""Reads PDF a page at a time. Its bookmarks give the headings."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

from hybrid_retriever.files.chunking import Block, Chunk, chunks, heading
from hybrid_retriever.files.loading import File, parsing
from hybrid_retriever.support.locks import Lock

# PDFium joins a word that was broken at a line's end, with one of these for the hyphen.
_BROKEN = re.compile(r"\b(\w++)[\x02\ufffe](\w+)")
_HYPHENATED = re.compile(r"\b(?=(\w++-\w+))")
_pdfium = Lock()  # it is not thread-safe, even for different documents

type Bookmark = tuple[int, str]


def pages(file: File) -> Iterator[Chunk]:
    with _pdfium.held, parsing("PDF"):
        texts, bookmarks = _extract(file.data)
    blank = [number for number, text in enumerate(texts, 1) if not text.strip()]
    if len(blank) == len(texts):
        raise ValueError("a PDF without text; a scan needs OCR first")
    if 4 * len(blank) > len(texts):
        file.notes.append(f"{len(blank)} of its {len(texts)} pages hold no text; scans need OCR")
    compounds = {word.lower() for text in texts for word in _HYPHENATED.findall(text)}

    def mended(match: re.Match[str]) -> str:
        """The hyphen stays in a word that has one elsewhere, as apt-get does."""
        word = "-".join(match.groups())
        return word if word.lower() in compounds else "".join(match.groups())

    return chunks(
        block
        for at, text in enumerate(texts)
        for block in _blocks(_BROKEN.sub(mended, text).splitlines(), bookmarks[at], at + 1)
    )


def _extract(data: bytes) -> tuple[list[str], dict[int, list[Bookmark]]]:
    import pypdfium2

    texts, bookmarks = [], defaultdict(list)
    with closing(pypdfium2.PdfDocument(data)) as document:
        for page in document:
            with closing(page):
                texts.append(page.get_textpage().get_text_range())
        for mark in document.get_toc():
            if target := mark.get_dest():
                bookmarks[target.get_index()].append((mark.level, mark.get_title()))
    return texts, bookmarks


def _blocks(lines: list[str], bookmarks: list[Bookmark], page: int) -> Iterator[Block]:
    """A section starts at the line that spells its title, or else as early as it can."""
    letters, done = [_letters(line) for line in lines] if bookmarks else [], 0
    for level, title in bookmarks:
        wanted = _letters(title)
        at = next((at for at in range(done, len(lines)) if _spells(letters[at], wanted)), None)
        start, end = (done, done) if at is None else (at, at + 1)
        yield Block("\n".join(lines[done:start]), {"page": page, "line": done + 1})
        yield heading(title, level, {"page": page, "line": start + 1}, "".join(lines[start:end]))
        done = end
    yield Block("\n".join(lines[done:]), {"page": page, "line": done + 1})


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).casefold()


def _spells(line: str, title: str) -> bool:
    """A long title runs on to the next line."""
    return bool(line) and (line == title or (len(line) > 20 and title.startswith(line)))
