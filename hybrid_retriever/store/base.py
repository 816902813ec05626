"""The interface of a store, and the checks that all stores share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hybrid_retriever.dense.vectors import VectorIndex
from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion.features import Sources
from hybrid_retriever.lexical.term_index import TermIndex
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import StoreError
from hybrid_retriever.types.results import Ranking


class View(VectorIndex, Protocol):
    """The documents that pass one filter. A view is valid only during its `Store.read`."""

    @property
    def terms(self) -> TermIndex:
        """The documents' postings and term statistics."""

    @property
    def indexer(self) -> Indexer:
        """What made the documents' terms, and has to make the query's."""

    @property
    def has_words(self) -> bool:
        """Whether any of the documents has a searchable word."""

    def ids(self, sample: int | None = None) -> list[str]:
        """Return all ids, or a sample of this size that depends only on the ids."""

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        """Return the spans and blended vectors of the documents that have windows."""

    def sources(self, ids: Sequence[str]) -> Sources | None:
        """Return which of these documents share a source, such as a file."""

    def titled(self, names: Sequence[str]) -> Mapping[str, Sequence[str]]:
        """Return the ids of the documents that have each of these titles."""

    def run(self, legs: Mapping[str, Callable[[], Ranking]], embedding: bool) -> list[Ranking]:
        """Run the legs, in parallel if that pays. With `embedding`, one first embeds the query."""


class ArrayCache(Protocol):
    """Keeps arrays that are costly to make, though they can be made again."""

    def load(self, name: str, stamp: str) -> Mapping[str, Array] | None:
        """Return the arrays of this name, if they were saved with the same stamp."""

    def save(self, name: str, stamp: str, arrays: Mapping[str, Array]) -> object:
        """Keep the arrays if that is possible. The stamp says what they were made by."""


class Store(Protocol):
    """A place that holds documents with their vectors, and searches them."""

    manifest: Manifest
    """The index's settings, as of the last read or write."""
    keeps_windows: bool
    """Whether it can hold several vectors for one document."""
    name: str
    """A name that tells this index from every other."""

    @property
    def cache(self) -> ArrayCache:
        """Where the calibration and the like are kept between runs."""

    @property
    def collection(self) -> Any:
        """The Chroma collection that holds the documents, or a copy of them."""

    @property
    def size(self) -> int:
        """How many documents there were at the last read. Unlike `count`, it costs nothing."""

    @property
    def write_count(self) -> int:
        """About how many documents had been written or deleted by the last read."""

    def read[T](self, where: Filter | None, work: Callable[[View], T]) -> T:
        """Take in other writers' changes, and call `work` with the documents inside the filter."""

    def count(self) -> int:
        """Return how many documents there are now."""

    def check(self, rows: Iterable[Row], /) -> None:
        """Refuse rows that this store is known not to take. They may still lack their vectors."""

    def rows(self, ids: Sequence[str]) -> list[Row]:
        """Return the rows that have these ids, with their vectors as they were given."""

    def put(self, rows: Sequence[Row], within: Filter | None, /) -> None:
        """Add or replace the rows. Refuse them if one would replace a row outside `within`."""

    def remove(self, where: Filter) -> int:
        """Delete the documents that pass the filter, and return how many."""

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> None:
        """Replace the manifest with what `change` makes of the current one."""

    def refresh(self) -> None:
        """Take in what other tools have changed in the Chroma collection."""

    def compact(self) -> None:
        """Erase what is left of deleted and replaced documents, wherever we can reach it."""

    def close(self) -> None:
        """Release files and memory. Any later use raises `StoreError`."""


def check_open(closed: bool) -> None:
    """Refuse the use of a closed store."""
    if closed:
        raise StoreError("This index is closed. Open it again.")


def check_erased(left: Sequence[Path]) -> None:
    """Raise an error that names the files that `compact` could not erase, if there are any."""
    if left:
        raise StoreError(
            f"Deleted text may remain in {', '.join(map(str, left))}, which another program is "
            "using or we may not change. Close that program, and call compact() again."
        )


def check_within(documents: Iterable[Document], within: Filter | None) -> None:
    """Refuse a write that touches a document outside the retriever's filter."""
    for document in documents if within is not None else ():
        if not document.passes(within):
            raise ValueError(
                f"The document {document.id!r}, or the one that it would replace, lies "
                "outside this retriever's filter. Write it through retriever.index."
            )


def changed(rows: Sequence[Row], stored: Sequence[Row]) -> list[Row]:
    """Return the rows that differ from the stored ones."""
    before = {row.document.id: row for row in stored}
    return [row for row in rows if not is_same(row, before.get(row.document.id))]


def is_same(row: Row, other: Row | None) -> bool:
    """Whether writing one row over the other would change nothing."""

    def content(of: Row) -> object:
        return of.document.digest, of.document.node, of.embedded, of.windows

    # Chroma gives vectors back with their last digits changed.
    return (
        other is not None
        and content(row) == content(other)
        and np.allclose(row.vectors, other.vectors, rtol=1e-5, atol=1e-7)
    )
