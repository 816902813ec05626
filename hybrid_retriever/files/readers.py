"""A file as chunks of text, each with the place where it starts."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from hybrid_retriever.files import cells, tables
from hybrid_retriever.types.explain import printable

# About 256 tokens, which the built-in models read whole.
CHUNK_CHARACTERS = 1000
MAX_FILE_BYTES = 200 * 2**20
_TEXT_KEYS = ("text", "content", "page_content", "body")

_log = logging.getLogger("hybrid_retriever")

Chunk = tuple[str, dict[str, Any]]


def read(path: Path) -> list[Chunk]:
    """Raises ValueError or OSError, with the reason, for a file that cannot be read."""
    if not path.is_file():
        raise ValueError("not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES >> 20} MB")
    chunks = list(_READERS.get(path.suffix.lower(), _text)(path))
    if not chunks:
        raise ValueError("it holds no text")
    return chunks


def _split(text: str, markdown: bool = False) -> Iterator[tuple[str, int]]:
    """Each chunk with its first line's number."""
    splitter = (MarkdownSplitter if markdown else TextSplitter)(CHUNK_CHARACTERS)
    line, done = 1, 0
    for offset, chunk in splitter.chunk_indices(text):
        line += text.count("\n", done, offset)
        done = offset
        yield chunk, line


def _text(path: Path, markdown: bool = False) -> Iterator[Chunk]:
    text = tables.read_text(path)
    if "\0" in text:
        raise ValueError("binary, or not saved as UTF-8")
    return ((chunk, {"line": line}) for chunk, line in _split(text, markdown))


def _record(text: str, fields: dict[str, Any], line: int) -> Iterator[Chunk]:
    return ((chunk, {**fields, "line": line}) for chunk, _ in _split(text))


def _labelled(fields: dict[str, Any]) -> str:
    return "\n".join(f"{key}: {value}" for key, value in fields.items() if value not in ("", None))


def _json_lines(path: Path) -> Iterator[Chunk]:
    for line, record in tables.json_lines(path):
        key = next(
            (k for k in record if k.lower() in _TEXT_KEYS and isinstance(record[k], str)), None
        )
        if key is None:
            text = _labelled(record)
        else:
            title = next((record[k] for k in record if k.lower() == "title"), None)
            text = f"{title or ''}\n{record.pop(key)}"
        nested = record.pop("metadata") if isinstance(record.get("metadata"), dict) else {}
        # JSON can spell a lone surrogate, which is not text.
        yield from _record(text.encode(errors="replace").decode(), record | nested, line)


def _csv(path: Path) -> Iterator[Chunk]:
    header, rows = tables.csv_table(path)
    names = [
        name if name and name not in header[:at] else f"{name or 'column'} {at + 1}"
        for at, name in enumerate(header)
    ]
    values: dict[str, dict[str, Any]] = {name: {} for name in names}
    for at, name in enumerate(names):
        try:
            if "version" not in name.lower():  # 1.10 is not 1.1
                values[name] = cells.values_of(row[at] for _, row in rows)
        except cells.AmbiguousError as error:
            _log.warning(printable(f"{path}: {name!r} stays text for filters, since {error}."))
    for line, row in rows:
        fields = {name: cell for name, cell in zip(names, row, strict=True) if cell}
        short = {name: values[name].get(c, c) for name, c in fields.items() if len(c) <= 200}
        yield from _record(_labelled(fields), short, line)


def _pdf(path: Path) -> Iterator[Chunk]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(path).pages]
    except Exception as error:  # a damaged file can raise almost anything
        raise ValueError(f"not a readable PDF ({error})") from error
    if not any(page.strip() for page in pages):
        raise ValueError("a PDF without text; a scan needs OCR first")
    for number, page in enumerate(pages, 1):
        text = page.encode(errors="replace").decode()
        yield from ((chunk, {"page": number, "line": line}) for chunk, line in _split(text))


_READERS: dict[str, Callable[[Path], Iterator[Chunk]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), lambda path: _text(path, markdown=True)),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    **dict.fromkeys((".csv", ".tsv"), _csv),
    ".pdf": _pdf,
}
