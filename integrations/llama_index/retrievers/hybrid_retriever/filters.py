"""Translates `MetadataFilters` into our filters, with the meaning that LlamaIndex gives them."""

import operator
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from hybrid_retriever.adapting import Where, checks, join, narrow, satisfies

type Test = Callable[[Any, Any], bool]


def _text_test(test: Test) -> Test:
    return lambda value, operand: isinstance(value, str) and bool(test(value, operand))


def _contains(value: Any, operand: Any) -> bool:
    kinds = str | list | tuple if isinstance(operand, str) else list | tuple
    return isinstance(value, kinds) and operand in value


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


def to_filter(filters: Any, depth: int = 0) -> Where | None:
    """Translate `MetadataFilters`, one `MetadataFilter` or a `where` dict."""
    if isinstance(filters, MetadataFilter):
        return _condition(filters)
    if not isinstance(filters, MetadataFilters):
        return narrow(filters)
    if depth > checks.MAX_NESTING:
        raise ValueError(f"The filter is nested more than {checks.MAX_NESTING} levels deep.")
    if not filters.filters:
        return None
    parts = [to_filter(part, depth + 1) for part in filters.filters]
    return join(FilterCondition(filters.condition or "and").value, parts)


def _condition(condition: MetadataFilter) -> Where | None:
    key, kind, value = condition.key, condition.operator, condition.value
    if kind == FilterOperator.IS_EMPTY:
        return join("not", [satisfies(key, _is_filled)])
    if kind in (FilterOperator.CONTAINS, FilterOperator.ANY, FilterOperator.ALL):
        items = value if isinstance(value, list) and kind != FilterOperator.CONTAINS else [value]
        parts = [
            join("or", [{key: {"$contains": item}}, satisfies(key, _contains, item)])
            for item in items
        ]
        return join("and" if kind == FilterOperator.ALL and parts else "or", parts)
    is_on_text = kind in _ON_TEXT and isinstance(value, str)
    if kind in _PLAIN:
        # Our own filters put texts in order only if they are dates.
        with suppress(ValueError) if is_on_text else nullcontext():
            return narrow({key: {_PLAIN[kind]: value}})
    if not is_on_text:
        raise ValueError(f"The {kind.value!r} filter on {key!r} needs text, not {value!r}.")
    return satisfies(key, _ON_TEXT[kind], value)
