"""The store of an index of our own, in a folder or in memory.

The log is the record, and two copies follow it: the snapshot, which searches use, and the Chroma
collection, which other tools use. Each copy names the commit that it has reached, and is rebuilt if
that commit is not in the log's history.
"""

import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter, columns
from hybrid_retriever.store import format1
from hybrid_retriever.store.base import View, changed, check_erased, check_open, check_within
from hybrid_retriever.store.cache import Cache
from hybrid_retriever.store.chroma import files as chroma_files
from hybrid_retriever.store.chroma.client import check_process
from hybrid_retriever.store.chroma.sync import ChromaSync
from hybrid_retriever.store.database import replaced
from hybrid_retriever.store.log import Log, State, damaged
from hybrid_retriever.store.manifest import Manifest, StoreOptions
from hybrid_retriever.store.opening import SNAPSHOT, folder_lock, open_folder, open_in_memory
from hybrid_retriever.store.snapshot import LAYOUT, Snapshot
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.locks import Lock, ReadWriteLock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import StoreError

# Saving the snapshot takes time in proportion to the corpus, so it waits until this share of the
# corpus has changed: a tenth while the index is in use, and a hundredth when it is closed.
_UNSAVED_SHARE, _UNSAVED_SHARE_AT_CLOSE = 0.1, 0.01
# The next process has to analyse each unsaved write again, so opening or closing a large index
# leaves at most this many.
_MOST_UNSAVED = 1000

type Terms = Mapping[str, list[str]]
"""The terms of texts that have been analysed already."""
_NO_TERMS: Terms = {}


class LoggedStore:
    """A `Store` whose record is a SQLite log.

    Without a `folder` the log is in memory, and starts from `image` if a pickle gave one. Pickles
    made by release 0.2 call this constructor, so its name and arguments have to stay.
    """

    keeps_windows = True

    def __init__(
        self, folder: Path | None, options: StoreOptions, image: bytes | None = None
    ) -> None:
        self.folder, self._options, self.cache = folder, options, Cache(folder)
        # Searches share `_lock`, and a commit owns it. `_writer` is held for the whole of a write,
        # including its slow copy to Chroma, during which searches go on.
        self._lock, self._writer, self._closed = ReadWriteLock(), Lock(), False
        self._state: State | None = None
        """The commit that the snapshot has reached. It is None while the snapshot changes, so an
        interrupted change is noticed.
        """
        self._saved_head = 0
        fresh = options.apply(None)
        self._database = open_folder(folder, fresh) if folder else open_in_memory(image, fresh)
        self._chroma = ChromaSync(folder, self._database, self._writer) if folder else None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        """The folder of the Chroma collection of an index in memory, once that is asked for."""
        try:
            self.name = self._database.read(Log.state).name
            self.manifest = self._database.read(Log.manifest)
            self._snapshot = Snapshot(options.indexer(self.manifest))
            if options.apply(self.manifest) != self.manifest:
                self.update_manifest(options.apply)
            self._read(lambda log: self._save_snapshot(log, _MOST_UNSAVED))
        except BaseException:
            self._database.close()
            raise

    # Reading

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        return self._read(lambda log: work(self._snapshot.view(where, partial(self._fetch, log))))

    def _read[T](self, work: Callable[[Log], T]) -> T:
        """Run `work` in a transaction, with the snapshot at the same commit."""

        def if_current(log: Log) -> tuple[T] | None:
            return (
                (work(log),) if self._state and log.commit_id() == self._state.commit_id else None
            )

        def after_catching_up(log: Log) -> T:
            self._catch_up(log)
            self._lock.share()
            return work(log)

        try:
            self._lock.share()
            check_open(self._closed)
            if done := self._database.read(if_current):
                return done[0]
            self._lock.own()
            check_open(self._closed)
            return self._database.read(after_catching_up)
        finally:
            self._lock.leave()

    def _fetch(self, log: Log, ids: Sequence[str]) -> dict[str, Document]:
        found = log.documents(ids)
        if len(found) != len(ids):
            self._check_none_lost(log, ids, found)
        return found

    def rows(self, ids: Sequence[str]) -> list[Row]:
        def read(log: Log) -> list[Row]:
            found = log.rows(ids)
            if len(found) != len(ids):
                self._check_none_lost(log, ids, {row.document.id for row in found})
            return found

        return self._read(read)

    def _check_none_lost(self, log: Log, ids: Sequence[str], found: Container[str]) -> None:
        """A document that the snapshot has and the log lacks must not pass for deleted."""
        if self._snapshot.ids.rows([id_ for id_ in ids if id_ not in found]):
            raise damaged(log.path, "documents are missing")

    @property
    def size(self) -> int:
        return len(self._snapshot)

    @property
    def write_count(self) -> int:
        return self._state.head if self._state else 0

    def count(self) -> int:
        return self._read(lambda log: self.size)

    def image(self) -> bytes:
        """Return the bytes of the log's database, for a pickle."""
        return self._read(Log.image)

    # Writing

    def check(self, rows: Iterable[Row]) -> None:
        """The log takes every document that the library does."""

    def put(self, rows: Sequence[Row], within: Filter | None) -> None:
        ids, indexer = [row.document.id for row in rows], self._snapshot.indexer
        # Analysis is slow, so it comes before the locks are taken.
        analysed = self._snapshot.analysed(changed(rows, self.rows(ids)))

        def append(log: Log) -> None:
            if indexer.stamp != self._snapshot.indexer.stamp:  # The language has just changed.
                analysed.clear()
            stored = log.rows(ids)
            check_within((row.document for row in stored), within)
            log.append(changed(rows, stored))

        self._write(append, analysed)

    def _write[T](self, change: Callable[[Log], T], analysed: Terms = _NO_TERMS) -> T:
        """Take the steps of a write: lock, commit to the log and the snapshot, copy to Chroma."""
        with self._write_lock():
            result = self._commit(change, analysed)
            self._sync_chroma()
        return result

    @contextmanager
    def _write_lock(self, uses_chroma: bool = True) -> Iterator[None]:
        """Keep out the writers of this process, and then those of others."""
        with self._writer.held:
            check_open(self._closed)
            if self.folder and not self._database.path:
                raise StoreError(
                    f"Cannot write to {self.folder}: it has an older format, and could not be "
                    "migrated when it was opened. Make room or give write access, and open it "
                    "again."
                )
            with folder_lock(self.folder) if self.folder else nullcontext():
                if uses_chroma and self._chroma:
                    check_process()
                yield

    def _commit[T](self, change: Callable[[Log], T], analysed: Terms = _NO_TERMS) -> T:
        """Run `change` as one transaction. The snapshot is up to date before it and after it."""

        def after_catching_up(log: Log) -> T:
            self._catch_up(log)
            return change(log)

        try:
            self._lock.own()
            result = self._database.write(after_catching_up)
            self._database.read(lambda log: self._catch_up(log, analysed))
            return result
        finally:
            self._lock.leave()

    def _sync_chroma(self) -> None:
        """Copy the log's new commits to Chroma. If much of Chroma is dead rows, rebuild it."""
        if not self._chroma:
            return
        try:
            self._chroma.catch_up()
            if self._chroma.is_bloated():
                self._rebuild_snapshot()
                self._read(self._save_snapshot)
                self._chroma.rebuild()
        except (StoreError, OSError) as error:
            raise StoreError(
                "The change is stored and can be searched, but Chroma's copy could not be "
                f"written. The next write mends that. {error}"
            ) from error

    def remove(self, where: Filter) -> int:
        def delete(log: Log) -> int:
            log.append((), ids := self._snapshot.view(where, log.documents).ids())
            return len(ids)

        return self._write(delete)

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        with self._write_lock(uses_chroma=False):
            self._commit(lambda log: log.set_manifest(change(self.manifest)))

    def refresh(self) -> None:
        def append(rows: Sequence[Row], deleted: Sequence[str], log: Log) -> None:
            log.append(rows, deleted)
            if not all(row.vectors.any() for row in rows):
                log.set_manifest(replace(self.manifest, lost_vectors=True))

        with self._write_lock():
            for rows, deleted in self._chroma.edits() if self._chroma else ():
                self._commit(partial(append, rows, deleted))
            self._sync_chroma()

    def back_up(self, name: str, manifest: Manifest, pages: Iterable[Sequence[Row]]) -> int | None:
        """Become an exact copy of the index of this name, in one transaction, and return its size.

        Unless this index is new or an unchanged backup of that one, do nothing and return None.
        """

        def copy(log: Log) -> int | None:
            state = log.state()
            is_new = not state.head and self.manifest == self._options.apply(None)
            # A folder that was restored from this backup has the backup's own name.
            if not (is_new or (state.copy_of and name in (state.copy_of, state.name))):
                return None
            extra = set(log.ids())
            for rows in pages:
                ids = [row.document.id for row in rows]
                extra.difference_update(ids)
                log.append(changed(rows, log.rows(ids)))
            log.append((), sorted(extra))
            log.set_manifest(manifest)
            log.set_copy_of(name)
            return log.last_commit().size

        return self._write(copy)

    def compact(self) -> None:
        with self._write_lock():
            self._rebuild_snapshot(Log.forget_history)
            try:
                if not self._database.path:  # In memory, searches use the same connection.
                    self._lock.own()
                left = self._database.vacuum()
            finally:
                self._lock.leave()
            left += erase(self.cache.files())
            self._read(self._save_snapshot)
            if chroma := self._chroma:
                chroma.rebuild()
                old = [*chroma_files.leftovers(chroma.folder), *format1.leftovers(chroma.folder)]
                left += erase(old)
        check_erased(left)

    @property
    def collection(self) -> Any:
        """An index in memory gets its collection on first use, in a temporary folder."""
        with self._write_lock():
            self.count()  # It raises if another index has taken this one's place.
            if self._chroma is None:
                check_process()
                self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                self._chroma = ChromaSync(Path(self._scratch.name), self._database, self._writer)
            return self._chroma.catch_up().collection

    def close(self) -> None:
        with self._writer.held:
            try:
                self._lock.own()
                if self._closed:
                    return
                self._closed = True
                unsaved = min(_UNSAVED_SHARE_AT_CLOSE * self.size, _MOST_UNSAVED)
                with suppress(StoreError):  # The folder may have been deleted.
                    self._database.read(lambda log: self._save_snapshot(log, unsaved))
                if self._chroma:
                    self._chroma.close()
                self._database.close()
                self._snapshot, self._scratch = Snapshot(self._snapshot.indexer), None
            finally:
                self._lock.leave()

    # Keeping the snapshot in step with the log

    def _catch_up(self, log: Log, analysed: Terms = _NO_TERMS) -> None:
        """Replay the log's new commits, if there are any."""
        if (state := log.state()) == self._state:
            return
        if state.name != self.name:
            raise replaced(log.path)
        before, self._state = self._state, None
        if before is None or before.manifest != state.manifest:
            self.manifest = log.manifest()
        indexer = self._options.indexer(self.manifest)
        is_alike = indexer.stamp == self._snapshot.indexer.stamp
        if before and is_alike and log.descends_from(before.head, before.commit_id):
            _replay(log, self._snapshot, before.head, analysed)
        else:
            self._snapshot, self._saved_head = self._load_snapshot(log, indexer)
            _replay(log, self._snapshot, self._saved_head, {})
        self._state = state
        self._save_snapshot(log, _UNSAVED_SHARE * self.size)

    def _load_snapshot(self, log: Log, indexer: Indexer) -> tuple[Snapshot, int]:
        """Return the cached snapshot and its head, or an empty one if it is of another history."""
        arrays = self.cache.load(SNAPSHOT, _stamp(indexer))
        if arrays and log.descends_from(int(arrays["head"]), str(arrays["mark"])):
            return Snapshot.from_arrays(indexer, arrays), int(arrays["head"])
        return Snapshot(indexer), 0

    def _save_snapshot(self, log: Log, most_unsaved: float | None = None) -> None:
        """Save the snapshot, unless the cache lacks no more than `most_unsaved` writes.

        This runs inside a transaction, since `compact` waits for those before it erases the cache.
        """
        state, snapshot = self._state, self._snapshot
        if not (state and log.path):
            return
        is_due = most_unsaved is None or state.head - self._saved_head > most_unsaved
        if is_due and log.descends_from(state.head, state.commit_id):
            commit = {"head": np.array(state.head), "mark": np.array(state.commit_id)}
            self.cache.save(SNAPSHOT, _stamp(snapshot.indexer), snapshot.to_arrays() | commit)
            self._saved_head = state.head

    def _rebuild_snapshot(self, change: Callable[[Log], None] = lambda log: None) -> None:
        """Build a snapshot without any trace of dead rows, while searches go on with the old one.

        `change` is committed as the new snapshot takes its place, and must alter no document.
        """
        snapshot = self._read(lambda log: Snapshot(self._snapshot.indexer))
        self._database.read(lambda log: _replay(log, snapshot, 0, {}))
        try:
            self._lock.own()
            self._database.write(change)
            self._snapshot, self._state = snapshot, self._database.read(Log.state)
        finally:
            self._lock.leave()


def _replay(log: Log, snapshot: Snapshot, since: int, analysed: Terms) -> None:
    last = log.last_commit()
    with progress(min(last.head - since, last.size), "Reading the index") as bar:
        for rows, deleted in log.since(since):
            snapshot.remove(deleted)
            snapshot.put(rows, analysed)
            bar.update(len(rows))


def _stamp(indexer: Indexer) -> str:
    return f"{indexer.stamp} {LAYOUT}.{columns.LAYOUT}"
