"""The record of an index: one SQLite file, in which every change has a sequence number."""

import json
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid_retriever.support.locks import watch_forks
from hybrid_retriever.types import values
from hybrid_retriever.types.documents import Document, Node, Row
from hybrid_retriever.types.errors import StoreError

FILE = "log.sqlite3"
# A deleted document leaves a row without text, so that other readers learn of it.
_SCHEMA = """
PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL;
CREATE TABLE state (name TEXT, head INT, floor INT, manifest TEXT, chroma_user TEXT);
CREATE TABLE documents (
    sequence INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, text TEXT, metadata TEXT, node TEXT,
    embedded TEXT, windows TEXT, vectors BLOB
);
CREATE INDEX deleted ON documents (sequence) WHERE text IS NULL;
"""
_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF;
PRAGMA wal_autocheckpoint = 32; PRAGMA journal_size_limit = 262144; PRAGMA cache_size = -8000;
"""
_DOCUMENT, _VECTORS = "id, text, metadata, node", "embedded, windows, vectors"
_PAGE = 2000


class State(NamedTuple):
    name: str
    """Random. It ties the caches and Chroma's copy to this log."""
    head: int
    """The last sequence number."""
    floor: int
    """Deletions up to here are forgotten, so a copy that is older has to start again."""
    manifest: str
    chroma_user: str
    """Who opened Chroma last. Any other client's vector index is out of date."""


class Log:
    """Reads and changes belong inside `transaction`. Without a path it lives in memory."""

    def __init__(self, path: Path | None, image: bytes | None = None) -> None:
        self.path = path
        self._idle: list[sqlite3.Connection] = []
        self._busy: dict[int, sqlite3.Connection] = {}
        self._frozen: tuple[int, int] | None = None
        if path is None:
            self._memory = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False, cached_statements=0
            )
            if image:
                self._memory.deserialize(image)
        else:
            self._inode = path.stat().st_ino
            watch_forks(self)

    @classmethod
    def create(cls, path: Path | None, manifest: str, rows: Iterator[Sequence[Row]]) -> Log:
        """A file appears whole or not at all."""
        draft = path and path.with_suffix(".draft")
        if draft:
            for old in draft.parent.glob(f"{draft.name}*"):
                old.unlink()
            draft.touch()
        log = cls(draft)

        def fill() -> None:
            log._run("INSERT INTO state VALUES (?, 0, 0, ?, '')", secrets.token_hex(8), manifest)
            for page in rows:
                log.append(page)

        with_tables = log._connect() if draft else log._memory
        try:
            with_tables.executescript(_SCHEMA)
            log.transaction(fill, writing=True)
            with_tables.execute("PRAGMA journal_mode = WAL")
        except sqlite3.Error as error:
            raise StoreError(f"Could not create the index in {path}: {error}.") from error
        finally:
            if draft:
                with_tables.close()
                log.close()
        if not (path and draft):
            return log
        draft.replace(path)
        if os.name == "posix":  # the new name has to be on the disk too
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        return cls(path)

    def transaction[T](self, work: Callable[[], T], writing: bool = False) -> T:
        """All of `work` sees one moment. What it wrote is on the disk when this returns."""
        me = threading.get_ident()
        try:
            connection = self._busy[me] = self._borrow(me, writing)
            # In memory there is one connection, and the store's lock keeps writers out.
            if not (writing or self.path):
                return work()
            try:
                connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                result = work()
                connection.commit()
                return result
            finally:
                connection.rollback()
        except sqlite3.Error as error:
            doing = "write to" if writing else "read"
            raise StoreError(f"Could not {doing} {self.path or 'the index'}: {error}.") from error
        finally:
            if (done := self._busy.pop(me, None)) and self.path:
                self._idle.append(done)

    def _borrow(self, me: int, writing: bool) -> sqlite3.Connection:
        if self.path is None:
            return self._memory
        if interrupted := self._busy.get(me):
            interrupted.close()
        if not (status := self.status()):
            raise StoreError(
                f"The index in {self.path.parent} was deleted or replaced. Open it again."
            )
        now = status.st_size, status.st_mtime_ns
        if self._frozen and (writing or self._frozen != now or self._has_recent_writes()):
            self.before_fork()
            self._frozen = None
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            return self._connect()
        except sqlite3.OperationalError:
            if writing or self._has_recent_writes():
                raise
            # On a read-only or full disk SQLite cannot make its shared index of recent writes.
            # There are none, so the file can be read as it is until it changes.
            self._frozen = now
            return self._connect("immutable=1")

    def status(self) -> os.stat_result | None:
        """That of the file, if it is still the one that was opened."""
        try:
            status = os.stat(self.path) if self.path else None
        except OSError:
            return None
        return status if status and status.st_ino == self._inode else None

    def _has_recent_writes(self) -> bool:
        recent = Path(f"{self.path}-wal")
        return recent.exists() and recent.stat().st_size > 0

    def _connect(self, mode: str = "mode=rw") -> sqlite3.Connection:
        address = f"{Path(self.path or '').as_uri()}?{mode}"
        connection = sqlite3.connect(
            address, timeout=60, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            connection.executescript(_SETTINGS + "SELECT count(*) FROM sqlite_master;")
        except BaseException:
            connection.close()
            raise
        return connection

    def before_fork(self) -> None:
        """SQLite's locks go wrong in a child that inherits an open connection."""
        patience = time.monotonic() + 5
        while self._busy.keys() - {threading.get_ident()} and time.monotonic() < patience:
            time.sleep(0.001)
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def after_fork(self) -> None:
        _inherited.extend([*self._idle, *self._busy.values()])
        self._idle, self._busy = [], {}

    def close(self) -> None:
        self.before_fork()
        if self.path is None:
            self._memory.close()

    def image(self) -> bytes:
        return self._memory.serialize()

    def _run(self, statement: str, *arguments: Any) -> list[Any]:
        return self._busy[threading.get_ident()].execute(statement, arguments).fetchall()

    def _with_ids(self, columns: str, ids: Sequence[str]) -> Iterator[Any]:
        for batch in batched(ids, _PAGE):
            among = ",".join("?" * len(batch))
            found = self._run(f"SELECT {columns} FROM documents WHERE id IN ({among})", *batch)
            yield from (row for row in found if row[1] is not None)

    def state(self) -> State:
        return State(*self._run("SELECT * FROM state")[0])

    def set(self, column: str, value: str | int) -> None:
        self._run(f"UPDATE state SET {column} = ?", value)

    def documents(self, ids: Sequence[str]) -> dict[str, Document]:
        return {row[0]: _document(*row) for row in self._with_ids(_DOCUMENT, ids)}

    def rows(self, ids: Sequence[str]) -> list[Row]:
        return list(map(_row, self._with_ids(f"{_DOCUMENT}, {_VECTORS}", ids)))

    def since(self, sequence: int) -> Iterator[tuple[list[Row], list[str]]]:
        """Pages of the rows that were written after this, and of the ids that were deleted."""
        columns = f"{_DOCUMENT}, {_VECTORS}, sequence"
        statement = f"SELECT {columns} FROM documents WHERE sequence > ? ORDER BY sequence LIMIT ?"
        while page := self._run(statement, sequence, _PAGE):
            gone = [row[0] for row in page if row[1] is None]
            yield [_row(row) for row in page if row[1] is not None], gone
            sequence = page[-1][-1]

    def append(self, rows: Sequence[Row], gone: Sequence[str] = (), remembered: int = 0) -> None:
        """A deletion is forgotten once `remembered` changes have followed it."""
        entries = [*map(_entry, rows), *((id_, *[None] * 6) for id_ in gone)]
        head = self.state().head
        self._busy[threading.get_ident()].executemany(
            "INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            ((sequence, *entry) for sequence, entry in enumerate(entries, head + 1)),
        )
        self.set("head", head + len(entries))
        if gone:
            old = "FROM documents WHERE text IS NULL AND sequence <= ?"
            if floor := self._run(f"SELECT max(sequence) {old}", head - remembered)[0][0]:
                self._run(f"DELETE {old}", floor)
                self.set("floor", floor)


# Closing one of these would act on the parent's files.
_inherited: list[sqlite3.Connection] = []


def _entry(row: Row) -> tuple[Any, ...]:
    document, node = row.document, row.document.node
    return (
        document.id,
        document.text,
        values.dumps(document.metadata) if document.metadata else None,
        node and json.dumps(astuple(node)),
        row.embedded,
        json.dumps(row.windows) if row.windows else None,
        row.vectors.astype("<f4").tobytes(),
    )


def _document(id_: str, text: str, metadata: str | None, node: str | None) -> Document:
    return Document(
        id_,
        text,
        values.loads(metadata) if metadata else {},
        Node(*json.loads(node)) if node else None,
    )


def _row(entry: tuple[Any, ...]) -> Row:
    embedded, windows, vectors = entry[4:7]
    spans = tuple(map(tuple, json.loads(windows))) if windows else ()
    units = np.frombuffer(vectors, "<f4").reshape(1 + len(spans), -1)
    return Row(_document(*entry[:4]), units, embedded, spans)
