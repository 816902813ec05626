"""What a chunk's metadata says of where its text lies, and the metadata for a part of it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from hybrid_retriever.text.fields import source_term
from hybrid_retriever.types import places
from hybrid_retriever.types.documents import Document, Node
from hybrid_retriever.types.results import Hit

type Layout = Literal["lines", "record", "page", "converted"]
"""Whether the text's lines are the file's, all of it has one place, all of it lies on one page or
slide, or only the place of its start is known.
"""

_LAYOUTS: dict[str, Layout] = {
    **dict.fromkeys((".csv", ".tsv", ".json", ".jsonl", ".ndjson", *places.WORKBOOKS), "record"),
    **dict.fromkeys((".pdf", ".pptx", ".pptm", ".epub", ".mbox"), "page"),
    **dict.fromkeys((".html", ".htm", ".xhtml", ".eml", ".ipynb"), "converted"),
    **dict.fromkeys((".docx", ".docm", ".odt", ".rtf"), "converted"),
}
_PROSE = ("", ".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".org", ".tex", *_LAYOUTS)
_NUMBER_KEYS = ("chunk", "chunk_index", "chunk_number")
_POSITION_KEYS = frozenset({"line", "paragraph", "start_index", places.STAMP, *_NUMBER_KEYS})


@dataclass(eq=False)
class Chunk:
    """A hit, or a neighbour of one."""

    hit: Hit
    rank: int | None = None
    """None for a neighbour that the search did not find."""

    @property
    def text(self) -> str:
        return self.hit.text

    @property
    def is_from_files(self) -> bool:
        """Whether `add_files` made it."""
        return places.STAMP in self.hit.metadata

    @cached_property
    def kind(self) -> str:
        return places.kind_of(self.hit.metadata)

    @cached_property
    def layout(self) -> Layout:
        return _LAYOUTS.get(self.kind, "lines") if self.is_from_files else "lines"

    @property
    def may_be_code(self) -> bool:
        return self.is_from_files and self.kind not in _PROSE

    @cached_property
    def family(self) -> tuple[str, dict[str, Any]] | None:
        """Equal for chunks that may be joined. A passage has one set of metadata, so chunks that
        differ in a heading or in who may read them stay apart.
        """
        hit = self.hit
        source = source_term(Document(hit.id, "", hit.metadata, hit.node))
        if source is None or self.layout == "record":
            return None
        return source, {key: v for key, v in hit.metadata.items() if key not in _POSITION_KEYS}

    @cached_property
    def line(self) -> int | None:
        return _whole(self.hit.metadata.get("line"))

    @property
    def number_key(self) -> str:
        return next((key for key in _NUMBER_KEYS if key in self.hit.metadata), "")

    @cached_property
    def number(self) -> int | None:
        """Its position among its source's chunks, if the user has numbered them."""
        return _whole(self.hit.metadata.get(self.number_key))

    @cached_property
    def offset(self) -> int | None:
        """Where it starts in its source, as LangChain's and LlamaIndex's splitters record it."""
        if (node := self.hit.node) and node.content:
            return _whole(json.loads(node.content).get("start_char_idx"))
        return _whole(self.hit.metadata.get("start_index"))

    @property
    def must_open(self) -> bool:
        """Whether the place of a later part is unknown, so that a passage starts where it does.

        A table's header may have been repeated from further up, which upsets the count of lines.
        """
        has_table = self.is_from_files and self.layout == "lines" and self.text.startswith("|")
        return has_table or self.layout == "converted"

    def metadata_at(self, start: int, header: int) -> dict[str, Any]:
        """For a passage that begins at `start`. The first `header` characters have no place."""
        metadata = dict(self.hit.metadata)
        if start and self.line is not None:
            if self.layout == "lines":
                metadata["line"] += self.text.count("\n", header, start)
            elif self.layout == "page":
                del metadata["line"]
        if _whole(metadata.get("start_index")) is not None:
            metadata["start_index"] += start
        return metadata

    def node_at(self, node: Node | None, start: int, length: int) -> Node | None:
        """`node` with the offsets of a passage that begins at `start` in this chunk."""
        if not (node and node.content and self.offset is not None):
            return node
        span = {"start_char_idx": self.offset + start, "end_char_idx": self.offset + start + length}
        return replace(node, content=json.dumps(json.loads(node.content) | span))


def _whole(value: object) -> int | None:
    """LangChain gives -1 for a position that it could not find."""
    return value if type(value) is int and value >= 0 else None
