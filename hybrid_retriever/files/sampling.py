"""Draws texts from all of a walk, for choosing a model before most of the files are read."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from random import Random

from hybrid_retriever.files import loading, readers
from hybrid_retriever.files.walking import Entry

_TEXTS = 200


def sample(entries: Sequence[Entry]) -> list[str]:
    """Each chunk of the walk has about the same chance to be among them."""
    random, sizes = Random(0), list(map(_size, entries))
    drawn = Counter(random.choices(range(len(entries)), sizes, k=_TEXTS) if any(sizes) else ())
    texts: list[str] = []
    weights: list[float] = []
    for at, times in drawn.items():
        with suppress(Exception):  # the sync reports it when it comes to that file
            chunks = readers.read(loading.load(entries[at].path), entries[at].options.chunk_size)
            texts += [chunk.text for chunk in random.choices(chunks, k=times)]
            # Files were drawn by their bytes, and a PDF has many more for each chunk than a text.
            weights += [len(chunks) / sizes[at]] * times
    return random.choices(texts, weights, k=_TEXTS - 1) if texts else []


def _size(entry: Entry) -> int:
    with suppress(OSError, ValueError):
        size = entry.path.stat().st_size
        return (
            0 if size > loading.MAX_FILE_BYTES or readers.is_binary_or_image(entry.path) else size
        )
    return 0
