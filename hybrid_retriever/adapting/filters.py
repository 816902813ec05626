"""Builds the filters that a `where` dict cannot express."""

from collections.abc import Callable, Iterable
from typing import Any

from hybrid_retriever.filters import Filter, Where, narrow
from hybrid_retriever.filters.tree import And, Not, Or, Satisfies, scalar


def join(operator: str, parts: Iterable[Where | None]) -> Filter:
    """Join filters with "and", "or" or "not", which passes what none of them does.

    A part that is None passes everything.
    """
    parsed = tuple(narrow(part) or And(()) for part in parts)
    if operator == "not":
        return Not(Or(parsed))
    return And(parsed) if operator == "and" else Or(parsed)


def satisfies(key: str, test: Callable[[Any, Any], bool], operand: Any = None) -> Filter:
    """Return a filter that calls `test(value, operand)`, for operators that our language lacks."""
    return Satisfies(key, test, scalar(operand))
