"""What can be searched: the interface that an index, a list of documents and an ensemble share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion.features import Sources
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.legs import HISTORY, Variant
from hybrid_retriever.types.results import Ranking


class LegResults(NamedTuple):
    """The legs' rankings for one query, and the settings under which they are to be fused."""

    rankings: list[Ranking]
    weights: list[float]
    request: Request
    subjectless: bool = False
    """Whether the query is a follow-up or about the whole corpus, and so cannot be refused."""
    notes: tuple[str, ...] = ()
    vector: Array | None = None
    """The query's embedding, if it has one."""
    missing: tuple[str, ...] = ()
    """The query's subjects that no document holds."""


class Documents(Protocol):
    """The documents inside one filter."""

    @property
    def indexer(self) -> Indexer: ...
    def ids(self, sample: int | None = None) -> list[str]: ...
    def fetch(self, ids: Sequence[str]) -> Mapping[str, Document]: ...
    def unit_vectors(self, ids: Sequence[str]) -> Mapping[str, Array]: ...
    def windows(self, documents: Mapping[str, Document]) -> Mapping[str, tuple[Array, Array]]: ...
    def sources(self, ids: Sequence[str]) -> Sources | None: ...
    def titled(self, names: Sequence[str]) -> Mapping[str, Sequence[str]]:
        """For each name that is the title of a few documents, their ids."""


class Source(Protocol):
    """All that differs between the things that can be searched."""

    def legs(self, request: Request) -> Sequence[str]:
        """The names of the legs that this request runs."""

    def prepare(self, queries: list[list[Variant]], request: Request) -> list[list[Variant]]:
        """The variants with their vectors. A slow model is called here, before any lock."""

    def read[T](self, where: Filter | None, work: Callable[[Any], T]) -> T:
        """Calls `work` with the `Documents` inside the filter."""

    def retrieve(
        self, documents: Any, variants: Sequence[Variant], request: Request, /
    ) -> LegResults:
        """Runs every leg on every variant of one query."""


def for_variant(ranking: Ranking, query: str, variant: Variant) -> Ranking:
    """The ranking under a name of its own, if it answers a rewrite of the query."""
    if variant.text == query:
        return ranking
    if variant.is_history:
        return replace(ranking, name=f"{ranking.name} with history", variant=HISTORY)
    name = f'{ranking.name} for "{variant.text}"'
    if not variant.vetted:
        own = {identifier.term for identifier in identifiers.asked(query)}
        if any(i.kind == "code" and i.term not in own for i in identifiers.asked(variant.text)):
            return Ranking(name, reason="it names a code that the query does not", variant=name)
    return replace(ranking, name=name, variant=variant.text)


def missing_from(rankings: Sequence[Ranking]) -> tuple[str, ...]:
    """The subjects that an index's own keyword leg found in no document."""
    return next((r.lexical.missing for r in rankings if r.lexical and not r.variant), ())
