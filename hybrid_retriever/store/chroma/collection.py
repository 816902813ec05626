"""A Chroma collection, read and written as rows of ours."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, count, takewhile
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.chroma import Clause, for_our_rows
from hybrid_retriever.models.embedders import is_chromas_default
from hybrid_retriever.store import rows
from hybrid_retriever.store.chroma.requests import ChromaRequests
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.types.documents import Document, Row

MANIFEST = rows.RESERVED + "manifest"


class ChromaRows(ChromaRequests):
    """Reads and writes documents in a collection, and our keys in its metadata.

    Wherever it appears, `times` says that the rows also carry their dates as numbers.
    """

    def embedder(self) -> Any:
        """Return the collection's embedding function, or None if it is Chroma's default."""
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

    def pushed(self, where: Filter | None, times: bool) -> Clause | None:
        """Translate as much of the filter as this server takes."""
        if (quotas := self.quotas) is None:
            return for_our_rows(where, times)
        return for_our_rows(where, times, quotas.predicates, quotas.metadata_key_bytes)

    def get(self, ids: Iterable[str]) -> dict[str, Document]:
        """Read the documents that have these ids, without their vectors."""
        replies = self.replies(list(ids), ["documents", "metadatas"])
        return {d.id: d for reply in replies for d in documents_in(reply) if d}

    def page(self, ids: Sequence[str]) -> list[Row]:
        """Read documents with their vectors. Rows without text are left out."""
        found = []
        for reply in self.replies(ids, ["documents", "metadatas", "embeddings"]):
            vectors = np.asarray(reply["embeddings"], np.float32)
            columns = zip(documents_in(reply), vectors, reply["metadatas"], strict=True)
            found += [Row(d, v[None], (m or {}).get(rows.EMBEDDED)) for d, v, m in columns if d]
        return found

    def check(self, written: Iterable[Row], times: bool) -> None:
        """Refuse rows that are over the server's quotas."""
        for row in written if self.quotas else ():
            self._metadata(row, times)

    def _metadata(self, row: Row, times: bool) -> dict[str, Any]:
        embedded = {} if row.embedded is None else {rows.EMBEDDED: row.embedded}
        metadata = rows.bounded(rows.to_row(row.document, times)) | embedded
        if self.quotas:
            self.quotas.check(row.document, metadata := self.quotas.fitted(metadata))
        return metadata

    def upsert(self, written: Sequence[Row], times: bool, alone: bool = False) -> None:
        """Add or replace rows. `alone` says that no other client can add the same ids meanwhile."""
        metadatas = {row.document.id: self._metadata(row, times) for row in written}
        later, are_new = {}, alone
        # Chroma merges new metadata into the old, so each old key has to be removed with None.
        for old in self.replies(list(metadatas), ["metadatas"]):
            for id_, keys in zip(old["ids"], old["metadatas"], strict=True):
                are_new = False
                gone = dict.fromkeys((keys or {}).keys() - metadatas[id_].keys())
                if self.quotas and len(gone) + len(metadatas[id_]) > self.quotas.metadata_keys:
                    later[id_] = gone
                else:
                    metadatas[id_] |= gone
        self.write(
            self.collection.add if are_new else self.collection.upsert,  # `add` is faster.
            ids=list(metadatas),
            embeddings=[row.vectors[0] for row in written],
            documents=[row.document.text for row in written],
            metadatas=[metadata or None for metadata in metadatas.values()],
        )
        self.write(self.collection.update, ids=list(later), metadatas=list(later.values()))

    def delete(self, ids: Sequence[str]) -> None:
        """Delete the rows that have these ids."""
        self.write(self.collection.delete, ids=ids)

    # A handle has no public way to read its collection's current metadata, to change one key of it,
    # or to reach another collection. Only attached collections and servers need that,
    # as they come without their client.

    def read_metadata(self) -> dict[str, Any]:
        """Read the collection's current metadata. The handle's own copy may be out of date."""
        return dict(self._on_client("get_collection", name=self.collection.name).metadata or {})

    def set_metadata(self, key: str, text: str) -> dict[str, Any]:
        """Set a key in the collection's metadata, and return all of the earlier metadata.

        An ASCII text that is too long for one value goes on under `key:1`, `key:2` and so on.
        """
        before = self.read_metadata()
        kept = {name: value for name, value in before.items() if not name.startswith(f"{key}:")}
        parts = (
            map("".join, batched(text, self.quotas.collection_value_bytes))
            if self.quotas
            else [text]
        )
        kept.update((f"{key}:{at}" if at else key, part) for at, part in enumerate(parts))
        # `Collection.modify` replaces all of the metadata, yet refuses to be given `hnsw:space`
        # unchanged, so it would drop that key from a user's collection.
        self._on_client("_modify", id=self.collection.id, new_metadata=kept)
        return before

    def sibling(self, name: str, space: str) -> Any:
        """Return another collection in the same database, and create it if need be."""
        settings = {"name": name, "configuration": {"hnsw": {"space": space}}}
        found = self._on_client("get_or_create_collection", **settings)
        return type(self.collection)(self.collection._client, found, embedding_function=None)

    def _on_client(self, method: str, **arguments: Any) -> Any:
        collection = self.collection
        place = {"tenant": collection.tenant, "database": collection.database}
        return self.call(getattr(collection._client, method), **arguments, **place)


def manifest_in(metadata: Mapping[str, Any]) -> Manifest | None:
    """Read the manifest from a collection's metadata, where it may be split over several keys."""
    if MANIFEST not in metadata:
        return None
    rest = takewhile(bool, (metadata.get(f"{MANIFEST}:{at}", "") for at in count(1)))
    return Manifest.from_json("".join([metadata[MANIFEST], *rest]))


def documents_in(reply: Mapping[str, Any]) -> list[Document | None]:
    """Return the documents in one of Chroma's replies, with None for a row that has no text."""
    columns = zip(reply["ids"], reply["documents"], reply["metadatas"], strict=True)
    return [None if text is None else rows.from_row(id_, text, row) for id_, text, row in columns]


class LiveCollection:
    """A proxy for a store's collection, which stays valid when the store reopens or rebuilds it."""

    def __init__(self, store: Any) -> None:
        self._store, self._type = store, type(store.collection)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._type

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store.collection, name)

    def __repr__(self) -> str:
        return repr(self._store.collection)
