"""Puts dates, datetimes and their ISO text on one scale: microseconds since 1970, UTC."""

import re
from datetime import UTC, date, datetime, timedelta

import numpy as np

DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.,+\-Z]{0,24})?")


def span(value: object) -> tuple[int, int] | None:
    """Return the first and last microsecond that a value names, or None if it is no date."""
    if isinstance(value, np.datetime64):
        value = str(value)
    if isinstance(value, str):
        if not _ISO.fullmatch(value):
            return None
        try:
            value = date.fromisoformat(value) if len(value) == 10 else datetime.fromisoformat(value)
        except ValueError:
            return None
    if isinstance(value, datetime):
        aware = value if value.tzinfo else value.replace(tzinfo=UTC)
        start = (aware - _EPOCH) // timedelta(microseconds=1)
        return start, start
    if isinstance(value, date):
        start = (value - _EPOCH.date()).days * DAY
        return start, start + DAY - 1
    return None


def moment(value: object) -> int | None:
    """Return the first microsecond that a value names, or None if it is no date."""
    found = span(value)
    return found[0] if found else None
