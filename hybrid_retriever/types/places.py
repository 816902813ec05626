"""Where a text comes from, as a reader would cite it: its file's name, headings and place."""

import re
from collections.abc import Mapping
from posixpath import splitext
from typing import Any

HEADINGS, RELATIVE_PATH, STAMP = "headings", "relative_path", "file_stamp"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PLACES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(WORKBOOKS, ("sheet", "row")),
    **dict.fromkeys((".docx", ".docm", ".odt", ".rtf"), ("paragraph",)),
    **dict.fromkeys((".pptx", ".pptm"), ("slide",)),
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


def kind_of(metadata: Mapping[str, Any]) -> str:
    """The file's suffix in lower case: ".pdf" for a.PDF and for a.pdf.gz."""
    return splitext(name_of(metadata).lower().removesuffix(".gz"))[1]


def place_keys(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys that say where in its file a text is. A table's column called "page" is not one."""
    keys: tuple[str, ...] = _PLACES.get(kind_of(metadata), ())
    if STAMP not in metadata:
        # A loader's `page` may count from 0, while its label is what the page shows.
        keys = ("page_label",) if "page_label" in metadata else keys or ("page",)
    return tuple(key for key in keys if key in metadata) or ("line",) * ("line" in metadata)


def cited_keys(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """All that a prompt may show of the metadata of a chunk from `add_files`."""
    return RELATIVE_PATH, HEADINGS, *place_keys(metadata)


def citation(metadata: Mapping[str, Any]) -> str:
    """As in "guide/billing.md, Refunds > Cards, line 12". It leaves out what is not known."""
    headings = metadata.get(HEADINGS)
    trail = " > ".join(map(str, headings)) if isinstance(headings, list | tuple) else ""
    place = (f"{key.removesuffix('_label')} {metadata[key]}" for key in place_keys(metadata))
    return ", ".join(filter(None, [name_of(metadata), trail, *place]))
