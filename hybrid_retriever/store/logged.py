"""An index of our own, in a folder or in memory.

The log is the record. The mirror, which searches use, and the Chroma collection, which other tools
use, each follow it by sequence number.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast

import filelock
import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.store import clients, log, migration
from hybrid_retriever.store.base import View, changed, check_open, check_within
from hybrid_retriever.store.cache import Cache
from hybrid_retriever.store.log import Log, State
from hybrid_retriever.store.manifest import Choices, Manifest
from hybrid_retriever.store.mirror import LAYOUT, Mirror
from hybrid_retriever.store.projection import Projection
from hybrid_retriever.support.locks import Lock, ReadWriteLock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Row
from hybrid_retriever.types.errors import StoreError

LOCK = "hybrid-retriever.lock"
_LOCK_SECONDS = 900  # another writer may be rebuilding a large collection


def is_index(folder: Path) -> bool:
    return (folder / log.FILE).is_file() or (folder / clients.DATABASE).is_file()


def _stamp(state: State, indexer: Indexer) -> str:
    return f"{state.name} {indexer.stamp} {LAYOUT}"


class LoggedStore:
    """`image` is that of a log in memory, from a pickle."""

    keeps_windows = True

    def __init__(self, folder: Path | None, choices: Choices, image: bytes | None = None) -> None:
        self.folder, self._choices, self.shelf = folder, choices, Cache(folder)
        self._lock, self._writer = ReadWriteLock(), Lock()
        self._closed, self._chroma = False, cast(Projection | None, None)
        self._state: State | None = None
        """What the mirror has reached. None while it changes, in case that is cut short."""
        self._saved = 0
        if folder is None:
            fresh = choices.apply(None).to_json()
            self._log = Log(None, image) if image else Log.create(None, fresh, iter(()))
        else:
            self._open_folder(folder)
        try:
            self.manifest = Manifest.from_json(self._log.transaction(self._log.state).manifest)
            self._mirror = Mirror(choices.indexer(self.manifest))
            if choices.apply(self.manifest) != self.manifest:
                self.amend(choices.apply)
            self.read(None, lambda view: None)
        except BaseException:
            self._log.close()
            raise

    def _open_folder(self, folder: Path) -> None:
        path = folder / log.FILE
        if not path.exists():
            old = migration.is_needed(folder)
            folder.mkdir(parents=True, exist_ok=True)
            if old and not os.access(folder, os.W_OK):
                self._log = migration.to_log(folder, None)
                return
            with self._folder_lock():
                if not path.exists():  # another process may have been first
                    if old:
                        migration.migrate(folder).close()
                    else:
                        Log.create(path, self._choices.apply(None).to_json(), iter(())).close()
        self._log = Log(path)
        self._chroma = Projection(folder, self._log)

    # Reads.

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        def run(may_catch_up: bool) -> list[T]:
            if (state := self._log.state()) != self._state:
                if not may_catch_up:
                    return []
                self._catch_up(state, {})
            if may_catch_up:
                self._lock.share()
            return [work(self._mirror.view(where, self._log.documents))]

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

    def _catch_up(self, state: State, analysed: Mapping[str, list[str]]) -> None:
        before, self._state = self._state, None
        if before is None or before.manifest != state.manifest:
            self.manifest = Manifest.from_json(state.manifest)
        indexer = self._choices.indexer(self.manifest)
        since = before.head if before else -1
        if indexer.stamp != self._mirror.indexer.stamp or since < state.floor:
            analysed, arrays = {}, self.shelf.load("mirror", _stamp(state, indexer))
            since = self._saved = int(arrays["head"]) if arrays else 0
            if arrays and state.floor <= since <= state.head:
                self._mirror = Mirror.from_arrays(indexer, arrays)
            else:
                self._mirror, since, self._saved = Mirror(indexer), 0, 0
        with progress(state.head - since, "Reading the index") as bar:
            for rows, gone in self._log.since(since):
                self._mirror.remove(gone)
                self._mirror.put(rows, analysed)
                bar.update(len(rows) + len(gone))
        self._state = state
        self._save_mirror(if_changed=0.1)

    def _save_mirror(self, if_changed: float) -> None:
        """Saving costs as much as the corpus, so it waits until a share of that has changed."""
        state, mirror = self._state, self._mirror
        if state and self._log.path and state.head - self._saved > if_changed * len(mirror):
            arrays = mirror.to_arrays() | {"head": np.array(state.head)}
            self.shelf.save("mirror", _stamp(state, mirror.indexer), arrays)
            self._saved = state.head

    @property
    def extent(self) -> tuple[int, int]:
        return len(self._mirror), self._state.head if self._state else 0

    def count(self) -> int:
        return self.read(None, lambda view: view.size)

    def rows(self, ids: Sequence[str]) -> list[Row]:
        return self.read(None, lambda view: self._log.rows(ids))

    # Writes.

    def check(self, rows: Iterable[Row]) -> None:
        """The log has no limits but the library's."""

    def put(self, rows: Sequence[Row], within: Filter | None) -> None:
        ids, indexer = [row.document.id for row in rows], self._mirror.indexer
        # Analysis is the slow part, so searches go on while it runs.
        analysed = self._mirror.analysed(changed(rows, self.rows(ids)))

        def change() -> None:
            if indexer.stamp != self._mirror.indexer.stamp:
                analysed.clear()
            stored = self._log.rows(ids)
            check_within((row.document for row in stored), within)
            self._log.append(changed(rows, stored))

        with self._writing():
            self._commit(change, analysed)

    def remove(self, where: Filter) -> int:
        with self._writing():
            ids = self.read(where, lambda view: view.ids())
            self._commit(lambda: self._log.append((), ids, len(self._mirror) + 100))
        return len(ids)

    def amend(self, change: Callable[[Manifest], Manifest]) -> None:
        def store() -> None:
            self._log.set(
                "manifest", change(Manifest.from_json(self._log.state().manifest)).to_json()
            )

        with self._writer.held, self._folder_lock():
            self._commit(store)

    def refresh(self) -> None:
        with self._writing():
            self._take_in_edits()

    def _take_in_edits(self) -> None:
        ids, remembered = self.read(None, lambda view: view.ids()), len(self._mirror) + 100
        for rows, gone in self._chroma.edits(ids) if self._chroma else ():
            self._commit(partial(self._log.append, rows, gone, remembered))

    def _commit(self, change: Callable[[], None], analysed: Mapping[str, list[str]] = {}) -> None:
        try:
            self._lock.own()
            check_open(self._closed)
            self._log.transaction(change, writing=True)
            self._log.transaction(lambda: self._catch_up(self._log.state(), analysed))
        finally:
            self._lock.leave()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """One writer at a time. What it changes in the log is then written through to Chroma."""
        with self._writer.held, self._folder_lock():
            if self._chroma:
                clients.check_process()
            yield
            try:
                if self._chroma:
                    self._chroma.follow(len(self._mirror))
                    if self._chroma.is_bloated(len(self._mirror)):
                        self._take_in_edits()
                        self._chroma.forget()
                        self._chroma.follow(len(self._mirror))
            except (StoreError, OSError) as error:
                raise StoreError(
                    "The change is stored and can be searched, but Chroma's copy could not be "
                    f"written. The next write mends that. {error}"
                ) from error

    def _folder_lock(self) -> Any:
        check_open(self._closed)
        if self.folder is None:
            return nullcontext()
        try:
            return filelock.FileLock(self.folder / LOCK).acquire(_LOCK_SECONDS, poll_interval=0.002)
        except filelock.Timeout:
            raise StoreError(
                f"Another process has been writing to {self.folder} for {_LOCK_SECONDS} s. "
                "Several busy writers need a Chroma server: see HybridIndex.from_servers."
            ) from None
        except OSError as error:
            raise StoreError(f"Cannot write to {self.folder}: {error.strerror}.") from error

    @property
    def collection(self) -> Any:
        """An index in memory gets its collection only now, in a temporary folder."""
        with self._writer.held, self._folder_lock():
            clients.check_process()
            if self._chroma is None:
                self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                self._chroma = Projection(Path(self._scratch.name), self._log)
            return self._chroma.follow(self.read(None, lambda view: view.size)).collection

    def close(self) -> None:
        with self._writer.held:
            try:
                self._lock.own()
                if not self._closed:
                    self._closed = True
                    if self._log.status():
                        self._save_mirror(if_changed=0.01)
                    if self._chroma:
                        self._chroma.close()
                    self._log.close()
                    self._mirror = Mirror(self._mirror.indexer)
                    vars(self).pop("_scratch", None)
            finally:
                self._lock.leave()

    def __reduce__(self) -> tuple[Any, ...]:
        image = None if self.folder else self.read(None, lambda view: self._log.image())
        return type(self), (self.folder, self._choices, image)
