"""Keeps the index's Chroma collection in step with the log. The collection is for other tools.

The collection's metadata holds its position, which names the commit that it has reached. The
position is cleared while we write. So after a kill, which may have damaged Chroma's files, the
collection is rebuilt without being read. It is also rebuilt before a write if anyone else has
changed its vector files, because an outdated client leaves a graph that crashes the next writer.
"""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid_retriever.store.base import is_same
from hybrid_retriever.store.chroma import files as chroma_files
from hybrid_retriever.store.chroma.client import Client
from hybrid_retriever.store.chroma.collection import MANIFEST, ChromaRows
from hybrid_retriever.store.chroma.files import COLLECTION, DATABASE, VectorFiles
from hybrid_retriever.store.database import Database
from hybrid_retriever.store.log import Commit, Log
from hybrid_retriever.store.rows import RESERVED
from hybrid_retriever.support.arrays import BATCH, Array
from hybrid_retriever.support.descriptors import Budget
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import StoreError

POSITION = RESERVED + "position"
# Chroma looks at 100 neighbours both to insert a vector and to search. Fewer for the one and more
# for the other halve the time to build its graph, at the same recall.
_GRAPH = {"hnsw": {"space": "cosine", "ef_construction": 40, "ef_search": 200}}
# Chroma never reclaims space, so it is rebuilt when this share of the log's weight is dead in it.
_BLOAT, _SLACK = 0.6, 50_000
# With less free space than this, a failure to open Chroma is put down to a full disk.
_ROOM = 2**22
# A client also has threads and an index in memory, so few are kept even where files are plenty.
_DESCRIPTORS = 14
_budget = Budget(0.2, most=64 * _DESCRIPTORS)


class Position(NamedTuple):
    """How far the collection has followed the log. It is stored as a JSON list."""

    id: str
    """The id of the commit that the collection has reached."""
    head: int
    discarded: int
    """The log's discarded weight when the collection was last rebuilt."""
    sizes: dict[str, int]
    """The sizes of the vector files, as we left them."""
    checksum: str = ""
    """A hash of the vector files' contents."""


class ChromaSync:
    """Copies the log to Chroma. The caller must hold both the folder's lock and `writer`."""

    def __init__(self, folder: Path, database: Database, writer: Lock) -> None:
        self.folder, self._database, self._writer = folder, database, writer
        self._client: Client | None = None
        self._rows: ChromaRows | None = None
        self._position: Position | None = None
        """It is None if the collection has to be rebuilt."""
        self._last_state: object = None
        """What `_current_state` was after our last write."""
        self._vector_files, self.last_used = VectorFiles(folder), 0.0

    def catch_up(self) -> ChromaRows:
        """Bring the collection up to the log, by a rebuild if need be."""
        return self._run(self._replay) or self.rebuild()

    def rebuild(self) -> ChromaRows:
        """Empty the collection, and copy the whole log into it."""
        return self._run(self._rebuild)

    def is_bloated(self) -> bool:
        """Whether so much of the collection is dead rows that a rebuild is due."""
        last, built = self._database.read(Log.last_commit), self._position
        return bool(built and last.discarded - built.discarded > _BLOAT * last.weight + _SLACK)

    def _run[T](self, work: Callable[[Log], T]) -> T:
        self.last_used = time.monotonic()
        try:
            return self._database.read(work)
        except BaseException:
            self.close()
            raise

    # Opening

    def _current_state(self) -> object:
        """Return a value that changes when another process writes, or the files are replaced."""
        with suppress(Exception):
            now = self._client and self._client.api.get_collection(COLLECTION, None)
            return now and ((self.folder / DATABASE).stat().st_ino, now.id, now.metadata[POSITION])
        return None

    def _open(self, check_rows: bool = False) -> None:
        """Open the collection if there is one, and read its position if its files look sound."""
        self.close()
        if not (self.folder / DATABASE).exists():
            return
        is_sound = chroma_files.is_sound(self.folder, check_rows)
        try:
            api = self._connected()
            names = [collection.name for collection in api.list_collections()]
        except Exception as error:
            self.close()
            if shutil.disk_usage(self.folder).free < _ROOM:
                raise StoreError(f"The disk of {self.folder} is full.") from error
            chroma_files.set_aside(self.folder)
            return
        if COLLECTION not in names:
            return
        self._rows = rows = ChromaRows(api.get_collection(COLLECTION, None))
        self._last_state = self._current_state()
        with suppress(KeyError, TypeError, ValueError):
            position = Position(*json.loads(rows.collection.metadata[POSITION]))
            self._position = position if is_sound and self._is_readable(position) else None
        if self._position:
            with suppress(StoreError):  # This read makes Chroma write its vector files now.
                rows.call(rows.collection.get, limit=1, include=["embeddings"])
            self._vector_files.blank_unsaved()

    def _connected(self) -> Any:
        if self._client is None:
            _budget.make_room(self)
            self._client = Client(self.folder)
        return self._client.api

    def _is_readable(self, position: Position) -> bool:
        """Whether Chroma can read its vector files. Changed ones may be damaged, so we try it."""
        (now, checksum), left = self._vector_files.scan(), position.sizes
        if any(now.get(name, size) < size for name, size in left.items() if name.endswith(".bin")):
            return False
        return checksum == position.checksum or chroma_files.vectors_in(self.folder)[1]

    # From the log to Chroma

    def _replay(self, log: Log) -> ChromaRows | None:
        """Copy the new commits. Return None if the collection needs a rebuild instead."""
        if self._rows is None or self._current_state() != self._last_state:
            self._open()  # A client never sees the vectors that another has written.
        rows, at, last = self._rows, self._position, log.last_commit()
        if not (rows and at and log.descends_from(at.head, at.id)):
            return None
        try:
            if log.has_since(at.head):
                if self._vector_files.scan() != (at.sizes, at.checksum):
                    return None
                self._copy(log, rows, at)
            elif at.id != last.id:  # Only the manifest has changed.
                self._set_position(log, rows, at._replace(id=last.id, head=last.head))
        except StoreError:
            return None
        return rows

    def _rebuild(self, log: Log) -> ChromaRows:
        for _ in log.since(0):
            pass  # Damage to the log must show before the only other copy is emptied.
        if self._rows is None:
            self._open()
        is_shared = chroma_files.holds_others(self.folder)
        if is_shared and self._rows:
            self._rows.call(self._connected().delete_collection, name=COLLECTION)
        self.close()
        chroma_files.clear(self.folder, keep_others=is_shared)
        api = self._connected()
        try:
            made = api.create_collection(COLLECTION, configuration=_GRAPH, embedding_function=None)
        except Exception as error:
            raise StoreError(f"Chroma could not write to {self.folder}: {error}.") from error
        self._rows = rows = ChromaRows(made)
        self._copy(log, rows, None)
        return rows

    def _copy(self, log: Log, rows: ChromaRows, start: Position | None) -> None:
        """Copy the commits after `start`, or the whole log."""
        last, since = log.last_commit(), start.head if start else 0

        def reach(at: Commit | Position) -> None:
            self._vector_files.blank_unsaved()
            position = Position(
                at.id, at.head, (start or last).discarded, *self._vector_files.scan()
            )
            self._set_position(log, rows, position)

        self._set_position(log, rows, None)
        try:
            with progress(min(last.head - since, last.size), "Writing to Chroma") as bar:
                for written, deleted in log.since(since):
                    rows.delete(deleted if start else [])
                    rows.upsert(written, times=True, alone=True)
                    bar.update(len(written))
        except KeyboardInterrupt:  # It arrives between Chroma's calls, so no file is damaged.
            if start:
                reach(start)
            raise
        reach(last)

    def _set_position(self, log: Log, rows: ChromaRows, position: Position | None) -> None:
        self._position, encoded = None, json.dumps(position or [""])
        ours = {MANIFEST: log.state().manifest, POSITION: encoded}
        rows.call(rows.collection.modify, metadata=(rows.collection.metadata or {}) | ours)
        self._position = position
        self._last_state = (self.folder / DATABASE).stat().st_ino, rows.collection.id, encoded

    # From Chroma to the log, which only `refresh` asks for

    def edits(self) -> Iterator[tuple[list[Row], list[str]]]:
        """Yield pages of the rows that other tools have written, and of the ids they deleted.

        A document whose text is unchanged keeps the log's vectors. A new vector that cannot be read
        comes as zeros. If anything is amiss, the next `catch_up` rebuilds the collection.
        """
        self._run(lambda log: self._open(check_rows=True))
        if not (self._position and (rows := self._run(self._replay))):
            return
        missing = set(self._database.read(Log.ids))
        try:
            for batch in batched(rows.ids(), BATCH):
                found = rows.get(batch)
                missing -= found.keys()
                yield self._edited(rows, found), []
        except StoreError:  # A collection that cannot be read must delete nothing.
            self._position = None
        else:
            yield [], sorted(missing)

    def _edited(self, rows: ChromaRows, found: dict[str, Document]) -> list[Row]:
        stored = self._database.read(lambda log: log.rows(list(found)))
        ours = {r.document.id: r for r in stored if r.document.text == found[r.document.id].text}
        vectors = _vectors(rows, list(found))
        if len(vectors) < len(found) or not all(_agree(vectors[i], ours[i]) for i in ours):
            self._position = None
        lost = np.zeros(rows.collection.get_model().dimension or 1, np.float32)
        edited = (
            ours[id_]._replace(document=document)
            if id_ in ours
            else Row(document, vectors.get(id_, lost)[None])
            for id_, document in found.items()
        )
        return [row for row in edited if not is_same(row, ours.get(row.document.id))]

    # Closing

    @property
    def idle(self) -> int:
        """About how many file descriptors the client holds."""
        return _DESCRIPTORS * bool(self._client)

    def release(self) -> None:
        """Close the client, unless a write is using it."""
        if (held := self._writer.held).acquire(blocking=False):
            try:
                self.close()
            finally:
                held.release()

    def close(self) -> None:
        """Close the client. The next write opens it again."""
        client, self._client, self._rows, self._position = self._client, None, None, None
        self._vector_files = VectorFiles(self.folder)
        if client:
            client.close()


def _vectors(rows: ChromaRows, ids: Sequence[str]) -> dict[str, Array]:
    """Return the readable vectors. One bad vector fails a whole request, so we bisect."""
    try:
        page = rows.page(ids)
    except StoreError:
        half = len(ids) // 2
        return _vectors(rows, ids[:half]) | _vectors(rows, ids[half:]) if half else {}
    return {row.document.id: row.vectors[0] for row in page if np.isfinite(row.vectors).all()}


def _agree(vector: Array, ours: Row) -> bool:
    """Whether Chroma's vector is the log's, but for the last digits, which Chroma changes."""
    return bool(np.abs(vector - ours.vectors[0]).max() <= 1e-4 * np.abs(ours.vectors[0]).max())
