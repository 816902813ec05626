"""Builds our filters from a framework's. `narrow` parses `where` dicts and joins filters."""

from collections.abc import Callable, Iterable
from typing import Any

from hybrid_retriever.filters import Filter, Where, dates, narrow
from hybrid_retriever.filters.chroma import to_chroma
from hybrid_retriever.filters.tree import And, HasId, Not, OneOf, Or, Satisfies, conjuncts, scalar

__all__ = [
    "And",
    "Filter",
    "HasId",
    "Not",
    "Or",
    "Where",
    "has_text",
    "is_date",
    "narrow",
    "required_texts",
    "satisfies",
    "scalar",
    "with_chroma_filter",
]


def satisfies(key: str, test: Callable[[Any, Any], bool], operand: Any = None) -> Filter:
    """Return a filter that calls `test(value, operand)`, for operators that our language lacks."""
    return Satisfies(key, test, scalar(operand))


def has_text(key: str, texts: Iterable[str]) -> Filter:
    """Return a filter for a key that equals one of any number of texts."""
    return OneOf(key, frozenset(("text", text) for text in texts))


def is_date(text: str) -> bool:
    """Whether a filter compares this text as a date."""
    return bool(dates.span(text))


def required_texts(where: Filter | None) -> list[tuple[str, str]]:
    """Return each key that has to equal one text, with that text. Most stores can test this."""
    return [
        (part.key, str(value))
        for part in (conjuncts(where) if where is not None else ())
        if isinstance(part, OneOf) and len(part.values) == 1
        for kind, value in part.values
        if kind == "text"
    ]


def with_chroma_filter(own: Any, where: Filter | None) -> Any:
    """Narrow a Chroma `where` by as much of our filter as Chroma can test."""
    if not (pushed := to_chroma(where, times=False)):
        return own
    return {"$and": [own, pushed]} if own else pushed
