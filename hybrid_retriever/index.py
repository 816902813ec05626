"""HybridIndex: ties a store, a model, fusion and the stages together."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from hybrid_retriever.dense.calibration import Calibration, sample_of
from hybrid_retriever.filters import Where, narrow, parse
from hybrid_retriever.filters.tree import HasId
from hybrid_retriever.fusion import RRF, EvidenceRRF, Fusion, Weights
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.indexing import copying, writer
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models import catalogue
from hybrid_retriever.models.embedders import Model, as_vectors
from hybrid_retriever.search import driver
from hybrid_retriever.search.indexed import LEGS, IndexSource
from hybrid_retriever.search.request import DEFAULT_K, Mode, Request, check_k
from hybrid_retriever.stages import Stage
from hybrid_retriever.store.attached import AttachedStore
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.chroma.collection import ChromaRows, LiveCollection
from hybrid_retriever.store.logged import LoggedStore
from hybrid_retriever.store.manifest import FORMAT, StoreOptions
from hybrid_retriever.store.opening import is_index
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.support.background import off_the_loop
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import StoreError
from hybrid_retriever.types.results import Result

if TYPE_CHECKING:
    from hybrid_retriever.files.report import FileReport

FUSIONS: dict[str, type[RRF] | type[EvidenceRRF]] = {"RRF": RRF, "EvidenceRRF": EvidenceRRF}


class IndexOptions(TypedDict, total=False):
    analyzer: Any
    """A function from a text to its terms, in place of the built-in analyzer."""
    language: str | None
    """The language of every document, such as "de" or "german". By default, each has its own."""
    fields: Sequence[str] | None
    """The metadata keys that keyword search reads; by default titles, headings and file names."""
    windows: bool | None
    """Whether a long text is embedded in windows; by default, if the model runs here."""
    batch_size: int | None
    """The most texts in one call to the embedder; by default 32, or 128 if the model runs here."""
    min_similarity: float | None
    """A hit that only the dense leg found is left out if its cosine is under this."""
    weights: Weights | None
    fusion: Fusion | None
    stages: Sequence[Stage] | None
    min_score: float | None
    """These four are the defaults of every search."""


class SearchOptions(TypedDict, total=False):
    mode: Mode | None
    """Which legs run: "hybrid", "lexical" or "dense"."""
    abstain: bool | None
    """False fills `k` whenever the corpus and the filter allow it."""
    weights: Weights | None
    """`[lexical, dense]`, or a dict by leg."""
    fusion: Fusion | None
    """`EvidenceRRF()`, the default, or `RRF()`."""
    stages: Sequence[Stage] | None
    """Steps such as `Rerank()` and `MMR()`, in order."""
    min_score: float | None
    """From 0 to 1. Hits that score less are left out; nothing else changes."""
    history: Iterable[Any] | None
    """A chat's earlier turns: texts, `{"role", "content"}` dicts, or a framework's messages."""
    offset: int | None
    """How many hits to pass over, for the next page of the same ranking."""


def _check_names(given: Mapping[str, Any], known: Iterable[str]) -> None:
    if unknown := given.keys() - known:
        raise TypeError(
            f"Unexpected keyword argument {min(unknown)!r}. "
            f"The options are {', '.join(known)}; a filter is given as where=."
        )


def _batch_size(given: int | None) -> int | None:
    return None if given is None else checks.check_count(given, "batch_size")


class HybridIndex:
    """Keyword and embedding search over a set of texts, in memory or in a folder.

    >>> index = HybridIndex()
    >>> ids = index.add(["ERR-4012: card declined.", "Refunds take a week."])
    >>> index.search("when do I get my money back")[0].text
    'Refunds take a week.'

    path: the folder, which is made if need be. Without one the index lives in memory.
    embedder: a model's name, a SentenceTransformer, a Chroma embedding function, an object with
        `embed_documents` and `embed_query`, or False if you supply every vector yourself.
    create: if False, a folder that holds no index is an error.
    options: see `IndexOptions`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        embedder: Any = None,
        *,
        create: bool = True,
        **options: Unpack[IndexOptions],
    ) -> None:
        if path is not None and (not isinstance(path, str | os.PathLike) or path == ""):
            raise TypeError(f"path must name a folder, not {path!r:.80}. Give texts to add().")
        self._configure(embedder, options)
        self.path = folder = None if path is None else Path(path).expanduser().resolve()
        if folder and folder.is_file():
            raise NotADirectoryError(f"{folder} is a file; an index needs a folder.")
        if not (create or (folder and is_index(folder))):
            raise FileNotFoundError(f"There is no index in {folder}, and create=False.")
        self._open(LoggedStore(folder, self._choices))

    @classmethod
    def from_chroma(
        cls,
        collection: Any,
        embedder: Any = None,
        *,
        refresh_seconds: float = 60,
        quotas: Mapping[str, int] | None = None,
        **options: Unpack[IndexOptions],
    ) -> Self:
        """Search a collection as it stands. Edits by other programs that leave its count the same
        are seen within `refresh_seconds`. The embedder defaults to the collection's own.

        `quotas` are those that Chroma Cloud has raised for you, as in `{"id_bytes": 256}`.
        """
        chroma, index = ChromaRows(collection, quotas), cls.__new__(cls)
        index._configure(chroma.embedder() if embedder is None else embedder, options)
        seconds = checks.check_number(refresh_seconds, "refresh_seconds")
        if options.get("windows"):
            raise ValueError("A collection has one vector for each text. For windows, use copy_to.")
        default = catalogue.MINILM if chroma.has_chromas_default else None
        model = index._given.name if index._given else None
        index._open(AttachedStore(chroma, index._choices, seconds, model), default)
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
        quotas: Mapping[str, int] | None = None,
        **options: Unpack[IndexOptions],
    ) -> Self:
        """An index on a Chroma server's collection and an `opensearchpy.OpenSearch` client.

        `shards` and `replicas` apply when `opensearch_index` is created. `timeout` is in seconds,
        for each request. With `allow_one_leg`, searches go on while one server is down.
        For `quotas`, see `from_chroma`.
        """
        from hybrid_retriever.store.servers.deadlines import TimedRows
        from hybrid_retriever.store.servers.store import ServerStore

        seconds = checks.check_number(timeout, "timeout", low=0.001)
        chroma, index = TimedRows(collection, quotas, seconds), cls.__new__(cls)
        index._configure(chroma.embedder() if embedder is None else embedder, options)
        layout = {"number_of_shards": shards, "number_of_replicas": replicas}
        settings = (opensearch_index, layout, index._choices, seconds, allow_one_leg)
        index._open(ServerStore(chroma, opensearch, *settings))
        return index

    def _configure(self, embedder: Any, options: IndexOptions) -> None:
        _check_names(options, IndexOptions.__annotations__)
        self.path, self._options = None, options
        size = _batch_size(options.get("batch_size"))
        self._given = embedder if embedder is None or embedder is False else Model(embedder, size)
        floor = options.get("min_similarity")
        self._floor = None if floor is None else checks.check_number(floor, "min_similarity", -1, 1)
        self._settings: dict[str, Any] = {
            name: options.get(name) for name in ("weights", "fusion", "stages", "min_score")
        }
        check_weights(Request().but(**self._settings).weights, LEGS)
        self._defaults: tuple[object, Request] = (None, Request())
        self._choices = StoreOptions(
            options.get("analyzer"),
            options.get("language"),
            options.get("fields"),
            options.get("windows"),
        )

    def _open(self, store: Store, default_model: str | None = None) -> None:
        try:
            self.store, self.model = store, IndexModel(store, self._given, default_model)
            self.source = IndexSource(store, self.model)
            with suppress(StoreError):  # a folder that cannot be written is searched as it is
                writer.embed_lost(store, self.model)
        except BaseException:
            store.close()
            raise

    def add(
        self,
        texts: Iterable[str],
        ids: Iterable[str | None] | None = None,
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        vectors: Any = None,
    ) -> list[str]:
        """Add texts, or replace whole those that have these ids, and return the ids.

        A missing id is derived from the text and its metadata, so adding twice adds nothing.
        Unchanged text is not embedded again. `vectors` are your own embeddings, one for each text.
        """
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
        scope, size = parse(within), self._options.get("batch_size")
        return writer.write(self.store, self.model, documents, vectors, embedded_texts, scope, size)

    def add_files(
        self,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        chunk_size: int | None = None,
        splitter: Any = None,
        prune: bool = False,
    ) -> FileReport:
        """Make the index hold what these files and folders hold now, and report what was done.

        Only new and changed text is embedded. Chunks of files that are gone from these paths are
        removed, and the rest of the index is left alone. `print(report)` says what was skipped.

        include, exclude: patterns as in a .gitignore, such as "*.md" or "drafts/".
        metadata: is put on every chunk, over any field of the file's own.
        chunk_size: the most characters in a chunk; by default 1,000.
        splitter: a LangChain or LlamaIndex splitter, or a function from a text to its pieces.
        prune: drop the chunks of a folder that is missing or empty, too.

        The index remembers all but `prune` for each path, and an empty value clears one. A splitter
        has to be passed again each time.
        """
        from hybrid_retriever.files.options import CallOptions
        from hybrid_retriever.files.sync import add_files

        given = CallOptions.checked(include, exclude, metadata, chunk_size, splitter)
        return add_files(self, paths, given, prune)

    def delete(self, ids: Iterable[str] | None = None, where: Where | None = None) -> int:
        """Delete the documents that have one of the ids and pass the filter; return how many."""
        chosen = narrow(None if ids is None else HasId(frozenset(checks.check_ids(ids))), where)
        if chosen is None:
            raise ValueError("delete needs ids= or a where= that is not empty.")
        return self.store.remove(chosen)

    def get(
        self,
        ids: Iterable[str] | None = None,
        where: Where | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Document]:
        """The documents with these ids, in their order, less the missing ones. Without ids, all
        that pass the filter. `limit` and `offset` choose a page of those.
        """
        chosen, wanted = parse(where), None if ids is None else checks.check_ids(ids)
        start = checks.check_size(offset, "offset")
        page = slice(start, None if limit is None else start + checks.check_size(limit, "limit"))

        def read(view: Any) -> list[Document]:
            found = view.fetch(listed := view.ids()[page] if wanted is None else wanted)
            return [found[id_] for id_ in listed if id_ in found and found[id_].passes(chosen)]

        documents = self.store.read(chosen if wanted is None else None, read)
        return documents if wanted is None else documents[page]

    def __iter__(self) -> Iterator[Document]:
        """Every document, read a page at a time. It is safe to write meanwhile."""
        for batch in batched(self.store.read(None, lambda view: view.ids()), BATCH):
            yield from self.get(batch)

    def __contains__(self, id_: object) -> bool:
        """Whether a document has this id."""
        return isinstance(id_, str) and bool(id_ and self.get([id_]))

    def __len__(self) -> int:
        return self.store.count()

    def __bool__(self) -> bool:
        """An empty index is still an index: `index or HybridIndex()` must not replace it."""
        return True

    def request(
        self, k: int = DEFAULT_K, where: Where | None = None, **options: Unpack[SearchOptions]
    ) -> Request:
        """A call's settings over the index's own, over the tuned ones."""
        _check_names(options, SearchOptions.__annotations__)
        tuned = self.store.manifest.tuned
        if self._defaults[0] is not tuned:
            fusion = FUSIONS[tuned["fusion"]](tuned["k"]) if tuned else None
            base = Request(min_similarity=self._floor)
            base = base.but(weights=tuned.get("weights"), fusion=fusion)
            self._defaults = tuned, base.but(**self._settings)
        return self._defaults[1].but(check_k(k), where, **options)

    def search(
        self,
        query: str,
        k: int = DEFAULT_K,
        where: Where | None = None,
        *,
        vector: Any = None,
        **options: Unpack[SearchOptions],
    ) -> Result:
        """The best `k` documents, or fewer, or none: hits without evidence are left out.

        k: 4 by default. With `Pack`, the budget decides unless `k` is given.
        where: a filter on metadata, such as `{"tenant": "a", "year": {"$gte": 2024}}`.
        vector: the query's embedding, if you have it.
        options: see `SearchOptions`.

        `result.explain()` says why each hit is there, or why none is.
        """
        vectors = None if vector is None else [vector]
        return self.search_many([query], k, where, vectors=vectors, **options)[0]

    def search_many(
        self,
        queries: Iterable[str],
        k: int = DEFAULT_K,
        where: Where | None = None,
        *,
        vectors: Any = None,
        **options: Unpack[SearchOptions],
    ) -> list[Result]:
        """One result for each query. They are embedded together, which is faster."""
        texts = [checks.check_query(query) for query in checks.check_list(queries, "queries")]
        given = None if vectors is None else as_vectors(vectors, len(texts))
        return driver.run(self.source, texts, given, self.request(k, where, **options))

    async def asearch(
        self,
        query: str,
        k: int = DEFAULT_K,
        where: Where | None = None,
        *,
        vector: Any = None,
        **options: Unpack[SearchOptions],
    ) -> Result:
        """`search`, without blocking the loop. It uses the embedder's async methods."""
        return await off_the_loop(self.search, query, k, where, vector=vector, **options)

    def calibrate(self) -> Calibration | None:
        """Do now what the first search would: learn what similarities mean in this corpus."""
        return self.model.calibrate() if len(self) else None

    @property
    def collection(self) -> Any:
        """The index's Chroma collection. After editing it, call `refresh`."""
        store = self.store
        return LiveCollection(store) if isinstance(store, LoggedStore) else store.collection

    def refresh(self) -> None:
        """Take in what other tools have changed in the Chroma collection."""
        self.store.refresh()
        writer.embed_lost(self.store, self.model)

    def compact(self) -> None:
        """Erase every trace of deleted and replaced documents from the index's folder.

        It takes about as long as storing everything again, and embeds no document. If a file cannot
        be erased, a `StoreError` names it. An attached collection's or a Chroma server's own files
        are left as they are.
        """
        self.store.compact()

    def copy_to(
        self,
        other: HybridIndex | str | os.PathLike[str],
        reembed: bool = False,
        *,
        batch_size: int | None = None,
    ) -> int:
        """Copy every document and our settings to an index or a folder, and return how many.

        The vectors are copied too. With `reembed`, the other index's model makes new ones; a new
        folder gets the default model. `batch_size` replaces the other index's own for this copy.

        A folder that is an unchanged backup of this index becomes an exact copy again, all at once.
        Any other index is added to.
        """
        size = _batch_size(batch_size)
        if not isinstance(other, HybridIndex):
            model = None if reembed or self._given is None else self.model.embedder or False
            with HybridIndex(other, model, analyzer=self._options.get("analyzer")) as opened:
                count = None if reembed else copying.back_up(self.store, opened.store)
                return self.copy_to(opened, reembed, batch_size=size) if count is None else count
        size = size or other._options.get("batch_size")
        return copying.copy(self.store, self.model, other.store, other.model, reembed, size)

    def store_tuning(self, weights: Weights | None, fusion: RRF | EvidenceRRF | None) -> None:
        """Make these the defaults whenever the index is opened. None for both removes them."""
        tuned = {}
        if weights is not None or fusion is not None:
            fusion = EvidenceRRF() if fusion is None else fusion
            if FUSIONS.get(type(fusion).__name__) is not type(fusion) or not fusion.abstain:
                raise ValueError(f"Only EvidenceRRF(k) or RRF(k) can be stored, not {fusion!r}.")
            checked = None if weights is None else check_weights(weights, LEGS)
            tuned = {"weights": checked, "fusion": type(fusion).__name__, "k": float(fusion.k)}
        self.store.update_manifest(lambda manifest: replace(manifest, tuned=tuned))

    @property
    def language(self) -> str:
        """The language that was named, or else that of most documents."""
        counts = self.store.read(None, lambda view: view.terms.languages)
        commonest = max(sorted(counts), key=counts.__getitem__, default="en")
        return self.store.manifest.language or commonest

    def info(self) -> dict[str, Any]:
        """What the index holds and how it was made, as plain values. It loads no model."""
        documents, manifest = len(self), self.store.manifest
        return {
            "documents": documents,
            "place": self._place(),
            "format": FORMAT,
            "model": manifest.model and (manifest.model.name or None),
            "dimension": manifest.model and manifest.model.dimension,
            "language": self.language,
            "analyzer": manifest.analyzer or "built-in",
            "fields": "default" if manifest.fields is None else list(manifest.fields),
            "windows": self.model.uses_windows(vectors_are_given=False),
            "tuned": deepcopy(manifest.tuned) or None,
            "advice": self._advice(),
        }

    def _advice(self) -> str | None:
        model = self.store.manifest.model
        if not model or model.name not in (catalogue.ENGLISH, catalogue.MINILM):
            return None
        sample = self.store.read(None, lambda view: sample_of(view, 200))
        if catalogue.is_english([document.text for document in sample]):
            return None
        return (
            "The model reads English, and much of the corpus is in other languages. "
            "index.copy_to(new_folder, reembed=True) moves it to a multilingual model."
        )

    def _place(self) -> str:
        if isinstance(self.store, LoggedStore):
            return str(self.path or "memory")
        return f"the Chroma collection {self.store.collection.name}"

    def __repr__(self) -> str:
        size, model = self.store.size, self.store.manifest.model
        with suppress(StoreError):  # closed, or its server is down
            size = len(self)
        named = f", model {model.name}" if model and model.name else ""
        return f"<HybridIndex of {size:,} document{'s' * (size != 1)} in {self._place()}{named}>"

    def close(self) -> None:
        """Let go of the index's files and memory. Every write is stored already."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds a folder's path, or all of an index that is in memory."""
        if not isinstance(self.store, LoggedStore):
            raise TypeError(
                "An index over your own Chroma client cannot be pickled. Open it again."
            )
        return vars(self)

    def __deepcopy__(self, memo: object) -> Self:
        """An index is a connection: frameworks that copy a retriever must keep sharing it."""
        return self
