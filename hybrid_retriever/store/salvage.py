"""Reads Chroma's vector files in another process, since torn ones can crash whoever reads them."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from hybrid_retriever.store.clients import COLLECTION
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.errors import StoreError

_READER = """
import json, sys, chromadb, numpy
client = chromadb.PersistentClient(sys.argv[1], chromadb.Settings(anonymized_telemetry=False))
collection = client.get_collection(sys.argv[2], None)
def save(ids):
    try:
        found = collection.get(ids, include=["embeddings"])
    except chromadb.errors.ChromaError:
        return [save(half) for half in (ids[::2], ids[1::2]) if len(ids) > 1]
    numpy.save(out, numpy.array(json.dumps(found["ids"])))
    numpy.save(out, numpy.array(found["embeddings"], "f4"))
    out.flush()
with open(sys.argv[3], "wb") as out:
    ids = collection.get(include=[])["ids"]
    for start in range(0, len(ids), 4096):
        save(ids[start : start + 4096])
print(len(ids))
"""
_STOPPED_FROM_OUTSIDE = (-2, -9, -15)


def segment_files(folder: Path) -> list[Path]:
    """Chroma keeps a collection's vectors in a folder that is named by a UUID."""
    return sorted(file for h in folder.glob("*-*-*-*-*/header.bin") for file in h.parent.iterdir())


def vectors_in(folder: Path) -> tuple[dict[str, Array], bool]:
    """Those that can be read, and whether that is all of them."""
    found: dict[str, Array] = {}
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "vectors.npy")
        command = [sys.executable, "-c", _READER, str(folder), COLLECTION, str(saved)]
        reader = subprocess.run(command, capture_output=True, text=True, check=False)
        # Anything but Chroma's own failure, such as a full disk, must not pass for lost vectors.
        ours = reader.returncode == 1 and "chromadb.errors" not in reader.stderr
        if ours or reader.returncode in _STOPPED_FROM_OUTSIDE or not saved.exists():
            raise StoreError(f"Could not read Chroma's vectors: {reader.stderr[-500:]}")
        with saved.open("rb") as file, suppress(EOFError, ValueError):
            while True:
                pairs = zip(json.loads(str(np.load(file))), np.load(file), strict=True)
                found.update((id_, v) for id_, v in pairs if v.any() and np.isfinite(v).all())
    return found, not reader.returncode and reader.stdout.split()[-1:] == [str(len(found))]
