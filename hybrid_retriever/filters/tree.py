"""A parsed filter, and what it means for one document."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import time
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Literal
from uuid import UUID

import numpy as np

from hybrid_retriever.filters import globs
from hybrid_retriever.filters.dates import moment
from hybrid_retriever.types.documents import ID

type Scalar = tuple[Literal["text", "bool", "number"], Any]


def scalar(value: object) -> Scalar | None:
    """Return the value in the form that is compared: 1 equals 1.0, but neither True nor "1"."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    elif isinstance(value, UUID | time | PurePath):
        value = str(value)
    elif isinstance(value, Decimal) and value.is_finite():
        return "number", _exactly(value)
    if isinstance(value, str):
        return "text", str.__str__(value)
    if isinstance(value, bool):
        return "bool", value
    if isinstance(value, int) or (isinstance(value, float) and not math.isnan(value)):
        return "number", value
    return None


def _exactly(value: Decimal) -> int | float | Decimal:
    """Convert to an int or a float only if nothing is lost, as rounding could merge two ids."""
    if value == value.to_integral_value() and value.adjusted() < 4000:
        return int(value)
    if Decimal(repr(float(value))) == value:
        return float(value)
    sign, digits, exponent = value.as_tuple()
    kept = len("".join(map(str, digits)).rstrip("0"))
    return Decimal((sign, digits[:kept], int(exponent) + len(digits) - kept))


def number(value: object) -> float | None:
    """Return the value as a number for a range, or None if it is no number."""
    found = scalar(value)
    if not found or found[0] != "number":
        return None
    return float(found[1]) if isinstance(found[1], Decimal) else found[1]


@dataclass(frozen=True)
class Condition:
    """A test of one key's value. It fails where the key is missing."""

    key: str

    def test(self, value: Any) -> bool:
        raise NotImplementedError

    def matches(self, fields: Mapping[str, Any]) -> bool:
        return self.key in fields and self.test(fields[self.key])


@dataclass(frozen=True)
class Exists(Condition):
    """The key is present, with any value."""

    def test(self, value: Any) -> bool:
        return True


@dataclass(frozen=True)
class OneOf(Condition):
    """The value equals one of these."""

    values: frozenset[Scalar]

    def test(self, value: Any) -> bool:
        return scalar(value) in self.values


@dataclass(frozen=True)
class Range(Condition):
    """The value is a number or a date between two bounds."""

    scale: Literal["number", "time"]
    low: float = -math.inf
    high: float = math.inf
    low_open: bool = False
    high_open: bool = False

    def measure(self, value: Any) -> float | None:
        return moment(value) if self.scale == "time" else number(value)

    def covers(self, at: Any) -> Any:
        """Test one position on the scale, or an array of them."""
        above = at > self.low if self.low_open else at >= self.low
        return above & (at < self.high if self.high_open else at <= self.high)

    def test(self, value: Any) -> bool:
        at = self.measure(value)
        return at is not None and bool(self.covers(at))


def element(value: object) -> str | None:
    """Return a list's item as `$contains` compares it. As in Chroma, 1 is not 1.0 here."""
    found = scalar(value)
    return repr(found[1]) if found else None


@dataclass(frozen=True)
class Contains(Condition):
    """The value is a list that holds the item. `spelling` is the item's `element`."""

    item: str | bool | float
    spelling: str

    def test(self, value: Any) -> bool:
        return isinstance(value, list | tuple) and self.spelling in map(element, value)


@dataclass(frozen=True)
class Glob(Condition):
    """The value is a path that one of the patterns matches. Each is split into segments."""

    patterns: tuple[tuple[str, ...], ...]

    def test(self, value: Any) -> bool:
        if not (found := scalar(value)) or found[0] != "text":
            return False
        path = globs.segments(found[1])
        return any(globs.matches(pattern, path) for pattern in self.patterns)


@dataclass(frozen=True)
class Satisfies(Condition):
    """A test that no server can run, such as LlamaIndex's substring operators."""

    predicate: Callable[[Any, Any], bool]
    operand: Scalar | None = None

    def test(self, value: Any) -> bool:
        return self.predicate(value, self.operand and self.operand[1])


@dataclass(frozen=True)
class HasId:
    """The document's id is one of these."""

    ids: frozenset[str]

    def matches(self, fields: Mapping[str, Any]) -> bool:
        return fields[ID] in self.ids


@dataclass(frozen=True)
class And:
    """All of the parts hold."""

    parts: tuple[Filter, ...]

    def matches(self, fields: Mapping[str, Any]) -> bool:
        return all(part.matches(fields) for part in self.parts)


@dataclass(frozen=True)
class Or:
    """At least one of the parts holds."""

    parts: tuple[Filter, ...]

    def matches(self, fields: Mapping[str, Any]) -> bool:
        return any(part.matches(fields) for part in self.parts)


@dataclass(frozen=True)
class Not:
    """The part does not hold."""

    part: Filter

    def matches(self, fields: Mapping[str, Any]) -> bool:
        return not self.part.matches(fields)


type Filter = Condition | HasId | And | Or | Not


def conjuncts(where: Filter) -> Iterator[Filter]:
    """Yield the parts that must all hold, with nested `And`s flattened."""
    if isinstance(where, And):
        for part in where.parts:
            yield from conjuncts(part)
    else:
        yield where
