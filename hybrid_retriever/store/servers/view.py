"""The documents inside one filter, on the servers."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.chroma import for_our_rows
from hybrid_retriever.filters.tree import HasId, conjuncts
from hybrid_retriever.store import rows
from hybrid_retriever.store.chroma import ChromaRows
from hybrid_retriever.store.servers import neighbours
from hybrid_retriever.store.servers.cluster import Cluster, key_of
from hybrid_retriever.store.servers.deadlines import start
from hybrid_retriever.store.servers.terms import DEEPEST, OpenSearchTerms, within
from hybrid_retriever.store.servers.windows import ServerWindows
from hybrid_retriever.support.arrays import Array, batches, hash_text, unit
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.text.windows import LONG
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import ServerError
from hybrid_retriever.types.results import Ranking

# A scope this small is scanned exactly, whatever Chroma can express of its filter.
_SCANNED_SCOPE = 256


@dataclass
class ServerView:
    chroma: ChromaRows
    stored_windows: ServerWindows | None
    cluster: Cluster
    indexer: Indexer
    where: Filter | None
    times: bool
    """Whether the rows carry their dates as numbers too."""
    tolerated: tuple[type[Exception], ...]
    """Errors that cost a search one leg instead of failing it."""
    whole_size: int

    @cached_property
    def _measured(self) -> OpenSearchTerms | ServerError:
        try:
            return OpenSearchTerms(self.cluster, self.where, self._passing)
        except self.tolerated as error:
            return ServerError(str(error))

    @property
    def terms(self) -> OpenSearchTerms:
        if isinstance(self._measured, ServerError):
            raise self._measured
        return self._measured

    @property
    def size(self) -> int:
        return self.whole_size if isinstance(self._measured, ServerError) else self._measured.size

    @property
    def has_words(self) -> bool:
        return isinstance(self._measured, ServerError) or self._measured.average_length > 0

    @property
    def has_windows(self) -> bool:
        return self.stored_windows is not None

    def run(self, legs: Mapping[str, Callable[[], Ranking]]) -> list[Ranking]:
        futures = {name: start(leg) for name, leg in legs.items()}
        failed = {
            n: e for n, f in futures.items() if isinstance(e := f.exception(), self.tolerated)
        }
        return [
            Ranking(name, reason=str(failed[name]))
            if name in failed and len(failed) < len(futures)
            else future.result()
            for name, future in futures.items()
        ]

    def nearest(self, query: Array, depth: int) -> tuple[list[str], Array]:
        measured = isinstance(self._measured, OpenSearchTerms)
        if self.where is not None and measured and self.size <= _SCANNED_SCOPE:
            units = self.units(self.ids(_SCANNED_SCOPE))
            found = neighbours.among(list(units), np.array(list(units.values())), query, depth)
        else:
            found = neighbours.by_query(self.chroma, query, self.where, self.times, depth)
        if self.stored_windows is None:
            return found
        scores = dict(zip(found[0], found[1].tolist(), strict=True))
        windows = self.stored_windows.nearest(query, for_our_rows(self.where, self.times), depth)
        least = min((score for score, _ in windows.values()), default=1.0)
        for id_, document in self.chroma.get([*scores, *windows]).items():
            score, stamp = windows.get(id_, (least, None))
            if stamp == hash_text(document.text) and document.passes(self.where):
                scores[id_] = score
            elif id_ in scores and len(document.text) > LONG and len(windows) >= depth:
                scores[id_] = min(scores[id_], least)  # none of its windows came this near
        return neighbours.ordered(list(scores), np.array(list(scores.values())), depth)

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        with suppress(*self.tolerated):
            return self.stored_windows.of(documents) if self.stored_windows else {}
        return {}

    def units(self, ids: Sequence[str]) -> dict[str, Array]:
        found = (row for row in self.chroma.page(ids) if row.document.passes(self.where))
        return {row.document.id: unit(row.vectors)[0] for row in found}

    def fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        with suppress(*self.tolerated):
            return self.chroma.get(ids)
        copies = self.cluster.kept(list(map(key_of, ids)))
        return {d.id: d for d in (rows.from_row(*json.loads(copy)) for copy in copies)}

    def _passing(self, ids: list[str], where: Filter | None) -> list[str]:
        pages = (self.fetch(batch).values() for batch in batches(ids))
        return [document.id for page in pages for document in page if document.passes(where)]

    def ids(self, sample: int | None = None) -> list[str]:
        where, pushed = self.where, for_our_rows(self.where, self.times)
        if sample is not None:
            with suppress(*self.tolerated):
                return self._sampled(sample)
            return self.chroma.ids(where=pushed, limit=sample)
        if where is None:
            return self.chroma.ids()
        named = next((part.ids for part in conjuncts(where) if isinstance(part, HasId)), None)
        return self._passing(
            self.chroma.ids(where=pushed) if named is None else sorted(named), where
        )

    def _sampled(self, size: int) -> list[str]:
        body = {
            "query": within(self.where),
            "size": min(size, DEEPEST),
            "sort": ["tie"],
            "stored_fields": "_none_",
            "docvalue_fields": ["id"],
        }
        return [hit["fields"]["id"][0] for hit in self.cluster.search(body)["hits"]["hits"]]
