"""Mends Chroma's vector files after a kill.

Every thousand writes or so Chroma rewrites them in place, and a kill at that moment leaves a
collection that will not open. So a flag stands while we use Chroma under the folder's lock. If
the next holder finds it, and the vector files changed after it was raised, they are rebuilt from
the vectors in our cache.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from hybrid_retriever.store.record import Record, batches
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.errors import StoreError

Known = Mapping[tuple[str, int], Array]
"""Id and digest -> vector."""


class Recovery:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._flag = folder / "hybrid-retriever.busy"
        self._aside = folder / "torn-vectors"
        self._interrupted = False

    @contextmanager
    def flagged(self) -> Iterator[None]:
        self._interrupted = self._flag.exists()
        if not self._interrupted:
            with suppress(OSError):
                self._flag.touch()
        try:
            yield
        except StoreError:  # a full disk tears files as a kill does
            self._interrupted = True
            raise
        finally:
            if not self._interrupted:
                self._flag.unlink(missing_ok=True)

    def _segments(self) -> list[Path]:
        return [header.parent for header in self._folder.glob("*-*-*-*-*/header.bin")]

    def is_needed(self) -> bool:
        if self._aside.exists():  # a repair was itself interrupted
            return True
        if not self._interrupted:
            return False
        raised = self._flag.stat().st_mtime_ns
        files = (file for segment in self._segments() for file in segment.iterdir())
        return any(file.stat().st_mtime_ns >= raised for file in files)

    def set_aside(self) -> None:
        """Chroma then starts on an empty vector index, with its documents and metadata intact."""
        self._aside.mkdir(exist_ok=True)
        for segment in self._segments():
            if (self._aside / segment.name).exists():
                shutil.rmtree(segment)
            else:
                segment.rename(self._aside / segment.name)

    def restore(self, record: Record, known: Known) -> None:
        for batch in batches(record.ids()):
            keys = [(document.id, document.digest) for document in record.get(batch).values()]
            if ours := [key for key in keys if key in known]:
                vectors = np.array([known[key] for key in ours])
                record.call(
                    record.collection.upsert, ids=[id_ for id_, _ in ours], embeddings=vectors
                )
            if lacking := [id_ for id_, digest in keys if (id_, digest) not in known]:
                self._require(record, lacking)
        shutil.rmtree(self._aside)

    def _require(self, record: Record, ids: list[str]) -> None:
        """Chroma's own log still has the vectors of the latest writes."""
        try:
            record.page(ids=ids)
        except StoreError as error:
            raise StoreError(
                f"A crash damaged the vectors in {self._folder}, and the cache lacks some, such as "
                f"that of {ids[0]!r}. The texts and metadata are intact: read them with a Chroma "
                "client, and add them to a new index."
            ) from error

    def done(self) -> None:
        self._interrupted = False
