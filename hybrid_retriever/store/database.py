"""Transactions on a SQLite database, in a file or in memory, from any thread or process."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hybrid_retriever.store.sqlite import (
    WAIT_SECONDS,
    Connection,
    StaleWalError,
    has_wal,
    signature,
)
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


def damaged(path: Path | None, cause: object) -> StoreError:
    """Return the error for a log that cannot be read."""
    return StoreError(
        f"The index's log, {path}, is damaged ({cause}), and it is the one file that cannot be "
        "rebuilt. Restore a backup. Without one, save the texts, metadata and vectors from the "
        "folder's Chroma collection, if it is there: HybridIndex.from_chroma(chromadb."
        "PersistentClient(folder).get_collection('hybrid-retriever')).copy_to(new_folder)."
    )


def stale_wal(path: Path | None) -> StoreError:
    """Return the error for a `-wal` file that belongs to another version of the log."""
    return StoreError(
        f"{path}-wal is stale: a writer that was killed left it, and the log beside it has since "
        "been replaced, as by a backup. Delete that -wal file to open the log as it is."
    )


def replaced(path: Path | None) -> StoreError:
    """Return the error for a log that was deleted or replaced while it was open."""
    return StoreError(
        f"The index in {path and path.parent} was deleted or replaced. Open it again."
    )


class Database:
    """A pool of connections to one database. Run statements inside `transaction`.

    Without a `path` the database is in memory, and starts from `image` if that is given.
    """

    def __init__(self, path: Path | None, image: bytes | None = None) -> None:
        self.path, self.last_used = path, 0.0
        self._idle: list[Connection] = []
        self._busy: dict[int, Any] = {}
        if path is None:
            self._memory = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False, cached_statements=0
            )
            if image:
                # Bytes 18 and 19 of a file's header ask for a WAL, which memory cannot have.
                self._memory.deserialize(b"".join([image[:18], b"\1\1", memoryview(image)[20:]]))
        else:
            watch_forks(self)

    def transaction[T](self, work: Callable[[], T], writing: bool = False) -> T:
        """Run `work` in one transaction. What it wrote is on the disk when this returns."""

        def read(connection: sqlite3.Connection) -> T:
            if self.path:  # In memory, all threads share one connection, under the store's lock.
                connection.execute("BEGIN")
            return work()

        def write(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN IMMEDIATE")
            begins_wal, before = self.path and not has_wal(self.path), connection.total_changes
            result = work()
            if isinstance(connection, Connection) and connection.total_changes > before:
                if begins_wal:
                    connection.begin_wal()
                connection.commit()
                # After a checkpoint the database file holds everything, so a copy of it is whole.
                with suppress(sqlite3.OperationalError):  # On a full disk, the WAL keeps it.
                    connection.checkpoint(_CHECKPOINT_SECONDS)
            connection.commit()
            return result

        return self._using(write if writing else read, writing)

    def run(self, statement: str, *arguments: Any) -> list[Any]:
        """Run a statement in this thread's transaction, and return its rows."""
        return list(self._busy[threading.get_ident()].execute(statement, arguments))

    def run_for_each(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> None:
        """Run a statement once for each row of arguments."""
        self._busy[threading.get_ident()].executemany(statement, rows)

    def configure(self, script: str) -> None:
        """Run statements that cannot be part of a transaction."""
        self._using(lambda connection: connection.executescript(script), writing=True)

    def vacuum(self) -> list[Path]:
        """Rewrite the file without deleted data, and return the files that may still hold some."""

        def rewrite(connection: sqlite3.Connection) -> bool:
            connection.execute("VACUUM")
            return not isinstance(connection, Connection) or connection.checkpoint(WAIT_SECONDS)

        done = self._using(rewrite, writing=True)
        return [] if done else [Path(f"{self.path}{suffix}") for suffix in ("", "-wal")]

    def image(self) -> bytes:
        """Return the whole database as the bytes of its file."""
        return self._using(sqlite3.Connection.serialize, writing=False)

    def _using[T](self, work: Callable[[sqlite3.Connection], T], writing: bool) -> T:
        me = threading.get_ident()
        try:
            connection = self._busy[me] = self._borrow(me, writing)
            try:
                return work(connection)
            finally:
                if writing or self.path:
                    connection.rollback()
        except sqlite3.Error as error:
            raise self._explained(error, writing) from error
        finally:
            if (done := self._busy.pop(me, None)) and self.path:
                self._idle.append(done)

    def _explained(self, error: sqlite3.Error, writing: bool) -> StoreError:
        if isinstance(error, StaleWalError):
            return stale_wal(self.path)
        # Python's own errors have no name. One of them is for stored text that is not UTF-8.
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(_DAMAGE) or "UTF-8" in str(error):
            return damaged(self.path, str(error)[:80])
        advice = " Network file systems often lack the locks that it needs; use a local disk."
        return StoreError(
            f"Could not {'write to' if writing else 'read'} {self.path or 'the index'}: {error}."
            + advice * name.startswith(_NO_SHARED_MEMORY)
        )

    def _borrow(self, me: int, writing: bool) -> sqlite3.Connection:
        if self.path is None:
            return self._memory
        if interrupted := self._busy.get(me):
            interrupted.close()
        self.last_used = time.monotonic()
        try:
            now = signature(self.path)
            while connection := self._take_idle():
                # SQLite would not notice a file that was overwritten from outside.
                is_unfit = connection.immutable and (writing or has_wal(self.path))
                if connection.signature == now and not is_unfit:
                    return connection
                connection.close()
            _budget.make_room(self)
            return self._connect(self.path, writing)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise replaced(self.path) from error

    @staticmethod
    def _connect(path: Path, writing: bool) -> Connection:
        try:
            return Connection(path)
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
        patience = time.monotonic() + 5
        while self._busy.keys() - {threading.get_ident()} and time.monotonic() < patience:
            time.sleep(0.001)
        self.release()

    def after_fork(self) -> None:
        _inherited.extend([*self._idle, *self._busy.values()])
        self._idle, self._busy = [], {}

    def close(self) -> None:
        self.before_fork()
        if self.path is None:
            self._memory.close()
