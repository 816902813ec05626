"""The metadata that keyword search reads beside a document's text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.text.references import title_term, titles_of
from hybrid_retriever.text.terms import STOP
from hybrid_retriever.types.documents import PARENT_KEYS, Document
from hybrid_retriever.types.places import RELATIVE_PATH

# What common loaders and splitters call a title or a heading: "Header 2", h2, header_path.
_HEADING = re.compile(
    r"(?i)(?:(?:sub|doc(?:ument)?|page|section|chapter)[ _-]?)?title"
    r"|h[1-6]|head(?:er|ing)s?(?:[ _-]?(?:\d|path|trail))?|section"
)
_FILE_KEYS = (RELATIVE_PATH, "source", "file_name", "filename", "file_path")
_SOURCE_KEYS = (
    "path",
    "file_path",
    "source",
    "url",
    *_FILE_KEYS[2:4],
    "file",
    *PARENT_KEYS,
    "title",
)
# The start of a path that says where a machine keeps things: a host, a home or a temporary folder.
_MACHINE = re.compile(
    r"""(?ix)
    (?: [a-z][a-z0-9+.-]+:(?=//) )? (?: //[^/]* )? (?: /?[a-z]: | /mnt/[a-z](?=/) )?
    (?: (?: /home/[^/]+ | /Users/[^/]+ | /root | ~ )
        (?: /AppData/Local/Temp (?:/[^/]+(?=/))? | /Documents | /Desktop | /Downloads )?
      | (?:/private)? (?: (?:/var)?/tmp (?:/[^/]+(?=/))? | /var/folders (?:/[^/]+){4} )
    )? (?=/|\Z)"""
)
_NEAREST_FOLDERS = 3
# Raise it when the same fields give other terms.
_VERSION = 3


@lru_cache(1024)
def _is_searched_by_default(key: object) -> bool:
    return isinstance(key, str) and (key in _FILE_KEYS or bool(_HEADING.fullmatch(key)))


def searched_text(document: Document, fields: Sequence[str] | None = None) -> str:
    """The text with its fields, by default its titles, its headings and its file's path.

    Headings go first, where words count for more.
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
                files += _path_parts(key, str(value), RELATIVE_PATH in metadata)
            elif value is not None and str(value) not in text[: len(str(value)) + 200]:
                headings.append(str(value))
    return (
        "\n".join([*dict.fromkeys(headings), text, *dict.fromkeys(filter(None, files))])
        if keys
        else text
    )


def _path_parts(key: str, path: str, has_relative_path: bool) -> list[str]:
    """The folders that say what a file is about, as a query may spell them, and its name."""
    path = path.replace("\\", "/").rstrip("/")
    machine, name = _MACHINE.match(path), path.rpartition("/")[2]
    *folders, _ = path[machine.end() if machine else 0 :].split("/")
    if has_relative_path and key != RELATIVE_PATH:
        return [name]
    folders = [folder for folder in folders if folder.strip(".")]
    return ["/".join(folders[-_NEAREST_FOLDERS:] if machine else folders), name]


@dataclass(frozen=True)
class Indexer:
    """Gives a document its terms."""

    analyzer: AnyAnalyzer
    fields: Sequence[str] | None = None

    @property
    def stamp(self) -> str:
        """Changes whenever the terms of a document may."""
        return f"{self.analyzer.stamp} {self.fields} {_VERSION}"

    def text_of(self, document: Document) -> str:
        return searched_text(document, self.fields)

    def labels(self, document: Document, text: str) -> list[str]:
        """Terms for its source and its title, which no query's words match. `text` is `text_of`."""
        return [*filter(None, [source_term(document)]), *map(title_term, titles_of(text))]


def source_term(document: Document) -> str | None:
    """A term that is the same for all chunks of one file, page or parent document."""
    fields = document.fields
    for key in _SOURCE_KEYS:
        if (value := fields.get(key)) and value != "None":  # LlamaIndex writes that for no parent.
            return f"{STOP}source {value}"
    return None
