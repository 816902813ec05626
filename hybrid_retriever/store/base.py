"""What searching and writing need of a place that holds documents."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from hybrid_retriever.filters import Filter
from hybrid_retriever.lexical.query import TermIndex
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.store.record import Page, Record
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Ranking

Legs = Mapping[str, Callable[[], Ranking]]


@dataclass(frozen=True)
class Scope:
    """The documents that pass a filter. It is valid while `reading` lasts."""

    where: Filter | None
    key: str
    size: int
    has_words: bool


class Store(ABC):
    manifest: Manifest
    tolerated: tuple[type[Exception], ...] = ()
    """Errors that cost a search one leg instead of failing it."""
    rewrites_unchanged = False
    """Whether adding a document that the record already has may still mend something."""
    behind = False
    """Set when `fetch` finds that the legs lag the record; the next `reading` mends it."""

    @property
    @abstractmethod
    def record(self) -> Record: ...

    @property
    @abstractmethod
    def analyzer(self) -> AnyAnalyzer: ...

    @abstractmethod
    def terms(self, scope: Any) -> TermIndex: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """Catch up with other writers, and hold off ours. The next seven methods need it."""

    @abstractmethod
    def scope(self, where: Filter | None) -> Scope: ...

    @abstractmethod
    def nearest(self, queries: Array, scope: Any, depth: int) -> list[tuple[list[str], Array]]:
        """Ids and cosine similarities, best first, for each unit vector."""

    @abstractmethod
    def fetch(self, ids: Sequence[str]) -> dict[str, Document]: ...

    @abstractmethod
    def find(self, where: Filter | None, limit: int | None = None) -> list[str]: ...

    @abstractmethod
    def sample(self, limit: int) -> list[Document]: ...

    @abstractmethod
    def sample_vectors(self, scope: Any, limit: int) -> Array: ...

    @abstractmethod
    def unit_vectors(self, ids: Sequence[str]) -> dict[str, Array]: ...

    @abstractmethod
    def extent(self) -> tuple[int, int]:
        """How many documents there were at the last look, and how many writes they had seen."""

    @abstractmethod
    def put(self, documents: Sequence[Document], vectors: Array, within: Filter | None) -> None:
        """Refuses to replace a document that lies outside `within`."""

    @abstractmethod
    def remove(self, where: Filter) -> int: ...

    @abstractmethod
    def amend(self, change: Callable[[Manifest], Manifest]) -> None: ...

    @abstractmethod
    def refresh(self) -> None:
        """Compare everything with the record, and mend what differs."""

    @abstractmethod
    def close(self) -> None: ...

    def count(self) -> int:
        with self.reading():
            return self.extent()[0]

    def page(self, ids: Sequence[str]) -> Page:
        """Those of the documents that exist, with their vectors as the record has them."""
        with self.reading():
            return self.record.page(ids=list(ids))

    def run(self, legs: Legs, scope: Scope) -> list[Ranking]:
        return [leg() for leg in legs.values()]

    def load_calibration(self) -> Mapping[str, Array] | None:
        return None

    def save_calibration(self, arrays: Mapping[str, Array]) -> None:  # noqa: B027
        """A store without a place for it leaves the calibration in memory."""


def check_within(documents: Iterable[Document], within: Filter | None) -> None:
    for document in documents if within is not None else ():
        if not document.passes(within):
            raise ValueError(
                f"The document {document.id!r}, or the one that it would replace, lies "
                "outside this retriever's filter. Write it through retriever.index."
            )
