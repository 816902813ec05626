"""HybridIndex: ties a store, a model, fusion and the stages together."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from hybrid_retriever.dense.calibration import Calibration
from hybrid_retriever.filters import Where, narrow, parse
from hybrid_retriever.filters.tree import HasId
from hybrid_retriever.fusion import RRF, EvidenceRRF, Fusion, Weights
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.models.embedders import Model, as_vectors
from hybrid_retriever.search.request import Mode, Request
from hybrid_retriever.search.searcher import LEGS, Searcher
from hybrid_retriever.stages import Stage
from hybrid_retriever.store import writer
from hybrid_retriever.store.attached import AttachedStore
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.binding import Binding
from hybrid_retriever.store.folder import FolderStore
from hybrid_retriever.store.local import MemoryStore
from hybrid_retriever.store.manifest import Analysis
from hybrid_retriever.store.record import Record, batches
from hybrid_retriever.support import checks
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Result

FUSIONS: dict[str, type[RRF] | type[EvidenceRRF]] = {"RRF": RRF, "EvidenceRRF": EvidenceRRF}


class IndexOptions(TypedDict, total=False):
    analyzer: Any
    """A function from a text to its terms, in place of the built-in analyzer."""
    language: str | None
    """The language of every document, such as "de" or "german". By default, each has its own."""
    min_similarity: float | None
    """A cosine floor for dense hits, in place of calibration."""
    weights: Weights | None
    fusion: Fusion | None
    stages: Sequence[Stage] | None


class SearchOptions(TypedDict, total=False):
    mode: Mode | None
    abstain: bool | None
    weights: Weights | None
    fusion: Fusion | None
    stages: Sequence[Stage] | None


def _check_names(given: Mapping[str, Any], known: Iterable[str]) -> None:
    if unknown := given.keys() - known:
        raise TypeError(
            f"Unexpected keyword argument {min(unknown)!r}. "
            f"The options are {', '.join(known)}; a filter is given as where=."
        )


class HybridIndex:
    """Keyword and embedding search over one Chroma collection, in memory or in a folder.

    `embedder` is a model name, a SentenceTransformer, a Chroma embedding function, an object with
    `embed_documents` and `embed_query`, or False if you supply every vector yourself.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        embedder: Any = None,
        **options: Unpack[IndexOptions],
    ) -> None:
        if path is not None and (not isinstance(path, str | os.PathLike) or path == ""):
            raise TypeError(f"path must name a folder, not {path!r:.80}. Give texts to add().")
        analysis = self._configure(embedder, options)
        self._open(MemoryStore(analysis) if path is None else FolderStore(Path(path), analysis))

    @classmethod
    def from_chroma(
        cls,
        collection: Any,
        embedder: Any = None,
        *,
        refresh_seconds: float = 60,
        **options: Unpack[IndexOptions],
    ) -> Self:
        """Search a collection as it stands. Edits by other programs that leave its count the same
        are seen within `refresh_seconds`. The embedder defaults to the collection's own.
        """
        record, index = Record(collection), cls.__new__(cls)
        analysis = index._configure(record.embedder() if embedder is None else embedder, options)
        seconds = checks.check_number(refresh_seconds, "refresh_seconds")
        index._open(AttachedStore(record, analysis, seconds))
        return index

    @classmethod
    def from_servers(
        cls,
        collection: Any,
        opensearch: Any,
        embedder: Any = None,
        *,
        opensearch_index: str | None = None,
        shards: int = 1,
        replicas: int = 1,
        timeout: float = 30,
        allow_one_leg: bool = False,
        **options: Unpack[IndexOptions],
    ) -> Self:
        """An index on a Chroma server's collection and an `opensearchpy.OpenSearch` client."""
        from hybrid_retriever.store.servers.store import ServerStore

        record, index = Record(collection), cls.__new__(cls)
        analysis = index._configure(record.embedder() if embedder is None else embedder, options)
        layout = {"number_of_shards": shards, "number_of_replicas": replicas}
        index._open(
            ServerStore(
                record, opensearch, opensearch_index, layout, analysis, timeout, allow_one_leg
            )
        )
        return index

    def _configure(self, embedder: Any, options: IndexOptions) -> Analysis:
        _check_names(options, IndexOptions.__annotations__)
        self._given = embedder if embedder is None or embedder is False else Model(embedder)
        floor = options.get("min_similarity")
        self._floor = None if floor is None else checks.check_number(floor, "min_similarity", -1, 1)
        self._settings: dict[str, Any] = {
            name: options.get(name) for name in ("weights", "fusion", "stages")
        }
        check_weights(Request().but(**self._settings).weights, LEGS)
        self._defaults: tuple[object, Request] = (None, Request())
        return Analysis(options.get("analyzer"), options.get("language"))

    def _open(self, store: Store) -> None:
        try:
            self.binding = Binding(store, self._given)
        except BaseException:
            store.close()
            raise
        self.store = store
        self.searcher = Searcher(store, self.binding, self._floor)

    def add(
        self,
        texts: Iterable[str],
        ids: Iterable[str | None] | None = None,
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        vectors: Any = None,
    ) -> list[str]:
        """Add texts, or replace them whole. A missing id is derived from the text and metadata."""
        return self.add_documents(writer.as_documents(texts, ids, metadatas), vectors)

    def add_documents(
        self,
        documents: Sequence[Document],
        vectors: Any = None,
        embedded_texts: Sequence[str] | None = None,
        *,
        within: Where | None = None,
    ) -> list[str]:
        """`add` for what `get` returns. The model reads `embedded_texts`, if given.

        With `within`, every document, and any that it replaces, has to pass that filter.
        """
        scope = parse(within)
        return writer.write(self.store, self.binding, documents, vectors, embedded_texts, scope)

    def delete(self, ids: Iterable[str] | None = None, where: Where | None = None) -> int:
        """Delete the documents that have one of the ids and pass the filter; return how many."""
        chosen = narrow(None if ids is None else HasId(frozenset(checks.check_ids(ids))), where)
        if chosen is None:
            raise ValueError("delete needs ids= or a where= that is not empty.")
        return self.store.remove(chosen)

    def get(self, ids: Iterable[str] | None = None, where: Where | None = None) -> list[Document]:
        """The documents with these ids, in their order, less the missing ones. Without ids, all
        that pass the filter.
        """
        chosen, wanted = parse(where), None if ids is None else checks.check_ids(ids)
        with self.store.reading():
            wanted = self.store.find(chosen) if wanted is None else wanted
            found = self.store.fetch(wanted)
        return [found[id_] for id_ in wanted if id_ in found and found[id_].passes(chosen)]

    def __len__(self) -> int:
        return self.store.count()

    def __bool__(self) -> bool:
        """An empty index is still an index: `index or HybridIndex()` must not replace it."""
        return True

    def request(
        self, k: int = 4, where: Where | None = None, **options: Unpack[SearchOptions]
    ) -> Request:
        """A call's settings over the index's own, over the tuned ones."""
        _check_names(options, SearchOptions.__annotations__)
        tuned = self.store.manifest.tuned
        if self._defaults[0] is not tuned:
            fusion = FUSIONS[tuned["fusion"]](tuned["k"]) if tuned else None
            base = Request().but(weights=tuned.get("weights"), fusion=fusion)
            self._defaults = tuned, base.but(**self._settings)
        return self._defaults[1].but(checks.check_count(k), where, **options)

    def search(
        self,
        query: str,
        k: int = 4,
        where: Where | None = None,
        *,
        vector: Any = None,
        **options: Unpack[SearchOptions],
    ) -> Result:
        """The best `k` documents, or fewer, or none: hits without evidence are left out."""
        vectors = None if vector is None else [vector]
        return self.search_many([query], k, where, vectors=vectors, **options)[0]

    def search_many(
        self,
        queries: Iterable[str],
        k: int = 4,
        where: Where | None = None,
        *,
        vectors: Any = None,
        **options: Unpack[SearchOptions],
    ) -> list[Result]:
        """One result for each query. They are embedded together, which is faster."""
        texts = [checks.check_query(query) for query in checks.check_list(queries, "queries")]
        given = None if vectors is None else as_vectors(vectors, len(texts))
        return self.searcher.run(texts, given, self.request(k, where, **options))

    async def asearch(
        self,
        query: str,
        k: int = 4,
        where: Where | None = None,
        *,
        vector: Any = None,
        **options: Unpack[SearchOptions],
    ) -> Result:
        return await asyncio.to_thread(self.search, query, k, where, vector=vector, **options)

    def calibrate(self) -> Calibration | None:
        """Do now what the first search would: learn what similarities mean in this corpus."""
        return self.binding.calibration() if len(self) else None

    def refresh(self) -> None:
        """Compare both legs with the Chroma collection, and mend whatever differs."""
        self.store.refresh()

    def copy_to(self, other: HybridIndex) -> int:
        """Copy every document, with its vector and our settings, and return how many."""
        ours = self.store.manifest
        other.binding.inherit(self.binding)
        other.store.amend(lambda theirs: theirs.inheriting(ours, empty=not other.store.extent()[0]))
        with self.store.reading():
            ids = self.store.find(None)
        return sum(len(other.add_documents(*self.store.page(batch))) for batch in batches(ids))

    def store_tuning(
        self, weights: Sequence[float] | None, fusion: RRF | EvidenceRRF | None
    ) -> None:
        """Make these the defaults whenever the index is opened. None for both removes them."""
        tuned = {}
        if fusion is not None:
            tuned = {
                "weights": weights and list(weights),
                "fusion": type(fusion).__name__,
                "k": fusion.k,
            }
        self.store.amend(lambda manifest: replace(manifest, tuned=tuned))

    @property
    def language(self) -> str:
        """The language that was named, or else that of most documents."""
        with self.store.reading():
            counts = self.store.terms(self.store.scope(None)).languages
        return self.store.manifest.language or max(
            sorted(counts), key=counts.__getitem__, default="en"
        )

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Self:
        """An index is a connection: frameworks that copy a retriever must keep sharing it."""
        return self
