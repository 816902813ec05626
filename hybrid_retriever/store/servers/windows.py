"""Long documents' windows on a Chroma server, in a second collection beside the index's own.

Each row has its document's metadata, so that filters reach it, and no text.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np

from hybrid_retriever.dense.vectors import blended
from hybrid_retriever.filters.chroma import OVERFLOWS
from hybrid_retriever.store import rows as layout
from hybrid_retriever.store.chroma.quotas import size_of
from hybrid_retriever.store.servers.cluster import key_of
from hybrid_retriever.store.servers.timeouts import TimedRows
from hybrid_retriever.support.arrays import Array, hash_text
from hybrid_retriever.text.windows import LONG, Span, windows_of
from hybrid_retriever.types.documents import Document, Row

_PARENT, _PLACE = layout.RESERVED + "parent", layout.RESERVED + "window"
# Several of the nearest windows are usually one document's.
_WINDOWS_PER_DOCUMENT = 4
_PAGE = 500
# A longer parent id is hashed, so that a window's id stays within Chroma Cloud's 128 bytes.
_LONGEST_NAMED = 100


def _id_of(parent: str, stamp: int, span: Span) -> str:
    """Return a window's id. It names the parent, as returning metadata triples a query's time."""
    name = f"={parent}" if size_of(parent) <= _LONGEST_NAMED else f"#{key_of(parent)}"
    return f"{stamp:016x} {span[0]} {name}"


class ServerWindows:
    """Writes, reads and searches the windows of the documents in one collection."""

    def __init__(self, documents: TimedRows) -> None:
        self._documents = documents

    @cached_property
    def rows(self) -> TimedRows:
        """The windows' collection. It uses inner products, as blended vectors are not unit ones."""
        return self._documents.beside(f"hybrid-windows-{self._documents.collection.id}", space="ip")

    def _ids_of(self, parents: Sequence[str]) -> list[str]:
        size = self.rows.quotas.predicates if self.rows.quotas else _PAGE
        wheres = ({_PARENT: {"$in": list(batch)}} for batch in batched(parents, size))
        return [id_ for where in wheres for id_ in self.rows.ids(where)]

    def delete(self, ids: Sequence[str]) -> None:
        """Delete the windows of the documents that have these ids."""
        self.rows.delete(self._ids_of(ids))

    def add(self, written: Sequence[Row], times: bool) -> None:
        """Store the rows' windows."""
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
                ids.append(_id_of(document.id, stamp, span))
                vectors.append(vector)
                metadatas.append(
                    shared | {_PARENT: document.id, _PLACE: json.dumps([*span, stamp])}
                )
        self.rows.write(
            self.rows.collection.upsert, ids=ids, embeddings=vectors, metadatas=metadatas
        )

    def nearest(self, query: Array, pushed: Any, depth: int) -> dict[str, tuple[float, int]]:
        """Return the nearest documents, each with its best window's score and its text's hash."""
        size = min(_WINDOWS_PER_DOCUMENT * depth, self.rows.most_results)
        reply = self.rows.call(
            self.rows.collection.query,
            query_embeddings=[query],
            n_results=size,
            where=pushed,
            include=["distances"],
        )
        firsts: dict[str, tuple[str, float, int]] = {}
        for id_, distance in zip(reply["ids"][0], reply["distances"][0], strict=True):
            stamp, _, name = id_.split(" ", 2)
            firsts.setdefault(name, (id_, 1 - distance, int(stamp, 16)))
        parents = {first[0]: name[1:] for name, first in firsts.items() if name[0] == "="}
        unnamed = [id_ for id_, *_ in firsts.values() if id_ not in parents]
        for rows in self.rows.replies(unnamed, ["metadatas"]):
            parents.update(zip(rows["ids"], (r[_PARENT] for r in rows["metadatas"]), strict=True))
        return {parents[i]: (score, stamp) for i, score, stamp in firsts.values() if i in parents}

    def of(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        """Return the spans and blended vectors of documents that have up-to-date windows.

        The windows' ids follow from the text. If another release cut it differently, we list them.
        """
        stamps = {i: hash_text(d.text) for i, d in documents.items() if len(d.text) > LONG}
        cuts = {id_: windows_of(documents[id_].text) for id_ in stamps}
        found = self._read([_id_of(i, stamps[i], span) for i in cuts for span in cuts[i]], stamps)
        if otherwise := [id_ for id_ in found if list(found[id_]) != list(cuts[id_])]:
            found |= self._read(self._ids_of(otherwise), stamps)
        return {
            id_: (np.array(list(windows)), np.array(list(windows.values()), np.float32))
            for id_, windows in found.items()
        }

    def _read(self, ids: Sequence[str], stamps: Mapping[str, int]) -> dict[str, dict[Span, Array]]:
        """Read each document's window vectors, in the order of their spans."""
        found: defaultdict[str, dict[Span, Array]] = defaultdict(dict)
        for reply in self.rows.replies(ids, ["metadatas", "embeddings"]):
            for row, vector in zip(reply["metadatas"], reply["embeddings"], strict=True):
                start, end, stamp = json.loads(row[_PLACE])
                if stamp == stamps[row[_PARENT]]:
                    found[row[_PARENT]][start, end] = vector
        return {id_: dict(sorted(windows.items())) for id_, windows in found.items()}

    def restored(self, stored: Sequence[Row]) -> list[Row]:
        """Return the rows with their windows as the model made them."""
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
