"""The store of an index of our own, in a folder or in memory.

The log is the record, and two copies follow it: the snapshot, which searches use, and the Chroma
collection, which other tools use. Each copy names the commit that it has reached, and is rebuilt if
that commit is not in the log's history.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from hybrid_retriever.store.log import State
from hybrid_retriever.store.manifest import Manifest, StoreOptions
from hybrid_retriever.store.opening import SNAPSHOT, folder_lock, open_in_memory, open_log
from hybrid_retriever.store.snapshot import LAYOUT, Snapshot
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.locks import Lock, ReadWriteLock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Row
from hybrid_retriever.types.errors import StoreError

# Saving the snapshot takes time in proportion to the corpus, so it waits until this share of the
# corpus has changed: a tenth while the index is in use, and a hundredth when it is closed.
_UNSAVED_SHARE, _UNSAVED_SHARE_AT_CLOSE = 0.1, 0.01
# The next process has to analyse each unsaved write again, so opening or closing a large index
# leaves at most this many.
_MOST_UNSAVED = 1000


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
        self._log = open_log(folder, fresh) if folder else open_in_memory(image, fresh)
        self._chroma = ChromaSync(folder, self._log, self._writer) if folder else None
        try:
            state = self._log.transaction(self._log.state)
            self.name, self.manifest = state.name, Manifest.from_json(state.manifest)
            self._snapshot = Snapshot(options.indexer(self.manifest))
            if options.apply(self.manifest) != self.manifest:
                self.update_manifest(options.apply)
            self.read(None, lambda view: self._save_snapshot(_MOST_UNSAVED))
        except BaseException:
            self._log.database.close()
            raise

    # Reading

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        log = self._log

        def if_current() -> tuple[T] | None:
            if self._state and log.commit_id() == self._state.commit_id:
                return (work(self._snapshot.view(where, log.documents)),)
            return None

        def after_catching_up() -> T:
            if not self._state or log.commit_id() != self._state.commit_id:
                self._catch_up({})
            self._lock.share()
            return work(self._snapshot.view(where, log.documents))

        try:
            self._lock.share()
            check_open(self._closed)
            if done := log.transaction(if_current):
                return done[0]
            self._lock.own()
            check_open(self._closed)
            return log.transaction(after_catching_up)
        finally:
            self._lock.leave()

    @property
    def size(self) -> int:
        return len(self._snapshot)

    @property
    def write_count(self) -> int:
        return self._state.head if self._state else 0

    def count(self) -> int:
        return self.read(None, lambda view: view.size)

    def rows(self, ids: Sequence[str]) -> list[Row]:
        return self.read(None, lambda view: self._log.rows(ids))

    def image(self) -> bytes:
        """Return the bytes of the log's database, for a pickle."""
        try:
            self._lock.share()
            check_open(self._closed)
            return self._log.database.image()
        finally:
            self._lock.leave()

    # Writing. Each write takes the write lock, commits to the log and the snapshot, and then
    # brings Chroma up to date.

    def check(self, rows: Iterable[Row]) -> None:
        """The log takes every document that the library does."""

    def put(self, rows: Sequence[Row], within: Filter | None) -> None:
        ids, indexer = [row.document.id for row in rows], self._snapshot.indexer
        # Analysis is slow, so it comes before the locks are taken.
        analysed = self._snapshot.analysed(changed(rows, self.rows(ids)))

        def append() -> None:
            if indexer.stamp != self._snapshot.indexer.stamp:  # The language has just changed.
                analysed.clear()
            stored = self._log.rows(ids)
            check_within((row.document for row in stored), within)
            self._log.append(changed(rows, stored))

        with self._write_lock():
            self._commit(append, analysed)
            self._sync_chroma()

    def _commit(self, change: Callable[[], None], analysed: Mapping[str, list[str]] = {}) -> None:
        """Run `change` as one transaction on the log, and apply it to the snapshot."""

        def checked() -> None:
            self._log.state()  # It raises if another index has taken this one's place.
            change()

        try:
            self._lock.own()
            check_open(self._closed)
            self._log.transaction(checked, writing=True)
            self._log.transaction(lambda: self._catch_up(analysed))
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
                self._save_whole_snapshot()
                self._chroma.rebuild()
        except (StoreError, OSError) as error:
            raise StoreError(
                "The change is stored and can be searched, but Chroma's copy could not be "
                f"written. The next write mends that. {error}"
            ) from error

    @contextmanager
    def _write_lock(self, uses_chroma: bool = True) -> Iterator[None]:
        """Keep out the writers of this process, and then those of others."""
        with self._writer.held:
            check_open(self._closed)
            if self.folder and not self._log.database.path:
                raise StoreError(
                    f"Cannot write to {self.folder}: it has an older format, and could not be "
                    "migrated when it was opened. Make room or give write access, and open it "
                    "again."
                )
            with folder_lock(self.folder) if self.folder else nullcontext():
                if uses_chroma and self._chroma:
                    check_process()
                yield

    def remove(self, where: Filter) -> int:
        with self._write_lock():
            ids = self.read(where, lambda view: view.ids())
            self._commit(lambda: self._log.append((), ids))
            self._sync_chroma()
        return len(ids)

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        with self._write_lock(uses_chroma=False):
            self._commit(partial(self._change_manifest, change))

    def _change_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        self._log.set_manifest(change(Manifest.from_json(self._log.state().manifest)).to_json())

    def refresh(self) -> None:
        def append(rows: Sequence[Row], deleted: Sequence[str]) -> None:
            self._log.append(rows, deleted)
            if not all(row.vectors.any() for row in rows):
                self._change_manifest(partial(replace, lost_vectors=True))

        with self._write_lock():
            for rows, deleted in self._chroma.edits() if self._chroma else ():
                self._commit(partial(append, rows, deleted))
            self._sync_chroma()

    def back_up(self, name: str, manifest: Manifest, pages: Iterable[Sequence[Row]]) -> int | None:
        """Become an exact copy of the index of this name, in one transaction, and return its size.

        Unless this index is new or an unchanged backup of that one, do nothing and return None.
        """
        size: int | None = None

        def copy() -> None:
            nonlocal size
            state = self._log.state()
            is_new = not state.head and self.manifest == self._options.apply(None)
            # A folder that was restored from this backup has the backup's own name.
            if is_new or (state.copy_of and name in (state.copy_of, state.name)):
                extra = set(self._log.ids())
                for rows in pages:
                    ids = [row.document.id for row in rows]
                    extra.difference_update(ids)
                    self._log.append(changed(rows, self._log.rows(ids)))
                self._log.append((), sorted(extra))
                self._log.set_manifest(manifest.to_json())
                self._log.set_copy_of(name)
                size = self._log.last_commit().size

        with self._write_lock():
            self._commit(copy)
            self._sync_chroma()
        return size

    def compact(self) -> None:
        with self._write_lock():
            self._rebuild_snapshot(self._log.forget_history)
            try:
                if not self._log.database.path:  # In memory, searches use the same connection.
                    self._lock.own()
                left = self._log.database.vacuum()
            finally:
                self._lock.leave()
            left += erase(self.cache.files())
            self._save_whole_snapshot()
            if chroma := self._chroma:
                chroma.rebuild()
                old = [*chroma_files.leftovers(chroma.folder), *format1.leftovers(chroma.folder)]
                left += erase(old)
        check_erased(left)

    @property
    def collection(self) -> Any:
        """An index in memory gets its collection on first use, in a temporary folder."""
        with self._write_lock():
            if self._chroma is None:
                check_process()
                self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                self._chroma = ChromaSync(Path(self._scratch.name), self._log, self._writer)
            return self._chroma.catch_up().collection

    def close(self) -> None:
        with self._writer.held:
            try:
                self._lock.own()
                if not self._closed:
                    self._closed = True
                    allowed = min(_UNSAVED_SHARE_AT_CLOSE * self.size, _MOST_UNSAVED)
                    with suppress(StoreError):  # The folder may have been deleted.
                        self._log.transaction(lambda: self._save_snapshot(allowed))
                    if self._chroma:
                        self._chroma.close()
                    self._log.database.close()
                    self._snapshot = Snapshot(self._snapshot.indexer)
                    vars(self).pop("_scratch", None)
            finally:
                self._lock.leave()

    # Keeping the snapshot in step with the log

    def _catch_up(self, analysed: Mapping[str, list[str]]) -> None:
        """Replay the log's new commits. `analysed` has the terms of texts just written."""
        state = self._log.state()
        before, self._state = self._state, None
        if before is None or before.manifest != state.manifest:
            self.manifest = Manifest.from_json(state.manifest)
        indexer = self._options.indexer(self.manifest)
        if before and indexer.stamp == self._snapshot.indexer.stamp and self._is_ancestor(before):
            since = before.head
        else:
            self._snapshot, self._saved_head = self._load_snapshot(indexer)
            since, analysed = self._saved_head, {}
        self._replay(self._snapshot, since, analysed)
        self._state = state
        self._save_snapshot(_UNSAVED_SHARE * self.size)

    def _is_ancestor(self, state: State) -> bool:
        return self._log.descends_from(state.head, state.commit_id)

    def _replay(self, snapshot: Snapshot, since: int, analysed: Mapping[str, list[str]]) -> None:
        last = self._log.last_commit()
        with progress(min(last.head - since, last.size), "Reading the index") as bar:
            for rows, deleted in self._log.since(since):
                snapshot.remove(deleted)
                snapshot.put(rows, analysed)
                bar.update(len(rows))

    def _load_snapshot(self, indexer: Indexer) -> tuple[Snapshot, int]:
        """Return the cached snapshot and its head, or an empty one if it is of another history."""
        arrays = self.cache.load(SNAPSHOT, _stamp(indexer))
        if arrays and self._log.descends_from(int(arrays["head"]), str(arrays["mark"])):
            return Snapshot.from_arrays(indexer, arrays), int(arrays["head"])
        return Snapshot(indexer), 0

    def _save_snapshot(self, allowed_unsaved: float) -> None:
        """Save the snapshot if the cache lacks more than so many writes.

        Call it inside a transaction, as `compact` waits for those before it erases the cache.
        """
        state, snapshot = self._state, self._snapshot
        is_due = state and state.head - self._saved_head > allowed_unsaved
        if state and is_due and self._log.database.path and self._is_ancestor(state):
            commit = {"head": np.array(state.head), "mark": np.array(state.commit_id)}
            self.cache.save(SNAPSHOT, _stamp(snapshot.indexer), snapshot.to_arrays() | commit)
            self._saved_head = state.head

    def _save_whole_snapshot(self) -> None:
        self._saved_head = 0
        self.read(None, lambda view: self._save_snapshot(0))

    def _rebuild_snapshot(self, change: Callable[[], None] = lambda: None) -> None:
        """Build a snapshot without any trace of dead rows, while searches go on with the old one.

        `change` is committed as the new snapshot takes its place, and must alter no document.
        """
        self.read(None, lambda view: None)
        snapshot = Snapshot(self._snapshot.indexer)
        self._log.transaction(lambda: self._replay(snapshot, 0, {}))
        try:
            self._lock.own()
            self._log.transaction(change, writing=True)
            self._snapshot, self._state = snapshot, self._log.transaction(self._log.state)
        finally:
            self._lock.leave()


def _stamp(indexer: Indexer) -> str:
    return f"{indexer.stamp} {LAYOUT}.{columns.LAYOUT}"
