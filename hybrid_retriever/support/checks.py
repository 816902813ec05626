"""Limits, and the checks that refuse bad input before any work is done."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

MAX_QUERY_CHARACTERS = 100_000
MAX_DOCUMENT_CHARACTERS = 2_000_000
MAX_ID_CHARACTERS = 4_096
MAX_METADATA_VALUES = 100_000
MAX_K = 10_000
MAX_NESTING = 32
MAX_FILTER_CONDITIONS = 10_000
MAX_FILTER_VALUES = 200_000


def check_text(value: object, what: str, limit: int) -> str:
    """Return a plain string, or refuse a value that is none, too long, or not valid Unicode."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}.")
    if len(value) > limit:
        raise ValueError(f"{what} has {len(value):,} characters; the limit is {limit:,}. Split it.")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{what} holds a lone surrogate at position {error.start}, which is not valid "
                'Unicode. Clean it with text.encode(errors="replace").decode().'
            ) from None
    return str.__str__(value)


def check_query(query: object) -> str:
    """Check the text of a query."""
    return check_text(query, "The query", MAX_QUERY_CHARACTERS)


def check_count(value: object, what: str = "k") -> int:
    """Check a whole number from 1 to `MAX_K`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{what} must be a whole number, not {value!r}.")
    if not 1 <= int(value) <= MAX_K:
        raise ValueError(f"{what} must be between 1 and {MAX_K:,}, not {value}.")
    return int(value)


def check_size(value: object, what: str) -> int:
    """Check a whole number that may be zero."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(f"{what} must be a whole number that is not negative, not {value!r}.")
    return int(value)


def check_number(value: object, what: str, low: float = 0.0, high: float = math.inf) -> float:
    """Check a finite number between two bounds."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{what} must be a number, not {value!r}.")
    if not (math.isfinite(value) and low <= float(value) <= high):
        span = f"of at least {low:g}" if math.isinf(high) else f"between {low:g} and {high:g}"
        raise ValueError(f"{what} must be a finite number {span}, not {value}.")
    return float(value)


def check_list(values: object, what: str) -> list[Any]:
    """Return an iterable as a list. A lone string or dict is a mistake, and is refused."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(
            f"{what} must be a list, not {type(values).__name__}. Put a single item in brackets."
        )
    return list(values)


def check_ids(ids: object) -> list[str]:
    """Check a list of document ids."""
    checked = [check_text(id_, "An id", MAX_ID_CHARACTERS) for id_ in check_list(ids, "ids")]
    if "" in checked:
        raise ValueError("An id must not be empty.")
    return checked


def check_same_length(count: int, what: str, values: list[Any], per: str = "text") -> list[Any]:
    """Check that there is one value for each of `count` texts."""
    if len(values) != count:
        raise ValueError(f"Got {len(values)} {what} for {count} {per}s; give one for each {per}.")
    return values
