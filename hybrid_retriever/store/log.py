"""The record of an index: one SQLite file, in which every change has a sequence number."""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh32

from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.types import values
from hybrid_retriever.types.documents import Document, Node, Row
from hybrid_retriever.types.errors import MismatchError, StoreError

FILE = "log.sqlite3"
# Every release looks for the format in the manifest, which is the fourth of five columns.
STATE = "CREATE TABLE state (name TEXT, head INT, mark TEXT, manifest TEXT, copy_of TEXT)"
COMMITS = """
CREATE TABLE commits (head INTEGER PRIMARY KEY, mark TEXT, size INT, weight INT, discarded INT)
"""
# A deleted document leaves a row without text, so that other readers learn of it.
SCHEMA = f"""
PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL; {STATE}; {COMMITS};
CREATE TABLE documents (
    sequence INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, text TEXT, metadata TEXT, node TEXT,
    embedded TEXT, windows TEXT, vectors BLOB, checksum INT
);
CREATE INDEX deleted ON documents (sequence) WHERE text IS NULL;
"""
_TEXTS = ("id", "text", "metadata", "node", "embedded")
# A row's weight is in proportion to the room that it takes in the folder, and decides when Chroma
# is rebuilt. Chroma stores its texts several times.
WEIGHT = " + ".join(
    ["100 + length(vectors) / 2", *(f"ifnull(length(CAST({c} AS BLOB)), 0)" for c in _TEXTS)]
)
_DOCUMENT = "id, text, metadata, node"
_ROW = f"{_DOCUMENT}, embedded, windows, vectors, checksum"
# Commits are kept for as many changes as there are documents, plus this many. A copy that is
# further behind is cheaper to rebuild.
_EXTRA_HISTORY = 100


class Commit(NamedTuple):
    """The end of a transaction. A copy of the log remembers the `head` and `id` it has reached."""

    head: int
    """The last sequence number."""
    id: str
    """It is random, so copies of a folder differ once they diverge. Its column is named `mark`."""
    size: int
    """The number of documents."""
    weight: int
    """The sum of the documents' `WEIGHT`."""
    discarded: int
    """The weight of all rows that were ever replaced or deleted."""


class State(NamedTuple):
    """The one row that describes the log as it is now."""

    name: str
    """A random name that tells this index from all others."""
    head: int
    commit_id: str
    manifest: str
    copy_of: str
    """The name of the index that this one is a backup of. Any other change clears it."""


def damaged(path: Path | None, cause: object) -> StoreError:
    """Return the error for a log that cannot be read."""
    return StoreError(
        f"The index's log, {path}, is damaged ({cause}), and it is the one file that cannot be "
        "rebuilt. Restore a backup. Without one, save the texts, metadata and vectors from the "
        "folder's Chroma collection, if it is there: HybridIndex.from_chroma(chromadb."
        "PersistentClient(folder).get_collection('hybrid-retriever')).copy_to(new_folder)."
    )


class Log:
    """The documents, the manifest and the recent commits, during one transaction of `Database`."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        self.connection, self.path = connection, path

    def run(self, statement: str, *arguments: Any) -> list[Any]:
        """Run a statement, and return its rows."""
        return self.connection.execute(statement, arguments).fetchall()

    def _only(self, statement: str) -> Any:
        if not (rows := self.connection.execute(statement).fetchall()):
            raise damaged(self.path, "a table is empty")
        return rows[0]

    # Reading

    def image(self) -> bytes:
        """Return the whole log as the bytes of its file."""
        return self.connection.serialize()

    def state(self) -> State:
        """Read the row that describes the log."""
        return State(*self._only("SELECT * FROM state"))

    def manifest(self) -> Manifest:
        """Read the manifest. It raises if the log has a newer format."""
        try:
            return Manifest.from_json(self.state().manifest)
        except MismatchError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(self.path, "in its settings") from error

    def commit_id(self) -> str:
        """Read the last commit's id, which is the quickest way to see if anything has changed."""
        rows = self.connection.execute("SELECT mark FROM state").fetchall()
        return rows[0][0] if rows else ""

    def last_commit(self) -> Commit:
        """Read the last commit."""
        return Commit(*self._only("SELECT * FROM commits ORDER BY head DESC LIMIT 1"))

    def descends_from(self, head: int, commit_id: str) -> bool:
        """Whether `since(head)` brings a copy that was made at this commit up to date."""
        return self.run("SELECT mark FROM commits WHERE head = ?", head) == [(commit_id,)]

    def has_since(self, sequence: int) -> bool:
        """Whether any document was written or deleted after this sequence number."""
        return bool(self.run("SELECT 1 FROM documents WHERE sequence > ? LIMIT 1", sequence))

    def documents(self, ids: Sequence[str]) -> dict[str, Document]:
        """Read the documents that have these ids, without their vectors."""
        try:
            return {entry[0]: _document(*entry) for entry in self._with_ids(_DOCUMENT, ids)}
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(self.path, "in a document's metadata") from error

    def rows(self, ids: Sequence[str]) -> list[Row]:
        """Read the rows that have these ids, and check their checksums."""
        return list(map(self._row, self._with_ids(_ROW, ids)))

    def ids(self) -> list[str]:
        """List all documents' ids."""
        return [id_ for (id_,) in self.run("SELECT id FROM documents WHERE text IS NOT NULL")]

    def since(self, sequence: int) -> Iterator[tuple[list[Row], list[str]]]:
        """Yield pages of the rows written, and of the ids deleted, after this sequence number."""
        statement = f"SELECT sequence, {_ROW} FROM documents WHERE sequence > ? ORDER BY 1 LIMIT ?"
        count, is_whole = 0, not sequence
        while page := self.run(statement, sequence, BATCH):
            if page[-1][0] <= sequence:
                raise damaged(self.path, "its rows are out of order")
            rows = [self._row(entry[1:]) for entry in page if entry[2] is not None]
            yield rows, [entry[1] for entry in page if entry[2] is None]
            sequence, count = page[-1][0], count + len(rows)
        if is_whole and count != self.last_commit().size:
            raise damaged(self.path, "documents are missing")

    def _with_ids(self, columns: str, ids: Sequence[str]) -> list[Any]:
        entries: list[Any] = []
        for batch in batched(dict.fromkeys(ids), BATCH):
            # A join is quicker than `id IN (...)`, for which SQLite first sorts the ids.
            wanted = f"(VALUES {'(?),' * (len(batch) - 1)}(?)) CROSS JOIN documents ON id = column1"
            statement = f"SELECT {columns} FROM {wanted} WHERE text IS NOT NULL"
            entries += self.connection.execute(statement, batch)
        return entries

    def _row(self, entry: Sequence[Any]) -> Row:
        embedded, windows, vectors, checksum = entry[4:]
        try:
            if checksum not in (None, _checksum(*entry[:-1])):  # Rows from format 2 have none.
                raise ValueError("The checksum is wrong.")
            spans = tuple(map(tuple, json.loads(windows))) if windows else ()
            units = np.frombuffer(vectors, "<f4").reshape(1 + len(spans), -1)
            return Row(_document(*entry[:4]), units, embedded, spans)
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(self.path, f"in the document {entry[0]!r:.80}") from error

    # Writing

    def fill(self, manifest: Manifest, pages: Iterable[Sequence[Row]]) -> None:
        """Give a new log its name, its manifest and its first rows."""
        name = secrets.token_hex(8)
        self.run("INSERT INTO state VALUES (?, 0, '', ?, '')", name, manifest.to_json())
        self.record(Commit(0, "", 0, 0, 0))
        for rows in pages:
            self.append(rows)

    def append(self, rows: Sequence[Row], deleted: Sequence[str] = ()) -> None:
        """Add or replace the rows, delete the `deleted` ids, and record that as a `Commit`."""
        if not (entries := [*map(_entry, rows), *((id_, *[None] * 7) for id_ in deleted)]):
            return
        last, ids = self.last_commit(), [entry[0] for entry in entries]
        old = [weight for (weight,) in self._with_ids(WEIGHT, ids)]
        self.connection.executemany(
            "INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((sequence, *entry) for sequence, entry in enumerate(entries, last.head + 1)),
        )
        [(new,)] = self.run(f"SELECT total({WEIGHT}) FROM documents WHERE sequence > ?", last.head)
        size, weight = last.size + len(rows) - len(old), last.weight + int(new) - sum(old)
        self.record(Commit(last.head + len(entries), "", size, weight, last.discarded + sum(old)))
        self._forget_before(last.head - last.size - _EXTRA_HISTORY)
        self.set_copy_of("")

    def set_manifest(self, manifest: Manifest) -> None:
        """Store the manifest, as a commit of its own if it has changed."""
        text, before = manifest.to_json(), self.manifest()
        if text != before.to_json():
            self.run("UPDATE state SET manifest = ?", text)
            self._record_next()
            # Merely opening a backup may find out which model made its vectors.
            if replace(manifest, model=before.model).to_json() != before.to_json():
                self.set_copy_of("")

    def set_copy_of(self, name: str) -> None:
        """Record which index this one is an exact backup of; "" stands for none."""
        self.run("UPDATE state SET copy_of = ? WHERE copy_of != ?", name, name)

    def forget_history(self) -> None:
        """Drop the ids of deleted documents. Every copy of the log then has to be rebuilt."""
        self._record_next()
        self._forget_before(self.last_commit().head)

    def record(self, commit: Commit) -> None:
        """Make this the last commit, under a new id."""
        commit = commit._replace(id=secrets.token_hex(8))
        self.run("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", *commit)
        self.run("UPDATE state SET head = ?, mark = ?", commit.head, commit.id)

    def _record_next(self) -> None:
        last = self.last_commit()
        self.record(last._replace(head=last.head + 1))

    def _forget_before(self, head: int) -> None:
        self.run("DELETE FROM commits WHERE head < ?", head)
        self.run("DELETE FROM documents WHERE text IS NULL AND sequence <= ?", head)


def _checksum(*columns: Any) -> int:
    *texts, vectors = columns
    digest = xxh32("\0".join(text or "" for text in texts).encode())
    digest.update(vectors)
    return digest.intdigest()


def _entry(row: Row) -> tuple[Any, ...]:
    document, node = row.document, row.document.node
    columns = (
        document.id,
        document.text,
        values.dumps(document.metadata) if document.metadata else None,
        node and json.dumps(astuple(node)),
        row.embedded,
        json.dumps(row.windows) if row.windows else None,
        row.vectors.astype("<f4").tobytes(),
    )
    return *columns, _checksum(*columns)


def _document(id_: str, text: str, metadata: str | None, node: str | None) -> Document:
    return Document(
        id_,
        text,
        values.loads(metadata) if metadata else {},
        Node(*json.loads(node)) if node else None,
    )
