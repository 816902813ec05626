"""Copies documents with their vectors, to another index or to new ids."""

from collections.abc import Iterator, Mapping
from itertools import batched

from hybrid_retriever.dense.calibration import sample_of
from hybrid_retriever.filters import Filter
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.indexing.writer import as_stored, embed_again
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.logged import LoggedStore
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.types.documents import Document, Row


def back_up(source: Store, target: Store) -> int | None:
    """Make the target an exact copy, and return its size. Return None if it is another index."""
    if not isinstance(target, LoggedStore):
        return None
    source.count()  # This takes in another process's changes to the manifest.
    return target.back_up(source.name, source.manifest, _pages(source))


def copy(
    source: Store,
    made_by: IndexModel,
    target: Store,
    model: IndexModel,
    reembed: bool,
    batch_size: int | None,
) -> int:
    """Add the source's documents to the target, and return how many they are."""
    if not reembed:
        model.inherit(made_by)
    empty = not target.read(None, lambda view: view.size)
    target.update_manifest(lambda manifest: manifest.inheriting(source.manifest, empty))
    if reembed:
        model.choose([d.text for d in source.read(None, lambda view: sample_of(view, 200))])
    count = 0
    for rows in _pages(source):
        if reembed:
            embed_again(target, model, rows, batch_size)
        else:
            model.admit(rows, embedded_here=False)
            target.put(rows, None)
        count += len(rows)
    return count


def _pages(store: Store) -> Iterator[list[Row]]:
    """Yield all rows in the store's own order. Others may write meanwhile."""
    for ids in batched(store.read(None, lambda view: view.ids()), BATCH):
        if rows := {row.document.id: row for row in store.rows(ids)}:
            yield [rows[id_] for id_ in ids if id_ in rows]


def copy_vectors(store: Store, successors: Mapping[str, Document], within: Filter | None) -> None:
    """Store each document with the vectors of the stored one whose id is its key.

    The two must have the same text. This gives a document a new id without embedding it again.
    """
    ready = dict(zip(successors, as_stored(list(successors.values())), strict=True))
    for ids in batched(list(ready), BATCH):
        store.put(
            [row._replace(document=ready[row.document.id]) for row in store.rows(ids)], within
        )
