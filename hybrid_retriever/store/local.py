"""A store searched in this process, through a mirror of the record. As it stands: in memory."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hybrid_retriever.dense.vectors import unit
from hybrid_retriever.filters import Filter
from hybrid_retriever.lexical.query import TermIndex
from hybrid_retriever.store.base import Legs, Scope, Store, check_within
from hybrid_retriever.store.engine import Engine, check_process
from hybrid_retriever.store.locks import ReadWriteLock
from hybrid_retriever.store.manifest import Analysis, Manifest
from hybrid_retriever.store.mirror import Mirror, RowScope
from hybrid_retriever.store.record import Record, batches
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import StoreError
from hybrid_retriever.types.results import Ranking

# From here on, the vector scan is long enough to be worth a second core.
PARALLEL_ROWS = 10_000


class LocalStore(Store):
    def __init__(self, analysis: Analysis, manifest: Manifest, lock: ReadWriteLock) -> None:
        self._analysis, self._lock = analysis, lock
        self.manifest = manifest
        self._mirror = Mirror(analysis.analyzer(manifest))
        self._age = 0
        self._closed = False
        self._helper, self._helper_free = ThreadPoolExecutor(1), threading.Lock()
        self._process = os.getpid()
        self._suspects: set[str] = set()
        """Ids that may differ between the mirror and the record."""
        self._unsettled: set[str] = set()
        """Ids of a failed write. Chroma may have logged it, and then applies it with the next."""
        self._torn = False

    # What a kind of store adds.

    def _is_behind(self) -> bool:
        return self.behind

    def _catch_up(self) -> None:
        """Bring the mirror up to date. The write lock is held."""
        if self._torn:
            self._rebuild()
        self._sync(set(self._suspects))
        self._suspects.clear()
        self.behind = False

    @contextmanager
    def _announced(self, ids: Collection[str]) -> Iterator[None]:
        """Surrounds a write, to let other readers of the record learn of it."""
        yield

    def _upsert(self, documents: Sequence[Document], vectors: Array) -> None:
        self.record.upsert(documents, vectors, self.manifest.shadowed)

    def _store_manifest(self, manifest: Manifest) -> None:
        pass

    # Locks.

    def _check(self) -> None:
        if self._closed:
            raise StoreError("This index is closed. Open it again.")
        check_process(self._process)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._check()
        with self._lock.write():
            self._check()
            self._catch_up()
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._check()
        if self._is_behind():
            with self._writing():
                pass
        self._lock.acquire_read()
        try:
            self._check()
            yield
        finally:
            self._lock.release_read()

    # Reads.

    @property
    def analyzer(self) -> AnyAnalyzer:
        return self._mirror.analyzer

    def terms(self, scope: RowScope) -> TermIndex:
        return scope.terms

    def scope(self, where: Filter | None) -> RowScope:
        return self._mirror.scope(where)

    def nearest(self, queries: Array, scope: RowScope, depth: int) -> list[tuple[list[str], Array]]:
        return [self._mirror.nearest(query, scope, depth) for query in queries]

    def run(self, legs: Legs, scope: Scope) -> list[Ranking]:
        if len(legs) < 2 or scope.size < PARALLEL_ROWS or not self._helper_free.acquire(False):
            return super().run(legs, scope)
        try:
            first, second = legs.values()
            future = self._helper.submit(second)
            try:
                ranking = first()
            finally:
                wait([future])  # it must not outlive the read lock
            return [ranking, future.result()]
        finally:
            self._helper_free.release()

    def fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        found = self.record.get(ids)
        for id_ in ids:
            if self._mirror.digest(id_) != (found[id_].digest if id_ in found else None):
                self._suspects.add(id_)
                self.behind = True
        return found

    def find(self, where: Filter | None, limit: int | None = None) -> list[str]:
        return self._mirror.named(self._mirror.rows(self.scope(where), limit))

    def sample(self, limit: int) -> list[Document]:
        ids = self.find(None, limit)
        found = self.record.get(ids)
        return [found[id_] for id_ in ids if id_ in found]

    def sample_vectors(self, scope: RowScope, limit: int) -> Array:
        return self._mirror.vectors.units.values[self._mirror.rows(scope, limit)]

    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]:
        rows, units = self._mirror.row_of, self._mirror.vectors.units.values
        return {id_: units[rows[id_]].copy() for id_ in ids if id_ in rows}

    def extent(self) -> tuple[int, int]:
        return len(self._mirror), self._age

    # Writes.

    def put(self, documents: Sequence[Document], vectors: Array, within: Filter | None) -> None:
        # Analysis is the slow part, so searches go on while it runs.
        analyzer = self.analyzer
        terms = [analyzer(document.text) for document in documents]
        with self._writing():
            if within is not None:
                check_within(self.record.get(d.id for d in documents).values(), within)
            if self.analyzer.stamp != analyzer.stamp:
                terms = [self.analyzer(document.text) for document in documents]
            with self._change([document.id for document in documents]):
                self._upsert(documents, vectors)
                with self._editing_mirror():
                    self._mirror.put(documents, vectors, terms)

    def remove(self, where: Filter) -> int:
        with self._writing():
            ids = self._select_for_removal(where)
            for batch in batches(ids):
                with self._change(batch):
                    self.record.delete(batch)
                    with self._editing_mirror():
                        self._mirror.remove(batch)
            return len(ids)

    def _select_for_removal(self, where: Filter) -> list[str]:
        return self.find(where)

    def amend(self, change: Callable[[Manifest], Manifest]) -> None:
        with self._writing():
            self._amend(change(self.manifest))

    def _amend(self, manifest: Manifest) -> None:
        if manifest != self.manifest:
            self._store_manifest(manifest)
            language, self.manifest = self.manifest.language, manifest
            if manifest.language != language:
                self._rebuild()

    @contextmanager
    def _change(self, ids: Collection[str]) -> Iterator[None]:
        earlier = set(self._unsettled)
        self._unsettled.update(ids)
        self._age += len(ids)
        try:
            with self._announced(self._unsettled):
                yield
                self._sync(earlier)
                self._unsettled = set()
        finally:
            self._suspects |= self._unsettled
            self.behind = bool(self._suspects)

    @contextmanager
    def _editing_mirror(self) -> Iterator[None]:
        """If this is interrupted, the arrays may disagree, and the next use rebuilds them."""
        torn, self._torn, self.behind = self._torn, True, True
        yield
        self._torn, self.behind = torn, torn or bool(self._suspects)

    # Keeping the mirror true.

    def _sync(self, ids: Collection[str]) -> None:
        """Read these ids from the record again."""
        if not ids:
            return
        with progress(len(ids), "Reading the collection") as bar:
            for batch in batches(list(ids)):
                documents, vectors = self.record.page(ids=batch)
                terms = [self.analyzer(document.text) for document in documents]
                with self._editing_mirror():
                    self._mirror.remove(batch)
                    self._mirror.put(documents, vectors, terms)
                bar.update(len(batch))

    def _rebuild(self) -> None:
        self._torn = self.behind = True
        self._mirror = Mirror(self._analysis.analyzer(self.manifest))
        self._sync(self.record.ids())
        self._torn = self.behind = False

    def _differences(self) -> set[str]:
        """The ids whose text, metadata or vector is not in the mirror as it is in the record."""
        different = set(self._mirror.row_of)
        for batch in batches(self.record.ids()):
            documents, vectors = self.record.page(ids=batch)
            ours = self.unit_vectors(batch)
            for document, vector in zip(documents, unit(vectors) if documents else (), strict=True):
                same = self._mirror.digest(document.id) == document.digest
                if same and np.abs(ours[document.id] - vector).max() < 1e-5:
                    different.discard(document.id)
                else:
                    different.add(document.id)
        return different

    def _mend(self, ids: Collection[str]) -> None:
        with self._change(ids):
            self._sync(ids)

    def refresh(self) -> None:
        with self._writing():
            self._mend(self._differences())

    def close(self) -> None:
        if not self._closed:
            self._check()
            with self._lock.write():
                self._closed = True
                self._mirror = Mirror(self.analyzer)


class MemoryStore(LocalStore):
    def __init__(self, analysis: Analysis) -> None:
        self._engine = Engine()
        super().__init__(analysis, replace(analysis.apply(None), shadowed=True), self._engine.lock)

    @property
    def record(self) -> Record:
        return self._engine.record

    def close(self) -> None:
        super().close()
        self.__dict__.pop("_engine", None)
