"""Opens an index's log. A missing log is created, and an older format is migrated."""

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
_LOCK_SECONDS = 900  # Another writer may be rebuilding a large collection.
# The name of the snapshot's file in the cache. It is part of the stored format.
SNAPSHOT = "mirror"
_SNAPSHOT_FILE = Path("cache", f"{SNAPSHOT}.arrays")


def is_index(folder: Path) -> bool:
    """Whether the folder holds an index, or what is left of one."""
    return any((folder / name).is_file() for name in (FILE, DATABASE, _SNAPSHOT_FILE))


def folder_lock(folder: Path) -> AbstractContextManager[object]:
    """Wait until no other handle or process is writing to the folder, and take its lock."""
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
    """Open the folder's log, or create one with the manifest `fresh`.

    An older format that cannot be migrated in place, as on a read-only disk, is read into memory.
    """
    path = folder / FILE
    if not path.exists():
        is_old = format1.is_needed(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if is_old and not os.access(folder, os.W_OK):
            return format1.to_log(folder, None)
        with folder_lock(folder):
            if path.exists():
                pass  # Another process has just created it.
            elif is_old:
                format1.migrate(folder)
            elif (folder / _SNAPSHOT_FILE).exists():
                raise damaged(path, "it is missing")
            else:
                Log.create(path, fresh.to_json())
    log = Log(Database(path))
    try:
        return _migrated(log, folder) if _is_format_2(log) else log
    except BaseException:
        log.database.close()
        raise


def open_in_memory(image: bytes | None, fresh: Manifest) -> Log:
    """Load a database's image into memory, or create a log there with the manifest `fresh`."""
    return _from_image(image) if image else Log.create(None, fresh.to_json())


def _from_image(image: bytes) -> Log:
    log = Log(Database(None, image))
    if _is_format_2(log):
        log.transaction(lambda: format2.migrate(log), writing=True)
    return log


def _is_format_2(log: Log) -> bool:
    Manifest.from_json(log.transaction(log.state).manifest)  # It raises for a newer format.
    return log.transaction(lambda: format2.is_needed(log))


def _migrated(log: Log, folder: Path) -> Log:
    try:
        with folder_lock(folder):
            log.transaction(lambda: format2.migrate(log), writing=True)
        return log
    except StoreError as error:
        if error.__cause__ is None:  # The error is from our own checks, and not from the disk.
            raise
    with closing(log.database):
        return _from_image(log.database.image())
