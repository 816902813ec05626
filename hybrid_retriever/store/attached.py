"""A user's own Chroma collection, which other programs may be writing to."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.store.base import View, changed, check_erased, check_open, check_within
from hybrid_retriever.store.chroma.collection import MANIFEST, ChromaRows, manifest_in
from hybrid_retriever.store.collection_cache import CollectionCache
from hybrid_retriever.store.manifest import Manifest, StoreOptions
from hybrid_retriever.store.rows import RESERVED
from hybrid_retriever.store.snapshot import Snapshot
from hybrid_retriever.support.arrays import BATCH, unit
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.locks import ReadWriteLock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document, Row

_LAST_WRITE = RESERVED + "revision"


class AttachedStore:
    """Chroma gives no signal of change, so three things stand in for one: the count, a mark that
    this library's writers leave in the collection's metadata, and a full scan now and then.

    `model` names the user's embedder, which an earlier visit may have verified.
    """

    keeps_windows = False

    def __init__(
        self, chroma: ChromaRows, options: StoreOptions, refresh_seconds: float, model: str | None
    ) -> None:
        self._chroma, self._refresh_seconds = chroma, refresh_seconds
        self.collection, self.cache = chroma.collection, CollectionCache(chroma)
        self.name = str(chroma.collection.id)
        self._options, self._lock, self._closed = options, ReadWriteLock(), False
        stored = manifest_in(chroma.notes())
        self.manifest, self._keeps_manifest = options.apply(stored), stored is not None
        self._snapshot = Snapshot(options.indexer(self.manifest))
        self._seen: tuple[object, int] = (None, -1)
        self._scanned, self.write_count, self._torn = time.monotonic(), 0, True
        self._suspects: set[str] = set()
        """Ids that may differ between the mirror and the collection."""
        self.read(None, lambda view: None)
        self.write_count = self.cache.age(self._snapshot)
        self._unnoted = model if self.manifest.model is None else None
        if self._unnoted and (known := self.cache.model(self._unnoted, self._snapshot)):
            self.manifest, self._unnoted = replace(self.manifest, model=known), None

    @property
    def size(self) -> int:
        return len(self._snapshot)

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        check_open(self._closed)
        try:
            signs = self._chroma.notes().get(_LAST_WRITE), self._chroma.count()
            self._lock.share()
            if self._torn or self._suspects or signs != self._seen or self._scan_is_due():
                self._lock.own()
                self._catch_up()
                self._lock.share()
            return work(self._snapshot.view(where, self._fetch))
        finally:
            self._lock.leave()

    def _fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        found, snapshot = self._chroma.get(ids), self._snapshot
        self._suspects.update(
            i for i in ids if snapshot.digest(i) != (i in found and found[i].digest)
        )
        return found

    def _scan_is_due(self) -> bool:
        return time.monotonic() - self._scanned >= self._refresh_seconds

    def _catch_up(self) -> None:
        notes, count = self._chroma.notes(), self._chroma.count()
        scanning = self._torn or self._scan_is_due() or notes.get(_LAST_WRITE) != self._seen[0]
        if self._torn:
            self._snapshot = Snapshot(self._options.indexer(self.manifest))
        if scanning or count != self._seen[1]:
            ids = self._chroma.ids()
            self._suspects |= set(ids) ^ self._snapshot.row_of.keys()
            self._sync([*ids, *self._suspects.difference(ids)] if scanning else self._suspects)
        else:
            self._sync(self._suspects)
        self._seen, self._suspects = (notes.get(_LAST_WRITE), count), set()
        if scanning:
            self._scanned = time.monotonic()
        if stored := manifest_in(notes):
            self.manifest = replace(self.manifest, tuned=stored.tuned, paths=stored.paths)

    def _sync(self, ids: Collection[str]) -> None:
        """Read these ids again, and take what differs. If that is cut short, all is read anew."""
        with progress(len(ids), "Reading the collection") as bar:
            for batch in batched(list(ids), BATCH):
                rows, snapshot = self._chroma.page(batch), self._snapshot
                gone = snapshot.row_of.keys() & set(batch).difference(r.document.id for r in rows)
                new = [row for row in rows if not self._is_mirrored(row)]
                self._torn = True
                snapshot.remove(gone)
                snapshot.put(new, {})
                self.write_count += len(gone) + len(new)
                self._torn = False
                bar.update(len(batch))
        self._torn = False

    def _is_mirrored(self, row: Row) -> bool:
        id_ = row.document.id
        if self._snapshot.digest(id_) != row.document.digest:
            return False
        return bool(np.abs(self._snapshot.units([id_])[id_] - unit(row.vectors)[0]).max() < 5e-5)

    def count(self) -> int:
        return self.read(None, lambda view: view.size)

    def check(self, rows: Iterable[Row]) -> None:
        self._chroma.check(rows, self.manifest.shadowed)

    def rows(self, ids: Sequence[str]) -> list[Row]:
        check_open(self._closed)
        return self._chroma.page(ids)

    def put(self, rows: Sequence[Row], within: Filter | None) -> None:
        rows = [Row(row.document, row.vectors[:1], row.embedded) for row in rows]

        def change() -> list[str]:
            stored = self._chroma.page([row.document.id for row in rows])
            check_within((row.document for row in stored), within)
            new = changed(rows, stored)
            ids = [row.document.id for row in new]
            self._suspects.update(ids)
            self._chroma.upsert(new, self.manifest.shadowed)
            return ids

        self._write(change)

    def remove(self, where: Filter) -> int:
        def change() -> list[str]:
            # A document that someone has just moved out of the filter must not be deleted.
            found = self._fetch(self._snapshot.view(where, self._fetch).ids())
            ids = [id_ for id_, document in found.items() if document.passes(where)]
            self._suspects.update(ids)
            self._chroma.delete(ids)
            return ids

        return len(self._write(change))

    def _write(self, change: Callable[[], list[str]]) -> list[str]:
        check_open(self._closed)
        try:
            self._lock.own()
            self._catch_up()
            before = len(self._snapshot)
            if ids := change():
                mark = secrets.token_hex(8)
                # If another writer slipped in, our mark stays old, and the next query scans.
                alone = self._chroma.note(_LAST_WRITE, mark).get(_LAST_WRITE) == self._seen[0]
                self._sync(ids)
                self._suspects.difference_update(ids)
                if alone:
                    self._seen = mark, self._seen[1] + len(self._snapshot) - before
            if (model := self.manifest.model) and model.name == self._unnoted and self._snapshot:
                self.cache.note_model(model, self._snapshot)
                self._unnoted = None
            return ids
        finally:
            self._lock.leave()

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        def store() -> list[str]:
            manifest = change(self.manifest)
            # The rest is found again at each attach, so a user's collection is spared it.
            is_kept = self._keeps_manifest or manifest.tuned or manifest.paths
            if manifest != self.manifest and is_kept:
                self._chroma.note(MANIFEST, manifest.to_json())
                self._keeps_manifest = True
            self._torn = self._options.indexer(manifest).stamp != self._snapshot.indexer.stamp
            self.manifest = manifest
            return []

        self._write(store)

    def refresh(self) -> None:
        self._scanned = float("-inf")
        self.read(None, lambda view: None)

    def compact(self) -> None:
        """The collection's files are its owner's, so only our own copies are renewed."""
        self._torn = True
        self.read(None, lambda view: None)
        check_erased(erase(self.cache.files()))

    def close(self) -> None:
        self._closed = True
