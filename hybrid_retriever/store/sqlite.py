"""One connection to a SQLite file, which stays safe while the folder is copied or restored.

SQLite keeps recent writes in a `-wal` file. The last connection to close deletes that file, and it
judges who is last by POSIX locks. A process loses those as soon as any of its code closes the
database file, as `shutil.copytree` does. So each connection also holds a `flock` on the folder,
which nothing else can drop, and only the last holder of that may clean up.
"""

import os
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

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

type Signature = tuple[int, int, int]


class StaleWalError(sqlite3.DatabaseError):
    """The `-wal` file holds changes to another version of the database file."""


def address(path: Path, options: str = "mode=rw") -> str:
    """Return the file's URI. All of the path is escaped, or a UNC server would pass for a host."""
    return f"file:{quote(os.fsencode(path), safe='')}?{options}"


def signature(path: Path) -> Signature:
    """Return a value that changes when the file is written to or replaced."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def has_wal(path: Path) -> bool:
    """Whether there are writes that are not in the database file itself."""
    try:
        return os.stat(f"{path}-wal").st_size > 0
    except FileNotFoundError:
        return False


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
            if not immutable and has_wal(path):
                self._check_wal()
            self.execute("SELECT count(*) FROM sqlite_master").fetchall()
        except BaseException:
            self.close()
            raise

    # SQLite applies a `-wal` file to whichever database it lies beside, such as a restored backup.
    # To detect that, `user_version` holds a random token for this WAL, and the previous token.

    def _tokens(self) -> tuple[int, int]:
        version: int = self.execute("PRAGMA user_version").fetchall()[0][0]
        return divmod(version, _TOKENS)

    def begin_wal(self) -> None:
        """Give the WAL a new token. Call this in a write transaction that found the WAL empty."""
        token = 1 + secrets.randbelow(_TOKENS - 1)
        self.execute(f"PRAGMA user_version = {self._tokens()[1] * _TOKENS + token}")

    def _check_wal(self) -> None:
        self.execute("BEGIN")  # This keeps later writes out of the database file meanwhile.
        try:
            expected = self._tokens()
            try:
                with closing(Connection(self.path, immutable=True)) as file_alone:
                    _, found = file_alone._tokens()
            except sqlite3.DatabaseError:  # A checkpoint was cut short, and the WAL completes it.
                return
            if found not in expected:
                raise StaleWalError
        finally:
            self.rollback()

    def checkpoint(self, patience: float) -> bool:
        """Move the WAL's writes into the database file. Return False if a reader prevents it."""
        self.execute(f"PRAGMA busy_timeout = {patience * 1000:.0f}")
        try:
            [(blocked, _, _)] = self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")
        self.signature = signature(self.path)
        return not blocked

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
