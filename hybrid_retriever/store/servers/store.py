"""The store on a Chroma server and OpenSearch. Its client holds nothing of the corpus."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

from cachetools import LRUCache

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.opensearch import facts
from hybrid_retriever.filters.tree import HasId
from hybrid_retriever.store.base import check_erased, check_open, check_within
from hybrid_retriever.store.chroma.collection import MANIFEST, manifest_in
from hybrid_retriever.store.collection_cache import CollectionCache
from hybrid_retriever.store.manifest import Manifest, StoreOptions
from hybrid_retriever.store.rows import to_row
from hybrid_retriever.store.servers import versions
from hybrid_retriever.store.servers.cache import ClusterCache
from hybrid_retriever.store.servers.cluster import Cluster, Json, key_of
from hybrid_retriever.store.servers.globs import GlobResolver
from hybrid_retriever.store.servers.terms import SMALL_SCOPE, Statistics, measure, tokens, within
from hybrid_retriever.store.servers.timeouts import TimedRows
from hybrid_retriever.store.servers.view import ServerView
from hybrid_retriever.store.servers.windows import ServerWindows
from hybrid_retriever.support.arrays import BATCH, tiebreak
from hybrid_retriever.support.background import start
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import ServerError

# How long the manifest and the statistics are used before they are read again.
_POLL_SECONDS = 5.0
_MOST_SYNC_ROUNDS = 5
_REMEMBERED_FILTERS = 256


class ServerStore:
    """A `Store` whose record is the Chroma collection. OpenSearch holds a copy, as postings."""

    keeps_windows = True

    def __init__(
        self,
        chroma: TimedRows,
        client: Any,
        name: str | None,
        layout: Mapping[str, int],
        options: StoreOptions,
        seconds: float,
        allow_one_leg: bool,
    ) -> None:
        self._chroma, self._options = chroma, options
        self.collection = collection = chroma.collection
        self._cluster = Cluster(client, name or f"hybrid-{collection.id}", seconds)
        self._windows, self._globs = ServerWindows(chroma), GlobResolver(self._cluster)
        self.name, self._local_cache = str(collection.id), CollectionCache(chroma)
        self.cache = ClusterCache(self._cluster, self._local_cache)
        self._statistics: LRUCache[Filter | None, Statistics] = LRUCache(_REMEMBERED_FILTERS)
        """The statistics of each filter that was measured since the last poll."""
        self._statistics_lock = Lock()
        self._tolerated = (ServerError,) if allow_one_leg else ()
        self._closed, self._polled_at, self._writer = False, float("-inf"), Lock()
        self.size, self.write_count = self._chroma.count(), 0
        stored = manifest_in(self._chroma.read_metadata())
        shadowed = stored.shadowed if stored else not self.size
        self.manifest = replace(options.apply(stored), shadowed=shadowed)
        self._indexer = options.indexer(self.manifest)
        if self.manifest != stored:
            self._chroma.set_metadata(MANIFEST, self.manifest.to_json())
        with suppress(*self._tolerated):
            self._cluster.ensure(layout, str(collection.id))
            # A new or half-built index, or one made by another analyzer, would answer wrongly.
            if self._cluster.get_metadata("analyzer") != self._indexer.stamp:
                self.refresh()

    def _read_manifest(self) -> None:
        check_open(self._closed)
        self._use(manifest_in(self._chroma.read_metadata()) or self.manifest)

    def _use(self, manifest: Manifest) -> None:
        if (manifest.language, manifest.fields) != (self.manifest.language, self.manifest.fields):
            self._indexer = self._options.indexer(manifest)
        if manifest != self.manifest:
            self.manifest = manifest

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        self._read_manifest()
        before, after = self._indexer.stamp, change(self.manifest)
        if after != self.manifest:
            self._chroma.set_metadata(MANIFEST, after.to_json())
            self._use(after)
            if self._indexer.stamp != before:
                self.refresh()

    def read[T](self, where: Filter | None, work: Callable[[ServerView], T]) -> T:
        if self._closed or not self.size or time.monotonic() - self._polled_at > _POLL_SECONDS:
            self._poll()
        return work(self._view(where))

    def _poll(self) -> None:
        """Take in other clients' changes, with three requests in parallel."""
        check_open(self._closed)
        self._statistics = LRUCache(_REMEMBERED_FILTERS)
        count, whole = start(self._chroma.count), start(partial(self._measure, None))
        with suppress(*self._tolerated):
            self._read_manifest()
            self.size = count.result()
            self.write_count = whole.result().writes
        self._polled_at = time.monotonic()

    def _view(self, where: Filter | None) -> ServerView:
        windows = self._windows if self.manifest.has_windows else None
        servers = self._chroma, windows, self._cluster, self._globs, self._measure, self._indexer
        return ServerView(*servers, where, self.manifest.shadowed, self._tolerated, self.size)

    def _measure(self, where: Filter | None) -> Statistics:
        """Return a filter's statistics. A large scope's change slowly, so they are kept."""
        with self._statistics_lock.held:
            known = (remembered := self._statistics).get(where)
        if known is None:
            known = measure(self._cluster, where)
            if known.size > SMALL_SCOPE:
                with self._statistics_lock.held:
                    remembered[where] = known
        return known

    def count(self) -> int:
        self._statistics = LRUCache(_REMEMBERED_FILTERS)
        return self.read(None, lambda view: view.size)

    def check(self, rows: Iterable[Row]) -> None:
        self._chroma.check(rows, self.manifest.shadowed)

    def rows(self, ids: Sequence[str]) -> list[Row]:
        check_open(self._closed)
        stored = self._chroma.page(ids)
        return self._windows.restored(stored) if self.manifest.has_windows else stored

    # A write goes to Chroma first, and then to OpenSearch. Unchanged rows are sent too, so that
    # repeating a call mends one that was half written.

    def _prepare_to_write(self) -> None:
        self._read_manifest()
        with suppress(ServerError):  # `_sync_opensearch` meets the same error, and says what to do.
            versions.check_not_older(self._cluster, self._indexer)

    def put(self, rows: Sequence[Row], scope: Filter | None, /) -> None:
        self._prepare_to_write()
        documents = {row.document.id: row.document for row in rows}
        with self._writer.held:  # Chroma has no transactions, so only this client is kept out.
            if scope is not None:
                check_within(self._chroma.get(documents).values(), scope)
            self._chroma.upsert(rows, self.manifest.shadowed)
            if any(row.windows for row in rows):
                self.update_manifest(lambda manifest: replace(manifest, has_windows=True))
            if self.manifest.has_windows:
                self._windows.delete(list(documents))
                self._windows.add(rows, self.manifest.shadowed)
        self._sync_opensearch(documents)

    def remove(self, where: Filter) -> int:
        self._prepare_to_write()
        self._chroma.delete(ids := self._view(where).ids())
        if self.manifest.has_windows:
            self._windows.delete(ids)
        for batch in batched(ids, BATCH):
            self._sync_opensearch(dict.fromkeys(batch))
        for page in self._cluster.scan(within(where)):  # An earlier call may have failed.
            self._mend(page)
        return len(ids)

    def _stamp(self, document: Document | None) -> str | None:
        return None if document is None else f"{document.digest:016x} {self._indexer.stamp}"

    def _body(self, document: Document) -> Json:
        text = self._indexer.text_of(document)
        return {
            **tokens(self._indexer.labels(document, text) + self._indexer.analyzer(text)),
            "id": document.id,
            "tie": tiebreak(document.id),
            "stamp": self._stamp(document),
            "facts": facts(document.fields),
            # Read only while Chroma is down, for users who chose to go on with one leg.
            "kept": json.dumps([document.id, document.text, to_row(document, times=False)]),
        }

    def _sync_opensearch(self, changes: Mapping[str, Document | None]) -> None:
        """Write these documents to OpenSearch, where None deletes one.

        Another client may write the same ids meanwhile, so Chroma is read again until both agree.
        """
        try:
            for _ in range(_MOST_SYNC_ROUNDS):
                if not changes:
                    return
                sent = {id_: self._stamp(document) for id_, document in changes.items()}
                self._cluster.write(
                    {key_of(id_): self._body(d) if d else None for id_, d in changes.items()}
                )
                self._read_manifest()
                now = self._chroma.get(sent)
                changes = {
                    id_: now.get(id_) for id_ in sent if self._stamp(now.get(id_)) != sent[id_]
                }
        except ServerError as error:
            raise ServerError(
                f"The write reached Chroma but may not have reached OpenSearch. Repeat it, or call "
                f"refresh(). {error}"
            ) from error
        finally:
            self._polled_at = float("-inf")

    def _mend(self, indexed: Mapping[str, str | None]) -> None:
        """Rewrite the documents whose stamp in OpenSearch does not match Chroma."""
        now = self._chroma.get(indexed)
        self._sync_opensearch(
            {
                id_: now.get(id_)
                for id_, stamp in indexed.items()
                if self._stamp(now.get(id_)) != stamp
            }
        )

    def refresh(self) -> None:
        """Compare OpenSearch with Chroma and mend it, page by page so that memory stays flat."""
        self._read_manifest()
        versions.claim(self._cluster, self._indexer)
        self._cluster.update_mappings()
        with progress(self._chroma.count(), "Syncing OpenSearch") as bar:
            for ids in self._chroma.pages():
                indexed: dict[str, str | None] = dict.fromkeys(ids)
                for page in self._cluster.scan(within(HasId(frozenset(ids)))):
                    indexed.update(page)
                self._mend(indexed)
                bar.update(len(ids))
        for page in self._cluster.scan(within(None)):
            held = (id_ for reply in self._chroma.replies(list(page), []) for id_ in reply["ids"])
            self._mend(dict.fromkeys(page.keys() - held, ""))
        self._cluster.set_metadata({"analyzer": self._indexer.stamp})

    def compact(self) -> None:
        """Chroma's server has no call that erases, so its files are left to its owner."""
        self.refresh()
        self._cluster.expunge()
        check_erased(erase(self._local_cache.files()))

    def close(self) -> None:
        """The clients are the user's, and stay open."""
        self._closed = True
