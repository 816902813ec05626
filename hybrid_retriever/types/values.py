"""Metadata values as JSON that reads back to the same value and type. Reading runs no code."""

import json
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID

import numpy as np

from hybrid_retriever.support import checks

# Kind -> how it is read back from `str(value)`. A datetime is a date too, so it comes first.
_AS_TEXT: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
    np.datetime64: np.datetime64,
    Path: Path,
    PureWindowsPath: PureWindowsPath,
    PurePosixPath: PurePosixPath,
}
_READERS = {kind.__name__: reader for kind, reader in _AS_TEXT.items()}
_NUMPY_KINDS = "biufU"


class Encoder:
    """Encodes one document's values, and refuses by name what it cannot bring back."""

    def __init__(self) -> None:
        self._count = 0

    def encode(self, value: Any, key: str, depth: int = 0) -> Any:
        """Return a value as JSON can hold it, with a tag for each type that JSON lacks."""
        self._count += 1
        if depth > checks.MAX_NESTING or self._count > checks.MAX_METADATA_VALUES:
            raise ValueError(
                f"Metadata {key!r} is nested more than {checks.MAX_NESTING} levels deep or holds "
                f"more than {checks.MAX_METADATA_VALUES:,} values."
            )
        if isinstance(value, np.generic) and value.dtype.kind in _NUMPY_KINDS:
            return {"numpy": [value.dtype.str, self.encode(value.item(), key, depth + 1)]}
        if type(value) is str:
            return checks.check_text(value, f"Metadata {key!r}", checks.MAX_DOCUMENT_CHARACTERS)
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode(item, key, depth + 1) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            return {"dict": [self.encode(list(pair), key, depth) for pair in value.items()]}
        for kind in _AS_TEXT:
            if isinstance(value, kind) and str(value) != "NaT":
                return {kind.__name__: self.encode(str(value), key, depth)}
        raise TypeError(
            f"Metadata {key!r} holds a {type(value).__name__}, which cannot be stored. Convert it "
            "to text, a number, a bool, None, a date, a path, or a list or dict of those."
        )


def decode(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return [decode(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    [(kind, content)] = encoded.items()
    if kind == "tuple":
        return tuple(decode(content))
    if kind == "dict":
        return dict(decode(content))
    if kind == "numpy":
        return np.dtype(content[0]).type(content[1])
    return _READERS[kind](content)


def dumps(metadata: Mapping[str, Any]) -> str:
    encoder = Encoder()
    return json.dumps({k: encoder.encode(v, k) for k, v in metadata.items()}, ensure_ascii=False)


def loads(text: str) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(text)
    if text.count("{") == 1:  # whatever is not plain JSON was encoded as an object
        return found
    return {key: decode(value) for key, value in found.items()}
