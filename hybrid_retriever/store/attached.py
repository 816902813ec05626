"""The store over a user's own Chroma collection, which other programs may be writing to."""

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

_REVISION = RESERVED + "revision"


class AttachedStore:
    """A `Store` whose record is the collection. Searches use a snapshot of it in memory.

    Chroma gives no signal of change, so three things stand in for one: the number of rows, a
    revision that this library's writers leave in the collection's metadata, and a periodic scan.

    `model_name` names the user's embedder, which an earlier run may have verified already.
    """

    keeps_windows = False

    def __init__(
        self,
        chroma: ChromaRows,
        options: StoreOptions,
        refresh_seconds: float,
        model_name: str | None,
    ) -> None:
        self._chroma, self._refresh_seconds = chroma, refresh_seconds
        self.collection, self.cache = chroma.collection, CollectionCache(chroma)
        self.name = str(chroma.collection.id)
        self._options, self._lock, self._closed = options, ReadWriteLock(), False
        stored = manifest_in(chroma.read_metadata())
        self.manifest, self._keeps_manifest = options.apply(stored), stored is not None
        self._snapshot = Snapshot(options.indexer(self.manifest))
        self._seen: tuple[object, int] = (None, -1)
        """The revision and the number of rows that the snapshot matches."""
        self._scanned_at, self.write_count, self._needs_rebuild = time.monotonic(), 0, True
        self._stale: set[str] = set()
        """The ids whose documents may differ between the snapshot and the collection."""
        self.read(None, lambda view: None)
        self.write_count = self.cache.write_count(self._snapshot)
        self._uncached_model = model_name if self.manifest.model is None else None
        """The name of a model that the cache should remember once it is verified."""
        if self._uncached_model and (
            known := self.cache.load_model(self._uncached_model, self._snapshot)
        ):
            self.manifest, self._uncached_model = replace(self.manifest, model=known), None

    @property
    def size(self) -> int:
        return len(self._snapshot)

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        check_open(self._closed)
        try:
            now = self._chroma.read_metadata().get(_REVISION), self._chroma.count()
            self._lock.share()
            if self._needs_rebuild or self._stale or now != self._seen or self._scan_is_due():
                self._lock.own()
                self._catch_up()
                self._lock.share()
            return work(self._snapshot.view(where, self._fetch))
        finally:
            self._lock.leave()

    def _fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        """Read documents from the collection, and note those that the snapshot has wrong."""
        found, snapshot = self._chroma.get(ids), self._snapshot
        self._stale.update(i for i in ids if snapshot.digest(i) != (i in found and found[i].digest))
        return found

    def _scan_is_due(self) -> bool:
        return time.monotonic() - self._scanned_at >= self._refresh_seconds

    def _catch_up(self) -> None:
        metadata, count = self._chroma.read_metadata(), self._chroma.count()
        scanning = (
            self._needs_rebuild or self._scan_is_due() or metadata.get(_REVISION) != self._seen[0]
        )
        if self._needs_rebuild:
            self._snapshot = Snapshot(self._options.indexer(self.manifest))
        if scanning or count != self._seen[1]:
            ids = self._chroma.ids()
            self._stale |= set(ids) ^ self._snapshot.ids.table.keys()
            self._sync([*ids, *self._stale.difference(ids)] if scanning else self._stale)
        else:
            self._sync(self._stale)
        self._seen, self._stale = (metadata.get(_REVISION), count), set()
        if scanning:
            self._scanned_at = time.monotonic()
        if stored := manifest_in(metadata):
            self.manifest = replace(self.manifest, tuned=stored.tuned, paths=stored.paths)

    def _sync(self, ids: Collection[str]) -> None:
        """Read these ids again, and update the snapshot. An interruption forces its rebuild."""
        with progress(len(ids), "Reading the collection") as bar:
            for batch in batched(list(ids), BATCH):
                rows, snapshot = self._chroma.page(batch), self._snapshot
                gone = snapshot.ids.table.keys() & set(batch).difference(
                    r.document.id for r in rows
                )
                new = [row for row in rows if not self._is_current(row)]
                self._needs_rebuild = True
                snapshot.remove(gone)
                snapshot.put(new, {})
                self.write_count += len(gone) + len(new)
                self._needs_rebuild = False
                bar.update(len(batch))
        self._needs_rebuild = False

    def _is_current(self, row: Row) -> bool:
        id_ = row.document.id
        if self._snapshot.digest(id_) != row.document.digest:
            return False
        return bool(
            np.abs(self._snapshot.unit_vectors([id_])[id_] - unit(row.vectors)[0]).max() < 5e-5
        )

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
            self._stale.update(ids)
            self._chroma.upsert(new, self.manifest.shadowed)
            return ids

        self._write(change)

    def remove(self, where: Filter) -> int:
        def change() -> list[str]:
            # A document that someone has just moved out of the filter must not be deleted.
            found = self._fetch(self._snapshot.view(where, self._fetch).ids())
            ids = [id_ for id_, document in found.items() if document.passes(where)]
            self._stale.update(ids)
            self._chroma.delete(ids)
            return ids

        return len(self._write(change))

    def _write(self, change: Callable[[], list[str]]) -> list[str]:
        """Run `change`, which returns the ids that it wrote, and tell other handles of it."""
        check_open(self._closed)
        try:
            self._lock.own()
            self._catch_up()
            before = len(self._snapshot)
            if ids := change():
                revision = secrets.token_hex(8)
                previous = self._chroma.set_metadata(_REVISION, revision).get(_REVISION)
                self._sync(ids)
                self._stale.difference_update(ids)
                # If another writer slipped in, `_seen` stays old, so the next query scans.
                if previous == self._seen[0]:
                    self._seen = revision, self._seen[1] + len(self._snapshot) - before
            model = self.manifest.model
            if model and model.name == self._uncached_model and self._snapshot:
                self.cache.save_model(model, self._snapshot)
                self._uncached_model = None
            return ids
        finally:
            self._lock.leave()

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        def store() -> list[str]:
            manifest = change(self.manifest)
            # Other settings are found again at each attach, so they are not written to a user's
            # collection.
            is_kept = self._keeps_manifest or manifest.tuned or manifest.paths
            if manifest != self.manifest and is_kept:
                self._chroma.set_metadata(MANIFEST, manifest.to_json())
                self._keeps_manifest = True
            self._needs_rebuild = (
                self._options.indexer(manifest).stamp != self._snapshot.indexer.stamp
            )
            self.manifest = manifest
            return []

        self._write(store)

    def refresh(self) -> None:
        self._scanned_at = float("-inf")
        self.read(None, lambda view: None)

    def compact(self) -> None:
        """The collection's files are its owner's, so only our own copies are renewed."""
        self._needs_rebuild = True
        self.read(None, lambda view: None)
        check_erased(erase(self.cache.files()))

    def close(self) -> None:
        self._closed = True
