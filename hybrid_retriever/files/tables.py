"""Finds the table in a CSV file or a sheet, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from typing import Any, NamedTuple

from hybrid_retriever.files import cells
from hybrid_retriever.files.kinds import WORKBOOKS
from hybrid_retriever.files.loading import File, parsing
from hybrid_retriever.support.checks import MAX_DOCUMENT_CHARACTERS
from hybrid_retriever.types.errors import require

_SAMPLED_ROWS = 50
# Excel's hint at the separator, and the fence around a table that was pasted from Markdown.
_NO_ROW = re.compile(r"(?i)sep=.?|```\w*")


class Number(str):
    """A cell that a workbook holds as a number, so that its spelling is not in doubt."""


class Row(NamedTuple):
    number: int
    """Its first line, or its row in the sheet."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]
    """Without empty ones. None is longer than the header, and some may be shorter."""
    sheet: str | None = None


def tables(file: File) -> list[Table]:
    """A workbook has one for each visible sheet that is not empty."""
    if file.kind not in WORKBOOKS:
        return [_csv_table(file)]
    return [_table(rows, file.notes, sheet) for sheet, rows in _sheets(file) if rows]


def _csv_table(file: File) -> Table:
    lines = io.StringIO(file.text()).readlines()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_CHARACTERS))
    separator = max(",;\t|", key=lambda separator: _regularity(lines, separator))
    rows = [row for row in _rows(lines, separator) if not _is_no_row(row)]
    return _table(rows, file.notes) if rows else Table([], [])


def _is_no_row(row: Row) -> bool:
    return row.filled == 1 and bool(_NO_ROW.fullmatch(row.cells[0]))


def _rows(lines: Sequence[str], separator: str) -> Iterator[Row]:
    """Python's strict mode finds an unclosed quote, but also refuses a space after a closed one."""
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
    """How many rows this separator cuts into the same number of cells, and that number."""
    sample = (line[:100_000] for line in lines[:2000] if not line.startswith("# "))
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    with parsing("CSV file"):
        widths = Counter(len(found) for found in reader if any(map(str.strip, found)))
    regular = [(count, width) for width, count in widths.items() if width > 1]
    count, width = max(regular, default=(0, 0))
    return (count, width) if 2 * count >= widths[1] else (0, 0)


def _sheets(file: File) -> Iterator[tuple[str, list[Row]]]:
    calamine = require("python_calamine", "files")
    with parsing("workbook"), calamine.CalamineWorkbook.from_filelike(file.archive()) as book:
        for about in book.sheets_metadata:
            if about.visible != calamine.SheetVisibleEnum.Visible:
                file.notes.append(f"the hidden sheet {about.name!r} was left out")
            elif about.typ == calamine.SheetTypeEnum.WorkSheet:
                merges = file.kind != ".ods"
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
                yield about.name, _sheet_rows(sheet, sheet.merged_cell_ranges if merges else [])


def _sheet_rows(sheet: Any, merged: Sequence[Any]) -> list[Row]:
    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in merged:  # a cell that spans rows holds for each of them
        for row in grid[top + 1 : bottom + 1] if left < len(grid and grid[0]) else ():
            row[left] = grid[top][left]
    filled = ((n, row) for n, row in enumerate(grid, 1) if row.count("") < len(row))
    rows = (Row(number, [_cell(value) for value in row]) for number, row in filled)
    return [row for row in rows if row.filled]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return Number(f"{value:.15g}")  # the digits that a spreadsheet shows
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date):
        return value.isoformat()
    return _tidy(str(getattr(value, "value", value)))  # an error, such as #N/A, has a value


def _tidy(cell: str) -> str:
    """Nobody would type a no-break space into a filter."""
    return cell.replace("\xa0", " ").strip()


def _table(rows: list[Row], notes: list[str], sheet: str | None = None) -> Table:
    def at(row: Row) -> str:
        return f"line {row.number}" if sheet is None else f"row {row.number} of {sheet!r}"

    start, rival = _header_place(rows[:_SAMPLED_ROWS])
    first = rows[start]
    if start:
        title = " ".join(filter(None, rows[0].cells))[:60]
        notes.append(f"its table starts on {at(first)}; the text above was left out ({title!r})")
    if first.cells[0] and _is_data(first, rows[start + 1 : start + 2]):  # pandas writes ",0,1"
        notes.append(f"{at(first)} looks like data and not like a header, so columns are numbered")
        return Table([""] * max(len(row.cells) for row in rows), rows[start:], sheet)
    if rival:
        notes.append(f"{at(first)} was taken as the header, though {at(rival)} could be it")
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
    """Which row is the header, and one below it that could be.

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
        return start - 1, None  # the second is how pandas saves its index
    if _labels_values(row, below) or above.number + 1 < row.number:
        return start, None
    if above.filled > 1 or any(cell.endswith(("?", ".", "!")) for cell in row.cells):
        return start - 1, row
    return start, None


def _is_remark(row: Row) -> bool:
    """Such as "# a comment" or "Exported:, 2024-01-31"."""
    first = next(filter(None, row.cells))
    return first.startswith("# ") or (first.endswith(":") and row.filled <= 2)


def _kinds(row: Row, below: Sequence[Row]) -> Iterator[tuple[str | None, str | None]]:
    """What each cell holds, and what the cell below it does. A year can name a column."""
    for other in below:
        for cell, under in zip(row.cells, other.cells, strict=False):
            if cell and under and not re.fullmatch(r"(19|20)\d\d", cell):
                yield cells.kind_of(cell), cells.kind_of(under)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    kinds = list(_kinds(row, below))
    return any(own for own, _ in kinds) and all(own == under for own, under in kinds)


def _labels_values(row: Row, below: Sequence[Row]) -> bool:
    return any(under and not own for own, under in _kinds(row, below))
