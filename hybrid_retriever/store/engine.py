"""Embedded Chroma engines of our own.

Chroma's clients share engines through a process-wide table, insist on equal settings, and cannot
be reopened while anyone else holds one. Ours stay out of that table, so they never clash with a
user's clients and can be restarted after another process has written.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hybrid_retriever.store.locks import ReadWriteLock
from hybrid_retriever.store.record import Record
from hybrid_retriever.types.errors import StoreError

COLLECTION = "hybrid-retriever"
DATABASE = "chroma.sqlite3"

_first_process: int | None = None
_by_database: weakref.WeakValueDictionary[tuple[Path, int], Engine] = weakref.WeakValueDictionary()
_running: weakref.WeakSet[Any] = weakref.WeakSet()
_table_lock = threading.Lock()


def check_process(owner: int | None = None) -> None:
    """Embedded Chroma hangs in the child of any process that has used it, even on a new client."""
    global _first_process
    if owner is None:
        owner = _first_process = _first_process or os.getpid()
    if owner != os.getpid():
        raise StoreError(
            "This process was forked after its parent opened an index, and embedded Chroma does "
            "not survive a fork. Open indexes only after forking (gunicorn: no --preload), use "
            "multiprocessing's 'spawn' method, or use a Chroma server."
        )


class Engine:
    """Shared, with its lock, by every index that this process has open on one folder."""

    def __init__(self, folder: Path | None = None) -> None:
        check_process()
        self.lock = ReadWriteLock()
        self.revision: str | None = None
        """The last write that this engine's vector index has seen."""
        self.write_failed = False
        self._folder = folder
        self._stop: Callable[[], object]
        self._start()

    @classmethod
    def for_folder(cls, folder: Path) -> Engine:
        check_process()
        with _table_lock:
            # The inode tells a folder from a new one made in its place.
            known = (folder / DATABASE).exists() and _by_database.get(_key(folder))
            engine = known or cls(folder)
            _by_database[_key(folder)] = engine
            return engine

    def _start(self) -> None:
        from chromadb.api import ServerAPI
        from chromadb.api.models.Collection import Collection
        from chromadb.config import Settings, System

        settings = Settings(
            chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
            anonymized_telemetry=False,
            is_persistent=self._folder is not None,
            persist_directory=str(self._folder or ""),
        )
        try:
            system = System(settings)
            client: Any = system.instance(ServerAPI)  # type: ignore[type-abstract]
            system.start()
            _running.add(system)
            names = [collection.name for collection in client.list_collections()]
            if names and COLLECTION not in names:
                raise ValueError(
                    f"it holds the Chroma collections {names} and no index of ours. To search one "
                    "of them, use HybridIndex.from_chroma(collection)"
                )
            space = {"hnsw": {"space": "cosine"}}
            model = client.get_or_create_collection(COLLECTION, configuration=space)
        except Exception as error:
            raise StoreError(f"Could not open {self._folder or 'Chroma'}: {error}.") from error
        self._stop = weakref.finalize(self, _stop, system, os.getpid())
        self.record = Record(Collection(client, model, embedding_function=None))

    def restart(self) -> None:
        """If the new engine cannot start, the old one stays."""
        stop_old = self._stop
        self._start()
        stop_old()
        self.revision, self.write_failed = None, False


def _key(folder: Path) -> tuple[Path, int]:
    return folder, (folder / DATABASE).stat().st_ino


def _stop(system: Any, process: int) -> None:
    if process == os.getpid():
        system.stop()


def _abandon_after_fork() -> None:
    """Freeing an engine waits for its threads, which a forked child does not have."""
    for system in _running:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(system))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_after_fork)
