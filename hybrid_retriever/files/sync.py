"""Makes an index hold what some files hold now."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Protocol

from xxhash import xxh3_64_hexdigest

from hybrid_retriever.files import loading, notes, readers, walking
from hybrid_retriever.files.chunking import Chunk
from hybrid_retriever.files.kinds import HEADINGS
from hybrid_retriever.files.records import PATH, SOURCE, STAMP
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.filters.tree import Satisfies
from hybrid_retriever.indexing import writer
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.opening import is_index
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import BATCH, hash_text
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text.fields import RELATIVE_PATH
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.explain import printable

_CHUNK_ID = re.compile(r"#[0-9a-f]{16}\Z")
log = logging.getLogger("hybrid_retriever.files")

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
type Held = dict[str, dict[str, object]]
"""A file's real path -> the id of each of its chunks -> that chunk's stamp."""


class Index(Protocol):
    store: Store

    def add_documents(
        self, documents: Sequence[Document], *, embedded_texts: Sequence[str]
    ) -> list[str]: ...
    def get(self, ids: Iterable[str]) -> list[Document]: ...
    def delete(self, ids: Iterable[str]) -> int: ...


def add_files(index: Index, paths: Paths) -> FileReport:
    """Chunks of files elsewhere, and documents added in other ways, are left alone."""
    roots = _checked(paths)
    held = _held(index, roots)
    for root in (root for root in roots if not root.exists()):
        # Naming a removed file drops it; anything else is a slip.
        if not any(_is_under({_real(root)}, path) for path in held):
            raise no_such(root)
    known = notes.load(index.store.shelf)
    scan = _Scan(held, dict(known))
    files = walking.walk([root for root in roots if root.exists()], scan.skip)
    named = set(roots)
    with progress(len(files), "Reading", "file") as bar:
        for real, path in files.items():
            scan.visit(path, _name(real), _relative(path, named))
            bar.update()
    if scan.notes != known:
        notes.save(index.store.shelf, scan.notes)

    # Adding comes first, so that an interruption loses nothing.
    index.add_documents(scan.documents, embedded_texts=list(map(_embedded, scan.documents)))
    before = {id_ for stamps in held.values() for id_ in stamps}
    spared = {i for path in held if _is_under(scan.unreadable, path) for i in held[path]}
    report, gone = scan.report, before - scan.ids - spared
    report.chunks, report.new = len(scan.ids), len(scan.ids - before)
    report.removed = index.delete(gone) if gone else 0
    return report


def no_such(path: Path) -> FileNotFoundError:
    return FileNotFoundError(f"{path}: no such file or folder")


def _checked(paths: Paths) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else checks.check_list(paths, "paths")
    for path in listed:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise TypeError(f"A path must name a file or a folder, not {path!r:.80}.")
    roots = [Path(os.path.expanduser(path)) for path in listed]
    if stored := next(filter(is_index, roots), None):
        raise ValueError(f"{stored} is an index folder. An index needs a folder of its own.")
    return roots


def _held(index: Index, roots: Sequence[Path]) -> Held:
    under = Satisfies(PATH, partial(_is_under, set(map(_real, roots))))
    held: Held = defaultdict(dict)
    for ids in batched(index.store.read(under, lambda view: view.ids()), BATCH):
        for chunk in index.get(filter(_CHUNK_ID.search, ids)):
            held[chunk.metadata[PATH]][chunk.id] = chunk.metadata.get(STAMP)
    return dict(held)


class _Scan:
    """Goes through the files, and gathers the chunks of those that have changed."""

    def __init__(self, held: Held, known: notes.Notes) -> None:
        self.held, self.notes, self.report = held, known, FileReport()
        self.documents: list[Document] = []
        self.ids: set[str] = set()
        self.unreadable: set[str] = set()
        """Perhaps only for now, so what they held is kept."""

    def skip(self, path: Path, reason: str | Exception) -> None:
        self.report.skipped[path] = getattr(reason, "strerror", None) or str(reason)
        if isinstance(reason, OSError | ImportError):
            self.unreadable.add(_real(path))
        if isinstance(reason, Exception):
            log.warning(printable(f"skipped {path}: {self.report.skipped[path]}"))

    def visit(self, path: Path, real: str, relative: str) -> None:
        try:
            if not path.is_file():
                raise ValueError("not a regular file")
            if readers.is_passed_over(path):
                self.report.binaries.append(path)
                return
            noted = self._take_in(path, real, relative, loading.load(path))
        except (OSError, ImportError, TypeError, ValueError) as error:
            self.skip(path, error)
            return
        self.report.files += 1
        for note in noted:
            self.report.notes.setdefault(path, []).append(note)
            log.warning(printable(f"{path}: {note}"))

    def _take_in(self, path: Path, real: str, relative: str, file: loading.File) -> list[str]:
        """Returns the notes on the file."""
        seed = hash_text(f"{readers.VERSION}\0{_name(path)}\0{relative}")
        fingerprint = xxh3_64_hexdigest(file.data, seed)
        stamps = self.held.get(real, {})
        # A stamp ends in the number of chunks, so a file that was stored in part is read again.
        if set(stamps.values()) == {f"{fingerprint}/{len(stamps)}"}:
            self.ids.update(stamps)
            self.report.unchanged += 1
            return self.notes.get(fingerprint, [])
        chunks = readers.read(file)
        documents = writer.as_stored(_documents(path, real, relative, chunks, fingerprint))
        self.documents += documents
        self.ids.update(document.id for document in documents)
        if file.notes:
            self.notes[fingerprint] = file.notes
        return file.notes


def _documents(
    path: Path, real: str, relative: str, chunks: Sequence[Chunk], fingerprint: str
) -> list[Document]:
    """An id depends on the chunk's text and not its place, so moved text is not embedded again."""
    name = _name(path.name)
    stamp = f"{fingerprint}/{len(chunks)}"
    about = {SOURCE: _name(path), PATH: real, RELATIVE_PATH: relative, STAMP: stamp}
    repeats: Counter[str] = Counter()
    documents = []
    for text, metadata in chunks:
        repeats[text] += 1
        digest = hash_text(f"{real}\0{repeats[text]}\0{text}")
        documents.append(Document(f"{name}#{digest:016x}", text, metadata | about))
    return documents


def _embedded(chunk: Document) -> str:
    """The model also reads the file's path, and the headings that the text lacks."""
    headings = [title for title in chunk.metadata.get(HEADINGS, ()) if title not in chunk.text]
    return "\n".join([chunk.metadata[RELATIVE_PATH], *headings, chunk.text])


def _relative(path: Path, roots: set[Path]) -> str:
    """The path below the nearest folder that was named, or the name of a file that was."""
    root = next(above for above in (path, *path.parents) if above in roots)
    return _name(path.name if root == path else path.relative_to(root).as_posix())


def _is_under(roots: set[str], path: object, _: object = None) -> bool:
    if not isinstance(path, str):
        return False
    while path not in roots and (parent := os.path.dirname(path)) != path:
        path = parent
    return path in roots


def _real(path: Path) -> str:
    return _name(path.resolve())


def _name(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
