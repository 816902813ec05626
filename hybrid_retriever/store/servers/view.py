"""The documents inside one filter, on the servers."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched, islice

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.tree import HasId, conjuncts
from hybrid_retriever.fusion.features import Sources, sources_of
from hybrid_retriever.lexical.term_index import titled
from hybrid_retriever.store import rows
from hybrid_retriever.store.chroma.collection import ChromaRows
from hybrid_retriever.store.servers import neighbours
from hybrid_retriever.store.servers.cluster import Cluster, key_of
from hybrid_retriever.store.servers.globs import GlobResolver
from hybrid_retriever.store.servers.terms import (
    DEEPEST,
    SMALL_SCOPE,
    OpenSearchTerms,
    Statistics,
    ids_in,
    sampling,
)
from hybrid_retriever.store.servers.windows import ServerWindows
from hybrid_retriever.support.arrays import BATCH, Array, hash_text, unit
from hybrid_retriever.support.background import start
from hybrid_retriever.text.fields import Indexer, source_term
from hybrid_retriever.text.windows import LONG
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import ServerError
from hybrid_retriever.types.results import Ranking

# A search's hits are mostly among this many of each leg's best, so those are fetched together.
_LEADERS = 10


@dataclass
class ServerView:
    """The `View` of a `ServerStore`. It reads each document and vector from Chroma only once."""

    chroma: ChromaRows
    stored_windows: ServerWindows | None
    cluster: Cluster
    globs: GlobResolver
    measure: Callable[[Filter | None], Statistics]
    indexer: Indexer
    where: Filter | None
    times: bool
    """Whether the rows carry their dates as numbers too."""
    tolerated: tuple[type[Exception], ...]
    """The errors that cost a search one leg instead of failing it."""
    whole_size: int

    def __post_init__(self) -> None:
        self._documents: dict[str, Document | None] = {}
        self._units: dict[str, Array | None] = {}
        self._leaders: list[str] = []

    @cached_property
    def _for_opensearch(self) -> Filter | None:
        return self.where and self.globs.resolved(self.where, lambda ids: replace(self).fetch(ids))

    @cached_property
    def _measured(self) -> OpenSearchTerms | ServerError:
        try:
            statistics = self.measure(where := self._for_opensearch)
            return OpenSearchTerms(self.cluster, where, statistics, self._passing, self._orders)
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
        measured = self._measured
        return isinstance(measured, ServerError) or measured.statistics.average_length > 0

    @property
    def version(self) -> int:
        """A number that changes after about a tenth as many writes as there are documents.

        Each change makes the dense leg read a new sample, which is slow on a server.
        """
        if isinstance(self._measured, ServerError):
            return 0
        return self._measured.statistics.writes >> max(self.size.bit_length() - 4, 0)

    @property
    def has_windows(self) -> bool:
        return self.stored_windows is not None

    def run(self, legs: Mapping[str, Callable[[], Ranking]], embedding: bool) -> list[Ranking]:
        futures = {name: start(leg) for name, leg in legs.items()}
        failed = {
            n: e for n, f in futures.items() if isinstance(e := f.exception(), self.tolerated)
        }
        rankings = [
            Ranking(name, reason=str(failed[name]))
            if name in failed and len(failed) < len(futures)
            else future.result()
            for name, future in futures.items()
        ]
        self._leaders = [id_ for ranking in rankings for id_ in ranking.ids[:_LEADERS]]
        # A phrase is checked against the text of each document that has its words.
        phrases = (m for r in rankings for m in r.mentions if m.identifier.kind == "phrase")
        self._leaders += [id_ for phrase in phrases for id_ in sorted(phrase.holders)]
        return rankings

    def nearest(self, query: Array, depth: int) -> tuple[list[str], Array]:
        if self.stored_windows is None:
            return self._nearest_wholes(query, depth)
        pushed = self.chroma.pushed(self.where, self.times)
        asked = start(partial(self.stored_windows.nearest, query, pushed, depth))
        found, windows = self._nearest_wholes(query, depth), asked.result()
        if self.where is None:  # No filter will drop any, so the rest need not be read.
            windows = dict(islice(windows.items(), depth))
        scores = dict(zip(found[0], found[1].tolist(), strict=True))
        least = min((score for score, _ in windows.values()), default=1.0)
        for id_, document in self._from_chroma([*scores, *windows]).items():
            score, stamp = windows.get(id_, (least, None))
            if stamp == hash_text(document.text) and document.passes(self.where):
                scores[id_] = score
            elif id_ in scores and len(document.text) > LONG and len(windows) >= depth:
                scores[id_] = min(scores[id_], least)  # None of its windows came this near.
        return neighbours.ordered(list(scores), np.array(list(scores.values())), depth)

    def _nearest_wholes(self, query: Array, depth: int) -> tuple[list[str], Array]:
        measured = isinstance(self._measured, OpenSearchTerms)
        if self.where is not None and measured and self.size <= SMALL_SCOPE:
            units = self.unit_vectors(self.terms.statistics.sample)
            return neighbours.among(list(units), np.array(list(units.values())), query, depth)

        def scope() -> list[str]:
            with suppress(*self.tolerated):
                return self._sampled(DEEPEST) if measured and self.size <= DEEPEST else []
            return []

        return neighbours.by_query(self.chroma, query, self.where, self.times, depth, scope)

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        with suppress(*self.tolerated):
            return self.stored_windows.of(documents) if self.stored_windows else {}
        return {}

    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]:
        if new := [id_ for id_ in ids if id_ not in self._units]:
            stored = self.chroma.page(new)
            self._documents |= dict.fromkeys(new) | {r.document.id: r.document for r in stored}
            self._units |= dict.fromkeys(new) | {
                r.document.id: unit(r.vectors)[0] for r in stored if r.document.passes(self.where)
            }
        return {id_: vector for id_ in ids if (vector := self._units[id_]) is not None}

    def sources(self, ids: Sequence[str]) -> Sources | None:
        found = self.fetch(ids)
        keys = [(id_ in found and source_term(found[id_])) or "" for id_ in ids]
        with suppress(*self.tolerated):
            return sources_of(keys, self.size, self.terms.doc_freqs)
        return None

    def titled(self, names: Sequence[str]) -> dict[str, list[str]]:
        with suppress(*self.tolerated):
            return titled(self.terms, names)
        return {}

    def _orders(self, ids: Sequence[str]) -> list[list[str]]:
        """Read the candidates' words. Their documents are needed next, so they come meanwhile."""
        asked = start(partial(self.cluster.word_orders, ids))
        self.fetch(ids)
        with suppress(*self.tolerated):
            return asked.result()
        return [[] for _ in ids]

    def sample(self, size: int) -> Array:
        return np.array(list(self.unit_vectors(self.ids(size)).values()))

    def fetch(self, ids: Sequence[str]) -> dict[str, Document]:
        with suppress(*self.tolerated):
            return self._from_chroma(ids)
        copies = self.cluster.copies(list(map(key_of, ids)))
        return {d.id: d for d in (rows.from_row(*json.loads(copy)) for copy in copies)}

    def _from_chroma(self, ids: Sequence[str]) -> dict[str, Document]:
        """Read documents from Chroma. The likely hits come along, which saves a later request."""
        if new := [id_ for id_ in ids if id_ not in self._documents]:
            new += [id_ for id_ in self._leaders if id_ not in self._documents]
            self._documents |= dict.fromkeys(new) | self.chroma.get(new)
        return {id_: document for id_ in ids if (document := self._documents[id_])}

    def _passing(self, ids: list[str], where: Filter | None) -> list[str]:
        """Keep the ids that pass the filter. Each page has its own view, so memory stays flat."""
        pages = (replace(self).fetch(batch).values() for batch in batched(ids, BATCH))
        return [document.id for page in pages for document in page if document.passes(where)]

    def ids(self, sample: int | None = None) -> list[str]:
        where = self.where
        if sample is not None:
            with suppress(*self.tolerated):
                return self._sampled(sample)
            return self.chroma.ids(self.chroma.pushed(where, self.times), sample)
        if where is None:
            return self.chroma.ids()
        named = next((part.ids for part in conjuncts(where) if isinstance(part, HasId)), None)
        if named is None:
            return self._passing(self.chroma.ids(self.chroma.pushed(where, self.times)), where)
        return self._passing(sorted(named), where)

    def _sampled(self, size: int) -> list[str]:
        return ids_in(self.cluster.search(sampling(self._for_opensearch, size)))
