"""Finds the tables in a CSV file or workbook, and tells their headers from titles and data."""

import csv
import io
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from hybrid_retriever.files.loading import File, parsing
from hybrid_retriever.files.readers import cells, office
from hybrid_retriever.support.checks import MAX_DOCUMENT_CHARACTERS
from hybrid_retriever.types.errors import require
from hybrid_retriever.types.places import WORKBOOKS

_SAMPLED_ROWS = 50
# Matches lines that are not rows: Excel's separator hint, and a Markdown code fence.
_NO_ROW = re.compile(r"(?i)sep=.?|```\w*")

# Matches cells, other than numbers and dates, that are plainly data and not column names.
_SHAPE = re.compile(
    r"(?P<email>[^@\s]+@[^@\s]+)|(?P<address>(?:\w+://|www\.|/)\S+)|(?P<measure>\W?\d.*)"
    r"|(?P<code>[^\d\s]+\d\S*)|(?P<question>.*[?？])|(?P<sentence>.{20,}[.!。])"
)
_COLUMN_NAME = re.compile(
    r"(?i)(?<![a-z])(?:id|name|title|text|question|answer|query|description|type|category|status"
    r"|notes?|comments?|label|key|value|term|definition|item|source|[qa])(?![a-z ])|_"
)
# Matches a duration as calamine gives it: "1 day, 13:30:00", or "PT37H30M00S" from ODS.
_DURATION = re.compile(r"-?\d+ days?, [\d:.]+|-?PT[\d.HMS]+")
_YEAR = re.compile(r"(19|20)\d\d")
_PLACEHOLDER = re.compile(r"(?i)\W*(?:n/?a|tb[acd]|none|unknown|pending|varies|)\W*")


class Number(str):
    """A cell that a workbook stores as a number, so that its notation is not in doubt."""

    shown: str
    """The number as the spreadsheet displays it, such as 15% for 0.15, if that is known."""


class Row(NamedTuple):
    """A row of cells."""

    number: int
    """The row's first line in a CSV file, or its number in a sheet."""
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many of its cells are not empty."""
        return sum(map(bool, self.cells))


class Table(NamedTuple):
    """A header and the rows under it."""

    header: list[str]
    rows: list[Row]
    """The rows that are not empty. None is longer than the header, and some may be shorter."""
    sheet: str | None = None


def tables(file: File, stacked: bool = True) -> list[Table]:
    """Returns the tables of each visible sheet. With `stacked`, a sheet may have several."""
    sheets = _sheets(file) if file.kind in WORKBOOKS else [(None, _csv_rows(file))]
    return [
        _table(part, file.notes, sheet)
        for sheet, rows in sheets
        for part in (_stacked(rows, file.notes, sheet) if stacked else [rows])
        if part
    ]


def _csv_rows(file: File) -> list[Row]:
    lines = io.StringIO(file.text()).readlines()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_CHARACTERS))
    separator = max(",;\t|", key=lambda separator: _regularity(lines, separator))
    return [row for row in _rows(lines, separator) if not _is_no_row(row)]


def _is_no_row(row: Row) -> bool:
    return row.filled == 1 and bool(_NO_ROW.fullmatch(row.cells[0]))


def _rows(lines: Sequence[str], separator: str) -> Iterator[Row]:
    """Parses CSV. Strict mode refuses a space after a quote, so it checks only multi-line rows."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for found in reader:
            if any("\n" in cell for cell in found):
                spanned = lines[start : reader.line_num]
                list(csv.reader(spanned, reader.dialect, strict=True))
            if any(stripped := [_tidy(cell) for cell in found]):
                yield Row(start + 1, stripped)
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"line {start + 1} opens a quote that is not closed at the end of a cell ({error})"
        ) from None


def _regularity(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """Returns how many rows this separator cuts into the same number of cells, and that number."""
    sample = (line[:100_000] for line in lines[:2000] if not line.startswith("# "))
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    with parsing("CSV file"):
        widths = Counter(len(found) for found in reader if any(map(str.strip, found)))
    regular = [(count, width) for width, count in widths.items() if width > 1]
    count, width = max(regular, default=(0, 0))
    return (count, width) if 2 * count >= widths[1] else (0, 0)


def _sheets(file: File) -> list[tuple[str | None, list[Row]]]:
    calamine = require("python_calamine", "files")
    shown, sheets = _shown_cells(file), list[tuple[str | None, list[Row]]]()
    with parsing("workbook"), calamine.CalamineWorkbook.from_filelike(file.archive()) as book:
        for about in book.sheets_metadata:
            if about.visible != calamine.SheetVisibleEnum.Visible:
                file.notes.append(f"the hidden sheet {about.name!r} was left out")
            elif about.typ == calamine.SheetTypeEnum.WorkSheet:
                merges = file.kind != ".ods"
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
                rows = _sheet_rows(sheet)
                if not _add_formats(rows, shown.get(about.name.strip()) or shown.get(None, [])):
                    file.notes.append(f"numbers in {about.name!r} were read without their formats")
                _fill_merged(rows, sheet.merged_cell_ranges if merges else [])
                sheets.append((about.name, rows))
    return sheets


def _shown_cells(file: File) -> dict[str | None, list[list[str]]]:
    """Returns the displayed cells, or none if anydoc fails. Calamine reports real damage."""
    try:
        return office.shown_cells(file)
    except ValueError:
        return {}


def _add_formats(rows: Sequence[Row], grid: Sequence[Sequence[str]]) -> bool:
    """Adds anydoc's displayed text to calamine's numbers. False if their rows do not pair up."""
    shown = [texts for row in grid if (texts := list(filter(None, row)))]
    if len(shown) != len(rows):
        return not any(isinstance(cell, Number) for row in rows for cell in row.cells)
    for row, texts in zip(rows, shown, strict=True):
        filled = [at for at, cell in enumerate(row.cells) if cell]
        for at, text in zip(filled, texts, strict=True) if len(filled) == len(texts) else ():
            if not isinstance(cell := row.cells[at], Number):
                row.cells[at] = text if _DURATION.fullmatch(cell) else cell
            elif re.fullmatch(r"0\d+", text):  # A number padded with zeros is a code.
                row.cells[at] = text
            elif not re.fullmatch(r"-?[\d.]+(E[-+]\d+)?", text):
                # A format that only rounds is ignored, since it would lose digits.
                cell.shown = _tidy(text)
    return True


def _sheet_rows(sheet: Any) -> list[Row]:
    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    filled = ((n, row) for n, row in enumerate(grid, 1) if row.count("") < len(row))
    rows = (Row(number, [_cell(value) for value in row]) for number, row in filled)
    return [row for row in rows if row.filled]


def _fill_merged(rows: Sequence[Row], merged: Sequence[Any]) -> None:
    """Copies a cell that spans rows into each of them."""
    for (top, left), (bottom, _) in merged:
        start, end = (
            bisect_left(rows, n, key=lambda row: row.number) for n in (top + 1, bottom + 2)
        )
        if start < end and rows[start].number == top + 1 and left < len(rows[start].cells):
            for row in rows[start + 1 : end]:
                row.cells[left] = rows[start].cells[left]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        # A spreadsheet shows 15 significant digits.
        return Number(f"{value:.15g}")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date):
        return value.isoformat()
    # An error cell, such as #N/A, keeps its text in `value`.
    return _tidy(str(getattr(value, "value", value)))


def _tidy(cell: str) -> str:
    """Strips a cell, and replaces no-break spaces, which nobody would type into a filter."""
    return cell.replace("\xa0", " ").strip()


def _place(row: Row, sheet: str | None) -> str:
    return f"line {row.number}" if sheet is None else f"row {row.number} of {sheet!r}"


def _stacked(rows: list[Row], notes: list[str], sheet: str | None) -> list[list[Row]]:
    """Splits rows into tables, at each empty row that a header follows, perhaps under a title."""

    def adjoin(above: Row, below: Row) -> bool:
        breaks = sum(cell.count("\n") for cell in above.cells) if sheet is None else 0
        return above.number + breaks + 1 >= below.number

    starts, table = [0], list[Row]()
    for at, row in enumerate(rows):
        if len(table) > 1 and not adjoin(rows[at - 1], row):
            first = at + (row.filled == 1)
            pair = rows[first : first + 2]
            if len(pair) == 2 and adjoin(*pair) and _opens_table(pair[0], pair[1], table):
                notes.append(f"{_place(pair[0], sheet)} was taken as the header of another table")
                starts.append(at)
                table = []
        if row.filled > 1 and not _is_remark(row):
            table.append(row)
    return [rows[start:end] for start, end in pairwise([*starts, len(rows)])]


def _opens_table(row: Row, below: Row, above: Sequence[Row]) -> bool:
    """Whether the row is a header that names other columns than the table above has."""
    if row.filled < 2 or row.cells == above[0].cells or any(map(cells.kind_of, _names(row))):
        return False
    if any(_PLACEHOLDER.fullmatch(cell) for cell in row.cells if cell):
        return False
    is_wider = min(row.filled, below.filled) > max(above[0].filled, above[-1].filled)
    all_text = _labels_values(row, above[-1:]) and _labels_values(below, above[-1:])
    return _labels_values(row, [below]) or is_wider or all_text


def _names(row: Row) -> Iterator[str]:
    return (cell for cell in row.cells if not _YEAR.fullmatch(cell))


def _table(rows: list[Row], notes: list[str], sheet: str | None) -> Table:
    """Finds the header among these rows, and notes whatever had to be assumed."""
    at = partial(_place, sheet=sheet)
    start, rival = _header_place(rows[:_SAMPLED_ROWS])
    first = rows[start]
    if start:
        title = " ".join(filter(None, rows[0].cells))[:60]
        notes.append(f"its table starts on {at(first)}; the text above was left out ({title!r})")
    below = [row for row in rows[start + 1 : start + _SAMPLED_ROWS] if row.cells != first.cells]
    # Pandas leaves the first cell blank, as in ",0,1".
    is_header = not first.cells[0] or _is_header(first, below)
    if is_header is False:
        notes.append(f"{at(first)} looks like data and not like a header, so columns are numbered")
        return Table([""] * max(len(row.cells) for row in rows), rows[start:], sheet)
    if rival:
        notes.append(f"{at(first)} was taken as the header, though {at(rival)} could be it")
    elif is_header is None and below:
        notes.append(f"{at(first)} was taken as the header; if it is data, put a header above it")
    header = first.cells
    body = [row for row in rows[start + 1 :] if row.cells != header]
    if not body:
        notes.append(f"{at(first)} was taken as a header, and has no rows under it")
    for row in body:
        if any(row.cells[len(header) :]):
            raise ValueError(
                f"{at(row)} has more cells than the header on {at(first)}. "
                "Put quotes around text that holds the separator."
            )
    return Table(header, [Row(number, found[: len(header)]) for number, found in body], sheet)


def _header_place(rows: Sequence[Row]) -> tuple[int, Row | None]:
    """Returns the header row's index, and a row below it that could be the header instead.

    Titles fill fewer cells than the rows below them. So does a header with blank cells, but that
    lies just above the data and names at least half of its columns.
    """
    counts = Counter(row.filled for row in rows if not _is_remark(row))
    usual = max(counts, key=lambda filled: (filled > 1, counts[filled], filled), default=0)
    width = max(counts, default=0)
    start = next(
        at for at, row in enumerate(rows) if row.filled >= (width if _is_remark(row) else usual)
    )
    if not start:
        return 0, None
    above, row = rows[start - 1], rows[start]
    if _is_remark(above) or 2 * above.filled < row.filled or len(above.cells) < row.filled:
        return start, None
    below = rows[start + 1 : start + 2]
    if _is_data(row, below) or (not above.cells[0] and above.filled == len(row.cells) - 1):
        # The header is the row above. Pandas leaves its first cell blank, for the index.
        return start - 1, None
    if _labels_values(row, below) or above.number + 1 < row.number:
        return start, None
    if above.filled > 1 or any(cell.endswith(("?", ".", "!")) for cell in row.cells):
        return start - 1, row
    return start, None


def _is_remark(row: Row) -> bool:
    """Whether the row is a remark, such as "# a comment" or "Exported:, 2024-01-31"."""
    first = next(filter(None, row.cells))
    return first.startswith("# ") or (first.endswith(":") and row.filled <= 2)


def _kinds(row: Row, below: Sequence[Row]) -> Iterator[tuple[str | None, str | None]]:
    """Pairs each cell's kind with that of the cell below. A year may be a name, so is skipped."""
    for other in below:
        for cell, under in zip(row.cells, other.cells, strict=False):
            if cell and under and not _YEAR.fullmatch(cell):
                yield cells.kind_of(cell), cells.kind_of(under)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    kinds = list(_kinds(row, below))
    return any(own for own, _ in kinds) and all(own == under for own, under in kinds)


def _is_header(row: Row, below: Sequence[Row]) -> bool | None:
    """Whether the row is a header. None for words above columns of words, which could be either."""
    if _is_data(row, below[:1]):
        return False
    if _labels_values(row, below[:1]):
        return True
    like_data = False
    for at, cell in enumerate(row.cells):
        column = [value for other in below for value in other.cells[at : at + 1] if value]
        shapes = Counter(map(_shape, column))
        usual = next((shape for shape in shapes if 2 * shapes[shape] > len(column)), None)
        if cell and usual and not _shape(cell):
            return True
        is_alike = usual and usual == _shape(cell) and not _YEAR.fullmatch(cell)
        like_data |= bool(is_alike) or cell in column
    named = sum(bool(len(cell) < 40 and _COLUMN_NAME.search(cell)) for cell in row.cells)
    if like_data and 2 * named < row.filled:
        return False
    return True if named else None


def _shape(cell: str) -> str | None:
    return match.lastgroup if (match := _SHAPE.fullmatch(" ".join(cell[-200:].split()))) else None


def _labels_values(row: Row, below: Sequence[Row]) -> bool:
    return any(under and not own for own, under in _kinds(row, below))
