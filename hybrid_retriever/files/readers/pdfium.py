"""Extracts each page's lines, annotations and bookmarks from a PDF, with PDFium."""

import ctypes
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import pypdfium2
from pypdfium2 import raw

from hybrid_retriever.support.locks import Lock

# Matches where two table cells may have run together: beside a digit, or before a capital.
_JOINT = re.compile(
    r"(?<=\d)(?=[^\W_])|(?<=[^\W_]|[%)])(?=[\d$€£])|(?<=[a-zß-ÿа-я%)])(?=[A-ZÀ-ÞА-Я])"
)
# A gap of this share of the line's height separates words. The letters of a word lie closer.
_SMALLEST_GAP = 0.06
_NO_COMMENT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
_PASSWORD_FIELD = 1 << 13
_lock = Lock()  # PDFium is not thread-safe, even for different documents

type Bookmark = tuple[int, str]


class Line(NamedTuple):
    """A line of text on a page."""

    text: str
    height: float
    """The line's position, from 0 at the bottom of the page to 1 at its top."""


class Page(NamedTuple):
    """The content of one page."""

    lines: list[Line]
    annotations: list[str]
    """The page's filled-in form fields and comments."""
    bookmarks: list[Bookmark]


def extract(data: bytes) -> list[Page]:
    """Returns the content of each page. No script in the file is run."""
    with _lock.held, closing(pypdfium2.PdfDocument(data)) as document:
        if document.get_formtype() == raw.FORMTYPE_ACRO_FORM:
            document.init_forms()
        bookmarks = defaultdict(list)
        for mark in document.get_toc():
            if target := mark.get_dest():
                bookmarks[target.get_index()].append((mark.level, mark.get_title()))
        pages = []
        for at, page in enumerate(document):
            with closing(page):
                annotations = list(dict.fromkeys(_annotations(page, document.formenv)))
                pages.append(Page(list(_lines(page)), annotations, bookmarks[at]))
        return pages


def _lines(page: Any) -> Iterator[Line]:
    characters = page.get_textpage()
    _, bottom, _, top = page.get_bbox()
    start = 0
    for line in characters.get_text_range(errors="replace").splitlines(keepends=True):
        text = line.rstrip()
        for joint in reversed(list(_JOINT.finditer(text))):
            at = joint.start()
            if _is_gap(characters, start + _units(line[:at])):
                text = f"{text[:at]} {text[at:]}"
        first = raw.FPDFText_GetCharIndexFromTextIndex(characters, start)
        foot = characters.get_charbox(first, loose=True)[1] if text and first >= 0 else 0
        yield Line(text, (foot - bottom) / ((top - bottom) or 1))
        start += _units(line)


def _units(text: str) -> int:
    """Returns the text's length in UTF-16 code units, which is how PDFium counts."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _is_gap(characters: Any, at: int) -> bool:
    """Whether the character and the one before were drawn apart, though PDFium put no space."""
    if (index := raw.FPDFText_GetCharIndexFromTextIndex(characters, at)) < 1:
        return False
    drawn = (raw.FPDFText_GetTextObject(characters, i) for i in (index - 1, index))
    if len({ctypes.cast(pointer, ctypes.c_void_p).value for pointer in drawn}) == 1:
        return False
    _, low, right, high = characters.get_charbox(index - 1, loose=True)
    left, other_low, *_ = characters.get_charbox(index, loose=True)
    return bool(abs(other_low - low) < _SMALLEST_GAP * (high - low) < left - right)


def _annotations(page: Any, form: Any) -> Iterator[str]:
    for at in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, at)
        try:
            kind = raw.FPDFAnnot_GetSubtype(annotation)
            if raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                continue
            if kind == raw.FPDF_ANNOT_WIDGET:
                yield from _field(annotation, form)
            elif kind not in _NO_COMMENT and (text := _entry(annotation, b"Contents")):
                yield f"Comment: {text}"
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _field(widget: Any, form: Any) -> Iterator[str]:
    """Yields a form field's name and value. They may be inherited, which only `form` knows."""
    if not form:
        name, value = _entry(widget, b"TU") or _entry(widget, b"T"), _entry(widget, b"V")
    elif raw.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD_FIELD:
        return
    else:
        name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
        name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, widget)
        value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    if value and value != "Off":
        yield f"{name.rstrip(':')}: {value}"


def _entry(annotation: Any, key: bytes) -> str:
    return _string(raw.FPDFAnnot_GetStringValue, annotation, key)


def _string(function: Any, *arguments: Any) -> str:
    """Calls a PDFium string getter twice: first for the size, then for the text."""
    buffer = ctypes.create_string_buffer(size := function(*arguments, None, 0))
    function(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return "\n".join(buffer.raw[:-2].decode("utf-16-le", "replace").splitlines()).strip()
