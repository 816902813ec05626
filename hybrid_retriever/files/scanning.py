"""From paths to documents, a file at a time. It needs no index and no model."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from hybrid_retriever.files import credentials, loading, readers, stamps, walking
from hybrid_retriever.files.chunking import Chunk
from hybrid_retriever.files.loading import CredentialsError, File
from hybrid_retriever.files.options import Given, PathOptions, storable
from hybrid_retriever.files.records import PATH, SOURCE, STAMP
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.files.walking import Entry, Paths
from hybrid_retriever.indexing import writer
from hybrid_retriever.support.arrays import hash_text
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.explain import printable
from hybrid_retriever.types.places import HEADINGS, RELATIVE_PATH

log = logging.getLogger("hybrid_retriever.files")


def scan(
    paths: Paths, given: Given | None = None, report: FileReport | None = None
) -> Iterator[list[Document]]:
    """Each file's chunks, as `add_files` would store them in a new index.

    Files of credentials are left out even if they are named. `report` is filled in along the way.
    """
    roots, known = walking.checked(paths), PathOptions({}, given or Given())
    told = FileReport() if report is None else report
    for root in roots:
        known.add(root, root.is_dir())
    for entry in walking.walk(roots, known, lambda path, reason: skip(told, path, reason)):
        try:
            found = scan_file(entry, told)
        except Exception as error:
            skip(told, entry.path, error)
            continue
        if found:
            yield found


def scan_file(entry: Entry, report: FileReport) -> list[Document]:
    """One file's chunks, or none for a binary. It raises the reason to skip the file."""
    if readers.is_passed_over(entry.path):
        report.binaries.append(entry.path)
        return []
    file = loading.load(entry.path)
    screen(entry._replace(is_named=False), file)
    found = documents(entry, read(entry, file), fingerprint(entry, file))
    count(report, entry.path, len(found), file.notes)
    return found


def skip(report: FileReport, path: Path, reason: str | Exception) -> None:
    """Reports a path that is left out."""
    report.skipped[path] = getattr(reason, "strerror", None) or str(reason) or repr(reason)
    if isinstance(reason, Exception):
        log.warning(printable(f"skipped {path}: {report.skipped[path]}"))


def count(report: FileReport, path: Path, chunks: int, notes: Sequence[str]) -> None:
    """Reports a file that is read."""
    report.files += 1
    report.chunks += chunks
    for note in notes:
        report.notes.setdefault(path, []).append(note)
        log.warning(printable(f"{path}: {note}"))


def screen(entry: Entry, file: File) -> bool:
    """Whether it is a file of credentials. Unless it was named, that raises CredentialsError."""
    if reason := credentials.by_name(file.name) or credentials.by_content(file):
        if not entry.is_named:
            raise CredentialsError(reason)
        file.notes.append(f"{reason}, and it is read only because it was named")
    return bool(reason)


def read(entry: Entry, file: File) -> list[Chunk]:
    """The file's chunks, cut as its options say."""
    return readers.read(file, entry.options.chunk_size, entry.options.splitter)


def fingerprint(entry: Entry, file: File) -> str:
    """Changes with the file's bytes, and with all else that its chunks depend on but a splitter."""
    options = entry.options
    about = (str(entry.path), entry.relative, options.chunk_size, options.metadata)
    return xxh3_64_hexdigest(file.data, hash_text(f"{readers.VERSION}{about!a}"))


def documents(entry: Entry, chunks: Sequence[Chunk], fingerprint: str) -> list[Document]:
    """An id depends on the chunk's text and not its place, so moved text is not embedded again."""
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
    """The model also reads the file's path, and the headings that the text lacks."""
    headings = [title for title in chunk.metadata.get(HEADINGS, ()) if title not in chunk.text]
    return "\n".join([chunk.metadata[RELATIVE_PATH], *headings, chunk.text])
