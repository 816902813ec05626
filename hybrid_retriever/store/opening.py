"""Opens an index's log. A missing log is created, and an older format is migrated."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

import filelock

from hybrid_retriever.store import format1, format2
from hybrid_retriever.store.chroma.files import DATABASE
from hybrid_retriever.store.chroma.sync import ChromaSync
from hybrid_retriever.store.database import Database
from hybrid_retriever.store.log import FILE, SCHEMA, Log, damaged
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.documents import Row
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


def open_in_memory(image: bytes | None, fresh: Manifest) -> Database:
    """Load a log's image into memory, or create a log there with the manifest `fresh`."""
    if not image:
        return _filled(Database(None), fresh)
    (database := Database(None, image)).write(format2.migrate)
    return database


def open_folder(folder: Path, fresh: Manifest) -> Database:
    """Open the folder's log, or create one with the manifest `fresh`.

    An older format that cannot be migrated in place, as on a read-only disk, is read into memory.
    """
    path = folder / FILE
    if not path.exists():
        is_format_1 = format1.is_needed(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if is_format_1 and not os.access(folder, os.W_OK):
            with format1.contents(folder, scratch=None) as (manifest, pages):
                return _filled(Database(None), manifest, pages)
        with folder_lock(folder):
            if path.exists():
                pass  # Another process has just created it.
            elif is_format_1:
                _migrate_format_1(folder)
            elif (folder / _SNAPSHOT_FILE).exists():
                raise damaged(path, "it is missing")
            else:
                _create(path, fresh)
    database = Database(path)
    try:
        if database.read(format2.is_needed):
            try:
                with folder_lock(folder):
                    database.write(format2.migrate)
            except StoreError:
                with closing(database):
                    return open_in_memory(database.read(Log.image), fresh)
        return database
    except BaseException:
        database.close()
        raise


def _filled(
    database: Database, manifest: Manifest, pages: Iterable[Sequence[Row]] = ()
) -> Database:
    database.configure(SCHEMA)
    database.write(lambda log: log.fill(manifest, pages))
    return database


def _create(path: Path, manifest: Manifest, pages: Iterable[Sequence[Row]] = ()) -> None:
    """Create a log that holds these rows. Its file appears whole or not at all."""
    draft = path.with_suffix(".draft")
    for old in (*path.parent.glob(f"{draft.name}*"), *path.parent.glob(f"{FILE}-*")):
        old.unlink()
    draft.touch()
    with closing(Database(draft)) as database:
        _filled(database, manifest, pages).configure("PRAGMA journal_mode = WAL")
    draft.replace(path)
    with suppress(PermissionError):  # Windows cannot open a folder, and needs no such step.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # The new name has to be on the disk too.
        finally:
            os.close(folder)


def _migrate_format_1(folder: Path) -> None:
    """Create the log from the Chroma collection, and then the collection from the log."""
    with format1.contents(folder, scratch=folder) as (manifest, pages):
        _create(folder / FILE, manifest, pages)
    with (
        closing(Database(folder / FILE)) as database,
        closing(ChromaSync(folder, database, Lock())) as chroma,
        suppress(StoreError),  # The log is whole, and the next write tries again.
    ):
        chroma.rebuild()
    erase(format1.leftovers(folder))
