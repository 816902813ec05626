"""One connection to a SQLite file, which stays safe while the folder is copied or restored.

SQLite keeps recent writes in a `-wal` file, the WAL, which has two dangers.

- The last connection to close deletes the WAL, and SQLite judges who is last by POSIX locks. A
  process loses those as soon as any of its code closes the database file, as `shutil.copytree`
  does. So each connection also holds a `flock` on the folder, which nothing else can drop, and only
  the last holder of that may clean up.
- SQLite applies a WAL to whichever database lies beside it, such as a restored backup. So each WAL
  sets `user_version` to a pair of random tokens: the one that it found, and its own. A database
  that has neither token is not the WAL's.
"""

import os
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from hybrid_retriever.types.errors import StoreError

try:
    import fcntl
except ImportError:  # Windows has no POSIX locks to lose.
    fcntl = None  # type: ignore[assignment]

WAIT_SECONDS = 60
_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF;
PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = -8000;
"""
_TOKENS = 2**15


def address(path: Path, options: str = "mode=rw") -> str:
    """Return the file's URI. All of the path is escaped, or a UNC server would pass for a host."""
    return f"file:{quote(os.fsencode(path), safe='')}?{options}"


def signature(path: Path) -> tuple[int, int, int]:
    """Return a value that changes when the file is written to or replaced."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def has_wal(path: Path) -> bool:
    """Whether there are writes that are not in the database file itself."""
    try:
        return os.stat(f"{path}-wal").st_size > 0
    except FileNotFoundError:
        return False


def stale_wal(path: Path) -> StoreError:
    """Return the error for a WAL that belongs to another version of the database."""
    return StoreError(
        f"{path}-wal is stale: a writer that was killed left it, and the log beside it has since "
        "been replaced, as by a backup. Delete that -wal file to open the log as it is."
    )


class Connection(sqlite3.Connection):
    """A connection with our settings. An `immutable` one takes no locks and ignores the WAL."""

    def __init__(self, path: Path, immutable: bool = False) -> None:
        self.path, self.immutable, self.signature = path, immutable, signature(path)
        self._process, self._folder, self._is_open = os.getpid(), -1, False
        super().__init__(
            address(path, "immutable=1" if immutable else "mode=rw"),
            timeout=WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self._is_open = True
        try:
            self.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
            if fcntl and not immutable:
                with suppress(OSError):  # Without the lock, we never clean up.
                    self._folder = os.open(path.parent, os.O_RDONLY)
                    fcntl.flock(self._folder, fcntl.LOCK_SH)
            self.executescript(_SETTINGS)
            self.execute("BEGIN")  # This keeps later writes out of the file while it is checked.
            self._check_files()
            self.rollback()
        except BaseException:
            self.close()
            raise

    def _check_files(self) -> None:
        tokens = self._tokens()
        if self.immutable or not has_wal(self.path):
            # SQLite notices a missing page, but reads the missing end of a page as zeros.
            if signature(self.path)[1] % self._pragma("page_size"):
                raise sqlite3.DatabaseError("it is cut short")
            return
        # An unreadable file means that a checkpoint was cut short, which the WAL completes.
        with suppress(sqlite3.DatabaseError), closing(Connection(self.path, True)) as file_alone:
            if file_alone._tokens()[1] not in tokens:
                raise stale_wal(self.path)

    def _pragma(self, name: str) -> int:
        return int(self.execute(f"PRAGMA {name}").fetchall()[0][0])

    def _tokens(self) -> tuple[int, int]:
        return divmod(self._pragma("user_version"), _TOKENS)

    def begin_wal(self) -> None:
        """Give the WAL a new token. Call this in a write transaction that found the WAL empty."""
        token = 1 + secrets.randbelow(_TOKENS - 1)
        self.execute(f"PRAGMA user_version = {self._tokens()[1] * _TOKENS + token}")

    def checkpoint(self, seconds: float) -> bool:
        """Move the WAL's writes into the file. Return False if a reader prevents it for so long."""
        self.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        try:
            is_blocked = self._pragma("wal_checkpoint(TRUNCATE)")
        finally:
            self.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")
        self.signature = signature(self.path)
        return not is_blocked

    def close(self) -> None:
        """Close the connection, except in a forked child, where the files are the parent's."""
        if not self._is_open or self._process != os.getpid():
            return
        self._is_open = False
        with suppress(OSError, ValueError):  # Others hold the folder too, or we never did.
            if fcntl:
                fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not has_wal(self.path):
                self.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
        super().close()
        if self._folder >= 0:
            with suppress(OSError):
                fcntl.flock(self._folder, fcntl.LOCK_UN)  # A child may share the descriptor.
            os.close(self._folder)

    def __del__(self) -> None:
        with suppress(Exception):  # At exit, modules may be gone already.
            self.close()
