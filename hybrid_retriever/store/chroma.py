"""A Chroma collection, read and written as rows of ours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid_retriever.models.embedders import is_chromas_default
from hybrid_retriever.store import clients, rows
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import batches
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import ServerError, StoreError

MANIFEST = rows.RESERVED + "manifest"


class ChromaRows:
    def __init__(self, collection: Any) -> None:
        from chromadb.api.models.Collection import Collection

        if not isinstance(collection, Collection):
            raise TypeError(
                f"Expected a chromadb Collection, not {type(collection).__name__}. Get one from "
                "a synchronous client with client.get_collection(name)."
            )
        self.collection = collection
        self._is_embedded = type(collection._client).__name__ == "RustBindingsAPI"

    def call(self, method: Any, **arguments: Any) -> Any:
        import httpx

        if self._is_embedded:
            clients.check_process()
        try:
            return method(**arguments)
        except httpx.TransportError as error:
            url = error.request.url
            raise ServerError(
                f"The Chroma server at {url.host}:{url.port} did not answer ({error})."
            ) from error
        except Exception as error:  # its HTTP client raises bare Exceptions, too
            advice = (
                " Another process has written to this embedded Chroma folder. Reopen it, or share "
                "it through a Chroma server (`chroma run`)."
            ) * ("Error finding id" in str(error))
            raise StoreError(
                f"Chroma failed on the collection {self.collection.name!r}: {error}.{advice}"
            ) from error

    def embedder(self) -> Any:
        """The embedding function that the collection was given, unless it is Chroma's default."""
        function = self.collection._embedding_function
        if function is None or is_chromas_default(function):
            stored = self.collection.configuration_json.get("embedding_function") or {}
            named = stored.get("name") not in (None, "default")
            function = self.collection.configuration.get("embedding_function") if named else None
        return function

    @property
    def has_chromas_default(self) -> bool:
        """Whether Chroma itself would embed this collection's texts and queries with MiniLM."""
        stored = self.collection.configuration_json.get("embedding_function") or {}
        return stored.get("name") == "default"

    def count(self) -> int:
        return int(self.call(self.collection.count))

    def ids(self, **selection: Any) -> list[str]:
        return list(self.call(self.collection.get, include=[], **selection)["ids"])

    def get(self, ids: Iterable[str]) -> dict[str, Document]:
        found = {}
        for batch in batches(list(dict.fromkeys(ids))):
            for document in documents_in(self.call(self.collection.get, ids=batch)):
                if document:
                    found[document.id] = document
        return found

    def page(self, ids: Sequence[str]) -> list[Row]:
        """Documents with their vectors. Rows without text are left out."""
        if not ids:
            return []
        include = ["documents", "metadatas", "embeddings"]
        reply = self.call(self.collection.get, ids=list(ids), include=include)
        vectors = np.asarray(reply["embeddings"], np.float32)
        found = zip(documents_in(reply), vectors, reply["metadatas"], strict=True)
        return [Row(d, v[None], (row or {}).get(rows.EMBEDDED)) for d, v, row in found if d]

    def upsert(self, written: Sequence[Row], times: bool, replacing: bool = True) -> None:
        if not (ids := [row.document.id for row in written]):
            return
        gone = {}
        if replacing:  # Chroma merges metadata; None removes a key
            old = self.call(self.collection.get, ids=ids, include=["metadatas"])
            pairs = zip(old["ids"], old["metadatas"], strict=True)
            gone = {id_: dict.fromkeys(keys or ()) for id_, keys in pairs}

        def metadata(row: Row) -> dict[str, Any] | None:
            embedded = {} if row.embedded is None else {rows.EMBEDDED: row.embedded}
            own = rows.bounded(rows.to_row(row.document, times))
            return gone.get(row.document.id, {}) | own | embedded or None

        self.call(
            self.collection.upsert,
            ids=ids,
            embeddings=np.array([row.vectors[0] for row in written]),
            documents=[row.document.text for row in written],
            metadatas=list(map(metadata, written)),
        )

    def delete(self, ids: Sequence[str]) -> None:
        for batch in batches(ids):
            self.call(self.collection.delete, ids=list(batch))

    # A handle has no public way to read its collection's current metadata, to change one key of it,
    # or to reach another collection. Only attached collections and servers need that,
    # as they come without their client.

    def notes(self) -> dict[str, Any]:
        """The collection's metadata as it is now; the handle's own copy is a snapshot."""
        return dict(self._on_client("get_collection", name=self.collection.name).metadata or {})

    def note(self, changes: Mapping[str, str]) -> dict[str, Any]:
        """Set keys in the collection's metadata, and return what it held before."""
        before = self.notes()
        # `Collection.modify` replaces all of the metadata, yet refuses to be given `hnsw:space`
        # unchanged, so it would drop that key from a user's collection.
        self._on_client("_modify", id=self.collection.id, new_metadata={**before, **changes})
        return before

    def sibling(self, name: str, space: str) -> Any:
        """Another collection in the same database, which is made if need be."""
        settings = {"name": name, "configuration": {"hnsw": {"space": space}}}
        found = self._on_client("get_or_create_collection", **settings)
        return type(self.collection)(self.collection._client, found, embedding_function=None)

    def _on_client(self, method: str, **arguments: Any) -> Any:
        collection = self.collection
        place = {"tenant": collection.tenant, "database": collection.database}
        return self.call(getattr(collection._client, method), **arguments, **place)


def manifest_in(notes: Mapping[str, Any]) -> Manifest | None:
    return Manifest.from_json(notes[MANIFEST]) if MANIFEST in notes else None


def documents_in(reply: Mapping[str, Any]) -> list[Document | None]:
    columns = zip(reply["ids"], reply["documents"], reply["metadatas"], strict=True)
    return [None if text is None else rows.from_row(id_, text, row) for id_, text, row in columns]


class LiveCollection:
    """A store's collection, which stays valid when the store reopens or rebuilds it."""

    def __init__(self, store: Any) -> None:
        self._store, self._type = store, type(store.collection)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._type

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store.collection, name)

    def __repr__(self) -> str:
        return repr(self._store.collection)
