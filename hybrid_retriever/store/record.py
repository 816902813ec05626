"""The Chroma collection: the only record. Everything else can be rebuilt from it."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid_retriever.models.embedders import is_chromas_default
from hybrid_retriever.store import rows
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import ServerError, StoreError

MANIFEST = rows.RESERVED + "manifest"
REVISION = rows.RESERVED + "revision"
# Well under Chroma's largest write (5,461 rows) and its largest read with metadata (32,766).
BATCH = 4096


class Page(NamedTuple):
    documents: list[Document]
    vectors: Array


def batches(items: Sequence[Any], size: int = BATCH) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Record:
    def __init__(self, collection: Any) -> None:
        from chromadb.api.models.Collection import Collection

        if not isinstance(collection, Collection):
            raise TypeError(
                f"Expected a chromadb Collection, not {type(collection).__name__}. Get one from "
                "a synchronous client with client.get_collection(name)."
            )
        self.collection = collection

    def call(self, method: Any, **arguments: Any) -> Any:
        import httpx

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

    @property
    def is_embedded(self) -> bool:
        return type(self.collection._client).__name__ == "RustBindingsAPI"

    def embedder(self) -> Any:
        """The embedding function that the collection was given, unless it is Chroma's default."""
        function = self.collection._embedding_function
        if function is None or is_chromas_default(function):
            stored = self.collection.configuration_json.get("embedding_function") or {}
            named = stored.get("name") not in (None, "default")
            function = self.collection.configuration.get("embedding_function") if named else None
        return function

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

    def page(self, **selection: Any) -> Page:
        """Documents with their vectors. Rows without text are left out."""
        include = ["documents", "metadatas", "embeddings"]
        reply = self.call(self.collection.get, include=include, **selection)
        documents = documents_in(reply)
        vectors = np.asarray(reply["embeddings"], np.float32)
        return Page([d for d in documents if d], vectors[[d is not None for d in documents]])

    def upsert(self, documents: Sequence[Document], vectors: Array, times: bool) -> None:
        ids = [document.id for document in documents]
        old = self.call(self.collection.get, ids=ids, include=["metadatas"])
        # Chroma merges metadata; None removes a key.
        gone = {
            id_: dict.fromkeys(row or ())
            for id_, row in zip(old["ids"], old["metadatas"], strict=True)
        }
        self.call(
            self.collection.upsert,
            ids=ids,
            embeddings=vectors,
            documents=[document.text for document in documents],
            metadatas=[(gone.get(d.id, {}) | rows.to_row(d, times)) or None for d in documents],
        )

    def delete(self, ids: Sequence[str]) -> None:
        self.call(self.collection.delete, ids=list(ids))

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

    def _on_client(self, method: str, **arguments: Any) -> Any:
        collection = self.collection
        place = {"tenant": collection.tenant, "database": collection.database}
        return self.call(getattr(collection._client, method), **arguments, **place)


def new_revision(age: int) -> str:
    return f"{age}:{secrets.token_hex(8)}"


def age_of(revision: str) -> int:
    return int(revision.partition(":")[0])


def manifest_in(notes: Mapping[str, Any]) -> Manifest | None:
    return Manifest.from_json(notes[MANIFEST]) if MANIFEST in notes else None


def documents_in(reply: Mapping[str, Any]) -> list[Document | None]:
    columns = zip(reply["ids"], reply["documents"], reply["metadatas"], strict=True)
    return [None if text is None else rows.from_row(id_, text, row) for id_, text, row in columns]
