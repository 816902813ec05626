"""Infers whether a table's column holds numbers or dates, so that filters can compare them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any, NamedTuple

type Parser = Callable[[str], Any]
"""Parses a cell in one notation, and returns None if the cell does not fit it."""

_LONGEST = 40
_BLANKS = frozenset({"n/a", "na", "nan", "null", "none", "-", "#n/a", "#div/0!", "#value!"})
_CURRENCY = re.compile(r"[$€£¥₹₩₽₺₪]|(?<![A-Z])(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY)(?![A-Z])")
_CODE = re.compile(r"[\w-]*\d[\w-]*")
_MONTHS = "january february march april may june july august september october november december"
_TIME = re.compile(
    r"(?i),?[ T](\d\d?):([0-5]\d)(:[0-5]\d(?:\.\d+)?)? ?([ap]m)? ?(Z|UTC|[-+]\d\d:?\d\d)?$"
)


def _number(cell: str, point: str, group: str) -> float | None:
    """Parses a number. A leading zero or a long run of digits marks a code, which stays text."""
    cell = _CURRENCY.sub("", cell, count=1).strip().replace("\u2212", "-")
    # Accountants write a negative number as (5) or 5-.
    cell = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", cell)
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}}){{1,4}}|(?=[{point}]\d)"
    match = re.fullmatch(rf"(-|\+(?!\d{{7}}))? ?({whole})(?:[{point}](\d+))?([eE][-+]\d\d?)?", cell)
    if not match:
        return None
    digits = (match[1] or "") + re.sub(r"\D", "", match[2])
    return (
        float(f"{digits}.{match[3] or 0}{match[4] or ''}") if match[3] or match[4] else int(digits)
    )


def _date(cell: str, order: str) -> str | None:
    """Parses a date to ISO text. `order`, such as "dmy", applies if all parts are numbers."""
    time = _TIME.search(cell)
    spelt = cell[: time.start()] if time else cell
    # 1.2.10 is a version, and 01.02.10 a date.
    if re.fullmatch(r"\d{1,4}([-/])\d\d?\1\d{1,4}|(\d\d\.){2}\d\d|\d+\.\d+\.\d{4}", spelt):
        parts = re.split(r"\D", spelt)
        order = "ymd" if len(parts[0]) == 4 else order
    elif found := re.fullmatch(r"(\w+)\.?[ -](\w+)\.?(?:, | |-)(\d+)", spelt.lower()):
        parts, order = list(found.groups()), "dmy" if spelt[0].isdigit() else "mdy"
        name = parts[order.index("m")]
        months = [n for n, month in enumerate(_MONTHS.split(), 1) if month.startswith(name)]
        parts[order.index("m")] = str(months[0]) if months and len(name) > 2 else ""
    else:
        return None
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    with suppress(ValueError):
        century = {2: 2000 if int(year) < 69 else 1900, 4: 0}.get(len(year))
        if century is not None:
            return date(century + int(year), int(month), int(day)).isoformat() + _time(time)
    return None


def _time(match: re.Match[str] | None) -> str:
    if not match:
        return ""
    hour, minute, second, half, zone = match.groups("")
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return f"T{hours:02}:{minute}{second or ':00'}{zone.upper().replace('UTC', 'Z')}"


_KINDS: dict[str, list[Parser]] = {
    "number": [partial(_number, point=".", group=","), partial(_number, point=",", group=".")],
    "date": [partial(_date, order=order) for order in ("dmy", "mdy")],
}


def kind_of(cell: str) -> str | None:
    """Returns "number" or "date" if the cell can be parsed as one, and otherwise None."""
    return next((kind for kind in _KINDS if any(_parse_all([cell], _KINDS[kind]))), None)


def _parse_all(cells: Iterable[str], parsers: Sequence[Parser]) -> list[dict[str, Any]]:
    """Returns, for each parser, the values of the cells that it can parse."""
    plain = {cell: unicodedata.normalize("NFKC", cell) for cell in cells if _may_be_a_value(cell)}
    return [
        {cell: value for cell, text in plain.items() if (value := parser(text)) is not None}
        for parser in parsers
    ]


def _may_be_a_value(cell: str) -> bool:
    """Rules out long cells, and those such as 10², which normalising would turn into 102."""
    if len(cell) > _LONGEST or not any(map(str.isdecimal, cell)):
        return False
    return cell.isascii() or not any(c.isnumeric() and not c.isdecimal() for c in cell)


class Column(NamedTuple):
    """The typed values of a column."""

    values: dict[str, Any]
    """Each cell's number or ISO date. It is empty for a column of text."""
    note: str = ""
    """A warning for the user, if filters will not treat the column as one would expect."""


def read_column(cells: Iterable[str], known: dict[str, Any] | None = None) -> Column:
    """Types a column, if one notation fits all of it. `known` has a workbook's own numbers."""
    counts = Counter(cell for cell in cells if cell and cell.lower() not in _BLANKS)
    unread = [cell for cell in counts if cell not in (known or {})]
    fits = {kind: _parse_all(unread, parsers) for kind, parsers in _KINDS.items()}
    fits["number"] = [fit | (known or {}) for fit in fits["number"]]
    covered = {kind: sum(counts[cell] for cell in set().union(*fits[kind])) for kind in fits}
    kind = max(covered, key=covered.__getitem__)
    if not covered[kind] or 2 * covered[kind] < counts.total():
        return _as_text(_why_has_unit(list(counts)))
    # A notation is ruled out by another that parses all of its cells and more.
    left = [fit for fit in fits[kind] if not any(fit.keys() < o.keys() for o in fits[kind])]
    values = {cell: value for fit in left for cell, value in fit.items()}
    others = [cell for cell in counts if cell not in values]
    # A cell such as 007 shows that the column holds codes.
    if kind == "number" and any(cell.isdecimal() for cell in others):
        return Column({})
    if doubt := _ambiguity(left, values) or (kind == "number" and _why_not_amounts(values, others)):
        return _as_text(doubt)
    if not others:
        serials = kind == "number" and len(values) > 1 and all(map(_is_serial, values.values()))
        return Column(values, "holds numbers that may be dates that lost their format" * serials)
    named = ", ".join(repr(cell[:_LONGEST]) for cell in others[:3]) + ", …" * (len(others) > 3)
    return Column(values, f"holds {kind}s, and filters by range will miss its rows with {named}")


def _is_serial(number: float) -> bool:
    """Whether the number is a day from 2010 to 2035, as spreadsheets count days."""
    return 40_179 <= number < 49_675


def _as_text(reason: str) -> Column:
    return Column({}, reason and f"stays text for filters, since {reason}")


def _ambiguity(fits: Sequence[dict[str, Any]], values: dict[str, Any]) -> str:
    for cell, value in (pair for fit in fits for pair in fit.items()):
        if value != values[cell]:
            return f"{cell!r} could be {value} or {values[cell]}"
    return ""


def _why_not_amounts(values: dict[str, Any], others: Sequence[str]) -> str:
    """Returns why these numbers cannot be compared as amounts, or "" if they can."""
    if code := next(filter(_CODE.fullmatch, others), None):
        return f"{code!r} is no number"
    if len(currencies := {mark for cell in values for mark in _CURRENCY.findall(cell)}) > 1:
        return f"it mixes {' and '.join(sorted(currencies))}"
    dotted = [cell for cell in values if re.fullmatch(r"\d+\.\d+", cell)]
    shortest = {cell.partition(".")[0]: cell for cell in sorted(dotted, key=len, reverse=True)}
    for cell in dotted:
        other = shortest[cell.partition(".")[0]]
        if len(other) < len(cell) and re.search(r"\.[1-9]\d*0$", cell):
            return f"{cell!r} beside {other!r} could be a version"
    return ""


def _why_has_unit(cells: Sequence[str]) -> str:
    if cells and all(re.fullmatch(r"-?\d[\d.,]{0,20}(?: ?%| [^\W\d]{1,5})", c) for c in cells):
        return f"{cells[0]!r} has a unit"
    return ""
