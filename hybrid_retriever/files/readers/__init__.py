"""Chooses a reader by a file's suffix, and turns the file into chunks.

Each module here reads one family of formats, and yields `Part`s of `Block`s.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hybrid_retriever.files import chunking, loading, splitters
from hybrid_retriever.files.blocks import Part
from hybrid_retriever.files.chunking import CHUNK_SIZE, SMALLEST_CHUNK_SIZE, Chunk
from hybrid_retriever.files.loading import File, UnwantedError
from hybrid_retriever.files.masking import Masker
from hybrid_retriever.files.readers import (
    code,
    epub,
    generated,
    html,
    mail,
    office,
    pdf,
    prose,
    records,
)
from hybrid_retriever.files.splitters import Splitter
from hybrid_retriever.support import checks
from hybrid_retriever.types import places

# Raise the version when any file's chunks change, so that indexed files are read again.
VERSION = 5
# A part's later chunks repeat its metadata up to these lengths: for one value, and in all.
_LONGEST_REPEATED, _MOST_REPEATED = 1000, 8000

_READERS: dict[str, Callable[[File], Iterator[Part]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), prose.markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), html.page),
    **dict.fromkeys((".jsonl", ".ndjson"), records.json_lines),
    **dict.fromkeys((".csv", ".tsv", *places.WORKBOOKS), records.rows),
    **dict.fromkeys((".txt", ".rst"), prose.plain_text),
    **dict.fromkeys(places.WORD, office.word),
    **dict.fromkeys(places.DOCUMENTS, office.document),
    **dict.fromkeys(places.SLIDES, office.slides),
    ".eml": mail.message,
    ".epub": epub.book,
    ".ipynb": prose.notebook,
    ".json": records.json_file,
    ".mbox": mail.mailbox,
    ".pdf": pdf.pages,
}
# These documents cannot be read. The report names a format to save them in.
_SAVE_AS = {
    **dict.fromkeys((".doc", ".pages"), "DOCX"),
    **dict.fromkeys((".ppt", ".odp"), "PPTX"),
    ".msg": "EML",
    ".numbers": "XLSX",
}
_CONTAINERS = (".pdf", ".epub", *places.WORD, *places.DOCUMENTS, *places.SLIDES, *places.WORKBOOKS)
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".eps")


def is_binary_or_image(path: Path) -> bool:
    """Whether the file is an image, or a binary that no reader knows."""
    kind = places.suffix_of(path.name)
    known = kind in _READERS or kind in _SAVE_AS
    return kind in _IMAGES or (not known and loading.is_binary(path))


def check_chunk_size(chunk_size: object) -> int:
    """Returns the size, or raises ValueError if it is too small to hold words."""
    if (size := checks.check_size(chunk_size, "chunk_size")) < SMALLEST_CHUNK_SIZE:
        raise ValueError(
            f"chunk_size counts characters, and must be {SMALLEST_CHUNK_SIZE} or more."
        )
    return size


def read(file: File, chunk_size: int = CHUNK_SIZE, splitter: Splitter | None = None) -> list[Chunk]:
    """Returns the file's chunks, of up to `chunk_size` characters unless a `splitter` cuts them.

    Private keys are masked. Raises ValueError, with the reason, for a file that cannot be read, and
    UnwantedError for one that should not be.
    """
    size = check_chunk_size(chunk_size)
    if file.kind in _SAVE_AS:
        raise ValueError(f"{file.kind} is not read; save it as {_SAVE_AS[file.kind]}")
    generated.check_name(file)
    chunks: list[Chunk] = []
    partial: dict[str, None] = {}
    masker = Masker()
    try:
        for part in map(masker.part, _READERS.get(file.kind, code.read)(file) if file.data else ()):
            blocks, metadata = part.blocks, part.metadata
            cut = splitters.split(blocks, splitter) if splitter else chunking.pack(blocks, size)
            for at, (text, place) in enumerate(cut):
                if at == 1:
                    metadata = _repeated(metadata)
                    partial |= dict.fromkeys(key for key in part.metadata if key not in metadata)
                chunks.append(Chunk(text, {**metadata, **place}))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if partial:
        names = ", ".join(map(repr, list(partial)[:3])) + ", …" * (len(partial) > 3)
        file.notes.append(f"only a record's first chunk has its longest metadata ({names})")
    if masker.found:
        file.notes.append("a private key in it is masked")
    if not chunks:
        # A text may be emptied on purpose. No program saves a document as zero bytes.
        is_cut_short = not file.data and file.kind in _CONTAINERS
        raise (ValueError if is_cut_short else UnwantedError)(
            "; ".join(["it holds no text", *file.notes])
        )
    return chunks


def _repeated(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the metadata for a part's later chunks. Repeating all would grow quadratically."""
    sizes = {
        key: len(key) + len(str(value))
        for key, value in metadata.items()
        if not (isinstance(value, str) and len(value) > _LONGEST_REPEATED)
    }
    kept, total = set(), 0
    for key in sorted(sizes, key=sizes.__getitem__):
        if (total := total + sizes[key]) <= _MOST_REPEATED:
            kept.add(key)
    return {key: value for key, value in metadata.items() if key in kept}
