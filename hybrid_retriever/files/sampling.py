"""Samples chunks from all of a walk, to choose a model before most of the files are read."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random

from hybrid_retriever.files import loading, readers
from hybrid_retriever.files.walking import Entry

_TEXTS = 200


def sample(entries: Sequence[Entry], texts_of: Callable[[Entry], Sequence[str]]) -> list[str]:
    """Returns chunk texts, among which each chunk of the walk is about equally likely to be."""
    random, sizes = Random(0), list(map(_size, entries))
    drawn = Counter(random.choices(range(len(entries)), sizes, k=_TEXTS) if any(sizes) else ())
    texts: list[str] = []
    weights: list[float] = []
    for at, times in drawn.items():
        with suppress(Exception):  # The sync reports the error when it reaches that file.
            own = texts_of(entries[at])
            texts += random.choices(own, k=times)
            # Files were drawn by their bytes, and a PDF has many more for each chunk than a text.
            weights += [len(own) / sizes[at]] * times
    return random.choices(texts, weights, k=_TEXTS - 1) if texts else []


def _size(entry: Entry) -> int:
    with suppress(OSError, ValueError):
        size = entry.path.stat().st_size
        return (
            0 if size > loading.MAX_FILE_BYTES or readers.is_binary_or_image(entry.path) else size
        )
    return 0
