"""The record of an index: one SQLite file, in which every change has a sequence number."""

import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import astuple
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh32

from hybrid_retriever.store.database import Database, damaged, replaced
from hybrid_retriever.support.arrays import BATCH
from hybrid_retriever.types import values
from hybrid_retriever.types.documents import Document, Node, Row

FILE = "log.sqlite3"
# Every release looks for the format in the manifest, which is the fourth of five columns.
STATE = "CREATE TABLE state (name TEXT, head INT, mark TEXT, manifest TEXT, copy_of TEXT)"
COMMITS = """
CREATE TABLE commits (head INTEGER PRIMARY KEY, mark TEXT, size INT, weight INT, discarded INT)
"""
# A deleted document leaves a row without text, so that other readers learn of it.
_SCHEMA = f"""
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


class Log:
    """The documents, the manifest and the recent commits. Call its methods inside `transaction`."""

    def __init__(self, database: Database) -> None:
        self.database, self.transaction, self._run = database, database.transaction, database.run
        self._name: str | None = None

    @classmethod
    def create(cls, path: Path | None, manifest: str, pages: Iterable[Sequence[Row]] = ()) -> Log:
        """Create a log that holds these rows. Its file appears whole or not at all."""
        if path is None:
            return cls(Database(None))._filled(manifest, pages)
        draft = path.with_suffix(".draft")
        for old in (*path.parent.glob(f"{draft.name}*"), *path.parent.glob(f"{FILE}-*")):
            old.unlink()
        draft.touch()
        with closing(Database(draft)) as database:
            cls(database)._filled(manifest, pages)
            database.configure("PRAGMA journal_mode = WAL")
        draft.replace(path)
        with suppress(PermissionError):  # Windows cannot open a folder, and needs no such step.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)  # The new name has to be on the disk too.
            finally:
                os.close(folder)
        return cls(Database(path))

    def _filled(self, manifest: str, pages: Iterable[Sequence[Row]]) -> Log:
        def fill() -> None:
            self._run("INSERT INTO state VALUES (?, 0, '', ?, '')", secrets.token_hex(8), manifest)
            self.record(Commit(0, "", 0, 0, 0))
            for page in pages:
                self.append(page)

        self.database.configure(_SCHEMA)
        self.transaction(fill, writing=True)
        return self

    # Reading

    def state(self) -> State:
        """Read the state. It raises if the file now holds another index than it did before."""
        state = State(*self._only("SELECT * FROM state"))
        if (self._name or state.name) != state.name:
            raise replaced(self.database.path)
        self._name = state.name
        return state

    def commit_id(self) -> str:
        """Read the last commit's id, which is the quickest way to see if anything has changed."""
        return str(self._only("SELECT mark FROM state")[0])

    def last_commit(self) -> Commit:
        return Commit(*self._only("SELECT * FROM commits ORDER BY head DESC LIMIT 1"))

    def _only(self, statement: str) -> Any:
        if not (rows := self._run(statement)):
            raise damaged(self.database.path, "a table is empty")
        return rows[0]

    def descends_from(self, head: int, commit_id: str) -> bool:
        """Whether `since(head)` brings a copy that was made at this commit up to date."""
        return self._run("SELECT mark FROM commits WHERE head = ?", head) == [(commit_id,)]

    def has_since(self, sequence: int) -> bool:
        """Whether any document was written or deleted after this sequence number."""
        return bool(self._run("SELECT 1 FROM documents WHERE sequence > ? LIMIT 1", sequence))

    def documents(self, ids: Sequence[str]) -> dict[str, Document]:
        """Read the documents that have these ids, without their vectors."""
        return {e[0]: self._parsed(_document, e) for e in self._with_ids(_DOCUMENT, ids)}

    def rows(self, ids: Sequence[str]) -> list[Row]:
        """Read the rows that have these ids, and check their checksums."""
        return [self._parsed(_row, entry) for entry in self._with_ids(_ROW, ids)]

    def ids(self) -> list[str]:
        return [id_ for (id_,) in self._run("SELECT id FROM documents WHERE text IS NOT NULL")]

    def since(self, sequence: int) -> Iterator[tuple[list[Row], list[str]]]:
        """Yield pages of the rows written, and of the ids deleted, after this sequence number."""
        statement = f"SELECT sequence, {_ROW} FROM documents WHERE sequence > ? ORDER BY 1 LIMIT ?"
        count, whole = 0, not sequence
        while page := self._run(statement, sequence, BATCH):
            rows = [self._parsed(_row, entry[1:]) for entry in page if entry[2] is not None]
            yield rows, [entry[1] for entry in page if entry[2] is None]
            sequence, count = page[-1][0], count + len(rows)
        if whole and count != self.last_commit().size:
            raise damaged(self.database.path, "documents are missing")

    def _with_ids(self, columns: str, ids: Sequence[str]) -> Iterator[Any]:
        for batch in batched(ids, BATCH):
            among = f"id IN ({','.join('?' * len(batch))}) AND text IS NOT NULL"
            yield from self._run(f"SELECT {columns} FROM documents WHERE {among}", *batch)

    def _parsed[T](self, parse: Callable[..., T], entry: Sequence[Any]) -> T:
        try:
            return parse(*entry)
        except (TypeError, ValueError) as error:
            raise damaged(self.database.path, f"in the document {entry[0]!r:.80}") from error

    # Writing

    def append(self, rows: Sequence[Row], deleted: Sequence[str] = ()) -> None:
        """Add or replace the rows, delete the documents with the `deleted` ids, and commit."""
        if not (entries := [*map(_entry, rows), *((id_, *[None] * 7) for id_ in deleted)]):
            return
        last, ids = self.last_commit(), [entry[0] for entry in entries]
        old = [weight for (weight,) in self._with_ids(WEIGHT, ids)]
        self.database.run_for_each(
            "INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((sequence, *entry) for sequence, entry in enumerate(entries, last.head + 1)),
        )
        new = self._only(f"SELECT total({WEIGHT}) FROM documents WHERE sequence > {last.head}")[0]
        size, weight = last.size + len(rows) - len(old), last.weight + int(new) - sum(old)
        self.record(Commit(last.head + len(entries), "", size, weight, last.discarded + sum(old)))
        self._forget_before(last.head - last.size - _EXTRA_HISTORY)
        self.set_copy_of("")

    def set_manifest(self, manifest: str) -> None:
        """Store the manifest's JSON, as a commit of its own if it has changed."""
        if manifest != self.state().manifest:
            self._run("UPDATE state SET manifest = ?, copy_of = ''", manifest)
            self._record_next()

    def set_copy_of(self, name: str) -> None:
        """Record which index this one is an exact backup of; "" stands for none."""
        self._run("UPDATE state SET copy_of = ? WHERE copy_of != ?", name, name)

    def forget_history(self) -> None:
        """Drop the ids of deleted documents. Every copy of the log then has to be rebuilt."""
        self._record_next()
        self._forget_before(self.last_commit().head)

    def record(self, commit: Commit) -> None:
        """Make this the last commit, under a new id."""
        commit = commit._replace(id=secrets.token_hex(8))
        self._run("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", *commit)
        self._run("UPDATE state SET head = ?, mark = ?", commit.head, commit.id)

    def _record_next(self) -> None:
        last = self.last_commit()
        self.record(last._replace(head=last.head + 1))

    def _forget_before(self, head: int) -> None:
        self._run("DELETE FROM commits WHERE head < ?", head)
        self._run("DELETE FROM documents WHERE text IS NULL AND sequence <= ?", head)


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


def _row(*entry: Any) -> Row:
    embedded, windows, vectors, checksum = entry[4:]
    if checksum not in (None, _checksum(*entry[:-1])):  # Rows from format 2 have none.
        raise ValueError("The checksum is wrong.")
    spans = tuple(map(tuple, json.loads(windows))) if windows else ()
    units = np.frombuffer(vectors, "<f4").reshape(1 + len(spans), -1)
    return Row(_document(*entry[:4]), units, embedded, spans)
