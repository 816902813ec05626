"""Works on Chroma's files directly, to check, salvage, empty and erase them.

Other clients may have the database open, so it is emptied through SQLite and never removed.
"""

import json
import secrets
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from hybrid_retriever.store.sqlite import WAIT_SECONDS, address, signature
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.erasing import erase
from hybrid_retriever.support.retries import retrying
from hybrid_retriever.types.errors import StoreError

COLLECTION = "hybrid-retriever"
DATABASE = "chroma.sqlite3"
_SET_ASIDE = "unreadable-chroma-"
# Chroma keeps each collection's vectors in a folder that is named by a UUID.
_SEGMENT = "-".join("[0-9a-f]" * digits for digits in (8, 4, 4, 4, 12))
_SAVED, _UNINITIALISED = "index_metadata.pickle", ("data_level0.bin", "length.bin")
_OUR_VECTORS = """
SELECT segments.id FROM segments JOIN collections ON collection = collections.id
WHERE name = ? AND scope = 'VECTOR'
"""
_OTHERS = """
SELECT 1 FROM collections WHERE name != ? OR database_id != '00000000-0000-0000-0000-000000000000'
"""
# Chroma first saves a collection's vectors when its queue reaches this threshold.
_NOT_YET_DUE = """
SELECT segments.id FROM segments JOIN collections ON collection = collections.id
WHERE scope = 'VECTOR' AND json_extract(
    schema_str, '$.keys."#embedding".float_list.vector_index.config.hnsw.sync_threshold'
) > (SELECT count(*) FROM embeddings_queue WHERE topic LIKE '%' || collection)
"""
# Deleting a collection leaves its lists' values, and its words in the full-text index.
_LEFTOVERS = """
DELETE FROM embedding_metadata_array WHERE id NOT IN (SELECT id FROM embeddings);
INSERT INTO embedding_fulltext_search (embedding_fulltext_search) VALUES ('rebuild');
"""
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
"""
_STOPPED_FROM_OUTSIDE = (-2, -9, -15)


class VectorFiles:
    """The vector files of our collection.

    They count only once Chroma has first saved them, at about 1,000 rows. It reads none before.
    """

    def __init__(self, index: Path) -> None:
        self._index = index
        self._segment: Path | None = None
        self._hashed: tuple[object, str] = None, ""

    def _folder(self) -> Path | None:
        if self._segment is None:
            with suppress(sqlite3.DatabaseError), _connect(self._index) as database:
                for (id_,) in database.execute(_OUR_VECTORS, [COLLECTION]):
                    self._segment = self._index / id_
        return self._segment

    def blank_unsaved(self) -> None:
        """Zero the files, unless Chroma has saved vectors in them."""
        if folder := self._folder():
            _blank_unsaved(folder)

    def scan(self) -> tuple[dict[str, int], str]:
        """Return the saved files' sizes, and a hash, which is renewed only after a write."""
        folder = self._folder()
        files = sorted(folder.iterdir()) if folder and (folder / _SAVED).exists() else ()
        now = {file: signature(file) for file in files}
        if now != self._hashed[0]:
            digest = xxh3_64()
            for file in now:
                with file.open("rb") as stream:
                    while block := stream.read(2**20):
                        digest.update(block)
            self._hashed = now, digest.hexdigest()
        sizes = {f"{file.parent.name}/{file.name}": size for file, (_, size, _) in now.items()}
        return sizes, self._hashed[1]


def _blank_unsaved(segment: Path) -> None:
    """Zero a collection's unsaved files: Chroma fills them with old memory, which holds texts."""
    for name in () if (segment / _SAVED).exists() else _UNINITIALISED:
        with suppress(FileNotFoundError), (segment / name).open("r+b") as file:
            if (data := file.read()) != bytes(len(data)):
                file.seek(0)
                file.write(bytes(len(data)))


def _connect(folder: Path, options: str = "mode=rw") -> closing[sqlite3.Connection]:
    path = address(folder / DATABASE, options)
    return closing(sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None, uri=True))


def is_sound(folder: Path, check_rows: bool) -> bool:
    """Whether Chroma's database can be believed. Call this before Chroma opens it.

    A writer that is killed leaves a journal, which SQLite would apply even to a backup that has
    been restored since. A read-only connection fails on such a journal instead. `check_rows` also
    compares the rows with their indexes, which hold every id, text and value a second time.
    """
    tables = ("embeddings", "embedding_metadata") if check_rows else ("collections",)
    with suppress(sqlite3.DatabaseError), _connect(folder, "mode=ro") as database:
        checks = (database.execute(f"PRAGMA integrity_check({table})") for table in tables)
        return all(check.fetchall() == [("ok",)] for check in checks)
    return False


def holds_others(folder: Path) -> bool:
    """Whether someone keeps collections of their own beside ours."""
    with suppress(sqlite3.DatabaseError), _connect(folder) as database:
        return bool(database.execute(_OTHERS, [COLLECTION]).fetchall())
    return False


def _unused_segments(folder: Path) -> list[Path]:
    """List the vector folders of collections that are gone."""
    used = []
    if (folder / DATABASE).exists():
        with _connect(folder) as database:
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'segments'").fetchall():
                used = [id_ for (id_,) in database.execute("SELECT id FROM segments")]
    return [segment for segment in folder.glob(_SEGMENT) if segment.name not in used]


def leftovers(folder: Path) -> list[Path]:
    """List the files that no collection uses, and that may still hold deleted documents."""
    return [*_unused_segments(folder), *folder.glob(f"{_SET_ASIDE}*")]


def clear(folder: Path, keep_others: bool) -> None:
    """Erase everything or, with `keep_others`, whatever the remaining collections do not need."""
    try:
        if (folder / DATABASE).exists():
            with _connect(folder) as database:
                if keep_others:
                    # The write lock keeps other clients from starting a save while we blank.
                    database.executescript(f"BEGIN IMMEDIATE; {_LEFTOVERS}")
                    for (id_,) in database.execute(_NOT_YET_DUE).fetchall():
                        _blank_unsaved(folder / id_)
                    database.execute("COMMIT")
                else:  # A reset works even on a damaged file.
                    database.setconfig(sqlite3.SQLITE_DBCONFIG_RESET_DATABASE)
                database.execute("VACUUM")
        erase(_unused_segments(folder))  # One that stays open is removed next time.
    except sqlite3.Error as error:
        raise StoreError(f"Could not empty {folder / DATABASE}: {error}.") from error


def copy_files(folder: Path, target: Path) -> None:
    """Copy Chroma's database and the vector files of all its collections, as of one moment.

    A client goes on writing for a moment after it is closed, so a copy may have to be repeated.
    """

    def listed() -> dict[Path, object]:
        files = [*folder.glob(f"{DATABASE}*"), *folder.glob(f"{_SEGMENT}/*")]
        return {file: signature(file) for file in files}

    def copy() -> None:
        shutil.rmtree(target, ignore_errors=True)
        with suppress(FileNotFoundError):
            for file in (before := listed()):
                (own := target / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, own)
            if listed() == before:
                return
        raise StoreError(f"Another program is writing to Chroma in {folder}. Close it first.")

    retrying(copy, lambda error: isinstance(error, StoreError))


def set_aside(folder: Path) -> None:
    """Empty files that Chroma cannot open, but keep a copy: they may hold others' collections."""
    copy_files(folder, folder / f"{_SET_ASIDE}{secrets.token_hex(4)}")
    clear(folder, keep_others=False)


def vectors_in(folder: Path) -> tuple[dict[str, Array], bool]:
    """Return the vectors that can be read, and whether Chroma survived reading them.

    They are read in another process, since damaged files can crash whoever reads them.
    """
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
    return found, not reader.returncode
