"""Reads tables and JSON a record at a time: its fields as text, and as metadata for filters."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from hybrid_retriever.files.blocks import Block, Part, Place
from hybrid_retriever.files.loading import File
from hybrid_retriever.files.readers import cells, tables
from hybrid_retriever.files.readers.embedded_data import strip_base64
from hybrid_retriever.files.stamps import RESERVED
from hybrid_retriever.types.places import HEADINGS

_TEXT_KEYS = ("text", "content", "contents", "page_content", "body")
_LONGEST_VALUE, _SAMPLED_VALUES = 200, 20
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_decoder = json.JSONDecoder()


def as_metadata(fields: Mapping[str, Any], *taken: str) -> dict[str, Any]:
    """Returns a file's fields as metadata. A reserved key such as `source` becomes `own_source`."""
    return {f"own_{k}" if k in RESERVED or k in taken else k: v for k, v in fields.items()}


def field_blocks(fields: Mapping[str, Any], place: Place, above: str = "") -> Iterator[Block]:
    """Yields a `name: value` block for each field. Each piece of a long value repeats the name."""
    for key, value in fields.items():
        name = f"{above}{key}"
        if isinstance(value, dict):
            yield from field_blocks(value, place, f"{name}.")
        elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
            for item in value:
                yield from field_blocks({key: item}, place, above)
        elif value not in ("", None, []):
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            text = strip_base64(text)
            yield Block(f"{name}: {text}", place, header=f"{name[-100:]}:", gap="\n", flat=True)


def rows(file: File) -> Iterator[Part]:
    """Yields a part for each table row, with cells as displayed in text and typed in metadata."""
    for table in tables.tables(file):
        names = _distinct(table.header)
        values = [_column(table, at, name, file.notes) for at, name in enumerate(names)]
        for number, row in table.rows:
            place: Place = {"line": number}
            if table.sheet is not None:
                place |= {"sheet": table.sheet, "row": number}
                if not re.fullmatch(r"(?i)sheet ?\d*", table.sheet):
                    place[HEADINGS] = [table.sheet]
            filled = [(names[at], str(c), values[at]) for at, c in enumerate(row) if c]
            short = {name: read.get(c, c) for name, c, read in filled if len(c) <= _LONGEST_VALUE}
            shown = {names[at]: getattr(cell, "shown", cell) for at, cell in enumerate(row)}
            yield Part(field_blocks(shown, place), as_metadata(short, *place))


def _distinct(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split())
        while not name or name in names:
            name = f"{name or 'column'} {number}"
        names[name] = None
    return list(names)


def _column(table: tables.Table, at: int, name: str, notes: list[str]) -> dict[str, Any]:
    column = [cell for row in table.rows for cell in row.cells[at : at + 1]]
    if re.search(r"(?i)(?<!con)version", name):
        # Versions stay text, since 1.10 is not 1.1.
        return {}
    known = {str(c): json.loads(c) for c in column if isinstance(c, tables.Number)}
    values, note = cells.read_column(column, known)
    if note:
        notes.append(f"{name!r}{f' in {table.sheet!r}' * bool(table.sheet)} {note}")
    return values


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yields each record of JSON or JSON Lines, with its line number.

    The items of a list of objects are records. If the whole text is one object, the items of its
    lists of objects come first, and then the rest of it as one record.
    """
    line, done = 1, 0
    try:
        for offset, value in _located(text):
            line += text.count("\n", done, offset) - text.count("\n", offset, done)
            done = offset
            yield line, value
    except json.JSONDecodeError as error:
        at = text.count("\n", 0, min(error.pos, len(text.rstrip()) - 1)) + 1
        raise ValueError(f"line {at} is not valid JSON: {error.msg}") from None


def _located(text: str) -> Iterator[tuple[int, Any]]:
    values = list(_members(text, 0, len(text)))
    for start, end, value in values:
        if _is_records(value):
            yield from ((at, item) for at, _, item in _members(text, start + 1, end - 1))
        elif isinstance(value, dict) and len(values) == 1 and _text_key(value) is None:
            members, rest = _members(text, start + 1, end - 1), {}
            for (_, _, key), (first, last, member) in zip(members, members, strict=True):
                if _is_records(member):
                    yield from ((at, item) for at, _, item in _members(text, first + 1, last - 1))
                else:
                    rest[key] = member
            yield start, rest
        else:
            yield start, value


def _members(text: str, at: int, end: int) -> Iterator[tuple[int, int, Any]]:
    """Yields the start, end and value of each JSON value between two offsets."""
    while (gap := _BETWEEN_VALUES.match(text, at)) and gap.end() < end:
        value, at = _decoder.raw_decode(text, gap.end())
        yield gap.end(), at, value


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _text_key(record: dict[str, Any]) -> str | None:
    """Returns the record's text field, preferring one that is not empty, or None."""
    keys = [k for k in record if k.strip().lower() in _TEXT_KEYS]
    fitting = [k for k in keys if isinstance(record[k], str | None)]
    return min(fitting, key=lambda k: not record[k], default=None)


def _look_comparable(name: str, texts: list[str]) -> bool:
    """Whether a user may take these strings for numbers or dates that a filter can compare."""
    if len(texts) < 2 or re.search(r"(?i)(id|version|code|zip)$", name):
        return False
    return all(cells.kind_of(text) and not re.match(r"\d{4}-\d\d-\d\d", text) for text in texts)


def json_lines(file: File) -> Iterator[Part]:
    """Yields a part for each line of JSON Lines. One broken line makes the file unreadable."""
    return _json_records(list(json_values(file.text())), file.notes)


def json_file(file: File) -> Iterator[Part]:
    """Yields a part for each object in a list. A file that is not valid JSON is read as text."""
    text = file.text()
    try:
        values = list(json_values(text))
    except ValueError as error:
        # Settings files often have comments, which JSON forbids.
        file.notes.append(f"it was read as text, since {error}")
        return iter([Part([Block(strip_base64(text), {"line": 1})])])
    # A lone object is indexed whole, since its other keys matter as much as one called "text".
    lone = len(values) == 1 and text.lstrip().startswith("{")
    return _json_records(values, file.notes, every_field=lone)


def _json_records(
    values: list[tuple[int, Any]], notes: list[str], every_field: bool = False
) -> Iterator[Part]:
    """Yields a part for each record, given with its line. `every_field` indexes all its fields."""
    blank = []
    quoted: dict[str, list[str]] = defaultdict(list)
    for line, value in values:
        record, place = value if isinstance(value, dict) else {"value": value}, {"line": line}
        if key := None if every_field else _text_key(record):
            title = next((record[k] for k in record if k.lower() == "title"), None)
            text = f"{title or ''}\n{record.pop(key) or ''}".strip()
            blocks = [Block(strip_base64(text), place, flat=True)]
            blank += [] if text else [line]
        else:
            blocks = list(field_blocks(record, place))
        nested = record.pop("metadata") if isinstance(record.get("metadata"), dict) else {}
        # A long value that is already in the text is not copied into each chunk's metadata.
        kept = {k: v for k, v in record.items() if key or len(str(v)) <= 5 * _LONGEST_VALUE}
        yield Part(blocks, fields := as_metadata(kept | nested))
        for name, field in fields.items():
            if isinstance(field, str) and len(quoted[name]) < _SAMPLED_VALUES:
                quoted[name].append(field)
    notes += [
        f"{name!r} stays text for filters, since {texts[0]!r} is in quotes and is no ISO date"
        for name, texts in quoted.items()
        if _look_comparable(name, texts)
    ]
    if blank:
        notes.append(f"records with no text were left out: {len(blank):,}, from line {blank[0]}")
