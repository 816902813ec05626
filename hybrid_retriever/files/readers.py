"""Which reader a kind of file gets."""

from collections.abc import Callable, Iterator
from pathlib import Path

from hybrid_retriever.files import kinds, loading, office, pdf, prose, records, web
from hybrid_retriever.files.chunking import Chunk
from hybrid_retriever.files.loading import File

# Raise it when the chunks of any file change: files that were read before are then read again.
VERSION = 1

_READERS: dict[str, Callable[[File], Iterator[Chunk]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), prose.markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), web.page),
    **dict.fromkeys((".jsonl", ".ndjson"), records.json_lines),
    **dict.fromkeys((".csv", ".tsv", *kinds.WORKBOOKS), records.rows),
    **dict.fromkeys((".txt", ".rst"), prose.plain_text),
    **dict.fromkeys(kinds.WORD, office.word),
    **dict.fromkeys(kinds.SLIDES, office.slides),
    ".ipynb": prose.notebook,
    ".json": records.json_file,
    ".pdf": pdf.pages,
}
# Documents that we cannot read, which must not pass as mere binaries, and what to save them as.
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), "DOCX"),
    **dict.fromkeys((".ppt", ".odp"), "PPTX"),
    **dict.fromkeys((".epub", ".msg"), "PDF"),
    ".numbers": "XLSX",
}
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".eps")


def is_passed_over(path: Path) -> bool:
    """Whether it is an image or another binary."""
    kind = kinds.kind_of(path)
    known = kind in _READERS or kind in _SAVE_AS
    return kind in _IMAGES or (not known and loading.is_binary(path))


def read(file: File) -> list[Chunk]:
    """Raises ValueError, with the reason, for a file that cannot be read."""
    if file.kind in _SAVE_AS:
        raise ValueError(f"{file.kind} is not read; save it as {_SAVE_AS[file.kind]}")
    try:
        chunks = list(_READERS.get(file.kind, prose.source_code)(file)) if file.data else []
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not chunks:
        raise ValueError("; ".join(["it holds no text", *file.notes]))
    return chunks
