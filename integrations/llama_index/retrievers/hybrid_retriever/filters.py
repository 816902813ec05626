"""Translates `MetadataFilters` into our filters, with the meaning that LlamaIndex gives them."""

import operator
from collections.abc import Callable
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from hybrid_retriever.adapting import checks
from hybrid_retriever.adapting.filters import (
    And,
    Filter,
    Not,
    Or,
    is_date,
    narrow,
    satisfies,
    scalar,
)

type Test = Callable[[Any, Any], bool]


def _text_test(test: Test) -> Test:
    return lambda value, operand: isinstance(value, str) and bool(test(value, operand))


def _contains(value: Any, operand: Any) -> bool:
    if isinstance(value, str):
        return isinstance(operand, str) and operand in value
    return isinstance(value, list | tuple) and scalar(operand) in map(scalar, value)


def _is_filled(value: Any, operand: Any) -> bool:
    return not (value is None or (isinstance(value, str | list) and not value))


_PLAIN = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.IN: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
}
_ON_TEXT = {
    FilterOperator.GT: _text_test(operator.gt),
    FilterOperator.GTE: _text_test(operator.ge),
    FilterOperator.LT: _text_test(operator.lt),
    FilterOperator.LTE: _text_test(operator.le),
    FilterOperator.TEXT_MATCH: _text_test(operator.contains),
    FilterOperator.TEXT_MATCH_INSENSITIVE: _text_test(lambda a, b: b.lower() in a.lower()),
}


def to_filter(filters: Any, depth: int = 0) -> Filter | None:
    """Translate `MetadataFilters`, one `MetadataFilter` or a `where` dict."""
    if isinstance(filters, MetadataFilter):
        return _condition(filters)
    if not isinstance(filters, MetadataFilters):
        return narrow(filters)
    if depth > checks.MAX_NESTING:
        raise ValueError(f"The filter is nested more than {checks.MAX_NESTING} levels deep.")
    if not filters.filters:
        return None
    parts = tuple(to_filter(part, depth + 1) or And(()) for part in filters.filters)
    if filters.condition == FilterCondition.NOT:
        return Not(Or(parts))
    return Or(parts) if filters.condition == FilterCondition.OR else And(parts)


def _condition(condition: MetadataFilter) -> Filter | None:
    key, kind, value = condition.key, condition.operator, condition.value
    if kind == FilterOperator.IS_EMPTY:
        return Not(satisfies(key, _is_filled))
    if kind in (FilterOperator.CONTAINS, FilterOperator.ANY, FilterOperator.ALL):
        items = value if isinstance(value, list) and kind != FilterOperator.CONTAINS else [value]
        if None in map(scalar, items):
            raise ValueError(f"The {kind.value!r} filter on {key!r} cannot take {value!r}.")
        parts = tuple(satisfies(key, _contains, item) for item in items)
        return And(parts) if kind == FilterOperator.ALL and parts else Or(parts)
    if kind in _ON_TEXT and isinstance(value, str) and not (kind in _PLAIN and is_date(value)):
        return satisfies(key, _ON_TEXT[kind], value)
    if kind not in _PLAIN:
        raise ValueError(f"The {kind.value!r} filter on {key!r} needs text, not {value!r}.")
    return narrow({key: {_PLAIN[kind]: value}})
