"""Finds the log in a folder: opens it, migrates it, makes it, or says why that cannot be."""

import os
from contextlib import AbstractContextManager, closing
from pathlib import Path

import filelock

from hybrid_retriever.store import format1, format2
from hybrid_retriever.store.chroma.files import DATABASE
from hybrid_retriever.store.database import Database, damaged
from hybrid_retriever.store.log import FILE, Log
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.types.errors import StoreError

_LOCK = "hybrid-retriever.lock"
_LOCK_SECONDS = 900  # another writer may be rebuilding a large collection
_SNAPSHOT = Path("cache", "mirror.arrays")


def is_index(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (FILE, DATABASE, _SNAPSHOT))


def folder_lock(folder: Path) -> AbstractContextManager[object]:
    """Waits until no other handle or process is writing."""
    try:
        return filelock.FileLock(folder / _LOCK).acquire(_LOCK_SECONDS, poll_interval=0.002)
    except filelock.Timeout:
        raise StoreError(
            f"Another process has been writing to {folder} for {_LOCK_SECONDS} s. "
            "Several busy writers need a Chroma server: see HybridIndex.from_servers."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot write to {folder}: {error.strerror}.") from error


def open_log(folder: Path, fresh: Manifest) -> Log:
    """`fresh` is for a new index. An older format that cannot be written is read into memory."""
    path = folder / FILE
    if not path.exists():
        is_old = format1.is_needed(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if is_old and not os.access(folder, os.W_OK):
            return format1.to_log(folder, None)
        with folder_lock(folder):
            if path.exists():
                pass  # another process was first
            elif is_old:
                format1.migrate(folder)
            elif (folder / _SNAPSHOT).exists():
                raise damaged(path, "it is missing")
            else:
                Log.create(path, fresh.to_json())
    log = Log(Database(path))
    try:
        Manifest.from_json(log.transaction(log.state).manifest)  # it refuses a newer format
        return _migrated(log, folder) if log.transaction(lambda: format2.is_needed(log)) else log
    except BaseException:
        log.database.close()
        raise


def _migrated(log: Log, folder: Path) -> Log:
    try:
        with folder_lock(folder):
            log.transaction(lambda: format2.migrate(log), writing=True)
        return log
    except StoreError as error:
        if error.__cause__ is None:  # the disk did not refuse; we did
            raise
    with closing(log.database):
        copy = Log(Database(None, log.database.image()))
    copy.transaction(lambda: format2.migrate(copy), writing=True)
    return copy
