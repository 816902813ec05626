"""Reads a CSV column as numbers or dates, so that filters can compare it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any

_DATE_FORMATS = [
    *(mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
]


class AmbiguousError(ValueError):
    pass


def _number(cell: str, point: str, group: str) -> float:
    """A leading zero or a long run of digits marks a code, which must stay text."""
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:[{group} \xa0\u202f]\d{{3}}){{1,4}}"
    match = re.fullmatch(rf"(-?(?:{whole}))(?:[{point}](\d+)([eE][-+]\d\d?)?)?", cell)
    if not match:
        raise ValueError(cell)
    digits = re.sub(r"[^-\d]", "", match[1])
    return float(f"{digits}.{match[2]}{match[3] or ''}") if match[2] else int(digits)


def _date(cell: str, spelling: str) -> str:
    return datetime.strptime(cell, spelling).date().isoformat()


_READINGS: list[Callable[[str], Any]] = [
    partial(_number, point=".", group=","),
    partial(_number, point=",", group="."),
    *(partial(_date, spelling=spelling) for spelling in _DATE_FORMATS),
]
_BLANKS = frozenset({"n/a", "na", "nan", "null", "none", "-", "#n/a", "#div/0!", "#value!"})


def values_of(cells: Iterable[str]) -> dict[str, Any]:
    """Cell -> its value, if one reading fits the whole column. Empty for a column of text."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell and cell.lower() not in _BLANKS]
    fitting = []
    for reading in _READINGS:
        try:
            fitting.append({cell: reading(cell) for cell in distinct})
        except ValueError:
            continue
    for cell in distinct if fitting else ():
        first, *others = dict.fromkeys(values[cell] for values in fitting)
        if others:
            raise AmbiguousError(f"{cell!r} could be {first} or {others[0]}")
    return fitting[0] if fitting else {}
