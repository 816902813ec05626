"""Searches another library's Chroma collection for ids and distances, and reads rows on demand.

Chroma takes several times as long to return 150 rows as to find them, and a search uses about ten.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid_retriever.search.ensemble.results import Hits, ScoredHits
from hybrid_retriever.support.object_cache import cached_for
from hybrid_retriever.types.documents import Document

_MAX_REMEMBERED = 200_000

type RowReader = Callable[[str, str | None, Any], Any]
"""Makes a framework's object from a row's id, text and metadata, or None to leave the row out."""


def search_chroma(
    collection: Any,
    vector: Sequence[float],
    depth: int,
    to_original: RowReader,
    to_document: Callable[[Any], Document],
    **filters: Any,
) -> ScoredHits:
    """Return the nearest rows, scored by distance. `filters` are `where` and `where_document`."""
    query = np.array([vector], np.float32)
    found = collection.query(query, n_results=depth, include=["distances"], **filters)
    hits = _ChromaHits(collection, found["ids"][0], to_original, to_document)
    return ScoredHits(hits, found["distances"][0])


class _ChromaHits(Hits):
    def __init__(
        self,
        collection: Any,
        ids: Sequence[str],
        to_original: RowReader,
        to_document: Callable[[Any], Document],
    ) -> None:
        # Hashes from earlier searches spare most reads when the children share no ids.
        hashes: dict[str, int] = cached_for(collection, "text hashes", dict, 1)
        originals: dict[str, Any] = {}

        def read(ids: list[str]) -> Mapping[str, Document]:
            rows, documents = collection.get(ids), {}
            if len(hashes) > _MAX_REMEMBERED:
                hashes.clear()
            for id_, *row in zip(rows["ids"], rows["documents"], rows["metadatas"], strict=True):
                if (original := to_original(id_, *row)) is not None:
                    originals[id_], documents[id_] = original, to_document(original)
                    hashes[id_] = hash(documents[id_].text)
            return documents

        super().__init__(dict(zip(ids, ids, strict=True)), read, originals.__getitem__)
        self._hashes = hashes

    def text_hashes(self) -> dict[str, int]:
        """Use remembered hashes for unread rows. The pool checks those of the hits it returns."""
        remembered = {id_: self._hashes.get(id_) for id_ in self.ids}
        self.documents([id_ for id_, own in remembered.items() if own is None])
        hashes = remembered | {id_: hash(document.text) for id_, document in self.loaded.items()}
        return {id_: own for id_, own in hashes.items() if own is not None}
