"""Translates as much of a filter as Chroma can run. The translation never loses a document."""

import math
from collections import defaultdict
from typing import Any

from hybrid_retriever.filters.tree import (
    And,
    Condition,
    Contains,
    Filter,
    Not,
    OneOf,
    Or,
    Range,
    number,
)
from hybrid_retriever.types.documents import PARENT_KEYS

# These prefix extra keys on a row: a date as microseconds, and a flag for a value that Chroma
# cannot hold.
TIME, HIDDEN = "hybrid:time:", "hybrid:hidden:"
# This flags a row with more metadata than Chroma can hold. Every filter has to let it through.
OVERFLOWS = "hybrid:overflows"
# SQLite, behind a single Chroma node, limits a query's variables and the depth of its expressions.
_MOST_VALUES, _MOST_CLAUSES = 10_000, 200
_LARGEST = 2**53

type Clause = dict[str, Any]


def to_chroma(where: Filter | None, times: bool) -> Clause | None:
    """Return a clause that passes at least what the filter does, or None to pass everything.

    `times` says that the rows carry their dates as numbers too.
    """
    clause = None if where is None else _translate(where, False, times)
    return clause if clause and repr(clause).count("{") <= 2 * _MOST_CLAUSES else None


def for_our_rows(
    where: Filter | None, times: bool, predicates: int | None = None, key_bytes: float = math.inf
) -> Clause | None:
    """Like `to_chroma`, but within the server's quotas, and passing every overflowing row."""
    clause = to_chroma(where, times)
    if clause and predicates is not None:
        clause = _within(clause, predicates - 1, key_bytes)
    return clause and {"$or": [clause, {OVERFLOWS: True}]}


def _within(clause: Clause, predicates: int, key_bytes: float) -> Clause | None:
    """Drop conditions until the clause fits the quotas. The shortest are kept."""
    [(key, operand)] = clause.items()
    if key not in ("$and", "$or"):
        return clause if _count(clause) <= predicates and len(key.encode()) <= key_bytes else None
    parts = []
    for part in sorted(operand, key=_count):
        parts.append(fitting := _within(part, predicates, key_bytes))
        predicates -= _count(fitting) if fitting else 0
    return _join(parts, every=key == "$and")


def _count(clause: Clause) -> int:
    """Count the clause's predicates as Chroma does, with one for each value of a list."""
    [(key, operand)] = clause.items()
    if key in ("$and", "$or"):
        return sum(map(_count, operand))
    listed = isinstance(operand, dict) and (operand.get("$in") or operand.get("$nin"))
    return len(listed) if listed else 1


def _translate(where: Filter, negated: bool, times: bool) -> Clause | None:
    """Return a clause that passes at least what the filter does, or None to pass everything."""
    if isinstance(where, Not):
        return _translate(where.part, not negated, times)
    if isinstance(where, And | Or):
        parts = [_translate(part, negated, times) for part in where.parts]
        return _join(parts, every=isinstance(where, And) != negated)
    # A node's row keeps its parent under these keys, whatever its own metadata says.
    if (
        not isinstance(where, Condition)
        or where.key in PARENT_KEYS[:2]
        or not is_chroma_key(where.key)
    ):
        return None
    if isinstance(where, OneOf):
        return _one_of(where, negated)
    if isinstance(where, Range) and not negated:
        if where.scale == "time":
            return _range(where) if times else None
        return _join([_range(where), {HIDDEN + where.key: True}], every=False)
    if isinstance(where, Contains) and type(where.item) in (str, bool):
        if negated:
            return {where.key: {"$not_contains": where.item}}
        return {"$or": [{where.key: {"$contains": where.item}}, {HIDDEN + where.key: True}]}
    return None


def is_chroma_key(key: str) -> bool:
    """Whether a user's metadata key can be stored in Chroma as it is."""
    return bool(key) and not key.startswith(("#", "$", "chroma:", "hybrid:"))


def _join(parts: list[Clause | None], every: bool) -> Clause | None:
    known = [part for part in parts if part]
    if not known or (len(known) < len(parts) and not every):
        return None
    return known[0] if len(known) == 1 else {"$and" if every else "$or": known}


def _one_of(where: OneOf, negated: bool) -> Clause | None:
    if len(where.values) > _MOST_VALUES:
        return None
    by_type: defaultdict[type, list[Any]] = defaultdict(list)
    parts: list[Clause | None] = []
    for kind, value in sorted(where.values):
        if kind != "number":
            by_type[type(value)].append(value)
        elif abs(value) < _LARGEST and value == int(value):
            by_type[int].append(int(value))
        else:
            at = number(value) or 0.0
            parts.append(None if negated else _range(Range(where.key, "number", at, at)))
    parts += [{where.key: {"$nin" if negated else "$in": values}} for values in by_type.values()]
    return _join(parts, every=negated)


def _range(where: Range) -> Clause | None:
    """Bounds are widened to whole numbers, as Chroma truncates a float when the value is an int."""
    if where.scale == "time":
        key, bounds = TIME + where.key, {"$gte": where.low, "$lte": where.high}
        return _join([{key: {op: at}} for op, at in bounds.items() if math.isfinite(at)], True)
    parts: list[Clause | None] = []
    if abs(where.low) < _LARGEST:
        strict = where.low_open and where.low == int(where.low)
        parts.append({where.key: {"$gt" if strict else "$gte": math.floor(where.low)}})
    if abs(where.high) < _LARGEST:
        strict = where.high_open and where.high == int(where.high)
        parts.append({where.key: {"$lt" if strict else "$lte": math.ceil(where.high)}})
    return _join(parts, every=True)
