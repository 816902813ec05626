"""Reads Chroma's `where` dicts, with `$not`, `$exists`, `$glob`, dates, and joint conditions."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from hybrid_retriever.filters import dates, globs
from hybrid_retriever.filters.tree import (
    And,
    Contains,
    Exists,
    Filter,
    Glob,
    Not,
    OneOf,
    Or,
    Range,
    element,
    number,
    scalar,
)
from hybrid_retriever.support import checks

type Where = Mapping[str, Any] | Filter
"""A filter on metadata, such as `{"tenant": "a", "year": {"$gte": 2024}}`."""

_NEGATIONS = {"$ne": "$eq", "$nin": "$in", "$not_contains": "$contains"}
_ORDERINGS = ("$gt", "$gte", "$lt", "$lte")
_OPERATORS = (
    "$eq, $ne, $in, $nin, $gt, $gte, $lt, $lte, $contains, $not_contains, $exists, $glob, $not"
)


def parse(where: Where | None) -> Filter | None:
    """Check a `where` dict and return its tree. None and `{}` mean no filter."""
    if where is None or isinstance(where, Filter.__value__):
        return where
    return None if isinstance(where, Mapping) and not where else _Parser().clauses(where, 0)


def narrow(*wheres: Where | None) -> Filter | None:
    """Return the filter that passes only what all of these do."""
    parts = [part for where in wheres if (part := parse(where)) is not None]
    return _all(parts) if parts else None


def _all(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else And(tuple(parts))


class _Parser:
    def __init__(self) -> None:
        self._conditions = self._values = 0

    def clauses(self, where: object, depth: int, key: str | None = None) -> Filter:
        """Parse a dict of keys or, under `key`, a dict of operators."""
        if depth > checks.MAX_NESTING:
            raise ValueError(f"The filter is nested more than {checks.MAX_NESTING} levels deep.")
        if not isinstance(where, Mapping):
            raise TypeError(f'A filter is a dict such as {{"tenant": "a"}}, not {where!r:.80}.')
        if not where:
            raise ValueError("An empty dict inside a filter says nothing; remove it.")
        self._conditions += len(where)
        if self._conditions > checks.MAX_FILTER_CONDITIONS:
            raise ValueError(
                f"The filter has over {checks.MAX_FILTER_CONDITIONS:,} conditions. Use $in."
            )
        return _all([self._clause(name, value, depth, key) for name, value in where.items()])

    def _clause(self, name: object, value: Any, depth: int, key: str | None) -> Filter:
        name = checks.check_text(name, "A filter's key", checks.MAX_ID_CHARACTERS)
        if name == "$not":
            return Not(self.clauses(value, depth + 1, key))
        if key is not None:
            return self._operator(key, name, value)
        if name in ("$and", "$or"):
            if not isinstance(value, list | tuple) or not value:
                raise ValueError(f"{name} takes a list of one or more filters, not {value!r:.80}.")
            parts = tuple(self.clauses(part, depth + 1) for part in value)
            return And(parts) if name == "$and" else Or(parts)
        if name.startswith(("$", "#")):
            raise ValueError(f"Unknown filter operator {name!r}. Join keys with $and, $or or $not.")
        if isinstance(value, Mapping):
            return self.clauses(value, depth, name)
        return self._operator(name, "$eq", value)

    def _operator(self, key: str, operator: str, operand: Any) -> Filter:
        if operator in _NEGATIONS:
            return Not(self._operator(key, _NEGATIONS[operator], operand))
        if operator == "$eq":
            return self._one_of(key, [operand])
        if operator == "$in":
            if isinstance(operand, str | bytes | Mapping) or not isinstance(operand, Collection):
                raise ValueError(f"$in and $nin on {key!r} take a list, not {operand!r:.80}.")
            return self._one_of(key, operand)
        if operator in _ORDERINGS:
            return _ordering(key, operator, operand)
        if operator == "$contains":
            if (item := scalar(operand)) is None:
                raise ValueError(f"$contains on {key!r} takes one text, number or bool.")
            return Contains(key, item[1], str(element(operand)))
        if operator == "$glob":
            if not isinstance(operand, str) or not operand:
                raise ValueError(
                    f"$glob on {key!r} takes one pattern such as 'docs/**/*.md', "
                    f"not {operand!r:.80}."
                )
            pattern = checks.check_text(operand, "A $glob pattern", checks.MAX_ID_CHARACTERS)
            # A backslash is a Windows separator here, and must not escape a brace.
            expanded = globs.alternatives(pattern.replace("\\", "/"))
            return Glob(key, tuple(map(globs.segments, expanded)))
        if operator == "$exists":
            if not isinstance(operand, bool):
                raise ValueError(f"$exists on {key!r} takes True or False, not {operand!r:.80}.")
            return Exists(key) if operand else Not(Exists(key))
        raise ValueError(f"Unknown filter operator {operator!r} on {key!r}. Use {_OPERATORS}.")

    def _one_of(self, key: str, operands: Collection[Any]) -> Filter:
        self._values += len(operands)
        if self._values > checks.MAX_FILTER_VALUES:
            raise ValueError(f"The filter lists over {checks.MAX_FILTER_VALUES:,} values.")
        values, spans = set(), []
        for operand in operands:
            if span := dates.span(operand):
                spans.append(Range(key, "time", *span))
            elif value := scalar(operand):
                if value[0] == "text":
                    checks.check_text(value[1], "A filter's value", checks.MAX_DOCUMENT_CHARACTERS)
                values.add(value)
            else:
                raise ValueError(
                    f"Cannot compare {key!r} with {operand!r:.80}: give a text, number, bool or "
                    "date. Use $in for several values and $exists for a missing key."
                )
        parts: list[Filter] = [*spans]
        if values or not spans:
            parts.append(OneOf(key, frozenset(values)))
        return parts[0] if len(parts) == 1 else Or(tuple(parts))


def _ordering(key: str, operator: str, operand: Any) -> Range:
    scale: Literal["number", "time"]
    first: float
    last: float
    if span := dates.span(operand):
        scale, (first, last) = "time", span
    elif (value := number(operand)) is not None:
        scale, first, last = "number", value, value
    else:
        raise ValueError(
            f"{operator} on {key!r} takes a number, a date, or ISO text such as '2024-06-30', "
            f"not {operand!r:.80}."
        )
    if operator == "$gt":
        return Range(key, scale, low=last, low_open=True)
    if operator == "$lt":
        return Range(key, scale, high=first, high_open=True)
    return Range(key, scale, low=first) if operator == "$gte" else Range(key, scale, high=last)
