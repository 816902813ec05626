"""An index in a folder, shared safely by threads, handles and processes.

Under a file lock, a write first names its ids in the journal, then gives the record a new
revision, then changes the rows. Whoever finds another revision than their own reads the
journal's ids from the record again. So a crash at any point needs no undo.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np

from hybrid_retriever.store.cache import Cache
from hybrid_retriever.store.engine import DATABASE, Engine, check_process
from hybrid_retriever.store.local import LocalStore
from hybrid_retriever.store.manifest import Analysis, Manifest
from hybrid_retriever.store.mirror import Mirror
from hybrid_retriever.store.record import (
    MANIFEST,
    REVISION,
    Record,
    age_of,
    manifest_in,
    new_revision,
)
from hybrid_retriever.store.recovery import Recovery
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import StoreError

LOCK = "hybrid-retriever.lock"
LOCK_SECONDS = 120
# Raise it when the arrays in a cache file change their meaning.
_CACHE_VERSION = 1


def is_index(folder: Path) -> bool:
    return (folder / DATABASE).is_file()


class FolderStore(LocalStore):
    def __init__(self, folder: Path, analysis: Analysis) -> None:
        check_process()
        self._folder = folder = folder.expanduser().resolve()
        if folder.is_file():
            raise NotADirectoryError(f"{folder} is a file; an index needs a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        self._cache, self._recovery = Cache(folder), Recovery(folder)
        self._revision = ""
        self._seen: object = ()
        self._unsaved = 0
        with self._folder_lock():
            self._engine = Engine.for_folder(folder)
            self._database = (folder / DATABASE).stat().st_ino
            with self._engine.lock.write():
                stored = manifest_in(self.record.notes())
                manifest = replace(analysis.apply(stored), shadowed=True)
                super().__init__(analysis, manifest, self._engine.lock)
                if stored is None:
                    self.record.note(
                        {MANIFEST: manifest.to_json(), REVISION: new_revision(self._age)}
                    )
                self._catch_up()
                self._amend(manifest)
                if self.record.count() != len(self._mirror):  # another tool has written
                    self._mend(self._differences())

    @property
    def record(self) -> Record:
        return self._engine.record

    @contextmanager
    def _folder_lock(self) -> Iterator[None]:
        try:
            lock = filelock.FileLock(self._folder / LOCK)
            with lock.acquire(LOCK_SECONDS, poll_interval=0.002), self._recovery.flagged():
                yield
        except filelock.Timeout:
            raise StoreError(
                f"Another process has been writing to {self._folder} for {LOCK_SECONDS} s. "
                "Several busy writers need a Chroma server: see HybridIndex.from_servers."
            ) from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._check()
        database = self._folder / DATABASE
        if not database.exists() or database.stat().st_ino != self._database:
            raise StoreError(f"The index in {self._folder} was deleted or replaced. Open it again.")
        with self._folder_lock(), super()._writing():
            yield

    def _is_behind(self) -> bool:
        return self.behind or self._cache.journal_state() != self._seen

    def _catch_up(self) -> None:
        notes = self.record.notes()
        revision, engine = notes[REVISION], self._engine
        if self._recovery.is_needed():
            revision = self._recover(revision)
        self._recovery.done()
        # Chroma's vector index never sees another process's writes until it is opened again.
        if engine.revision not in (None, revision) or self._suspects - self._unsettled:
            engine.restart()
        if engine.revision is None:
            self.record.ids(limit=1)  # its first read replays its log; do that under the lock
        engine.revision = revision
        if revision != self._revision:
            language, self.manifest = self.manifest.language, manifest_in(notes) or self.manifest
            self._age = age_of(revision)
            changed = self._cache.changed(self._revision, revision)
            self._revision = revision
            if changed is None or self.manifest.language != language:
                self._torn = True
            else:
                self._suspects |= changed
                self._unsaved += len(changed)
            self.behind = True
        super()._catch_up()
        self._seen = self._cache.journal_state()

    def _recover(self, revision: str) -> str:
        """Returns the record's revision afterwards."""
        arrays = self._cache.load("mirror", self._stamp())
        if not arrays or self._cache.changed(str(arrays["revision"]), revision) is None:
            return revision  # Chroma's files, which are most likely whole, are all there is
        mirror = Mirror.from_arrays(self.analyzer, arrays)
        units, digests = mirror.vectors.units.values, mirror.digests.values.tolist()
        known = {(id_, digests[row]): units[row] for id_, row in mirror.row_of.items()}
        known.update(self._cache.kept_vectors())
        self._recovery.set_aside()
        # A new revision makes other processes open the vector files again.
        renewed = new_revision(age_of(revision))
        self._cache.announce(revision, renewed, ())
        self._engine.restart()
        self.record.note({REVISION: renewed})
        self._recovery.restore(self.record, known)
        return renewed

    def _upsert(self, documents: Sequence[Document], vectors: Array) -> None:
        self._cache.keep_vectors(documents, vectors)
        super()._upsert(documents, vectors)

    def _rebuild(self) -> None:
        analyzer = self._analysis.analyzer(self.manifest)
        arrays = self._cache.load("mirror", self._stamp(analyzer.stamp))
        changed = arrays and self._cache.changed(str(arrays["revision"]), self._revision)
        if arrays and isinstance(changed, set):
            self._mirror = Mirror.from_arrays(analyzer, arrays)
            self._sync(changed)
            self._torn, self._unsaved = False, len(changed)
        else:
            super()._rebuild()
            self._save()

    def _advance(self, ids: Collection[str], notes: Mapping[str, str]) -> None:
        revision = new_revision(self._age)
        self._cache.announce(self._revision, revision, ids)
        self.record.note({**notes, REVISION: revision})
        self._revision = self._engine.revision = revision
        self._seen = self._cache.journal_state()

    @contextmanager
    def _announced(self, ids: Collection[str]) -> Iterator[None]:
        # After a failed write Chroma still reads, but its next write can hang. The restart waits
        # until now, because on a disk that is still full it would end the reads too.
        if self._engine.write_failed:
            self._engine.restart()
        self._engine.write_failed = True
        self._advance(ids, {})
        yield
        self._engine.write_failed = False
        self._unsaved += len(ids)
        # Saving costs as much as the corpus, so it waits for a tenth of the corpus to change.
        if self._unsaved > len(self._mirror) // 10:
            self._save()

    def _store_manifest(self, manifest: Manifest) -> None:
        self._advance((), {MANIFEST: manifest.to_json()})

    def _stamp(self, *made_with: object) -> str:
        return "".join(
            f"{part};" for part in (_CACHE_VERSION, self.record.collection.id, *made_with)
        )

    def _save(self) -> None:
        arrays = {**self._mirror.to_arrays(), "revision": np.array(self._revision)}
        self._unsaved = 0
        if self._cache.save("mirror", self._stamp(self.analyzer.stamp), arrays):
            self._cache.restart_journal(self._revision)
            self._seen = self._cache.journal_state()

    def refresh(self) -> None:
        with self._writing():
            self._engine.restart()
            self._mend(self._differences())

    def load_calibration(self) -> Mapping[str, Array] | None:
        return self._cache.load("calibration", self._stamp(self.manifest.model))

    def save_calibration(self, arrays: Mapping[str, Array]) -> None:
        self._cache.save("calibration", self._stamp(self.manifest.model), arrays)

    def close(self) -> None:
        if self._closed:
            return
        try:
            worth_saving = self._unsaved > len(self._mirror) // 100 and not self._unsettled
            if worth_saving and is_index(self._folder):
                with self._writing():
                    self._save()
        finally:
            super().close()
            del self._engine
