"""The hits of an ensemble's child, whose documents are read only when they are needed.

A store takes several times as long to return 150 rows as to find them, and a search uses about ten.
A hit is named by a *ref*, which has a meaning only among its own child's hits.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from copy import copy
from itertools import compress
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.support.object_cache import cached_for
from hybrid_retriever.types.documents import Document

_MAX_REMEMBERED, _MAX_FILTERS = 200_000, 256

type Read = Callable[[list[str]], Mapping[str, Any]]
"""Returns the framework's objects for some refs, less any that have been deleted since."""
type Convert = Callable[[Any], Document]
"""Makes our document from a framework's object."""


def kept_for[T](store: object, key: Hashable, make: Callable[[], T]) -> T:
    """Return what is known of a store under a key. It is kept for as long as the store lives."""
    return cached_for(store, key, make, _MAX_FILTERS)


class Hits:
    """A child's hits, best first.

    ids: maps each hit's ref to its document's own id, or to "" if it has none.
    scores: one for each hit, or None where it is unknown.
    convert: None if `read` returns our own documents.
    store: what `read` reads from, if that is slow. The hashes of its texts are then remembered.
    """

    def __init__(
        self,
        ids: Mapping[str, str],
        scores: Sequence[float | None],
        read: Read,
        convert: Convert | None = None,
        store: object = None,
    ) -> None:
        self.ids, self.scores, self._read, self._convert = ids, scores, read, convert
        self._hashes: dict[str, int] = {} if store is None else kept_for(store, "hashes", dict)
        self.loaded: dict[str, Document] = {}
        """The documents that have been read so far, by ref."""
        self.originals: dict[str, Any] = {}
        """The framework's own objects for those. An index of ours has none."""

    @classmethod
    def of(cls, scored: Sequence[tuple[Any, float | None]], convert: Convert) -> Hits:
        """Wrap pairs of a framework's object and its score."""
        originals = {str(at): original for at, (original, _) in enumerate(scored)}
        documents = {ref: convert(original) for ref, original in originals.items()}
        ids = {ref: document.id for ref, document in documents.items()}
        hits = cls(ids, [score for _, score in scored], lambda _: {})
        hits.loaded, hits.originals = documents, originals
        return hits

    @classmethod
    def from_chroma(
        cls,
        collection: Any,
        vector: Sequence[float],
        depth: int,
        to_original: Callable[[str, str | None, Any], Any],
        convert: Convert,
        **filters: Any,
    ) -> Hits:
        """Search a Chroma collection, with its `where` and `where_document`. Scores are distances.

        `to_original` takes a row's id, text and metadata. It may return None to leave the row out.
        """

        def read(ids: list[str]) -> dict[str, Any]:
            rows = collection.get(ids)
            made = map(to_original, rows["ids"], rows["documents"], rows["metadatas"], strict=True)
            return {id_: own for id_, own in zip(rows["ids"], made, strict=True) if own is not None}

        query = np.array([vector], np.float32)
        found = collection.query(query, n_results=depth, include=["distances"], **filters)
        ids = {id_: id_ for id_ in found["ids"][0]}
        return cls(ids, found["distances"][0], read, convert, collection)

    @classmethod
    def from_qdrant(
        cls,
        store: Any,
        vector: Sequence[float],
        depth: int,
        to_original: Callable[[Any], Any],
        convert: Convert,
        **options: Any,
    ) -> Hits:
        """Search a store that has Qdrant's `client` and a `collection_name`.

        `to_original` takes a point. `options` are those of the client's `query_points`.
        """

        def read(ids: list[str]) -> dict[str, Any]:
            found = client.retrieve(name, [points[id_].id for id_ in ids])
            return {str(point.id): to_original(point) for point in found}

        client, name = store.client, store.collection_name
        found = client.query_points(name, vector, limit=depth, with_payload=False, **options)
        points = {str(point.id): point for point in found.points}
        scores = [point.score for point in found.points]
        return cls({id_: id_ for id_ in points}, scores, read, convert, store)

    def documents(self, refs: Collection[str]) -> dict[str, Document]:
        """Return the documents for these refs. Each is read only once."""
        if unread := [ref for ref in refs if ref not in self.loaded]:
            found = self._read(unread)
            if convert := self._convert:
                self.originals.update(found)
                found = {ref: convert(original) for ref, original in found.items()}
            self.loaded.update(found)
        return {ref: self.loaded[ref] for ref in refs if ref in self.loaded}

    def best(self, count: int) -> dict[str, Document]:
        """Return the documents of the first hits."""
        return self.documents(list(self.ids)[:count])

    def passing(self, where: Filter | None) -> Hits:
        """Return the hits that pass a filter."""
        if where is None:
            return self
        found, kept = self.documents(self.ids), copy(self)
        kept.ids = {ref: self.ids[ref] for ref, own in found.items() if own.passes(where)}
        kept.scores = list(compress(self.scores, (ref in kept.ids for ref in self.ids)))
        return kept

    def text_hashes(self) -> dict[str, int]:
        """Return a hash of each hit's text, by ref, to recognise it among another child's hits.

        An unread hit's hash may be from an earlier search. The pool checks those that it returns.
        """
        remembered = {ref: self._hashes.get(ref) for ref in self.ids}
        due = [ref for ref, own in remembered.items() if own is None or ref in self.loaded]
        fresh = {ref: hash(document.text) for ref, document in self.documents(due).items()}
        if len(self._hashes) > _MAX_REMEMBERED:
            self._hashes.clear()
        self._hashes.update(fresh)
        return {ref: own for ref, own in (remembered | fresh).items() if own is not None}
