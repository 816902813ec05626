"""Transactions on a log, in a file or in memory, from any thread or process.

A transaction is a function, and not a `with` block, so that no interrupt can come between its
beginning and the code that ends it.
"""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hybrid_retriever.store.log import Log, damaged
from hybrid_retriever.store.sqlite import WAIT_SECONDS, Connection, has_wal, signature
from hybrid_retriever.support.descriptors import Budget
from hybrid_retriever.support.locks import watch_forks
from hybrid_retriever.types.errors import StoreError

_budget = Budget(0.5)
# A connection opens the database, its `-wal` and `-shm` files, and the folder.
_DESCRIPTORS = 4
# How long a write waits for other processes' searches, before it leaves itself in the WAL.
_CHECKPOINT_SECONDS = 0.05
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_NO_SHARED_MEMORY = ("SQLITE_IOERR_SHM", "SQLITE_IOERR_LOCK", "SQLITE_PROTOCOL")
# A forked child keeps the connections that it inherited, since freeing one would
# act on the parent's files.
_inherited: list[Connection] = []


def replaced(path: Path | None) -> StoreError:
    """Return the error for a log that was deleted or replaced while it was open."""
    return StoreError(
        f"The index in {path and path.parent} was deleted or replaced. Open it again."
    )


class _SharedConnection(sqlite3.Connection):
    """A connection that several threads read through at once."""

    def execute(self, statement: str, arguments: Any = (), /) -> sqlite3.Cursor:
        # Python caches a prepared statement by its text, and two threads must not run the same one.
        return super().execute(f"/* thread {threading.get_ident()} */ {statement}", arguments)


class Database:
    """A pool of connections to one log.

    Without a `path` the log is in memory, and starts from `image` if that is given. All threads
    then share one connection, so the caller has to keep readers out while it writes.
    """

    def __init__(self, path: Path | None, image: bytes | None = None) -> None:
        self.path, self.last_used = path, 0.0
        self._idle: list[Connection] = []
        self._busy: dict[int, Any] = {}
        if path is None:
            self._memory = _SharedConnection(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            if image:
                # Bytes 18 and 19 of a file's header ask for a WAL, which memory cannot have.
                self._memory.deserialize(b"".join([image[:18], b"\1\1", memoryview(image)[20:]]))
        else:
            watch_forks(self)

    def read[T](self, work: Callable[[Log], T]) -> T:
        """Run `work` on the log as it is at one moment."""
        return self._run(work, "BEGIN" if self.path else "", False)

    def write[T](self, work: Callable[[Log], T]) -> T:
        """Run `work` as one transaction. What it wrote is on the disk when this returns."""

        def committed(log: Log) -> T:
            connection = log.connection
            begins_wal, changes = self.path and not has_wal(self.path), connection.total_changes
            result = work(log)
            if isinstance(connection, Connection) and connection.total_changes > changes:
                if begins_wal:
                    connection.begin_wal()
                connection.commit()
                # After a checkpoint the database file holds everything, so a copy of it is whole.
                with suppress(sqlite3.OperationalError):  # On a full disk, the WAL keeps it.
                    connection.checkpoint(_CHECKPOINT_SECONDS)
            connection.commit()
            return result

        return self._run(committed, "BEGIN IMMEDIATE", True)

    def configure(self, script: str) -> None:
        """Run statements that cannot be part of a transaction."""
        self._run(lambda log: log.connection.executescript(script), "", True)

    def vacuum(self) -> list[Path]:
        """Rewrite the file without deleted data, and return the files that may still hold some."""

        def rewrite(log: Log) -> bool:
            (connection := log.connection).execute("VACUUM")
            return not isinstance(connection, Connection) or connection.checkpoint(WAIT_SECONDS)

        is_done = self._run(rewrite, "", True)
        return [] if is_done else [Path(f"{self.path}{suffix}") for suffix in ("", "-wal")]

    def _run[T](self, work: Callable[[Log], T], begin: str, writing: bool) -> T:
        me, path = threading.get_ident(), self.path
        try:
            connection = self._busy[me] = self._borrow(path, me, writing) if path else self._memory
            if not begin:
                return work(Log(connection, path))
            try:
                connection.execute(begin)
                return work(Log(connection, path))
            finally:
                connection.rollback()
        except sqlite3.Error as error:
            raise self._explained(error, writing) from error
        finally:
            if (done := self._busy.pop(me, None)) and path:
                self._idle.append(done)

    def _explained(self, error: sqlite3.Error, writing: bool) -> StoreError:
        # An error without a name is our own about the file's size, or one of Python's, such as
        # for stored text that is not UTF-8.
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(_DAMAGE) or not (name or isinstance(error, sqlite3.ProgrammingError)):
            return damaged(self.path, str(error)[:80])
        advice = " Network file systems often lack the locks that it needs; use a local disk."
        return StoreError(
            f"Could not {'write to' if writing else 'read'} {self.path or 'the index'}: {error}."
            + advice * name.startswith(_NO_SHARED_MEMORY)
        )

    # The pool

    def _borrow(self, path: Path, me: int, writing: bool) -> Connection:
        """Return an idle connection that is still valid, or else a new one."""
        if interrupted := self._busy.get(me):
            interrupted.close()
        self.last_used = time.monotonic()
        try:
            now = signature(path)
            while connection := self._take_idle():
                is_unfit = connection.immutable and (writing or has_wal(path))
                # SQLite would not notice that the file has been overwritten from outside.
                if connection.signature == now and not is_unfit:
                    return connection
                connection.close()
            _budget.make_room(self)
            return Connection(path)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise replaced(path) from error
        except sqlite3.OperationalError:
            if writing or has_wal(path):
                raise
            # On a read-only or full disk SQLite cannot make its `-shm` file. The WAL is empty,
            # so the database file can be read as it is until it changes.
            return Connection(path, immutable=True)

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    @property
    def idle(self) -> int:
        """How many file descriptors the unused connections hold."""
        return _DESCRIPTORS * len(self._idle)

    def release(self) -> None:
        """Close the connections that are not in use."""
        while connection := self._take_idle():
            connection.close()

    def before_fork(self) -> None:
        """Close the connections, because SQLite's locks go wrong in a child that inherits one."""
        deadline = time.monotonic() + 5
        while self._busy.keys() - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)
        self.release()

    def after_fork(self) -> None:
        """Start the child with no connections."""
        _inherited.extend([*self._idle, *self._busy.values()])
        self._idle, self._busy = [], {}

    def close(self) -> None:
        """Wait for other threads' transactions, and close every connection."""
        self.before_fork()
        if self.path is None:
            self._memory.close()
