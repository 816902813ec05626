"""Metadata as columns, so that a filter becomes a mask over all rows at array speed."""

import json
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from hybrid_retriever.filters.tree import (
    And,
    Condition,
    Exists,
    Filter,
    HasId,
    Not,
    OneOf,
    Range,
    scalar,
)
from hybrid_retriever.support.arrays import Array, Growable
from hybrid_retriever.types.values import Encoder, decode

# Raise this when the saved arrays change, so that caches of the old layout are rebuilt.
LAYOUT = 2


class Column:
    """A dictionary-encoded key: `entries` pairs each row with an index into `values`."""

    def __init__(self, values: list[Any], entries: Array) -> None:
        self.values = values
        self.entries = Growable(entries)
        self._known: dict[Hashable, int] | None = None
        self._measures: dict[str, Array] = {}

    def _codes(self) -> dict[Hashable, int]:
        if self._known is None:
            self._known = {_identity(value): code for code, value in enumerate(self.values)}
        return self._known

    def extend(self, rows: list[int], values: list[Any]) -> None:
        known, codes = self._codes(), []
        for value in values:
            codes.append(known.setdefault(_identity(value), len(self.values)))
            if codes[-1] == len(self.values):
                self.values.append(value)
        self.entries.extend(np.array([rows, codes], np.int32).T)

    def passing(self, condition: Condition) -> Array:
        """Return a mask of the distinct values that pass."""
        if isinstance(condition, Exists):
            return np.ones(len(self.values), bool)
        if isinstance(condition, OneOf):
            known, passing = self._codes(), np.zeros(len(self.values), bool)
            keys = (_identity(value) for _, value in condition.values)
            passing[[known[key] for key in keys if key in known]] = True
            return passing
        if isinstance(condition, Range) and all(
            map(_fits_a_float, (condition.low, condition.high))
        ):
            return np.asarray(condition.covers(self._measured(condition)))
        return np.fromiter(map(condition.test, self.values), bool, len(self.values))

    def _measured(self, condition: Range) -> Array:
        done = self._measures.get(condition.scale, np.zeros(0))
        if new := [condition.measure(value) for value in self.values[len(done) :]]:
            floats = [np.nan if at is None else _as_float(at) for at in new]
            done = self._measures[condition.scale] = np.concatenate([done, floats])
        return done

    def compacted(self, alive: Array) -> Column:
        rows, codes = self.entries.values[alive[self.entries.values[:, 0]]].T
        used, codes = np.unique(codes, return_inverse=True)
        entries = np.array([(alive.cumsum() - 1)[rows], codes], np.int32).T
        return Column([self.values[code] for code in used.tolist()], entries)


class _SavedColumn:
    """A column from the cache, which is parsed only when a filter first asks for it.

    Parsing takes time in proportion to the distinct values, so writes are queued until then.
    """

    def __init__(self, values: Array, entries: Array) -> None:
        self.values, self.entries = values, entries
        self.queued: list[tuple[list[int], list[Any]]] = []

    def extend(self, rows: list[int], values: list[Any]) -> None:
        self.queued.append((rows, values))

    def parsed(self) -> Column:
        column = Column(decode(json.loads(self.values.tobytes())), self.entries)
        for rows, values in self.queued:
            column.extend(rows, values)
        return column


def _as_float(number: float) -> float:
    return float(number if isinstance(number, float) else max(-1e308, min(number, 1e308)))


def _fits_a_float(bound: float) -> bool:
    return abs(bound) < 2**53 or abs(bound) == np.inf


def _identity(value: Any) -> Hashable:
    """Return a key that is equal for values that no filter can tell apart."""
    found = scalar(value)
    if found and found[0] != "bool":
        return found[1]  # type: ignore[no-any-return]
    return (repr(found or value),)


def _on_one_key(where: Filter) -> list[Condition]:
    """Return the filter's conditions if all of them test one key, as a range's two ends do."""
    parts = where.parts if isinstance(where, And) else [where]
    conditions = [part for part in parts if isinstance(part, Condition)]
    alike = len(conditions) == len(parts) and len({part.key for part in conditions}) == 1
    return conditions if alike else []


class Columns:
    """The metadata of all rows, by key."""

    def __init__(self, columns: Mapping[str, Column | _SavedColumn] = {}) -> None:
        self.columns = dict(columns)

    def _column(self, key: str) -> Column:
        column = self.columns[key]
        if isinstance(column, _SavedColumn):  # Two searches may both parse it, to the same effect.
            column = self.columns[key] = column.parsed()
        return column

    def extend(self, first_row: int, documents: Iterable[Mapping[str, Any]]) -> None:
        """Append the metadata of documents whose rows are numbered from `first_row`."""
        by_key: dict[str, tuple[list[int], list[Any]]] = {}
        for row, fields in enumerate(documents, first_row):
            for key, value in fields.items():
                rows, values = by_key.setdefault(key, ([], []))
                rows.append(row)
                values.append(value)
        for key, (rows, values) in by_key.items():
            if key not in self.columns:
                self.columns[key] = Column([], np.zeros((0, 2), np.int32))
            self.columns[key].extend(rows, values)

    def mask(
        self, where: Filter, size: int, rows_of: Callable[[Collection[str]], list[int]]
    ) -> Array:
        """Return which of `size` rows pass the filter. `rows_of` finds the rows of ids."""
        if isinstance(where, Not):
            return ~self.mask(where.part, size, rows_of)
        mask = np.full(size, isinstance(where, And))
        if isinstance(where, HasId):
            mask[rows_of(where.ids)] = True
        elif conditions := _on_one_key(where):
            mask = np.zeros(size, bool)
            if conditions[0].key in self.columns:
                column = self._column(conditions[0].key)
                rows, codes = column.entries.values.T
                passing = reduce(np.logical_and, map(column.passing, conditions)).take(codes)
                if len(rows) == size:
                    return np.asarray(passing)
                mask[rows] = passing
        elif not isinstance(where, Condition):
            combine = np.logical_and if isinstance(where, And) else np.logical_or
            for part in where.parts:
                combine(mask, self.mask(part, size, rows_of), out=mask)
        return mask

    def compacted(self, alive: Array) -> Columns:
        """Return the columns of the `alive` rows alone, numbered anew."""
        columns = {key: self._column(key).compacted(alive) for key in self.columns}
        return Columns({key: column for key, column in columns.items() if column.values})

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"columns": _to_bytes(list(self.columns))}
        for at, (key, column) in enumerate(list(self.columns.items())):
            if isinstance(column, _SavedColumn) and not column.queued:
                values, entries = column.values, column.entries
            else:
                column = self._column(key)
                encoded = [v if type(v) is str else Encoder().encode(v, key) for v in column.values]
                values, entries = _to_bytes(encoded), column.entries.values
            arrays |= {f"column_{at}": entries, f"column_values_{at}": values}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Columns:
        return cls(
            {
                key: _SavedColumn(arrays[f"column_values_{at}"], arrays[f"column_{at}"])
                for at, key in enumerate(json.loads(arrays["columns"].tobytes()))
            }
        )


def _to_bytes(values: list[Any]) -> Array:
    return np.frombuffer(json.dumps(values).encode(), np.uint8)
