"""An index of our own, in a folder or in memory.

The log is the record. The mirror, which searches use, and the Chroma collection, which other tools
use, each name the commit that they have reached, and start again if it is not in the log's history.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.store import format1
from hybrid_retriever.store.base import View, changed, check_erased, check_open, check_within
from hybrid_retriever.store.cache import Cache
from hybrid_retriever.store.chroma import files as chroma_files
from hybrid_retriever.store.chroma.client import check_process
from hybrid_retriever.store.chroma.sync import ChromaSync
from hybrid_retriever.store.database import Database
from hybrid_retriever.store.log import Log, State
from hybrid_retriever.store.manifest import Manifest, StoreOptions
from hybrid_retriever.store.opening import folder_lock, open_log
from hybrid_retriever.store.snapshot import LAYOUT, Snapshot
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.locks import Lock, ReadWriteLock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Row
from hybrid_retriever.types.errors import StoreError


class LoggedStore:
    """`image` is that of a log in memory, from a pickle."""

    keeps_windows = True

    def __init__(
        self, folder: Path | None, options: StoreOptions, image: bytes | None = None
    ) -> None:
        self.folder, self._options, self.cache = folder, options, Cache(folder)
        self._lock, self._writer, self._closed = ReadWriteLock(), Lock(), False
        self._state: State | None = None
        """What the mirror has reached. None while it changes, in case that is cut short."""
        self._saved = 0
        """The head that the cache has reached."""
        fresh = options.apply(None)
        if folder:
            self._log = open_log(folder, fresh)
        else:
            self._log = Log(Database(None, image)) if image else Log.create(None, fresh.to_json())
        self._chroma = ChromaSync(folder, self._log, self._writer) if folder else None
        try:
            state = self._log.transaction(self._log.state)
            self.name, self.manifest = state.name, Manifest.from_json(state.manifest)
            self._snapshot = Snapshot(options.indexer(self.manifest))
            if options.apply(self.manifest) != self.manifest:
                self.update_manifest(options.apply)
            self.read(None, lambda view: None)
        except BaseException:
            self._log.database.close()
            raise

    # Reads.

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        def run(may_catch_up: bool) -> list[T]:
            if not self._state or self._log.mark() != self._state.mark:
                if not may_catch_up:
                    return []
                self._catch_up({})
            if may_catch_up:
                self._lock.share()
            return [work(self._snapshot.view(where, self._log.documents))]

        try:
            self._lock.share()
            check_open(self._closed)
            if done := self._log.transaction(lambda: run(False)):
                return done[0]
            self._lock.own()
            check_open(self._closed)
            return self._log.transaction(lambda: run(True))[0]
        finally:
            self._lock.leave()

    def _catch_up(self, analysed: Mapping[str, list[str]]) -> None:
        state = self._log.state()
        before, self._state = self._state, None
        if before is None or before.manifest != state.manifest:
            self.manifest = Manifest.from_json(state.manifest)
        indexer = self._options.indexer(self.manifest)
        if before and indexer.stamp == self._snapshot.indexer.stamp and self._is_past(before):
            since = before.head
        else:
            self._snapshot, self._saved = self._cached_snapshot(indexer)
            since, analysed = self._saved, {}
        self._replay(self._snapshot, since, analysed)
        self._state = state
        self._save_snapshot(if_changed=0.1)

    def _is_past(self, state: State) -> bool:
        return self._log.descends_from(state.head, state.mark)

    def _cached_snapshot(self, indexer: Indexer) -> tuple[Snapshot, int]:
        """With the head that it has reached. It is empty unless the cache is of our own history."""
        arrays = self.cache.load("mirror", _stamp(indexer))
        if arrays and self._log.descends_from(int(arrays["head"]), str(arrays["mark"])):
            return Snapshot.from_arrays(indexer, arrays), int(arrays["head"])
        return Snapshot(indexer), 0

    def _replay(self, snapshot: Snapshot, since: int, analysed: Mapping[str, list[str]]) -> None:
        last = self._log.last_commit()
        with progress(min(last.head - since, last.size), "Reading the index") as bar:
            for rows, gone in self._log.since(since):
                snapshot.remove(gone)
                snapshot.put(rows, analysed)
                bar.update(len(rows))

    def _save_snapshot(self, if_changed: float) -> None:
        """Saving costs as much as the corpus, so it waits until a share of that has changed.

        Call it inside a transaction, which `compact` waits for before it erases the cache.
        """
        state, snapshot = self._state, self._snapshot
        is_due = state and state.head - self._saved > if_changed * len(snapshot)
        if state and is_due and self._log.database.path and self._is_past(state):
            commit = {"head": np.array(state.head), "mark": np.array(state.mark)}
            self.cache.save("mirror", _stamp(snapshot.indexer), snapshot.to_arrays() | commit)
            self._saved = state.head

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

    # Writes.

    def check(self, rows: Iterable[Row]) -> None:
        """The log has no limits but the library's."""

    def put(self, rows: Sequence[Row], within: Filter | None) -> None:
        ids, indexer = [row.document.id for row in rows], self._snapshot.indexer
        # Analysis is the slow part, so searches go on while it runs.
        analysed = self._snapshot.analysed(changed(rows, self.rows(ids)))

        def change() -> None:
            if indexer.stamp != self._snapshot.indexer.stamp:
                analysed.clear()
            stored = self._log.rows(ids)
            check_within((row.document for row in stored), within)
            self._log.append(changed(rows, stored))

        with self._writing():
            self._commit(change, analysed)

    def remove(self, where: Filter) -> int:
        with self._writing():
            ids = self.read(where, lambda view: view.ids())
            self._commit(lambda: self._log.append((), ids))
        return len(ids)

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        with self._writer.held, self._folder_lock():
            self._commit(partial(self._change_manifest, change))

    def _change_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        self._log.set_manifest(change(Manifest.from_json(self._log.state().manifest)).to_json())

    def refresh(self) -> None:
        def take(rows: Sequence[Row], gone: Sequence[str]) -> None:
            self._log.append(rows, gone)
            if not all(row.vectors.any() for row in rows):
                self._change_manifest(partial(replace, lost_vectors=True))

        with self._writing():
            for rows, gone in self._chroma.edits() if self._chroma else ():
                self._commit(partial(take, rows, gone))

    def back_up(self, name: str, manifest: Manifest, pages: Iterable[Sequence[Row]]) -> int | None:
        """Become an exact copy of the index of this name, all at once, and return its size.

        None, with nothing done, unless this one is new or an unchanged backup of that index.
        """
        sizes: list[int] = []

        def change() -> None:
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
                sizes.append(self._log.last_commit().size)

        with self._writing():
            self._commit(change)
        return sizes[0] if sizes else None

    def compact(self) -> None:
        with self._writer.held, self._folder_lock():
            if self._chroma:
                check_process()
            self._renew_snapshot(self._log.forget_history)
            try:
                if not self._log.database.path:  # in memory, searches share the one connection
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

    def _renew_snapshot(self, change: Callable[[], None] = lambda: None) -> None:
        """Builds it without any trace of dead rows, while searches go on with the old one.

        `change` is committed as the new one takes its place, and must alter no document.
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

    def _save_whole_snapshot(self) -> None:
        self._saved = 0
        self.read(None, lambda view: self._save_snapshot(if_changed=0))

    def _commit(self, change: Callable[[], None], analysed: Mapping[str, list[str]] = {}) -> None:
        def checked() -> None:
            self._log.state()  # it refuses another index that has taken this one's place
            change()

        try:
            self._lock.own()
            check_open(self._closed)
            self._log.transaction(checked, writing=True)
            self._log.transaction(lambda: self._catch_up(analysed))
        finally:
            self._lock.leave()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """One writer at a time. What it changes in the log is then written through to Chroma."""
        with self._writer.held, self._folder_lock():
            if self._chroma:
                check_process()
            yield
            try:
                if self._chroma:
                    self._chroma.catch_up()
                    if self._chroma.is_bloated():
                        self._renew_snapshot()
                        self._save_whole_snapshot()
                        self._chroma.rebuild()
            except (StoreError, OSError) as error:
                raise StoreError(
                    "The change is stored and can be searched, but Chroma's copy could not be "
                    f"written. The next write mends that. {error}"
                ) from error

    def _folder_lock(self) -> AbstractContextManager[object]:
        check_open(self._closed)
        if self.folder and not self._log.database.path:
            raise StoreError(
                f"Cannot write to {self.folder}: it has an older format, and could not be migrated "
                "when it was opened. Make room or give write access, and open it again."
            )
        return folder_lock(self.folder) if self.folder else nullcontext()

    @property
    def collection(self) -> Any:
        """An index in memory gets its collection only now, in a temporary folder."""
        with self._writer.held, self._folder_lock():
            check_process()
            if self._chroma is None:
                self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                self._chroma = ChromaSync(Path(self._scratch.name), self._log, self._writer)
            return self._chroma.catch_up().collection

    def close(self) -> None:
        with self._writer.held:
            try:
                self._lock.own()
                if not self._closed:
                    self._closed = True
                    with suppress(StoreError):  # the folder may be gone
                        self._log.transaction(lambda: self._save_snapshot(if_changed=0.01))
                    if self._chroma:
                        self._chroma.close()
                    self._log.database.close()
                    self._snapshot = Snapshot(self._snapshot.indexer)
                    vars(self).pop("_scratch", None)
            finally:
                self._lock.leave()

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self._lock.share()
            check_open(self._closed and not self.folder)
            image = None if self.folder else self._log.database.image()
        finally:
            self._lock.leave()
        return type(self), (self.folder, self._options, image)


def _stamp(indexer: Indexer) -> str:
    return f"{indexer.stamp} {LAYOUT}"
