"""Reads format 1, in which the Chroma collection was the only record.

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
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from hybrid_retriever.store.chroma.client import Client
from hybrid_retriever.store.chroma.collection import ChromaRows, manifest_in
from hybrid_retriever.store.chroma.files import COLLECTION, DATABASE, copy_files, vectors_in
from hybrid_retriever.store.chroma.sync import POSITION
from hybrid_retriever.store.log import FILE, damaged
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.store.sqlite import address
from hybrid_retriever.support.arrays import BATCH, Array, hash_text, unit
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.types.documents import Document, Row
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


def leftovers(folder: Path) -> list[Path]:
    """Return what format 1 or an interrupted migration has left in the folder."""
    return [path for pattern in _LEFTOVERS for path in folder.glob(pattern)]


@contextmanager
def contents(folder: Path, scratch: Path | None) -> Iterator[tuple[Manifest, Iterator[list[Row]]]]:
    """Lend the manifest and pages of the rows. A vector that is lost becomes zeros.

    The copies are made under `scratch`, or else in the system's temporary folder.
    """
    if scratch:
        erase(scratch.glob("migrating-*"))
    # Chroma closes its files a moment after it is told to, so the clean-up may fail.
    with tempfile.TemporaryDirectory("", "migrating-", scratch, ignore_cleanup_errors=True) as name:
        texts, whole = Path(name, "texts"), Path(name, "whole")
        copy_files(folder, whole)
        with closing(sqlite3.connect(whole / DATABASE)) as database, database:
            is_damaged = database.execute(_UNAPPLIED).rowcount > 0
        is_damaged |= (folder / _KILLED).exists() or (folder / _REPAIRING).exists()
        texts.mkdir()  # This copy has no vector files, so they cannot crash its reader.
        shutil.copyfile(whole / DATABASE, texts / DATABASE)
        # If this file is cut short, Chroma scales vectors by whatever is in memory. Padding it with
        # zeros makes those vectors zero, so that they count as lost.
        for lengths in whole.glob("*/length.bin") if is_damaged else ():
            os.truncate(lengths, lengths.stat().st_size + (whole / DATABASE).stat().st_size)
        vectors, _ = vectors_in(whole)
        with closing(Client(texts)) as client:
            rows = ChromaRows(client.api.get_collection(COLLECTION, None))
            if POSITION in (metadata := rows.collection.metadata or {}):  # Later formats write it.
                raise damaged(folder / FILE, "it is missing")
            ids, manifest = rows.ids(), manifest_in(metadata) or Manifest()
            has_lost = not vectors.keys() >= set(ids)
            cached = _cached_vectors(folder / "cache") if is_damaged or has_lost else {}
            zeros = np.zeros(manifest.model.dimension if manifest.model else 1, np.float32)

            def row(document: Document) -> Row:
                own = vectors.get(document.id, zeros)
                kept = cached.get((document.id, document.digest), own)
                # The cache's vectors are cut to length one, so Chroma's stand if both agree.
                agree = kept is own or np.ptp(unit(np.array([own, kept])), axis=0).max() <= 1e-4
                return Row(document, (own if agree else kept)[None])

            pages = (list(map(row, rows.get(batch).values())) for batch in batched(ids, BATCH))
            yield replace(manifest, lost_vectors=has_lost), pages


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
