"""Opens embedded Chroma, unless this process is a fork in which it would hang."""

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
    """Detect a fork that happened before this module was imported. Only Linux can tell."""
    own = Path("/proc/self")
    if _ENGINE not in sys.modules or not own.exists():
        return False
    forked = int((own / "stat").read_text().rpartition(")")[2].split()[6]) & _FORKED_WITHOUT_EXEC
    return bool(forked) and not any("tokio" in t.read_text() for t in own.glob("task/*/comm"))


def _note_fork() -> None:
    global _unusable
    if _unusable := _ENGINE in sys.modules:
        # Freeing Chroma's engines at exit would wait for threads that the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules["chromadb.api.client"].Client))


_unusable = _was_forked_from_a_user()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def check_process() -> None:
    """Raise in the child of a process that used embedded Chroma, where any client would hang."""
    if _unusable:
        raise StoreError(
            "This process was forked after its parent used embedded Chroma, which does not survive "
            "a fork. It can search our folders, but not write to them. Write in the parent, use "
            "multiprocessing's 'spawn' method, or use a Chroma server."
        )


class Client:
    """An embedded Chroma client with an engine of its own.

    Chroma shares one engine among the clients of a path, and insists on equal settings. Each of
    ours spells the path differently, so it never clashes with a user's client and can be reopened.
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
        except BaseException as error:  # A panic in Chroma's Rust core is not an `Exception`.
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            raise StoreError(f"Chroma could not open {folder}: {error}.") from error

    def close(self) -> None:
        # Freeing an engine waits for its threads, which a forked child does not have.
        if self._process == os.getpid() and (api := vars(self).pop("api", None)):
            api.close()
            _addresses.discard(self._address)

    def __del__(self) -> None:
        with suppress(Exception):  # At exit, Chroma may be gone already.
            self.close()
