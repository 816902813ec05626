"""Opens format 1, in which the Chroma collection was the only record.

It works on copies of Chroma's files, and the log appears whole or not at all, so a kill at any
point leaves a folder that can be migrated again.
"""

import base64
import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from hybrid_retriever.store import log
from hybrid_retriever.store.chroma.client import Client
from hybrid_retriever.store.chroma.collection import ChromaRows, manifest_in
from hybrid_retriever.store.chroma.files import COLLECTION, DATABASE, segment_files, vectors_in
from hybrid_retriever.store.chroma.sync import POSITION, ChromaSync
from hybrid_retriever.store.database import damaged
from hybrid_retriever.store.log import Log
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.store.sqlite import address
from hybrid_retriever.support.arrays import BATCH, Array, hash_text, unit
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.documents import Row
from hybrid_retriever.types.errors import StoreError

_KILLED, _REPAIRING = "hybrid-retriever.busy", "torn-vectors"
_LEFTOVERS = (_KILLED, _REPAIRING, "migrating-*", "log.draft*", "cache/*.npz", "cache/*.jsonl")
# A write that Chroma logged and could not apply blocks all reads. It never returned, so it may go.
_UNAPPLIED = """
DELETE FROM embeddings_queue WHERE seq_id > coalesce((SELECT max(seq_id) FROM max_seq_id), 0)
"""


def is_needed(folder: Path) -> bool:
    """Whether a folder without a log has format 1. Someone else's Chroma folder is refused."""
    if not (folder / DATABASE).exists():
        return False
    try:
        as_it_is = address(folder / DATABASE, "immutable=1")
        with closing(sqlite3.connect(as_it_is, uri=True)) as database:
            tables = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'collections'")
            listed = database.execute("SELECT name FROM collections") if tables.fetchone() else []
            names = [name for (name,) in listed]
    except sqlite3.Error:
        return True  # A kill left it half written, and Chroma will roll that back in our copy.
    if names and COLLECTION not in names:
        raise StoreError(
            f"{folder} holds the Chroma collections {names} and no index of ours. To search one of "
            "them, use HybridIndex.from_chroma(collection)."
        )
    return bool(names)


def migrate(folder: Path) -> None:
    """Create the folder's log from its Chroma collection, and remove format 1's own files."""
    damage: list[str] = []
    made = to_log(folder, folder / log.FILE, damage)
    chroma = ChromaSync(folder, made, Lock())
    with closing(made.database), closing(chroma), suppress(StoreError):
        chroma.rebuild() if damage else chroma.adopt()
    erase(leftovers(folder))


def leftovers(folder: Path) -> list[Path]:
    """Return what format 1 or an interrupted migration has left in the folder."""
    return [path for pattern in _LEFTOVERS for path in folder.glob(pattern)]


def to_log(folder: Path, path: Path | None, damage: list[str] | None = None) -> Log:
    """Copy the collection into a new log at `path`, or in memory. A lost vector becomes zeros.

    Each sign that Chroma's files are damaged is appended to `damage`.
    """
    damage = [] if damage is None else damage
    damage += [name for name in (_KILLED, _REPAIRING) if (folder / name).exists()]
    if path:
        erase(folder.glob("migrating-*"))
    # Chroma closes its files a moment after it is told to.
    scratch = tempfile.TemporaryDirectory(
        prefix="migrating-", dir=path and folder, ignore_cleanup_errors=True
    )
    with scratch as name:
        texts, whole = Path(name, "texts"), Path(name, "whole")
        texts.mkdir()
        for file in folder.glob(f"{DATABASE}*"):
            shutil.copyfile(file, texts / file.name)
        with closing(sqlite3.connect(texts / DATABASE)) as database, database:
            damage += ["a write was not applied"] * database.execute(_UNAPPLIED).rowcount
        shutil.copytree(texts, whole)
        for file in segment_files(folder):
            (whole / file.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(file, whole / file.parent.name / file.name)
        # If this file is cut short, Chroma scales vectors by whatever is in memory. Padding it with
        # zeros makes those vectors zero, so that they count as lost.
        for lengths in whole.glob("*/length.bin") if damage else ():
            os.truncate(lengths, lengths.stat().st_size + (whole / DATABASE).stat().st_size)
        vectors, _ = vectors_in(whole)
        with closing(Client(texts)) as client:
            rows = ChromaRows(client.api.get_collection(COLLECTION, None))
            if POSITION in (rows.collection.metadata or {}):  # Later formats write this key.
                raise damaged(folder / log.FILE, "it is missing")
            manifest = manifest_in(rows.collection.metadata or {}) or Manifest()
            lost = [id_ for id_ in rows.ids() if id_ not in vectors]
            damage += lost
            manifest = replace(manifest, lost_vectors=bool(lost))
            return Log.create(
                path, manifest.to_json(), _rows(folder, rows, vectors, manifest, damage)
            )


def _rows(
    folder: Path,
    rows: ChromaRows,
    vectors: dict[str, Array],
    manifest: Manifest,
    damage: list[str],
) -> Iterator[list[Row]]:
    cached = _cached_vectors(folder / "cache") if damage else {}
    lost = np.zeros(manifest.model.dimension if manifest.model else 1, np.float32)
    for batch in batched(rows.ids(), BATCH):
        page = []
        for document in rows.get(batch).values():
            vector, kept = (
                vectors.get(document.id, lost),
                cached.get((document.id, document.digest)),
            )
            if kept is not None and np.ptp(unit(np.array([vector, kept])), axis=0).max() > 1e-4:
                vector = kept
            page.append(Row(document, vector[None]))
        yield page


def _cached_vectors(cache: Path) -> dict[tuple[str, int], Array]:
    """Read the vectors in format 1's cache, by id and digest. Later ones are in a separate file."""
    known: dict[tuple[str, int], Array] = {}
    with suppress(Exception), np.load(cache / "mirror.npz") as old:
        keys = zip(json.loads(old["listed"].tobytes())["ids"], old["digests"].tolist(), strict=True)
        known.update(zip(keys, old["units"], strict=True))
    with suppress(OSError):
        for line in (cache / "vectors.jsonl").read_text("ascii", "replace").split("\n"):
            if line[:16] == f"{hash_text(line[16:]):016x}":
                keys, encoded = json.loads(line[16:])
                later = np.frombuffer(base64.b64decode(encoded), "<f4").reshape(len(list(keys)), -1)
                known.update(zip(map(tuple, keys), later, strict=True))
    return known
