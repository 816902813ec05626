"""Turns one file into the documents that an index stores. It needs no index and no model."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from hybrid_retriever.files import credentials, loading, readers, stamps
from hybrid_retriever.files.chunking import Chunk
from hybrid_retriever.files.loading import CredentialsError, File
from hybrid_retriever.files.options import storable
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.files.stamps import PATH, SOURCE
from hybrid_retriever.files.walking import Entry
from hybrid_retriever.indexing import writer
from hybrid_retriever.support.arrays import hash_text
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.explain import printable
from hybrid_retriever.types.places import HEADINGS, RELATIVE_PATH, STAMP

log = logging.getLogger("hybrid_retriever.files")


def ingest(entry: Entry, report: FileReport) -> list[Document]:
    """Returns one file's documents, or none for a binary, and counts the file in `report`.

    Raises the reason to skip the file. A file of credentials is refused even if it was named.
    """
    if readers.is_binary_or_image(entry.path):
        report.binaries.append(entry.path)
        return []
    file = loading.load(entry.path)
    check_credentials(entry._replace(is_named=False), file)
    found = documents(entry, read(entry, file), fingerprint(entry, file))
    report_read(report, entry.path, len(found), file.notes)
    return found


def report_skipped(report: FileReport, path: Path, reason: str | Exception) -> None:
    """Records a path that is left out, and logs it if the reason is an error."""
    report.skipped[path] = getattr(reason, "strerror", None) or str(reason) or repr(reason)
    if isinstance(reason, Exception):
        log.warning(printable(f"skipped {path}: {report.skipped[path]}"))


def report_read(report: FileReport, path: Path, chunks: int, notes: Sequence[str]) -> None:
    """Records a file that was read, and logs its notes."""
    report.files += 1
    report.chunks += chunks
    for note in notes:
        report.notes.setdefault(path, []).append(note)
        log.warning(printable(f"{path}: {note}"))


def check_credentials(entry: Entry, file: File) -> bool:
    """Whether the file holds credentials. If so, and it was not named, raises CredentialsError."""
    if reason := credentials.by_name(file.name) or credentials.by_content(file):
        if not entry.is_named:
            raise CredentialsError(reason)
        file.notes.append(f"{reason}, and it is read only because it was named")
    return bool(reason)


def read(entry: Entry, file: File) -> list[Chunk]:
    """Returns the file's chunks, cut as its options say."""
    return readers.read(file, entry.options.chunk_size, entry.options.splitter)


def fingerprint(entry: Entry, file: File) -> str:
    """Hashes the file's bytes and everything else that its chunks depend on, but a splitter."""
    options = entry.options
    about = (str(entry.path), entry.relative, options.chunk_size, options.metadata)
    return xxh3_64_hexdigest(file.data, hash_text(f"{readers.VERSION}{about!a}"))


def documents(entry: Entry, chunks: Sequence[Chunk], fingerprint: str) -> list[Document]:
    """Gives the chunks their ids and metadata.

    An id depends on the chunk's text and not on its place, so moved text is not embedded again.
    """
    name = storable(entry.path.name)
    about = {SOURCE: storable(entry.path), PATH: entry.real, RELATIVE_PATH: entry.relative}
    repeats: Counter[str] = Counter()
    made = []
    for text, own in chunks:
        repeats[text] += 1
        digest = hash_text(f"{entry.real}\0{repeats[text]}\0{text}")
        metadata = own | entry.options.metadata
        stamp = stamps.stamp(fingerprint, len(chunks), metadata)
        made.append(Document(f"{name}#{digest:016x}", text, metadata | about | {STAMP: stamp}))
    return writer.as_stored(made)


def embedded_text(chunk: Document) -> str:
    """Returns what the model reads: the file's path, the headings and the chunk's text."""
    headings = [title for title in chunk.metadata.get(HEADINGS, ()) if title not in chunk.text]
    return "\n".join([chunk.metadata[RELATIVE_PATH], *headings, chunk.text])
