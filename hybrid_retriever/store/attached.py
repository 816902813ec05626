"""A user's own Chroma collection, which other programs may be writing to."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from hybrid_retriever.filters import Filter
from hybrid_retriever.store.engine import check_process
from hybrid_retriever.store.local import LocalStore
from hybrid_retriever.store.locks import ReadWriteLock
from hybrid_retriever.store.manifest import Analysis, Manifest
from hybrid_retriever.store.record import MANIFEST, REVISION, Record, manifest_in, new_revision


class AttachedStore(LocalStore):
    """Chroma gives no signal of change, so three things stand in for one: the count, a revision
    that this library's writers leave in the collection's metadata, and a full scan now and then.
    """

    def __init__(self, record: Record, analysis: Analysis, refresh_seconds: float) -> None:
        self._record, self._refresh_seconds = record, refresh_seconds
        if record.is_embedded:
            check_process()
        notes = record.notes()
        stored = manifest_in(notes)
        manifest, ids = analysis.apply(stored), record.ids()
        self._keeps_manifest = stored is not None
        super().__init__(analysis, manifest, ReadWriteLock())
        self._revision, self._count, self._age = notes.get(REVISION), len(ids), len(ids)
        self._scanned = time.monotonic()
        self._sync(ids)

    @property
    def record(self) -> Record:
        return self._record

    def _scan_is_due(self, revision: object) -> bool:
        overdue = time.monotonic() - self._scanned >= self._refresh_seconds
        return overdue or revision != self._revision

    def _is_behind(self) -> bool:
        if self.behind or self._scan_is_due(self.record.notes().get(REVISION)):
            return True
        return self.record.count() != self._count

    def _catch_up(self) -> None:
        notes, count = self.record.notes(), self.record.count()
        scanning = self._scan_is_due(notes.get(REVISION))
        if scanning:
            self._suspects |= self._differences()
        elif count != self._count:
            self._suspects |= set(self.record.ids()) ^ self._mirror.row_of.keys()
        changes = len(self._suspects)
        self._age += changes
        super()._catch_up()
        self._revision, self._count = notes.get(REVISION), count
        if scanning:
            self._scanned = time.monotonic()
        if stored := manifest_in(notes):
            self.manifest = replace(self.manifest, tuned=stored.tuned)

    def _select_for_removal(self, where: Filter) -> list[str]:
        # A document that someone has just moved out of the filter must not be deleted.
        self.fetch(self.find(where))
        self._catch_up()
        return self.find(where)

    @contextmanager
    def _announced(self, ids: Collection[str]) -> Iterator[None]:
        before = len(self._mirror)
        yield
        self._count += len(self._mirror) - before
        revision = new_revision(self._age)
        # If another writer slipped in, our revision stays old, and the next query scans.
        if self.record.note({REVISION: revision}).get(REVISION) == self._revision:
            self._revision = revision

    def _store_manifest(self, manifest: Manifest) -> None:
        # The rest is found again at each attach, so a user's collection is spared it.
        if self._keeps_manifest or manifest.tuned:
            self.record.note({MANIFEST: manifest.to_json()})

    def refresh(self) -> None:
        self._scanned = float("-inf")
        with self._writing():
            pass
