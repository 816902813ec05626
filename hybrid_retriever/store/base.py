"""What searching and writing need of a place that holds documents."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hybrid_retriever.dense.vectors import VectorIndex
from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion.features import Sources
from hybrid_retriever.lexical.query import TermIndex
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import StoreError
from hybrid_retriever.types.results import Ranking


class View(VectorIndex, Protocol):
    """The documents that pass one filter. It is valid while `Store.read` lasts."""

    @property
    def terms(self) -> TermIndex: ...
    @property
    def indexer(self) -> Indexer: ...
    @property
    def has_words(self) -> bool: ...

    def ids(self, sample: int | None = None) -> list[str]:
        """All, or a sample that depends only on the ids."""

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        """The spans and blended vectors of those that have windows."""

    def sources(self, ids: Sequence[str]) -> Sources | None: ...
    def titled(self, names: Sequence[str]) -> Mapping[str, Sequence[str]]: ...

    def run(self, legs: Mapping[str, Callable[[], Ranking]], embedding: bool) -> list[Ranking]:
        """Runs the legs, side by side where that pays. One may be `embedding` the query first."""


class ArrayCache(Protocol):
    """Keeps arrays that are costly to make, though they can be made again."""

    def load(self, name: str, stamp: str) -> Mapping[str, Array] | None: ...
    def save(self, name: str, stamp: str, arrays: Mapping[str, Array]) -> object: ...


class Store(Protocol):
    manifest: Manifest
    keeps_windows: bool
    name: str
    """It tells this index from every other."""

    @property
    def cache(self) -> ArrayCache: ...
    @property
    def collection(self) -> Any: ...
    @property
    def size(self) -> int:
        """How many documents there were at the last read. Unlike `count`, it costs nothing."""

    @property
    def write_count(self) -> int:
        """About how many documents had been written or deleted by the last read."""

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        """Catch up with other writers, and hold off ours while `work` runs."""

    def count(self) -> int:
        """How many documents there are now."""

    def check(self, rows: Iterable[Row], /) -> None:
        """Refuse those that this place is known not to take. They may lack their vectors."""

    def rows(self, ids: Sequence[str]) -> list[Row]:
        """Those that exist, with their vectors as they were given."""

    def put(self, rows: Sequence[Row], within: Filter | None, /) -> None:
        """Add or replace, unless a document that would be replaced lies outside `within`."""

    def remove(self, where: Filter) -> int: ...
    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None: ...
    def refresh(self) -> None: ...
    def compact(self) -> None:
        """Erase what is left of deleted and replaced documents, wherever we can reach it."""

    def close(self) -> None: ...


def check_open(closed: bool) -> None:
    if closed:
        raise StoreError("This index is closed. Open it again.")


def check_erased(left: Sequence[Path]) -> None:
    if left:
        raise StoreError(
            f"Deleted text may remain in {', '.join(map(str, left))}, which another program is "
            "using or we may not change. Close that program, and call compact() again."
        )


def check_within(documents: Iterable[Document], within: Filter | None) -> None:
    for document in documents if within is not None else ():
        if not document.passes(within):
            raise ValueError(
                f"The document {document.id!r}, or the one that it would replace, lies "
                "outside this retriever's filter. Write it through retriever.index."
            )


def changed(rows: Sequence[Row], stored: Sequence[Row]) -> list[Row]:
    """Those that would alter what is stored."""
    before = {row.document.id: row for row in stored}
    return [row for row in rows if not is_same(row, before.get(row.document.id))]


def is_same(row: Row, other: Row | None) -> bool:
    def content(of: Row) -> object:
        return of.document.digest, of.document.node, of.embedded, of.windows

    # Chroma gives vectors back with their last digits changed.
    return (
        other is not None
        and content(row) == content(other)
        and np.allclose(row.vectors, other.vectors, rtol=1e-5, atol=1e-7)
    )
