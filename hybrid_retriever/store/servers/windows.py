"""Long documents' windows on a Chroma server, in a second collection beside the index's own.

Each row has its document's metadata, so that filters reach it, and no text.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hybrid_retriever.dense.vectors import blended
from hybrid_retriever.filters.chroma import OVERFLOWS
from hybrid_retriever.store import rows as layout
from hybrid_retriever.store.servers.cluster import key_of
from hybrid_retriever.store.servers.deadlines import TimedRows
from hybrid_retriever.support.arrays import Array, batches, hash_text
from hybrid_retriever.text.windows import LONG
from hybrid_retriever.types.documents import Document, Row

_PARENT, _PLACE = layout.RESERVED + "parent", layout.RESERVED + "window"
# Several of the nearest windows are usually one document's.
_WINDOWS_PER_DOCUMENT = 4
_PAGE = 500


class ServerWindows:
    def __init__(self, documents: TimedRows) -> None:
        self._documents = documents

    @cached_property
    def rows(self) -> TimedRows:
        """Blended vectors are not of length one, so the space is that of inner products."""
        return self._documents.beside(f"hybrid-windows-{self._documents.collection.id}", space="ip")

    def _ids_of(self, parents: Sequence[str]) -> list[str]:
        size = self.rows.quotas.predicates if self.rows.quotas else _PAGE
        wheres = ({_PARENT: {"$in": list(batch)}} for batch in batches(parents, size))
        return [id_ for where in wheres for id_ in self.rows.ids(where)]

    def delete(self, ids: Sequence[str]) -> None:
        self.rows.delete(self._ids_of(ids))

    def add(self, written: Sequence[Row], times: bool) -> None:
        ids, vectors, metadatas, quotas = [], [], [], self.rows.quotas
        for row in (row for row in written if row.windows):
            document, stamp = row.document, hash_text(row.document.text)
            shared = layout.bounded(layout.to_row(document, times))
            shared = {
                k: v for k, v in shared.items() if k not in (layout.NODE_CONTENT, layout.EXACT)
            }
            if quotas and quotas.excess(shared | {_PARENT: document.id, _PLACE: ""}):
                shared = {OVERFLOWS: True}
            for span, vector in zip(row.windows, blended(row.vectors), strict=True):
                ids.append(f"{key_of(document.id)} {span[0]}")
                vectors.append(vector)
                metadatas.append(
                    shared | {_PARENT: document.id, _PLACE: json.dumps([*span, stamp])}
                )
        self.rows.write(
            self.rows.collection.upsert, ids=ids, embeddings=vectors, metadatas=metadatas
        )

    def nearest(self, query: Array, pushed: Any, depth: int) -> dict[str, tuple[float, int]]:
        """For each document, its best window's score, and the hash of the text that it is from."""
        size = min(_WINDOWS_PER_DOCUMENT * depth, self.rows.deepest)
        reply = self.rows.call(
            self.rows.collection.query,
            query_embeddings=[query],
            n_results=size,
            where=pushed,
            include=["distances", "metadatas"],
        )
        best: dict[str, tuple[float, int]] = {}
        for distance, row in zip(reply["distances"][0], reply["metadatas"][0], strict=True):
            if row:
                best.setdefault(row[_PARENT], (1 - distance, json.loads(row[_PLACE])[2]))
        return best

    def of(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        """The spans and blended vectors of those that have windows of their present text."""
        found = defaultdict(list)
        stamps = {i: hash_text(d.text) for i, d in documents.items() if len(d.text) > LONG}
        for reply in self.rows.replies(self._ids_of(list(stamps)), ["metadatas", "embeddings"]):
            for row, vector in zip(reply["metadatas"], reply["embeddings"], strict=True):
                *span, stamp = json.loads(row[_PLACE])
                if stamp == stamps[row[_PARENT]]:
                    found[row[_PARENT]].append((span, vector))
        ordered = {id_: sorted(pairs, key=lambda pair: pair[0]) for id_, pairs in found.items()}
        return {
            id_: (
                np.array([span for span, _ in pairs]),
                np.array([v for _, v in pairs], np.float32),
            )
            for id_, pairs in ordered.items()
        }

    def restored(self, stored: Sequence[Row]) -> list[Row]:
        """The rows with their windows as the model made them."""
        found = self.of({row.document.id: row.document for row in stored})

        def whole(row: Row) -> Row:
            spans, vectors = found[row.document.id]
            # The blended vectors' mean is the windows' own, so the blend can be undone.
            windows = 2 * vectors - vectors.mean(axis=0)
            return Row(
                row.document,
                np.vstack([row.vectors, windows]),
                row.embedded,
                tuple(map(tuple, spans.tolist())),
            )

        return [whole(row) if row.document.id in found else row for row in stored]
