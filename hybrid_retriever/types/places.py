"""Where a text comes from, as a reader would cite it: its file's name, headings and place."""

import re
from collections.abc import Mapping
from posixpath import splitext
from typing import Any

HEADINGS, RELATIVE_PATH, STAMP = "headings", "relative_path", "file_stamp"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
WORD, DOCUMENTS, SLIDES = (".docx", ".docm"), (".odt", ".rtf"), (".pptx", ".pptm")
_PLACES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(WORKBOOKS, ("sheet", "row")),
    **dict.fromkeys((*WORD, *DOCUMENTS), ("paragraph",)),
    **dict.fromkeys(SLIDES, ("slide",)),
    ".pdf": ("page",),
    ".mbox": ("message",),
    ".epub": ("chapter",),
    ".ipynb": ("cell",),
}
# What `add_files` and the frameworks' loaders call a file, best first.
_NAME_KEYS = (RELATIVE_PATH, "source", "file_name", "filename", "file_path", "url")
_OUTSIDE = re.compile(r"(?i)(?:[a-z]:|file:|~[^/\\]*|\.\.)?[/\\]")
_ADDRESS = re.compile(r"(?i)(?!file:)([a-z][a-z0-9+.-]+://)(?:[^/]*@)?([^?]*)")


def name_of(metadata: Mapping[str, Any]) -> str:
    """A relative path, or an address without its password and query. Empty if there is none.

    An absolute path tells of the machine, so only its last part is given.
    """
    name = str(next(filter(None, map(metadata.get, _NAME_KEYS)), ""))
    if address := _ADDRESS.match(name):
        return address[1] + address[2]
    return name.replace("\\", "/").rpartition("/")[2] if _OUTSIDE.match(name) else name


def suffix_of(name: str) -> str:
    """A file's suffix in lower case: ".pdf" for a.PDF and for a.pdf.gz."""
    return splitext(name.lower().removesuffix(".gz"))[1]


def kind_of(metadata: Mapping[str, Any]) -> str:
    """The suffix of a text's file."""
    return suffix_of(name_of(metadata))


def keys_for(name: str) -> tuple[str, ...]:
    """The metadata that says where in such a file a chunk is, if `line` does not."""
    return _PLACES.get(suffix_of(name), ())


def place_keys(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys that say where in its file a text is. A table's column called "page" is not one."""
    keys: tuple[str, ...] = keys_for(name_of(metadata))
    if STAMP not in metadata:
        # A loader's `page` may count from 0, while its label is what the page shows.
        keys = ("page_label",) if "page_label" in metadata else keys or ("page",)
    return tuple(key for key in keys if key in metadata) or ("line",) * ("line" in metadata)


def bookkeeping(metadata: Mapping[str, Any]) -> list[str]:
    """The keys that no prompt may show: of a chunk from `add_files`, all but its name and place."""
    if STAMP not in metadata:
        return []
    cited = (RELATIVE_PATH, HEADINGS, *place_keys(metadata))
    return [key for key in metadata if key not in cited]


def citation(metadata: Mapping[str, Any]) -> str:
    """A chunk's place as far as it is known, as in "guide/billing.md, Refunds > Cards, line 12"."""
    headings = metadata.get(HEADINGS)
    trail = " > ".join(map(str, headings)) if isinstance(headings, list | tuple) else ""
    place = (f"{key.removesuffix('_label')} {metadata[key]}" for key in place_keys(metadata))
    return ", ".join(filter(None, [name_of(metadata), trail, *place]))
