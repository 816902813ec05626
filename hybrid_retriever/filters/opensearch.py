"""Metadata as keyword tokens, and filters as queries on them.

One field holds every key, so users' metadata can never outgrow or contradict a mapping. Numbers
and dates are spelt so that their tokens sort as they do.
"""

import math
import struct
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_128_hexdigest

from hybrid_retriever.filters.dates import moment
from hybrid_retriever.filters.tree import (
    And,
    Condition,
    Contains,
    Exists,
    Filter,
    HasId,
    Not,
    OneOf,
    Or,
    Range,
    Scalar,
    element,
    number,
    scalar,
)

FIELD = "facts"
_MOST_TERMS = 60_000  # OpenSearch takes 65,536 in one query.

type Query = dict[str, Any]


def _token(*parts: object) -> str:
    return xxh3_128_hexdigest(ascii(parts).encode())


def _equal(key: str, value: Scalar) -> str:
    kind, content = value
    whole = kind == "number" and isinstance(content, float) and content.is_integer()
    return _token("is", key, kind, int(content) if whole else content)


def _ordered(key: str, scale: str, value: float) -> str:
    """Return a token that sorts as the value does.

    It holds the bits of the nearest float, and then a large integer's distance from that float.
    """
    nearest = value + 0.0 if abs(value) < 1e308 else math.inf if value > 0 else -math.inf
    [bits] = struct.unpack(">Q", struct.pack(">d", nearest))
    rest = value - int(nearest) if isinstance(value, int) and math.isfinite(nearest) else 0
    bits ^= (1 << 64) - 1 if bits >> 63 else 1 << 63
    return f"{_token(scale, key)[:16]}{bits:016x}{min(max(int(rest) + 2**31, 0), 2**32 - 1):08x}"


def facts(fields: Mapping[str, Any]) -> list[str]:
    """Return the keyword tokens of a document's metadata."""
    tokens = []
    for key, value in fields.items():
        tokens.append(_token("has", key))
        if found := scalar(value):
            tokens.append(_equal(key, found))
        for scale, at in (("number", number(value)), ("time", moment(value))):
            if at is not None:
                tokens.append(_ordered(key, scale, at))
        if isinstance(value, list | tuple):
            tokens += [_token("holds", key, element(item)) for item in value]
    return tokens


def is_exact(where: Filter | None) -> bool:
    """Whether `to_opensearch` passes just what the filter does, and no more."""
    if isinstance(where, And | Or):
        return all(map(is_exact, where.parts))
    if isinstance(where, Not):
        return is_exact(where.part)
    return where is None or isinstance(where, HasId | Exists | OneOf | Range | Contains)


def to_opensearch(where: Filter, negated: bool = False) -> Query:
    """Return a query that passes at least what the filter does.

    `negated` says that it stands inside an odd number of `Not`s, and so must pass no more instead.
    """
    if isinstance(where, Not):
        return {"bool": {"must_not": [to_opensearch(where.part, not negated)]}}
    if isinstance(where, And):
        return {"bool": {"filter": [to_opensearch(part, negated) for part in where.parts]}}
    if isinstance(where, Or):
        return any_of([to_opensearch(part, negated) for part in where.parts])
    if isinstance(where, HasId):
        return _terms("id", sorted(where.ids))
    if isinstance(where, OneOf):
        return _terms(FIELD, sorted(_equal(where.key, value) for value in where.values))
    if isinstance(where, Contains):
        return _terms(FIELD, [_token("holds", where.key, where.spelling)])
    if isinstance(where, Range):
        bounds = {
            "gt" if where.low_open else "gte": _ordered(where.key, where.scale, where.low),
            "lt" if where.high_open else "lte": _ordered(where.key, where.scale, where.high),
        }
        return {"range": {FIELD: bounds}}
    return _has_key(where) if isinstance(where, Exists) or not negated else any_of([])


def _has_key(where: Condition) -> Query:
    return _terms(FIELD, [_token("has", where.key)])


def any_of(queries: list[Query]) -> Query:
    """Return a query that matches what any of these does."""
    return (
        {"bool": {"should": queries, "minimum_should_match": 1}} if queries else {"match_none": {}}
    )


def _terms(field: str, values: list[str]) -> Query:
    starts = range(0, len(values), _MOST_TERMS)
    return any_of([{"terms": {field: values[at : at + _MOST_TERMS]}} for at in starts])
