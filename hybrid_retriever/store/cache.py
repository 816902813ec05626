"""A folder's cache files. Any of them may be lost or damaged; none is trusted unchecked."""

from __future__ import annotations

import base64
import json
import logging
import os
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_retriever.support.arrays import Array, hash_text
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import StoreError

_log = logging.getLogger("hybrid_retriever")


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "cache"
        self._journal = self._folder / "journal.jsonl"
        self._vectors = self._folder / "vectors.jsonl"

    def save(self, name: str, stamp: str, arrays: Mapping[str, Array]) -> bool:
        """Write atomically. A failure, such as a full disk, only costs time at the next open."""
        draft = self._folder / f"{name}.{secrets.token_hex(4)}.tmp"
        try:
            self._folder.mkdir(exist_ok=True)
            for abandoned in self._folder.glob(f"{name}.*.tmp"):
                abandoned.unlink(missing_ok=True)
            try:
                with draft.open("wb") as file:
                    np.savez(file, allow_pickle=False, stamp=np.array(stamp), **arrays)
                draft.replace(self._folder / f"{name}.npz")
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            _log.warning("Could not write the %s cache: %s", name, error)
            return False
        return True

    def load(self, name: str, stamp: str) -> dict[str, Array] | None:
        """The arrays, if they are whole and their stamp starts with this one."""
        try:
            with (self._folder / f"{name}.npz").open("rb") as file:
                archive = np.load(file, allow_pickle=False)
                return dict(archive) if str(archive["stamp"]).startswith(stamp) else None
        except Exception as error:  # damage shows as zip, checksum, syntax or key errors
            _log.info("The %s cache will be rebuilt: %s", name, error)
            return None

    def journal_state(self) -> tuple[int, int, int] | None:
        """Changes with every write by any process, and costs one system call."""
        try:
            status = os.stat(self._journal)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def announce(self, before: str, after: str, ids: Collection[str]) -> None:
        """Note that these ids may differ between two revisions of the record."""
        _append(self._journal, [before, after, list(ids)])

    def keep_vectors(self, documents: Sequence[Document], vectors: Array) -> None:
        """Until the next snapshot has them, in case a kill tears Chroma's copy."""
        keys = [[document.id, document.digest] for document in documents]
        _append(self._vectors, [keys, base64.b64encode(vectors.astype("<f4").tobytes()).decode()])

    def kept_vectors(self) -> Iterator[tuple[tuple[str, int], Array]]:
        for keys, encoded in _entries(self._vectors):
            vectors = np.frombuffer(base64.b64decode(encoded), "<f4").reshape(len(keys), -1)
            yield from zip(map(tuple, keys), vectors, strict=True)

    def changed(self, since: str, until: str) -> set[str] | None:
        """The ids written between two revisions, or None if the journal cannot tell."""
        entries = _entries(self._journal) if since != until else ()
        steps = {after: (before, ids) for before, after, ids in entries}
        changed: set[str] = set()
        while until != since:
            if until not in steps:
                return None
            until, ids = steps.pop(until)
            changed.update(ids)
        return changed

    def restart_journal(self, revision: str) -> None:
        """Keep only the last entry, so that a reader one write behind need not reload."""
        try:
            self._vectors.unlink(missing_ok=True)
            last = self._journal.read_bytes().rpartition(b"\n")[2]
            draft = self._folder / "journal.tmp"
            draft.write_bytes(last if revision.encode() in last else b"")
            draft.replace(self._journal)
        except OSError as error:
            _log.info("The journal was left as it is: %s", error)


def _append(path: Path, entry: list[Any]) -> None:
    line = json.dumps(entry)
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="ascii") as file:
            # The line break comes first, to end whatever a killed writer left unfinished.
            file.write(f"\n{hash_text(line):016x}{line}")
    except OSError as error:
        raise StoreError(f"Could not write to {path}: {error}.") from error


def _entries(path: Path) -> Iterator[list[Any]]:
    """Those whose checksum holds."""
    for line in path.read_text("ascii", errors="replace").split("\n") if path.exists() else ():
        if line[:16] == f"{hash_text(line[16:]):016x}":
            yield json.loads(line[16:])
