"""A folder's cache files. Any of them may be lost or damaged; none is trusted unchecked."""

from __future__ import annotations

import json
import logging
import os
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from hybrid_retriever.arrays import Array, hash_text

_log = logging.getLogger("hybrid_retriever")


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "cache"
        self._journal = str(self._folder / "journal.jsonl")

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
        try:
            with (self._folder / f"{name}.npz").open("rb") as file:
                archive = np.load(file, allow_pickle=False)
                return dict(archive) if archive["stamp"] == stamp else None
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
        entry = json.dumps([before, after, list(ids)])
        self._folder.mkdir(exist_ok=True)
        with open(self._journal, "a", encoding="ascii") as file:
            # The line break comes first, to end whatever a killed writer left unfinished.
            file.write(f"\n{hash_text(entry):016x}{entry}")

    def changed(self, since: str, until: str) -> set[str] | None:
        """The ids written between two revisions, or None if the journal cannot tell."""
        steps = {}
        if since != until and self.journal_state():
            for line in Path(self._journal).read_text("ascii", errors="replace").splitlines():
                if line[:16] == f"{hash_text(line[16:]):016x}":
                    before, after, ids = json.loads(line[16:])
                    steps[after] = before, ids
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
            last = Path(self._journal).read_bytes().rpartition(b"\n")[2]
            draft = self._folder / "journal.tmp"
            draft.write_bytes(last if revision.encode() in last else b"")
            draft.replace(self._journal)
        except OSError as error:
            _log.info("The journal was left as it is: %s", error)
