"""Opens embedded Chroma, where that is safe."""

import ctypes
import os
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.errors import StoreError

_ENGINE = "chromadb.api.rust"
_FORKED_WITHOUT_EXEC = 0x40
_addresses: set[str] = set()
_choosing = Lock()


def _was_forked_from_a_user() -> bool:
    """For a process that imports us only after the fork. Linux alone can tell."""
    own = Path("/proc/self")
    if _ENGINE not in sys.modules or not own.exists():
        return False
    forked = int((own / "stat").read_text().rpartition(")")[2].split()[6]) & _FORKED_WITHOUT_EXEC
    return bool(forked) and not any("tokio" in t.read_text() for t in own.glob("task/*/comm"))


def _note_fork() -> None:
    global _unusable
    if _unusable := _ENGINE in sys.modules:
        # Its engines are kept from being freed at exit, which would wait for their threads.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules["chromadb.api.client"].Client))


_unusable = _was_forked_from_a_user()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def check_process() -> None:
    """Embedded Chroma hangs in the child of any process that has used it, even on a new client."""
    if _unusable:
        raise StoreError(
            "This process was forked after its parent used embedded Chroma, which does not survive "
            "a fork. It can search our folders, but not write to them. Write in the parent, use "
            "multiprocessing's 'spawn' method, or use a Chroma server."
        )


class Client:
    """Chroma shares one engine among the clients of a path, and insists on equal settings. Ours
    spell the path in a way of their own, so they never clash with a user's and can be reopened.
    """

    def __init__(self, folder: Path) -> None:
        self._process = os.getpid()
        check_process()
        import chromadb

        spellings = (f"{folder}{f'{os.sep}.' * n}" for n in count(1))
        with _choosing.held:
            self._address = next(s for s in spellings if s not in _addresses)
            _addresses.add(self._address)
        try:
            settings = chromadb.config.Settings(anonymized_telemetry=False)
            self.api: Any = chromadb.PersistentClient(self._address, settings)
        except BaseException as error:  # its Rust core's panics are no Exceptions
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            raise StoreError(f"Chroma could not open {folder}: {error}.") from error

    def close(self) -> None:
        # Freeing an engine waits for its threads, which a forked child does not have.
        if self._process == os.getpid() and (api := vars(self).pop("api", None)):
            api.close()
            _addresses.discard(self._address)

    def __del__(self) -> None:
        with suppress(Exception):  # at exit, Chroma may be gone already
            self.close()
