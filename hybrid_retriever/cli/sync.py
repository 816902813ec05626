"""Makes an index hold what some files hold now."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hybrid_retriever import Document, HybridIndex
from hybrid_retriever.files import readers, walking
from hybrid_retriever.filters.tree import Satisfies
from hybrid_retriever.indexing import writer
from hybrid_retriever.support.arrays import hash_text

# The file's real path. `source` is the path as the user gave it.
PATH = "path"


@dataclass
class Summary:
    files: int = 0
    chunks: int = 0
    new: int = 0
    removed: int = 0


def sync(index: HybridIndex, paths: Sequence[Path], skip: walking.Skip) -> Summary:
    """Chunks of files elsewhere, and documents added in other ways, are left alone."""
    summary, documents = Summary(), []
    unreadable: set[str] = set()
    for file in walking.walk([path for path in paths if path.exists()], skip):
        try:
            documents += writer.as_stored(_documents(file))
            summary.files += 1
        except OSError as error:  # perhaps only for now, so what it held is kept
            unreadable.add(_name(file.resolve()))
            skip(file, error.strerror or str(error))
        except (TypeError, ValueError) as error:
            skip(file, str(error).removeprefix(str(file)).lstrip(", ").removeprefix("is "))
    before = {id_ for path in paths for id_ in index.store.read(under(path), lambda v: v.ids())}
    # Adding comes first, so that an interruption loses nothing.
    now = set(index.add_documents(documents))
    gone = [d.id for d in index.get(before - now) if d.metadata[PATH] not in unreadable]
    summary.chunks, summary.new, summary.removed = len(now), len(now - before), index.delete(gone)
    return summary


def under(path: Path) -> Satisfies:
    return Satisfies(PATH, _is_under, ("text", _name(path.resolve())))


def _is_under(path: object, root: str) -> bool:
    return isinstance(path, str) and (path + os.sep).startswith(root.rstrip(os.sep) + os.sep)


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _documents(file: Path) -> list[Document]:
    """An id depends on the chunk's text and not its place, so moved text is not embedded again."""
    real = _name(file.resolve())
    repeats: Counter[str] = Counter()
    documents = []
    for text, fields in readers.read(file):
        repeats[text] += 1
        digest = hash_text(f"{real}\0{repeats[text]}\0{text}")
        metadata = {**fields, "source": _name(file), PATH: real}
        documents.append(Document(f"{_name(Path(file.name))}#{digest:016x}", text, metadata))
    return documents
