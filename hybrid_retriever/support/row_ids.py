"""Maps the rows of arrays to documents' ids, and back."""

from collections.abc import Collection, Sequence
from itertools import compress

from hybrid_retriever.support.arrays import Array


class RowIds:
    """The id of each row, and the row of each living id. `alive` says which rows are living.

    The table of rows takes long to build for a large corpus, and a search asks only about rows that
    it has just named. So the table grows as rows are named, until something needs all of it.
    """

    def __init__(self, ids: list[str], alive: Array) -> None:
        self.by_row, self._rows = ids, dict[str, int]()
        self._untabled: Array | None = alive

    def of(self, rows: Array) -> list[str]:
        """Return the ids of these living rows."""
        ids = list(map(self.by_row.__getitem__, listed := rows.tolist()))
        if self._untabled is not None:
            self._rows.update(zip(ids, listed, strict=True))
        return ids

    def rows(self, ids: Collection[str]) -> list[int]:
        """Return the rows of those ids that are living."""
        try:
            return list(map(self._rows.__getitem__, ids))
        except KeyError:
            return [row for row in map(self.table.get, ids) if row is not None]

    @property
    def table(self) -> dict[str, int]:
        """The row of every living id, in the order of the rows. A write pops dead ids from it."""
        if (alive := self._untabled) is not None:
            numbered = zip(self.by_row, range(len(self.by_row)), strict=True)
            self._rows = dict(compress(numbered, alive.tolist()))
            self._untabled = None
        return self._rows

    def extend(self, ids: Sequence[str]) -> None:
        """Give these ids the next rows."""
        self.table.update((id_, row) for row, id_ in enumerate(ids, len(self.by_row)))
        self.by_row += ids
