"""Remembers what was noted about files, so that unchanged ones are reported without parsing."""

import json

import numpy as np

from hybrid_retriever.store.base import ArrayCache

_NAME, _REMEMBERED = "file-notes", 10_000

type Notes = dict[str, list[str]]
"""By a file's fingerprint."""


def load(cache: ArrayCache) -> Notes:
    arrays = cache.load(_NAME, "")
    return dict(json.loads(arrays[_NAME].tobytes())) if arrays else {}


def save(cache: ArrayCache, notes: Notes) -> None:
    latest = json.dumps(list(notes.items())[-_REMEMBERED:])
    cache.save(_NAME, "", {_NAME: np.frombuffer(latest.encode(), np.uint8)})
