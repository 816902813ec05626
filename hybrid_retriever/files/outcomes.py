"""Remembers why files were skipped and what was noted, so as not to parse them to find out."""

from __future__ import annotations

import json
from typing import NamedTuple

import numpy as np

from hybrid_retriever.store.base import Shelf

_NAME, _REMEMBERED = "files", 10_000


class Outcome(NamedTuple):
    reason: str = ""
    notes: tuple[str, ...] = ()


def load(shelf: Shelf) -> dict[str, Outcome]:
    """By a file's fingerprint."""
    arrays = shelf.load(_NAME, "")
    stored = json.loads(arrays[_NAME].tobytes()) if arrays else {}
    return {key: Outcome(reason, tuple(notes)) for key, (reason, notes) in stored.items()}


def save(shelf: Shelf, outcomes: dict[str, Outcome]) -> None:
    latest = json.dumps(dict(list(outcomes.items())[-_REMEMBERED:]))
    shelf.save(_NAME, "", {_NAME: np.frombuffer(latest.encode(), np.uint8)})
