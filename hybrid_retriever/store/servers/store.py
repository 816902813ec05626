"""A store whose client holds nothing that grows with the corpus."""

from __future__ import annotations

import base64
import io
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybrid_retriever.dense.vectors import unit
from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.chroma import to_chroma
from hybrid_retriever.filters.opensearch import facts
from hybrid_retriever.filters.tree import HasId, conjuncts
from hybrid_retriever.store import rows
from hybrid_retriever.store.base import Legs, Scope, Store, check_within
from hybrid_retriever.store.manifest import Analysis, Manifest
from hybrid_retriever.store.record import BATCH, MANIFEST, Record, batches, manifest_in
from hybrid_retriever.store.servers import neighbours
from hybrid_retriever.store.servers.cluster import Cluster, Json, key_of
from hybrid_retriever.store.servers.deadlines import TimedRecord, start
from hybrid_retriever.store.servers.terms import (
    DEEPEST,
    OpenSearchTerms,
    tokens,
    within,
)
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import Array, tiebreak
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import ServerError, StoreError
from hybrid_retriever.types.results import Ranking

_LOOK_SECONDS = 5.0
# A scope this small is scanned exactly, whatever Chroma can express of its filter.
_SCANNED_SCOPE = 256
_SETTLING_ROUNDS = 5


@dataclass(frozen=True)
class ServerScope(Scope):
    terms: OpenSearchTerms | ServerError
    """Or why OpenSearch could not measure the scope. `size` is then the whole corpus's."""


class ServerStore(Store):
    rewrites_unchanged = True

    def __init__(
        self,
        record: Record,
        client: Any,
        name: str | None,
        layout: Mapping[str, int],
        analysis: Analysis,
        seconds: float,
        allow_one_leg: bool,
    ) -> None:
        seconds = checks.check_number(seconds, "timeout", low=0.001)
        collection = record.collection
        self._record, self._analysis = TimedRecord(collection, seconds), analysis
        self._cluster = Cluster(client, name or f"hybrid-{collection.id}", seconds)
        self.tolerated = (ServerError,) if allow_one_leg else ()
        self._closed, self._looked = False, float("-inf")
        self._size, self._age = self.record.count(), 0
        stored = manifest_in(self.record.notes())
        self.manifest = replace(
            analysis.apply(stored), shadowed=stored.shadowed if stored else not self._size
        )
        self._analyzer = analysis.analyzer(self.manifest)
        if self.manifest != stored:
            self.record.note({MANIFEST: self.manifest.to_json()})
        with suppress(*self.tolerated):
            self._cluster.ensure(layout, str(collection.id))
            # A new or half-built index, or one made by another analyzer, would answer wrongly.
            if self._cluster.kept(["analyzer"]) != [self._analyzer.stamp]:
                self.refresh()

    @property
    def record(self) -> Record:
        return self._record

    @property
    def analyzer(self) -> AnyAnalyzer:
        return self._analyzer

    def terms(self, scope: ServerScope) -> OpenSearchTerms:
        if isinstance(scope.terms, ServerError):
            raise scope.terms
        return scope.terms

    def _read_manifest(self) -> None:
        if self._closed:
            raise StoreError("This index is closed. Open it again.")
        self._use(manifest_in(self.record.notes()) or self.manifest)

    def _use(self, manifest: Manifest) -> None:
        if manifest.language != self.manifest.language:
            self._analyzer = self._analysis.analyzer(manifest)
        if manifest != self.manifest:
            self.manifest = manifest

    def amend(self, change: Callable[[Manifest], Manifest]) -> None:
        self._read_manifest()
        before, after = self._analyzer.stamp, change(self.manifest)
        if after != self.manifest:
            self.record.note({MANIFEST: after.to_json()})
            self._use(after)
            if self._analyzer.stamp != before:
                self.refresh()

    @contextmanager
    def reading(self) -> Iterator[None]:
        if self._closed or not self._size or time.monotonic() - self._looked > _LOOK_SECONDS:
            with suppress(*self.tolerated):
                self._read_manifest()
                self._size = self.record.count()
                self._age = self._cluster.writes()
            self._looked = time.monotonic()
        yield

    # Reads.

    def count(self) -> int:
        self._read_manifest()
        self._size = self.record.count()
        return self._size

    def extent(self) -> tuple[int, int]:
        return self._size, self._age

    def scope(self, where: Filter | None) -> ServerScope:
        try:
            terms = OpenSearchTerms(self._cluster, where, self._passing)
        except self.tolerated as error:
            return ServerScope(where, repr(where), self._size, True, ServerError(str(error)))
        return ServerScope(where, repr(where), terms.size, terms.average_length > 0, terms)

    def run(self, legs: Legs, scope: Scope) -> list[Ranking]:
        futures = {name: start(leg) for name, leg in legs.items()}
        failed = {
            name: error
            for name, f in futures.items()
            if isinstance(error := f.exception(), self.tolerated)
        }
        return [
            Ranking(name, reason=str(failed[name]))
            if name in failed and len(failed) < len(futures)
            else future.result()
            for name, future in futures.items()
        ]

    def nearest(
        self, queries: Array, scope: ServerScope, depth: int
    ) -> list[tuple[list[str], Array]]:
        measured = isinstance(scope.terms, OpenSearchTerms)
        if scope.where is not None and scope.size <= _SCANNED_SCOPE and measured:
            ids, units = self._units(self._some(scope.where, _SCANNED_SCOPE), scope.where)
            return [neighbours.among(ids, units, query, depth) for query in queries]
        times = self.manifest.shadowed
        return [
            neighbours.by_query(self.record, query, scope.where, times, depth) for query in queries
        ]

    def _units(self, ids: Sequence[str], where: Filter | None = None) -> tuple[list[str], Array]:
        documents, vectors = self.record.page(ids=list(ids)) if ids else ([], np.zeros((0, 1)))
        kept = [at for at, document in enumerate(documents) if document.passes(where)]
        return [documents[at].id for at in kept], unit(vectors[kept]) if kept else np.zeros((0, 1))

    def _some(self, where: Filter | None, limit: int) -> list[str]:
        """The first in an order that depends only on the ids."""
        body = {
            "query": within(where),
            "size": min(limit, DEEPEST),
            "sort": ["tie"],
            "stored_fields": "_none_",
            "docvalue_fields": ["id"],
        }
        return [hit["fields"]["id"][0] for hit in self._cluster.search(body)["hits"]["hits"]]

    def _sampled(self, where: Filter | None, limit: int) -> list[str]:
        with suppress(*self.tolerated):
            return self._some(where, limit)
        return self.record.ids(where=to_chroma(where, self.manifest.shadowed), limit=limit)

    def fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        with suppress(*self.tolerated):
            return self.record.get(ids)
        copies = self._cluster.kept(list(map(key_of, ids)))
        return {d.id: d for d in (rows.from_row(*json.loads(copy)) for copy in copies)}

    def _passing(self, ids: list[str], where: Filter | None) -> list[str]:
        pages = (self.fetch(batch).values() for batch in batches(ids))
        return [document.id for page in pages for document in page if document.passes(where)]

    def find(self, where: Filter | None, limit: int | None = None) -> list[str]:
        if limit is not None:
            return self._sampled(where, limit)
        if where is None:
            return self.record.ids()
        named = next((part.ids for part in conjuncts(where) if isinstance(part, HasId)), None)
        pushed = to_chroma(where, self.manifest.shadowed)
        return self._passing(
            self.record.ids(where=pushed) if named is None else sorted(named), where
        )

    def sample(self, limit: int) -> list[Document]:
        ids = self._sampled(None, limit)
        found = self.record.get(ids)
        return [found[id_] for id_ in ids if id_ in found]

    def sample_vectors(self, scope: ServerScope, limit: int) -> Array:
        return self._units(self._sampled(scope.where, limit), scope.where)[1]

    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]:
        return dict(zip(*self._units(ids), strict=True))

    # Writes: the record first, then OpenSearch.

    def put(self, documents: Sequence[Document], vectors: Array, within: Filter | None) -> None:
        self._read_manifest()
        if within is not None:
            check_within(self.record.get(d.id for d in documents).values(), within)
        self.record.upsert(documents, vectors, self.manifest.shadowed)
        self._follow({document.id: document for document in documents})

    def remove(self, where: Filter) -> int:
        self._read_manifest()
        ids = self.find(where)
        for batch in batches(ids):
            self.record.delete(batch)
        for batch in batches(ids):
            self._follow(dict.fromkeys(batch))
        for page in self._cluster.scan(within(where)):  # what an earlier, failed call left there
            self._mend(page)
        return len(ids)

    def _stamp(self, document: Document | None) -> str | None:
        return None if document is None else f"{document.digest:016x} {self._analyzer.stamp}"

    def _body(self, document: Document) -> Json:
        return {
            **tokens(self._analyzer(document.text)),
            "id": document.id,
            "tie": tiebreak(document.id),
            "stamp": self._stamp(document),
            "facts": facts(document.fields),
            # Read only while Chroma is down, for users who chose to go on with one leg.
            "kept": json.dumps([document.id, document.text, rows.to_row(document, times=False)]),
        }

    def _follow(self, changes: Mapping[str, Document | None]) -> None:
        """Bring OpenSearch to these states. Another client may write the same ids in between, so
        the record is read again until the two agree.
        """
        self._looked = float("-inf")
        try:
            for _ in range(_SETTLING_ROUNDS):
                if not changes:
                    return
                sent = {id_: self._stamp(document) for id_, document in changes.items()}
                self._cluster.write(
                    {key_of(id_): self._body(d) if d else None for id_, d in changes.items()}
                )
                self._read_manifest()
                now = self.record.get(sent)
                changes = {
                    id_: now.get(id_) for id_ in sent if self._stamp(now.get(id_)) != sent[id_]
                }
        except ServerError as error:
            raise ServerError(
                f"The write reached Chroma but may not have reached OpenSearch. Repeat it, or call "
                f"refresh(). {error}"
            ) from error

    def _mend(self, indexed: Mapping[str, str | None]) -> None:
        now = self.record.get(indexed)
        self._follow(
            {
                id_: now.get(id_)
                for id_, stamp in indexed.items()
                if self._stamp(now.get(id_)) != stamp
            }
        )

    def refresh(self) -> None:
        """Page by page, so that memory stays flat."""
        self._cluster.update_mappings()
        with progress(self.count(), "Syncing OpenSearch") as bar:
            offset = 0
            while ids := self.record.ids(limit=BATCH, offset=offset):
                indexed: dict[str, str | None] = dict.fromkeys(ids)
                for page in self._cluster.scan(within(HasId(frozenset(ids)))):
                    indexed.update(page)
                self._mend(indexed)
                offset += len(ids)
                bar.update(len(ids))
        for page in self._cluster.scan(within(None)):
            self._mend(dict.fromkeys(page.keys() - set(self.record.ids(ids=list(page))), ""))
        self._cluster.write({"analyzer": {"kept": self._analyzer.stamp}})

    def load_calibration(self) -> Mapping[str, Array] | None:
        for model, encoded in self._cluster.kept(["calibration"]):
            if model == repr(self.manifest.model):
                return dict(np.load(io.BytesIO(base64.b64decode(encoded)), allow_pickle=False))
        return None

    def save_calibration(self, arrays: Mapping[str, Array]) -> None:
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        note = [repr(self.manifest.model), base64.b64encode(packed.getvalue()).decode()]
        with suppress(ServerError):  # a client that may only read keeps it to itself
            self._cluster.write({"calibration": {"kept": note}})

    def close(self) -> None:
        """The clients are the user's, and stay open."""
        self._closed = True
