"""Samples chunks from all of a walk, to choose a model before most of the files are read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from random import Random

from hybrid_retriever.files import ingestion, loading, readers
from hybrid_retriever.files.chunking import Chunk
from hybrid_retriever.files.stamps import PATH
from hybrid_retriever.files.walking import Entry
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.types.documents import Document

_TEXTS = 200
_MOST_KEPT = 4 * BATCH


class Sampler:
    """Reads files ahead of their turn, and keeps their chunks so that none is cut twice."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[list[Chunk], list[str]]] = {}
        """The chunks and notes of each sampled file, by its fingerprint."""

    def sample(self, entries: Sequence[Entry], made: Iterable[Document]) -> list[str]:
        """Draws texts, each chunk about as likely as any other. `made` are those cut so far."""
        known: dict[str, list[str]] = {}
        for document in made:
            known.setdefault(document.metadata[PATH], []).append(document.text)
        random, sizes = Random(0), list(map(_size, entries))
        drawn = Counter(random.choices(range(len(entries)), sizes, k=_TEXTS) if any(sizes) else ())
        texts: list[str] = []
        weights: list[float] = []
        for at, times in drawn.items():
            with suppress(Exception):  # The sync reports the error when it reaches that file.
                own = known.get(entries[at].real) or self._read_ahead(entries[at])
                texts += random.choices(own, k=times)
                # Files were drawn by their bytes, and a PDF has more for each chunk than a text.
                weights += [len(own) / sizes[at]] * times
        return random.choices(texts, weights, k=_TEXTS - 1) if texts else []

    def _read_ahead(self, entry: Entry) -> list[str]:
        chunks = ingestion.read(entry, file := loading.load(entry.path))
        if len(chunks) + sum(len(kept) for kept, _ in self._kept.values()) <= _MOST_KEPT:
            self._kept[ingestion.fingerprint(entry, file)] = chunks, file.notes
        return [chunk.text for chunk in chunks]

    def read(self, entry: Entry, file: loading.File, fingerprint: str) -> list[Chunk]:
        """Returns a file's chunks: those that were kept, or else new ones."""
        if fingerprint not in self._kept:
            return ingestion.read(entry, file)
        chunks, notes = self._kept.pop(fingerprint)
        file.notes += notes
        return chunks


def _size(entry: Entry) -> int:
    with suppress(OSError, ValueError):
        size = entry.path.stat().st_size
        return (
            0 if size > loading.MAX_FILE_BYTES or readers.is_binary_or_image(entry.path) else size
        )
    return 0
