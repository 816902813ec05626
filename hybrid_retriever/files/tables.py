"""Reads JSON Lines, and CSV as people and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hybrid_retriever.support.checks import MAX_DOCUMENT_CHARACTERS

Row = tuple[int, list[str]]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its line number."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise ValueError(
                    f"{path}, line {number}, is not one JSON object: {error}"
                ) from None
            if not isinstance(record, dict):
                raise ValueError(f"{path}, line {number}, is not a JSON object.")
            yield number, record


def csv_table(path: Path) -> tuple[list[str], list[Row]]:
    """The header, and each row with its line number. Titles above and empty rows are left out."""
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_CHARACTERS))
    separator = max(",;\t|", key=lambda separator: _regularity(text[:200_000], separator))
    try:
        rows = [row for row in _rows(text, separator) if not row[1][0].lower().startswith("sep=")]
    except csv.Error as error:
        raise ValueError(f"{path} is not valid CSV: {error}") from None
    if not rows:
        return [], []
    # A title, or a line such as "Exported:, 2024-01-31", fills fewer cells than the header.
    filled = [sum(map(bool, cells)) for _, cells in rows[:50]]
    usual = max(Counter(filled).most_common(), key=lambda pair: (pair[0] > 1, pair[1], pair[0]))[0]
    start = next(at for at, count in enumerate(filled) if count >= usual)
    header = rows[start][1]
    body = [(line, cells) for line, cells in rows[start + 1 :] if cells != header]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise ValueError(
                f"{path}, line {line}, has more cells than the header on line {rows[start][0]}. "
                f"Put quotes around text that holds {separator!r}."
            )
    return header, [(line, (cells + [""] * len(header))[: len(header)]) for line, cells in body]


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield line, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many rows this separator cuts into the same number of cells, and that number."""
    widths = Counter(len(cells) for _, cells in _rows(text, separator))
    regular = [(count, width) for width, count in widths.items() if width > 1]
    count, width = max(regular, default=(0, 0))
    return (count, width) if 2 * count >= widths[1] else (0, 0)
