"""Converts a `Document` to a Chroma row, and back.

Plain values stay plain. Whatever Chroma would refuse or alter is stored as the nearest plain
value, with the exact one under a reserved key.
"""

import json
import math
from bisect import bisect_right
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from hybrid_retriever.filters.chroma import HIDDEN, OVERFLOWS, TIME, is_chroma_key
from hybrid_retriever.filters.dates import moment
from hybrid_retriever.support import checks
from hybrid_retriever.types import values
from hybrid_retriever.types.documents import PARENT_KEYS, Document, Node

RESERVED = "hybrid:"
EXACT = RESERVED + "exact"
EMBEDDED, OVERFLOW = RESERVED + "embedded", RESERVED + "overflow"
# Chroma logs a row of over 5,461 values, fails to apply it, and then never opens again. The limit
# is under half of that, because replacing a row also sends each of its old keys.
_MOST_VALUES = 2_000
NODE_CONTENT, NODE_TYPE = "_node_content", "_node_type"


def plain(value: Any) -> Any:
    """Return the nearest value that Chroma can hold, or None if there is none."""
    if type(value) is str or (type(value) is int and -(2**63) <= value < 2**63):
        return value  # These are by far the commonest, and the tests below are slow.
    if isinstance(value, np.datetime64 | UUID | PurePath):
        return str(value)
    if isinstance(value, Decimal):
        return float(value) if value.is_finite() else None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, list | tuple):
        items = [None if isinstance(item, list | tuple) else plain(item) for item in value]
        return items if len(set(map(type, items))) == 1 and items[0] is not None else None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else None
    return value if isinstance(value, str) else None


def _survives(value: Any) -> bool:
    """Whether Chroma gives the value back unchanged."""
    if type(value) is list:
        return plain(value) is not None and all(map(_survives, value))
    if type(value) is float:  # Chroma's parser can change the last of 16 or 17 digits.
        return len(text := repr(value)) <= 16 and text.lstrip("-").replace(".", "").isdigit()
    return type(value) in (str, bool, int) and plain(value) is not None


@lru_cache(1024, typed=True)  # Most documents of a corpus have the same few keys.
def _checked_key(given: object) -> tuple[str, bool]:
    """Return the key as a plain string, and whether Chroma takes it."""
    key = checks.check_text(given, f"The metadata key {given!r:.80}", checks.MAX_ID_CHARACTERS)
    if key.startswith(RESERVED) or key in (NODE_CONTENT, NODE_TYPE):
        raise ValueError(f"The metadata key {key!r} is reserved; rename it.")
    return key, is_chroma_key(key)


def to_row(document: Document, times: bool = True) -> dict[str, Any]:
    """Return the row's metadata. With `times`, each date also gets a number for filters."""
    if not isinstance(document.metadata, Mapping):
        raise TypeError(f"Metadata must be a dict, not {type(document.metadata).__name__}.")
    row: dict[str, Any] = {}
    exact: dict[str, list[Any]] = {}
    encoder = values.Encoder()
    for given_key, value in document.metadata.items():
        key, chroma_takes_key = _checked_key(given_key)
        encoded = encoder.encode(value, key)
        taken = document.node is not None and key in PARENT_KEYS
        stored = plain(value) if chroma_takes_key and not taken else None
        if stored is not None:
            row[key] = stored
        if stored is None or not _survives(value):
            exact[key] = [stored, encoded]
        if stored is None and value is not None and chroma_takes_key:
            row[HIDDEN + key] = True
        if times and (at := moment(value)) is not None:
            row[TIME + key] = at
    if exact:
        row[EXACT] = json.dumps(exact, sort_keys=True)
    if node := document.node:
        content = checks.check_text(node.content, "The node", 4 * checks.MAX_DOCUMENT_CHARACTERS)
        row |= {NODE_CONTENT: content, NODE_TYPE: node.type}
        row |= dict.fromkeys(PARENT_KEYS, node.parent)
    return row


def bounded(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row that Chroma can apply, with the values beyond its limit in one JSON text."""
    sizes = {key: len(value) if isinstance(value, list) else 1 for key, value in row.items()}
    if sum(sizes.values()) <= _MOST_VALUES:
        return row
    keys = sorted(row, key=lambda key: (sizes[key], key not in (NODE_CONTENT, NODE_TYPE)))
    fitting = bisect_right(list(accumulate(sizes[key] for key in keys)), _MOST_VALUES)
    rest = json.dumps({key: row[key] for key in keys[fitting:]})
    return {**{key: row[key] for key in keys[:fitting]}, OVERFLOW: rest, OVERFLOWS: True}


def from_row(id_: str, text: str, row: Mapping[str, Any] | None) -> Document:
    """Rebuild a document from a row, whether we or another tool wrote it."""
    if not row:
        return Document(id_, text)
    if OVERFLOW in row:
        row = {**json.loads(row[OVERFLOW]), **row}
    metadata = {key: value for key, value in row.items() if not key.startswith(RESERVED)}
    node = None
    if NODE_CONTENT in metadata:
        parents = [metadata.pop(key, "None") for key in PARENT_KEYS]
        node = Node(metadata.pop(NODE_CONTENT), metadata.pop(NODE_TYPE, "TextNode"), parents[0])
        # LlamaIndex's store overwrites the user's keys of these names, and turns None into "".
        altered = "" in metadata.values() or any(key in node.content for key in PARENT_KEYS)
        for key, value in json.loads(node.content).get("metadata", {}).items() if altered else ():
            if key in PARENT_KEYS or (value is None and metadata.get(key) == ""):
                metadata[key] = value
    if EXACT in row:
        for key, (stored, encoded) in json.loads(row[EXACT]).items():
            # If another tool has changed the plain value since, that one is the truth.
            if (node and key in PARENT_KEYS) or _agree(row.get(key), stored):
                metadata[key] = values.decode(encoded)
    return Document(id_, text, dict(sorted(metadata.items())), node)


def _agree(found: Any, stored: Any) -> bool:
    if isinstance(found, list) and isinstance(stored, list):
        return len(found) == len(stored) and all(map(_agree, found, stored, strict=True))
    if isinstance(found, float) and isinstance(stored, float):
        return math.isclose(found, stored, rel_tol=1e-14, abs_tol=1e-320)
    return bool(found == stored)
