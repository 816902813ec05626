"""Reads a chunk's position from its metadata, and gives the metadata for a part of the chunk."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

from hybrid_retriever.text.fields import source_term
from hybrid_retriever.types import places
from hybrid_retriever.types.documents import Document, Node
from hybrid_retriever.types.results import Hit

type Layout = Literal["lines", "record", "page", "converted"]
"""How a chunk's text maps to places in its file.

With "lines", its lines are the file's. With "record", all of it has one place. With "page", all of
it lies on one page or slide. With "converted", only the place of its start is known.
"""

_LAYOUTS: dict[str, Layout] = {
    **dict.fromkeys((".csv", ".tsv", ".json", ".jsonl", ".ndjson", *places.WORKBOOKS), "record"),
    **dict.fromkeys((".pdf", ".epub", ".mbox", *places.SLIDES), "page"),
    **dict.fromkeys((".html", ".htm", ".xhtml", ".eml", ".ipynb"), "converted"),
    **dict.fromkeys((*places.WORD, *places.DOCUMENTS), "converted"),
}
_PROSE = ("", ".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".org", ".tex", *_LAYOUTS)
_NUMBER_KEYS = ("chunk", "chunk_index", "chunk_number")
_POSITION_KEYS = frozenset({"line", "paragraph", "start_index", places.STAMP, *_NUMBER_KEYS})
_kind = lru_cache(4096)(places.suffix_of)


class Chunk:
    """A hit or one of its neighbours, with its position in its source.

    `rank` is None for a neighbour that the search did not find.
    """

    def __init__(self, hit: Hit, rank: int | None = None) -> None:
        metadata, node = hit.metadata, hit.node
        self.hit, self.rank, self.text = hit, rank, hit.text
        self.is_from_files = places.STAMP in metadata
        """Whether `add_files` made the chunk."""
        kind = _kind(places.name_of(metadata)) if self.is_from_files else ""
        self.layout = _LAYOUTS.get(kind, "lines")
        self.may_be_code = kind not in _PROSE
        self.line = _position(metadata.get("line"))
        self.last_line = (self.line or 0) + hit.text.count("\n")
        self.number_key = next(filter(metadata.__contains__, _NUMBER_KEYS), "")
        self.number = _position(metadata.get(self.number_key))
        """The chunk's index among those of its source, if the user has numbered them."""
        self.offset = _position(
            json.loads(node.content).get("start_char_idx")
            if node and node.content
            else metadata.get("start_index")
        )
        """Where the chunk starts in its source, as LangChain's and LlamaIndex's splitters say."""

    def merge_key(self) -> tuple[str, dict[str, Any]] | None:
        """Returns a value that is equal for chunks that may be merged, or None if it never is.

        A passage has one set of metadata, so chunks that differ in a heading or in who may read
        them stay apart.
        """
        hit = self.hit
        source = source_term(Document(hit.id, "", hit.metadata, hit.node))
        if source is None or self.layout == "record":
            return None
        return source, {key: v for key, v in hit.metadata.items() if key not in _POSITION_KEYS}

    @property
    def needs_opening(self) -> bool:
        """Whether a passage must start where the chunk does, as later places are unknown.

        A table's header may have been repeated from further up, which upsets the count of lines.
        """
        has_table = self.is_from_files and self.layout == "lines" and self.text.startswith("|")
        return has_table or self.layout == "converted"

    def metadata_at(self, start: int, header: int) -> dict[str, Any]:
        """Returns the metadata for a passage that begins at `start` in the chunk's text.

        The first `header` characters repeat a table's header, and so do not count as lines.
        """
        metadata = dict(self.hit.metadata)
        if start and self.line is not None:
            if self.layout == "lines":
                metadata["line"] += self.text.count("\n", header, start)
            elif self.layout == "page":
                del metadata["line"]
        if _position(metadata.get("start_index")) is not None:
            metadata["start_index"] += start
        return metadata

    def node_at(self, node: Node | None, start: int, length: int) -> Node | None:
        """Returns `node` with the offsets of a passage that begins at `start` in this chunk."""
        if not (node and node.content and self.offset is not None):
            return node
        span = {"start_char_idx": self.offset + start, "end_char_idx": self.offset + start + length}
        return replace(node, content=json.dumps(json.loads(node.content) | span))


def _position(value: object) -> int | None:
    """Returns a valid position, or None. LangChain gives -1 for one that it could not find."""
    return value if type(value) is int and value >= 0 else None
