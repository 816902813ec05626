"""The index's Chroma collection: a copy of the log for other tools, which is never trusted.

The collection's metadata says how far into the log it is. That mark is taken away while we write,
so after a kill, which may have torn Chroma's files, the collection is rebuilt without being read.
"""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from hybrid_retriever.store.base import is_same
from hybrid_retriever.store.chroma import MANIFEST, ChromaRows
from hybrid_retriever.store.clients import COLLECTION, DATABASE, Client
from hybrid_retriever.store.log import Log, State
from hybrid_retriever.store.rows import RESERVED
from hybrid_retriever.store.salvage import segment_files, vectors_in
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Row
from hybrid_retriever.types.errors import StoreError

POSITION = RESERVED + "position"
# Chroma never reclaims space, so it is rebuilt when it has seen this much more than it holds.
_BLOAT, _SLACK = 1.6, 100
_ROOM = 2**22


class Projection:
    """Its user holds the folder's lock."""

    def __init__(self, folder: Path, log: Log) -> None:
        self._folder, self._log = folder, log
        self._client: Client | None = None
        self._token = ""
        self._rows: ChromaRows | None = None
        self._at: tuple[int, int] | None = None
        """The sequence number that the collection has reached, and the writes that it has seen."""

    def follow(self, size: int) -> ChromaRows:
        """Bring the collection up to the log, which holds `size` documents."""
        state = self._log.transaction(self._log.state)
        try:
            if self._client is None or state.chroma_user != self._token:
                self._open(state)
            if self._at and self._rows and max(state.floor, 1) <= self._at[0] <= state.head:
                with suppress(StoreError):
                    return self._replay(self._rows, state, *self._at, size)
            if self._at == (state.head, 0) and self._rows:  # both are still empty
                return self._rows
            return self._replay(self._emptied(), state, 0, 0, size)
        except BaseException:
            self.close()
            raise

    def is_bloated(self, size: int) -> bool:
        return self._at is not None and self._at[1] > _BLOAT * size + _SLACK

    def forget(self) -> None:
        """The next `follow` rebuilds it."""
        self._at = None

    def adopt(self, size: int) -> None:
        """Take the collection as it stands for a copy of the whole log."""
        self._open(state := self._log.transaction(self._log.state))
        if self._rows:
            self._mark(self._rows, state, size)

    def _open(self, state: State) -> None:
        self.close()
        self._token = secrets.token_hex(8)
        self._log.transaction(lambda: self._log.set("chroma_user", self._token), writing=True)
        try:
            self._client = Client(self._folder)
            names = [collection.name for collection in self._client.api.list_collections()]
        except Exception as error:
            if shutil.disk_usage(self._folder).free < _ROOM:
                raise StoreError(f"The disk of {self._folder} is full.") from error
            self._remove_files(keep=True)
            return
        if COLLECTION in names:
            self._rows = ChromaRows(self._client.api.get_collection(COLLECTION, None))
            name, *at = json.loads((self._rows.collection.metadata or {}).get(POSITION, '[""]'))
            if name == state.name and self._is_whole(left=at[2]):
                self._at = at[0], at[1]

    def _is_whole(self, left: dict[str, int]) -> bool:
        """Files that have grown since we left them are another tool's work, or damage."""
        now = self._file_sizes()
        if any(now.get(name, size) < size for name, size in left.items() if name.endswith(".bin")):
            return False
        return now == left or vectors_in(self._folder)[1]

    def _file_sizes(self) -> dict[str, int]:
        return {f"{f.parent.name}/{f.name}": f.stat().st_size for f in segment_files(self._folder)}

    def _emptied(self) -> ChromaRows:
        api = self._client and self._client.api
        if api and any(other.name != COLLECTION for other in api.list_collections()):
            if self._rows:  # someone keeps collections of their own beside ours
                self._rows.call(api.delete_collection, name=COLLECTION)
        else:
            self._remove_files(keep=False)
        self._client = self._client or Client(self._folder)
        try:
            space = {"hnsw": {"space": "cosine"}}
            made = self._client.api.create_collection(
                COLLECTION, configuration=space, embedding_function=None
            )
        except Exception as error:
            raise StoreError(f"Chroma could not write to {self._folder}: {error}.") from error
        self._rows = ChromaRows(made)
        return self._rows

    def _remove_files(self, keep: bool) -> None:
        """What Chroma cannot open may hold others' collections, so that is only moved aside."""
        self.close()
        aside = self._folder / f"unreadable-chroma-{secrets.token_hex(4)}"
        segments = {file.parent for file in segment_files(self._folder)}
        # The database goes first: without it, what is left is never read.
        for path in [*self._folder.glob(f"{DATABASE}*"), *segments]:
            if keep:
                aside.mkdir(exist_ok=True)
                path.rename(aside / path.name)
            else:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _replay(
        self, rows: ChromaRows, state: State, since: int, writes: int, size: int
    ) -> ChromaRows:
        marked = (rows.collection.metadata or {}).get(MANIFEST)
        if self._at and (since, marked) == (state.head, state.manifest):
            return rows

        def copy() -> int:
            count = 0
            with progress(min(state.head - since, size), "Writing to Chroma") as bar:
                for written, gone in self._log.since(since):
                    rows.delete(gone if since else [])
                    rows.upsert(written, times=True, replacing=bool(since))
                    count += len(written) + (len(gone) if since else 0)
                    bar.update(len(written))
            return count

        self._at = None
        self._set_metadata(rows, state, '[""]')
        try:
            self._mark(rows, state, writes + self._log.transaction(copy))
        except KeyboardInterrupt:  # it comes between Chroma's calls, and tears nothing
            self._mark(rows, state._replace(head=since), writes)
            raise
        return rows

    def _mark(self, rows: ChromaRows, state: State, writes: int) -> None:
        self._set_metadata(
            rows, state, json.dumps([state.name, state.head, writes, self._file_sizes()])
        )
        self._at = state.head, writes

    def _set_metadata(self, rows: ChromaRows, state: State, position: str) -> None:
        kept = rows.collection.metadata or {}
        rows.call(
            rows.collection.modify, metadata=kept | {MANIFEST: state.manifest, POSITION: position}
        )

    def edits(self, ids: list[str]) -> Iterator[tuple[list[Row], list[str]]]:
        """Pages of what other tools have written, and deleted of these ids, which the log holds."""
        self.close()  # a client never sees the vectors that another has written
        rows = self.follow(len(ids))
        missing = set(ids)
        try:
            for batch in batched(rows.ids(), BATCH):
                stored = self._log.transaction(partial(self._log.rows, batch))
                ours, theirs = {row.document.id: row for row in stored}, rows.page(batch)
                missing.difference_update(row.document.id for row in theirs)
                yield [e for row in theirs if (e := _edited(row, ours.get(row.document.id)))], []
        except StoreError:  # what cannot be read is rebuilt, and deletes nothing
            self.forget()
        else:
            yield [], sorted(missing)

    def close(self) -> None:
        client, self._client, self._rows, self._at = self._client, None, None, None
        if client:
            client.close()


def _edited(theirs: Row, ours: Row | None) -> Row | None:
    if ours is None or theirs.document.text != ours.document.text:
        return theirs._replace(embedded=None)
    vector = theirs.vectors[0]
    if vector.any() and np.abs(vector - ours.vectors[0]).max() > 1e-4 * np.abs(vector).max():
        return theirs
    merged = ours._replace(document=theirs.document)
    return None if is_same(merged, ours) else merged
