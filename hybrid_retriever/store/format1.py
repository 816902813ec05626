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
    """For a folder without a log. Someone else's Chroma folder is refused, and left untouched."""
    if not (folder / DATABASE).exists():
        return False
    try:
        as_it_is = address(folder / DATABASE, "immutable=1")
        with closing(sqlite3.connect(as_it_is, uri=True)) as database:
            tables = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'collections'")
            listed = database.execute("SELECT name FROM collections") if tables.fetchone() else []
            names = [name for (name,) in listed]
    except sqlite3.Error:
        return True  # a kill left it half written; Chroma rolls that back in our copy
    if names and COLLECTION not in names:
        raise StoreError(
            f"{folder} holds the Chroma collections {names} and no index of ours. To search one of "
            "them, use HybridIndex.from_chroma(collection)."
        )
    return bool(names)


def migrate(folder: Path) -> None:
    doubtful: list[str] = []
    made = to_log(folder, folder / log.FILE, doubtful)
    chroma = ChromaSync(folder, made, Lock())
    with closing(made.database), closing(chroma), suppress(StoreError):
        chroma.rebuild() if doubtful else chroma.adopt()
    for leftover in leftovers(folder):
        shutil.rmtree(leftover, ignore_errors=True) if leftover.is_dir() else leftover.unlink()


def leftovers(folder: Path) -> list[Path]:
    """What format 1 or an interrupted migration has left in the folder."""
    return [path for pattern in _LEFTOVERS for path in folder.glob(pattern)]


def to_log(folder: Path, path: Path | None, doubtful: list[str] | None = None) -> Log:
    """A lost vector is stored as zeros. `doubtful` collects signs that Chroma's files are torn."""
    doubtful = [] if doubtful is None else doubtful
    doubtful += [name for name in (_KILLED, _REPAIRING) if (folder / name).exists()]
    for abandoned in folder.glob("migrating-*") if path else ():
        shutil.rmtree(abandoned, ignore_errors=True)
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
            doubtful += ["a write was not applied"] * database.execute(_UNAPPLIED).rowcount
        shutil.copytree(texts, whole)
        for file in segment_files(folder):
            (whole / file.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(file, whole / file.parent.name / file.name)
        # Where this file is cut short, Chroma scales vectors by whatever is in memory. Zeros show.
        for lengths in whole.glob("*/length.bin") if doubtful else ():
            os.truncate(lengths, lengths.stat().st_size + (whole / DATABASE).stat().st_size)
        vectors, _ = vectors_in(whole)
        with closing(Client(texts)) as client:
            rows = ChromaRows(client.api.get_collection(COLLECTION, None))
            if POSITION in (rows.collection.metadata or {}):  # only a log's copy has one
                raise damaged(folder / log.FILE, "it is missing")
            manifest = manifest_in(rows.collection.metadata or {}) or Manifest()
            lost = [id_ for id_ in rows.ids() if id_ not in vectors]
            doubtful += lost
            manifest = replace(manifest, lost_vectors=bool(lost))
            return Log.create(
                path, manifest.to_json(), _rows(folder, rows, vectors, manifest, doubtful)
            )


def _rows(
    folder: Path,
    rows: ChromaRows,
    vectors: dict[str, Array],
    manifest: Manifest,
    doubtful: list[str],
) -> Iterator[list[Row]]:
    cached = _cached_vectors(folder / "cache") if doubtful else {}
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
    """By id and digest: format 1's snapshot of the mirror, then its list of later vectors."""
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
