"""Keeps the index's Chroma collection in step with the log. The collection is for other tools.

The collection's metadata holds its position, which names the commit that it has reached. The
position is cleared while we write. So after a kill, which may have damaged Chroma's files, the
collection is rebuilt without being read. It is also rebuilt before a write if anyone else has
changed its vector files, because an outdated client leaves a graph that crashes the next writer.
"""

import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid_retriever.store.base import is_same
from hybrid_retriever.store.chroma import files as chroma_files
from hybrid_retriever.store.chroma.client import Client
from hybrid_retriever.store.chroma.collection import MANIFEST, ChromaRows
from hybrid_retriever.store.chroma.files import COLLECTION, DATABASE, VectorFiles
from hybrid_retriever.store.log import Commit, Log
from hybrid_retriever.store.rows import RESERVED
from hybrid_retriever.support.arrays import BATCH, Array
from hybrid_retriever.support.descriptors import Budget
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import StoreError

POSITION = RESERVED + "position"
_UNKNOWN = '[""]'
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

    def __init__(self, folder: Path, log: Log, writer: Lock) -> None:
        self.folder, self._log, self._writer = folder, log, writer
        self._client: Client | None = None
        self._rows: ChromaRows | None = None
        self._position: Position | None = None
        self._last_state: object = None
        """What `_current_state` was after our last write."""
        self._vector_files, self.last_used = VectorFiles(folder), 0.0

    def catch_up(self) -> ChromaRows:
        """Bring the collection up to the log, by a rebuild if need be."""
        return self._replayed() or self.rebuild()

    def is_bloated(self) -> bool:
        """Whether so much of the collection is dead rows that a rebuild is due."""
        last, built = self._log.transaction(self._log.last_commit), self._position
        return bool(built and last.discarded - built.discarded > _BLOAT * last.weight + _SLACK)

    def rebuild(self) -> ChromaRows:
        """Empty the collection, and copy the whole log into it."""
        # The log is read through first, so that damage to it cannot cost the only other copy.
        self._log.transaction(lambda: sum(1 for _ in self._log.since(0)))
        try:
            self._rows = rows = self._emptied()
            self._copy(rows, None)
        except BaseException:
            self.close()
            raise
        return rows

    def adopt(self) -> None:
        """Record that the collection, as it stands, is a copy of the whole log."""
        self._open()
        if self._rows:
            last = self._log.transaction(self._log.last_commit)
            self._set_position(self._rows, self._reached(last, last.discarded))

    def _replayed(self) -> ChromaRows | None:
        """Copy the new commits. Return None if the collection needs a rebuild instead."""
        self.last_used = time.monotonic()
        try:
            # A client never sees the vectors that another has written.
            if self._rows is None or self._current_state() != self._last_state:
                self._open()
            with suppress(StoreError):
                if self._rows and self._position and self._advance(self._rows, self._position):
                    return self._rows
        except BaseException:
            self.close()
            raise
        return None

    def _advance(self, rows: ChromaRows, at: Position) -> bool:
        log = self._log
        last, is_past, is_behind = log.transaction(
            lambda: (log.last_commit(), log.descends_from(at.head, at.id), log.has_since(at.head))
        )
        if not is_past or (is_behind and not self._is_as_left(at)):
            return False
        if is_behind:
            self._copy(rows, at)
        elif at.id != last.id:  # Only the manifest has changed.
            self._set_position(rows, at._replace(id=last.id, head=last.head))
        return True

    def _current_state(self) -> object:
        """Return a value that changes when another process writes, or the files are replaced."""
        with suppress(Exception):
            now = self._client and self._client.api.get_collection(COLLECTION, None)
            return now and ((self.folder / DATABASE).stat().st_ino, now.id, now.metadata[POSITION])
        return None

    def _open(self) -> None:
        self.close()
        if not (self.folder / DATABASE).exists():
            return
        try:
            api = self._connected()
            names = [collection.name for collection in api.list_collections()]
        except Exception as error:
            self.close()
            if shutil.disk_usage(self.folder).free < _ROOM:
                raise StoreError(f"The disk of {self.folder} is full.") from error
            chroma_files.set_aside(self.folder)
            return
        if COLLECTION in names:
            self._rows = ChromaRows(api.get_collection(COLLECTION, None))
            with suppress(KeyError, TypeError, ValueError):
                position = Position(*json.loads(self._rows.collection.metadata[POSITION]))
                self._position = position if self._is_readable(position) else None
            if self._position:
                with suppress(StoreError):  # This read makes Chroma write its vector files now.
                    self._rows.call(self._rows.collection.get, limit=1, include=["embeddings"])
                self._vector_files.blank_unsaved()
            self._last_state = self._current_state()

    def _connected(self) -> Any:
        if self._client is None:
            _budget.make_room(self)
            self._client = Client(self.folder)
        return self._client.api

    def _is_as_left(self, position: Position) -> bool:
        return self._vector_files.checksum() == position.checksum

    def _is_readable(self, position: Position) -> bool:
        """Whether Chroma can read its vector files. Changed ones may be damaged, so we try it."""
        now, left = self._vector_files.sizes(), position.sizes
        if any(now.get(name, size) < size for name, size in left.items() if name.endswith(".bin")):
            return False
        return self._is_as_left(position) or chroma_files.vectors_in(self.folder)[1]

    def _emptied(self) -> ChromaRows:
        if self._rows is None:
            self._open()
        shared = chroma_files.holds_others(self.folder)
        if shared and self._rows:
            self._rows.call(self._connected().delete_collection, name=COLLECTION)
        self.close()
        chroma_files.clear(self.folder, keep_others=shared)
        api = self._connected()
        try:
            space = {"hnsw": {"space": "cosine"}}
            made = api.create_collection(COLLECTION, configuration=space, embedding_function=None)
        except Exception as error:
            raise StoreError(f"Chroma could not write to {self.folder}: {error}.") from error
        return ChromaRows(made)

    def _copy(self, rows: ChromaRows, start: Position | None) -> None:
        """Copy the commits after `start`, or the whole log."""
        last, since = self._log.transaction(self._log.last_commit), start.head if start else 0

        def copy() -> None:
            with progress(min(last.head - since, last.size), "Writing to Chroma") as bar:
                for written, gone in self._log.since(since):
                    rows.delete(gone if start else [])
                    rows.upsert(written, times=True, replacing=bool(start))
                    bar.update(len(written))

        self._position = None
        self._write_metadata(rows, _UNKNOWN)
        try:
            self._log.transaction(copy)
        except KeyboardInterrupt:  # It arrives between Chroma's calls, so no file is damaged.
            if start:
                self._set_position(rows, self._reached(start, start.discarded))
            raise
        self._set_position(rows, self._reached(last, (start or last).discarded))

    def _reached(self, at: Commit | Position, discarded: int) -> Position:
        """Return the position of this commit, with the vector files as they are now."""
        (files := self._vector_files).blank_unsaved()
        return Position(at.id, at.head, discarded, files.sizes(), files.checksum())

    def _set_position(self, rows: ChromaRows, position: Position) -> None:
        self._write_metadata(rows, encoded := json.dumps(position))
        self._position = position
        self._last_state = (self.folder / DATABASE).stat().st_ino, rows.collection.id, encoded

    def _write_metadata(self, rows: ChromaRows, position: str) -> None:
        ours = {MANIFEST: self._log.transaction(self._log.state).manifest, POSITION: position}
        rows.call(rows.collection.modify, metadata=(rows.collection.metadata or {}) | ours)

    def edits(self) -> Iterator[tuple[list[Row], list[str]]]:
        """Yield pages of the rows that other tools have written, and of the ids they deleted.

        A document whose text is unchanged keeps the log's vectors. A new vector that cannot be read
        comes as zeros. If anything is amiss, the next `catch_up` rebuilds the collection.
        """
        self.close()
        if (rows := self._replayed()) is None:
            return
        missing = set(self._log.transaction(self._log.ids))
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
        stored = self._log.transaction(partial(self._log.rows, list(found)))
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
