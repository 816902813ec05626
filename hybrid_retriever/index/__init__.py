"""`HybridIndex`, the public face of the library.

Each method checks its arguments and hands over: a search to `search.driver`, a write to
`indexing.writer`, and files to `files.sync`.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from hybrid_retriever.dense.calibration import Calibration
from hybrid_retriever.filters import Where, narrow, parse
from hybrid_retriever.filters.tree import HasId
from hybrid_retriever.fusion import RRF, EvidenceRRF, Weights
from hybrid_retriever.index import info, pickling
from hybrid_retriever.index.options import (
    IndexOptions,
    SearchOptions,
    Settings,
    check_batch_size,
    tuning_to_json,
)
from hybrid_retriever.indexing import copying, writer
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models import catalogue
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.search import driver
from hybrid_retriever.search.indexed import IndexSource
from hybrid_retriever.search.request import DEFAULT_K, Request
from hybrid_retriever.store.attached import AttachedStore
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.chroma.collection import ChromaRows, LiveCollection
from hybrid_retriever.store.logged import LoggedStore
from hybrid_retriever.store.opening import is_index
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.support.background import off_the_loop
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import StoreError
from hybrid_retriever.types.results import Result

if TYPE_CHECKING:
    from hybrid_retriever.files.report import FileReport

__all__ = ["HybridIndex", "IndexOptions", "SearchOptions"]


class HybridIndex:
    """Keyword and embedding search over a set of texts, in memory or in a folder.

    >>> index = HybridIndex()
    >>> ids = index.add(["ERR-4012: card declined.", "Refunds take a week."])
    >>> index.search("when do I get my money back")[0].text
    'Refunds take a week.'

    `len(index)`, `id in index` and `for document in index` work as for a container, and
    `with index:` closes it at the end. Threads and processes may share an index.

    Args:
        path: The folder, which is made if need be. Without one, the index lives in memory.
        embedder: A model's name, a SentenceTransformer, a Chroma embedding function, an object
            with `embed_documents` and `embed_query`, or False if you supply every vector yourself.
            By default it is the model that the index was made with.
        create: If False, a folder that holds no index raises `FileNotFoundError`.
        **options: See `IndexOptions`.
    """

    path: Path | None
    """The index's folder, or None if it has none."""

    # Opening and closing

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
        settings = Settings(embedder, options)
        folder = None if path is None else Path(path).expanduser().resolve()
        if folder and folder.is_file():
            raise NotADirectoryError(f"{folder} is a file; an index needs a folder.")
        if not (create or (folder and is_index(folder))):
            raise FileNotFoundError(f"There is no index in {folder}, and create=False.")
        self._open(settings, LoggedStore(folder, settings.store))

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
        """Search an existing Chroma collection, without copying it or embedding it again.

        Args:
            collection: A `chromadb` collection, embedded or on a server.
            embedder: The model that made its vectors; by default, the collection's own.
            refresh_seconds: How long another program's edit may go unseen, if it leaves the
                number of rows the same.
            quotas: The quotas that Chroma Cloud has raised for you, as in `{"id_bytes": 256}`.
            **options: See `IndexOptions`.
        """
        chroma = ChromaRows(collection, quotas)
        settings = Settings(chroma.embedder() if embedder is None else embedder, options)
        seconds = checks.check_number(refresh_seconds, "refresh_seconds")
        if options.get("windows"):
            raise ValueError("A collection has one vector for each text. For windows, use copy_to.")
        model_name = settings.model.name if settings.model else None
        store = AttachedStore(chroma, settings.store, seconds, model_name)
        default_model = catalogue.MINILM if chroma.has_chromas_default else None
        return cls.__new__(cls)._open(settings, store, default_model)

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
        """Open an index that lives on a Chroma server and an OpenSearch cluster.

        Args:
            collection: The collection, on a Chroma server, for the documents and their vectors.
            opensearch: An `opensearchpy.OpenSearch` client, for keyword search.
            embedder: The model; by default, the collection's own.
            opensearch_index: The name of the OpenSearch index; by default "hybrid-" and the
                collection's id.
            shards: The number of shards, if the OpenSearch index has to be created.
            replicas: The number of replicas, if the OpenSearch index has to be created.
            timeout: The seconds that each request may take.
            allow_one_leg: If True, searches go on while one of the two servers is down.
            quotas: The quotas that Chroma Cloud has raised for you, as in `{"id_bytes": 256}`.
            **options: See `IndexOptions`.
        """
        from hybrid_retriever.store.servers.store import ServerStore
        from hybrid_retriever.store.servers.timeouts import TimedRows

        seconds = checks.check_number(timeout, "timeout", low=0.001)
        chroma = TimedRows(collection, quotas, seconds)
        settings = Settings(chroma.embedder() if embedder is None else embedder, options)
        layout = {"number_of_shards": shards, "number_of_replicas": replicas}
        store = ServerStore(
            chroma, opensearch, opensearch_index, layout, settings.store, seconds, allow_one_leg
        )
        return cls.__new__(cls)._open(settings, store)

    def _open(self, settings: Settings, store: Store, default_model: str | None = None) -> Self:
        try:
            self.path = store.folder if isinstance(store, LoggedStore) else None
            self._settings, self.store = settings, store
            self.model = IndexModel(store, settings.model, default_model)
            self.source = IndexSource(store, self.model)
            with suppress(StoreError):  # A folder that cannot be written is searched as it is.
                writer.embed_lost(store, self.model)
        except BaseException:
            store.close()
            raise
        return self

    def close(self) -> None:
        """Release the index's files and memory. Every write is stored already."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Searching

    def search(
        self,
        query: str,
        k: int = DEFAULT_K,
        where: Where | None = None,
        *,
        vector: Any = None,
        **options: Unpack[SearchOptions],
    ) -> Result:
        """Find the best `k` documents, or fewer, or none: hits without evidence are left out.

        Args:
            query: The question or the keywords.
            k: The most hits; by default 4. With `Pack`, the budget decides unless `k` is given.
            where: A filter on metadata, such as `{"tenant": "a", "year": {"$gte": 2024}}`.
            vector: The query's embedding, if you have it already.
            **options: See `SearchOptions`.

        Returns:
            The hits, best first. `result.explain()` says why each is there, or why none is.
        """
        texts = [checks.check_query(query)]
        given = None if vector is None else as_vectors([vector], 1)
        return driver.run(self.source, texts, given, self.request(k, where, **options))[0]

    def search_many(
        self,
        queries: Iterable[str],
        k: int = DEFAULT_K,
        where: Where | None = None,
        *,
        vectors: Any = None,
        **options: Unpack[SearchOptions],
    ) -> list[Result]:
        """Run `search` for each query. The queries are embedded together, which is faster."""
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
        """Run `search` without blocking the event loop, using the embedder's async methods."""
        return await off_the_loop(self.search, query, k, where, vector=vector, **options)

    def request(
        self, k: int = DEFAULT_K, where: Where | None = None, **options: Unpack[SearchOptions]
    ) -> Request:
        """Return the settings that a search with these arguments would run with.

        The arguments override the index's own options, which override its stored tuning.
        """
        return self._settings.request(self.store.manifest.tuned, k, where, options)

    def calibrate(self) -> Calibration | None:
        """Learn what similarities mean in this corpus now, so that the first search need not."""
        return self.model.calibrate() if len(self) else None

    # Reading

    def get(
        self,
        ids: Iterable[str] | None = None,
        where: Where | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Document]:
        """Read documents by their ids or by a filter.

        Args:
            ids: The documents come in this order, and missing ones are left out. Without `ids`,
                all documents that pass the filter are returned.
            where: A filter on metadata.
            limit: The most documents to return.
            offset: How many documents to skip.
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
        """Yield every document, reading a page at a time. It is safe to write meanwhile."""
        for batch in batched(self.store.read(None, lambda view: view.ids()), BATCH):
            yield from self.get(batch)

    def __contains__(self, id_: object) -> bool:
        """Whether a document has this id."""
        return isinstance(id_, str) and bool(id_ and self.get([id_]))

    def __len__(self) -> int:
        """The number of documents."""
        return self.store.count()

    def __bool__(self) -> bool:
        """Always True, so that `index or HybridIndex()` does not replace an empty index."""
        return True

    # Writing

    def add(
        self,
        texts: Iterable[str],
        ids: Iterable[str | None] | None = None,
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        vectors: Any = None,
    ) -> list[str]:
        """Add texts, or replace the documents that have these ids.

        The whole call is checked before anything is written. Unchanged text is not embedded again.

        Args:
            texts: The texts, each of which becomes one document.
            ids: An id for each text. A missing one is derived from the text and its metadata, so
                adding the same text twice stores it once.
            metadatas: A dict for each text. It replaces all of a document's earlier metadata.
            vectors: Your own embeddings, one for each text.

        Returns:
            The documents' ids, in the order of the texts.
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
        """Add or replace `Document` objects, such as those that `get` returns.

        Args:
            documents: The documents. An empty id is derived, as in `add`.
            vectors: Your own embeddings, one for each document.
            embedded_texts: What the model reads for each document, in place of its text.
            within: A filter that every document, and any that it replaces, has to pass.

        Returns:
            The documents' ids, in order.
        """
        scope, size = parse(within), self._settings.batch_size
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
        """Make the index hold what these files and folders hold now.

        Only new and changed text is embedded. Chunks of files that are gone from these paths are
        removed, and the rest of the index is left alone.

        The index remembers `include`, `exclude`, `metadata` and `chunk_size` for each path, and an
        empty value clears one. A `splitter` has to be passed again each time.

        Args:
            paths: One file or folder, or several.
            include: Patterns of the files to read, as in a .gitignore, such as "*.md".
            exclude: Patterns of the files to leave out, such as "drafts/".
            metadata: Metadata for every chunk. It overrides a file's own fields.
            chunk_size: The most characters in a chunk; by default 1,000.
            splitter: A LangChain or LlamaIndex splitter, or a function from a text to its pieces.
            prune: If True, the chunks of a folder that is missing or empty are removed too.

        Returns:
            A report of what was done. Printing it says what was skipped, and why.
        """
        from hybrid_retriever.files.options import CallOptions
        from hybrid_retriever.files.sync import add_files

        given = CallOptions.checked(include, exclude, metadata, chunk_size, splitter)
        return add_files(self, paths, given, prune)

    def delete(self, ids: Iterable[str] | None = None, where: Where | None = None) -> int:
        """Delete the documents that have one of the ids and pass the filter, and return how many.

        At least one of `ids` and `where` is needed.
        """
        chosen = narrow(None if ids is None else HasId(frozenset(checks.check_ids(ids))), where)
        if chosen is None:
            raise ValueError("delete needs ids= or a where= that is not empty.")
        return self.store.remove(chosen)

    def store_tuning(self, weights: Weights | None, fusion: RRF | EvidenceRRF | None) -> None:
        """Make these the defaults whenever the index is opened. None for both removes them."""
        tuned = tuning_to_json(weights, fusion)
        self.store.update_manifest(lambda manifest: replace(manifest, tuned=tuned))

    # Upkeep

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

        It takes about as long as storing everything again, and embeds no document. The files of an
        attached collection or of a Chroma server are left as they are.

        Raises:
            StoreError: A file could not be erased. The message names it.
        """
        self.store.compact()

    def copy_to(
        self,
        other: HybridIndex | str | os.PathLike[str],
        reembed: bool = False,
        *,
        batch_size: int | None = None,
    ) -> int:
        """Copy every document, with its vectors and this index's settings, to another index.

        A folder that is an unchanged backup of this index becomes an exact copy again, in one
        transaction. Any other index is added to.

        Args:
            other: An index, or the folder of one.
            reembed: If True, the other index's model makes new vectors. A new folder then gets
                the default model.
            batch_size: The most texts in one call to that model, for this copy.

        Returns:
            The number of documents that were copied.
        """
        size = check_batch_size(batch_size)
        if not isinstance(other, HybridIndex):
            settings = self._settings
            model = None if reembed or settings.model is None else self.model.embedder or False
            with HybridIndex(other, model, analyzer=settings.options.get("analyzer")) as opened:
                count = None if reembed else copying.back_up(self.store, opened.store)
                return self.copy_to(opened, reembed, batch_size=size) if count is None else count
        size = size or other._settings.batch_size
        return copying.copy(self.store, self.model, other.store, other.model, reembed, size)

    # Describing

    @property
    def language(self) -> str:
        """The language that was named when the index was opened, or else that of most documents."""
        return info.language(self.store)

    def info(self) -> dict[str, Any]:
        """Return what the index holds and how it was made, as plain values. No model is loaded."""
        return info.describe(self.store, self.model)

    def __repr__(self) -> str:
        return f"<HybridIndex of {info.summary(self.store)}>"

    # Pickling and copying

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds a folder's path, or all of an index that is in memory."""
        parts = ("path", "_settings", "store", "model", "source")
        added = {name: value for name, value in vars(self).items() if name not in parts}
        return pickling.to_state(self._settings, self.store, self.model) | {"attributes": added}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("attributes", {}))
        self._open(*pickling.from_state(state))

    def __copy__(self) -> Self:
        """An index is a connection, so frameworks that copy a retriever keep sharing it."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
