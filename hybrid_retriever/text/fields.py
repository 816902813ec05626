"""The metadata that keyword search reads beside a document's text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.types.documents import Document

# What common loaders and splitters call a title or a heading: "Header 2", h2, header_path.
_HEADING = re.compile(
    r"(?i)(?:(?:sub|doc(?:ument)?|page|section|chapter)[ _-]?)?title"
    r"|h[1-6]|head(?:er|ing)s?(?:[ _-]?(?:\d|path|trail))?|section"
)
_FILE_KEYS = ("source", "file_name", "filename", "file_path")
_FOLDERS = re.compile(r"(?s).*[/\\](?=.)")


@lru_cache(1024)
def _is_searched_by_default(key: object) -> bool:
    return isinstance(key, str) and (key in _FILE_KEYS or bool(_HEADING.fullmatch(key)))


def searched_text(document: Document, fields: Sequence[str] | None = None) -> str:
    """The text with its fields, by default its titles, its headings and its file's name.

    Headings go first, where words count for more. Of a path, only the last part is read.
    """
    metadata, text = document.metadata, document.text
    if fields is None:
        keys = sorted(filter(_is_searched_by_default, metadata))
    else:
        keys = [key for key in fields if key in metadata]
    if keys and document.node and document.node.content:
        excluded = json.loads(document.node.content).get("excluded_embed_metadata_keys", ())
        keys = [key for key in keys if key not in excluded]
    headings, files = [], []
    for key in keys:
        for value in metadata[key] if isinstance(metadata[key], list | tuple) else [metadata[key]]:
            if key in _FILE_KEYS and isinstance(value, str | PurePath):
                files.append(_FOLDERS.sub("", str(value), count=1))
            elif value is not None and str(value) not in text[: len(str(value)) + 200]:
                headings.append(str(value))
    return "\n".join([*dict.fromkeys(headings), text, *dict.fromkeys(files)]) if keys else text


@dataclass(frozen=True)
class Indexer:
    """Gives a document its terms."""

    analyzer: AnyAnalyzer
    fields: Sequence[str] | None = None

    @property
    def stamp(self) -> str:
        """Changes whenever the terms of a document may."""
        return f"{self.analyzer.stamp} {self.fields}"

    def text_of(self, document: Document) -> str:
        return searched_text(document, self.fields)
