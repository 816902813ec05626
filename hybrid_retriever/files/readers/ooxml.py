"""Edits an Office file's XML before conversion, to keep content that anydoc would leave out."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from hybrid_retriever.files.loading import xml_member

# This stands for lxml's element, whose stubs are incomplete.
type Element = Any

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_SLIDE = re.compile(r"ppt/slides/[^/]+\.xml")
_CHART = re.compile(r"ppt/charts/chart[^/]*\.xml")
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_HIDDEN = re.compile(rb'(<(?:\w+:)?(?:row|col) [^<>]*?)hidden="(?:1|true)"')
_PAGE_NUMBER = re.compile(r"(?i)\W*+(?:page)?\W*+\d{0,4}+(?: ?(?:of|/) ?\d*+)?\W*+")
# A private-use character, which no slide holds alone in a paragraph.
SLIDE_MARK = "\U0010fffd"


def word(archive: io.BytesIO) -> tuple[bytes, str]:
    """Returns a Word file, with comments and headers inlined and no hidden text, and its title."""
    with zipfile.ZipFile(archive) as package:
        name = next(_related(package, "", "officeDocument"))
        document = _word_part(package, name)
        styles = {
            style.get(f"{_W}styleId"): style
            for part in _related(package, name, "styles")
            for style in xml_member(package, part).iter("{*}style")
        }
        title = ""
        for paragraph in list(document.iter("{*}p")):
            style = styles.get(_value(paragraph, "{*}pPr/{*}pStyle"))
            style_name = _value(style, "{*}name").lower()
            if style_name.startswith("toc "):  # The table of contents only repeats the headings.
                paragraph.clear()
            elif style_name == "title" and not title:
                title = _text(paragraph)
            for run in paragraph.findall(".//{*}r"):
                if _is_hidden(run, styles.get(_value(run, "{*}rPr/{*}rStyle")), style):
                    run.clear()
        _add_comments(package, name, document)
        _add_page_headers(package, name, document)
        return _replaced(package, {name: _serialized(document)}), title


def _word_part(package: zipfile.ZipFile, name: str) -> Element:
    """Parses a part of a Word file. Non-breaking hyphens, which are elements, become text."""
    root = xml_member(package, name)
    for hyphen in list(root.iter("{*}noBreakHyphen")):
        hyphen.tag, hyphen.text = hyphen.tag.replace("noBreakHyphen", "t"), "-"
    return root


def _is_hidden(*formats: Element) -> bool:
    """Whether a run is hidden. The first of it and its styles that says so or not decides."""
    for own in formats:
        if own is not None and (mark := own.find("{*}rPr/{*}vanish")) is not None:
            return mark.get(f"{_W}val") not in ("0", "false", "off")
    return False


def _add_comments(package: zipfile.ZipFile, name: str, document: Element) -> None:
    """Inserts each comment after the paragraph that it is about."""
    marks = {mark.get(f"{_W}id"): mark for mark in document.iter("{*}commentReference")}
    for part in _related(package, name, "comments"):
        for comment in reversed(_word_part(package, part).findall("{*}comment")):
            added = _paragraph(f"Comment: {_text(comment)}")
            if (mark := marks.get(comment.get(f"{_W}id"))) is not None:
                next(mark.iterancestors("{*}p")).addnext(added)
            else:
                document.find("{*}body").append(added)


def _add_page_headers(package: zipfile.ZipFile, name: str, document: Element) -> None:
    """Inserts each header and footer once, as they can hold a document's number or owner."""
    parts = [*_related(package, name, "header"), *_related(package, name, "footer")]
    texts = (_text(p) for part in parts for p in _word_part(package, part).iterfind(".//{*}p"))
    for text in reversed(dict.fromkeys(texts)):
        if not _PAGE_NUMBER.fullmatch(text):
            document.find("{*}body").insert(0, _paragraph(text))


def _paragraph(text: str) -> Element:
    from lxml import etree

    paragraph = etree.Element(f"{_W}p")
    etree.SubElement(etree.SubElement(paragraph, f"{_W}r"), f"{_W}t").text = text
    return paragraph


def slides(archive: io.BytesIO) -> bytes:
    """Returns the deck with SLIDE_MARK at the start of each slide, and comments at its end."""
    with zipfile.ZipFile(archive) as package:
        charts = filter(_CHART.fullmatch, package.namelist())
        edited = {name: _chart(xml_member(package, name)) for name in charts}
        for name in filter(_SLIDE.fullmatch, package.namelist()):
            slide = xml_member(package, name)
            shapes = slide.find("{*}cSld/{*}spTree")
            shapes.insert(0, _text_box(slide, SLIDE_MARK))
            for part in _related(package, name, "comments"):
                for comment in xml_member(package, part).iter("{*}cm"):
                    text = comment.findtext("{*}text") or _text(comment)
                    shapes.append(_text_box(slide, f"Comment: {text}"))
            edited[name] = _serialized(slide)
        return _replaced(package, edited)


def _chart(chart: Element) -> bytes:
    """Makes a scatter chart's points into categories and values, and spells out dates."""
    for points in chart.iter("{*}xVal", "{*}yVal"):
        points.tag = points.tag.replace("xVal", "cat").replace("yVal", "val")
    epoch = date(1899, 12, 30)
    if any(mark.get("val", "1") in ("1", "true") for mark in chart.iter("{*}date1904")):
        epoch = date(1904, 1, 1)
    for cache in chart.iterfind(".//{*}cat//{*}numCache"):
        if "yy" in cache.findtext("{*}formatCode", "").lower():
            for value in cache.iter("{*}v"):
                with suppress(TypeError, ValueError, OverflowError):
                    value.text = str(epoch + timedelta(float(value.text)))
    return _serialized(chart)


def _text_box(slide: Element, text: str) -> Element:
    from lxml import etree

    presentation = f"{{{etree.QName(slide).namespace}}}"
    drawing = presentation.replace("presentationml", "drawingml")
    inner = box = etree.Element(f"{presentation}sp")
    for tag in (f"{presentation}txBody", f"{drawing}p", f"{drawing}r", f"{drawing}t"):
        inner = etree.SubElement(inner, tag)
    inner.text = text
    return box


def workbook(archive: io.BytesIO) -> bytes:
    """Returns the workbook with all rows and columns unhidden."""
    with zipfile.ZipFile(archive) as package:
        sheets = filter(_SHEET.fullmatch, package.namelist())
        return _replaced(package, {n: _HIDDEN.sub(rb"\1", package.read(n)) for n in sheets})


def _related(package: zipfile.ZipFile, name: str, kind: str) -> Iterator[str]:
    """Yields the names of the package's parts of one kind that the part `name` refers to."""
    folder, file = posixpath.split(name)
    if (listing := posixpath.join(folder, "_rels", f"{file}.rels")) in package.NameToInfo:
        for relation in xml_member(package, listing):
            if relation.get("Type", "").endswith(f"/{kind}"):
                target = posixpath.normpath(posixpath.join(folder, relation.get("Target")))
                if target.lstrip("/") in package.NameToInfo:
                    yield target.lstrip("/")


def _serialized(root: Element) -> bytes:
    from lxml import etree

    return etree.tostring(root, encoding="UTF-8", xml_declaration=True)


def _replaced(package: zipfile.ZipFile, parts: dict[str, bytes]) -> bytes:
    """Copies the package with some parts replaced. Media are emptied, to save anydoc's memory."""
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as written:
        for name in dict.fromkeys(package.namelist()):
            written.writestr(
                name, b"" if "/media/" in name else parts.get(name) or package.read(name)
            )
    return copy.getvalue()


def _value(element: Element, path: str) -> str:
    found = None if element is None else element.find(path)
    return "" if found is None else str(found.get(f"{_W}val", ""))


def _text(element: Element) -> str:
    nodes = element.iter("{*}t", "{*}tab", "{*}br", "{*}p")
    return " ".join("".join(node.text or " " for node in nodes).split())
