"""Reads HTML: what a visitor would read, less the menus."""

import re
from collections.abc import Iterator
from typing import Any

from hybrid_retriever.files.chunking import Block, Chunk, chunks, heading, table, table_row
from hybrid_retriever.files.loading import File

type Element = Any  # lxml's

_UNSEEN = frozenset("head script style noscript template svg iframe select nav".split())
_MENU_ROLES = ("navigation", "search", "menu", "menubar")
# Tags, classes and ids that hint at a menu. A restaurant's menu is told apart by its links.
_MENU_NAME = re.compile(
    r"(?i)(?<![a-z])(nav(bar|igation|header|footer)?|menu|breadcrumbs?|toc|sidebar|aside"
    r"|header|footer|headerlink)(?![a-z])"
)
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = frozenset(
    "address article aside blockquote body caption dd details div dl dt fieldset figcaption figure "
    "footer form header hr li main ol p pre section summary table td th tr ul".split()
).union(_LEVELS)
_WIDEST_SPAN = 50


def page(file: File) -> Iterator[Chunk]:
    root = parse(file.text())
    title = " ".join((root.findtext("head/title") or "").split())[:200]
    main = root.xpath("//main | //*[@role='main']")
    root = main[0] if len(main) == 1 else root
    _remove_menus(root)
    return chunks(blocks(root), {"title": title} if title else {})


def parse(html: str) -> Element:
    from lxml import etree

    parser: Any = etree.HTMLParser(
        encoding="utf-8", huge_tree=True, no_network=True, remove_comments=True, remove_pis=True
    )
    # Browsers read on after these end tags, and libxml2 does not.
    html = re.sub(r"(?i)</(?:body|html) *>", "", html)
    root = etree.fromstring(html.encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise ValueError(f"not readable HTML (line {fatal[0].line}: {fatal[0].message.strip()})")
    return etree.Element("html") if root is None else root


def _remove_menus(root: Element) -> None:
    waiting = list(root)
    while waiting:
        element = waiting.pop()
        if element.tag in _UNSEEN or element.get("hidden") == "" or _is_menu(element):
            element.clear(keep_tail=True)
        waiting += element


def _is_menu(element: Element) -> bool:
    if element.get("role") in _MENU_ROLES:
        return True
    if not _MENU_NAME.search(f"{element.tag} {element.get('class', '')} {element.get('id', '')}"):
        return False
    if element.tag == "a":  # the sign beside a heading, and not a heading that is a link
        return _size(element) < 2
    # A link that is a picture stands for a few words.
    sizes = [_size(link) or 40 for link in element.iterfind(".//a[@href]")]
    return len(sizes) > 1 and 2 * sum(sizes) >= _size(element) and element.find(".//h1") is None


def _size(element: Element) -> int:
    return len("".join("".join(element.itertext()).split()))


def blocks(root: Element) -> Iterator[Block]:
    from lxml import etree

    parts: list[str] = []
    line, bullet = root.sourceline, ""
    items: list[int | None] = []  # for each open list, its last number if it is numbered
    walk: Any = etree.iterwalk(root, events=("start", "end"))
    for event, element in walk:
        tag = element.tag
        if tag in _BLOCKS or element is root:
            if text := _tidy("".join(parts)):
                yield Block(bullet + text, {"line": line}, gap="\n" if bullet else "\n\n")
                bullet = ""
            parts = []
        if event == "end":
            if tag in ("ol", "ul"):
                items.pop()
            bullet = "" if tag == "li" else bullet
            parts.append(_flowing(element.tail))
            continue
        if tag in _BLOCKS or not any(map(str.strip, parts[:20])):
            line = element.sourceline
        if whole := _whole(element):
            yield from whole
            walk.skip_subtree()
            continue
        if tag in ("ol", "ul"):
            items.append(0 if tag == "ol" else None)
        elif tag == "li" and items:
            items[-1] = None if items[-1] is None else items[-1] + 1
            bullet = "  " * min(len(items) - 1, 8) + (f"{items[-1]}. " if items[-1] else "- ")
        parts.append("\n" if tag == "br" else _flowing(element.text))


def _whole(element: Element) -> list[Block]:
    """The blocks of an element that is read at once, if it is one."""
    place = {"line": element.sourceline}
    if element.tag in _LEVELS and (title := _text(element).strip()):
        return [heading(title, _LEVELS[element.tag], place)]
    if element.tag == "pre":
        return [Block(_text(element), place)]
    if element.tag == "table" and _holds_data(element):
        captions = [Block(_tidy(_text(c)), place, leads=True) for c in element.findall("caption")]
        return [*captions, *table(list(_rows(element)))]
    return []


def _holds_data(table: Element) -> bool:
    """Other tables only lay a page out."""
    if next(table.iterdescendants("table", "h1", "h2"), None) is not None:
        return False
    return sum(len(row.xpath("td | th")) > 1 for row in table.iter("tr")) > 1


def _rows(table: Element) -> Iterator[tuple[str, dict[str, int]]]:
    """A cell that spans rows is repeated in each, so that every cell stays in its column."""
    above: dict[int, tuple[str, int]] = {}  # column -> a text, and the last row that it spans
    for number, row in enumerate(table.iter("tr")):
        cells: list[str] = []
        for cell in row.xpath("td | th"):
            while above.get(len(cells), ("", -1))[1] >= number:
                cells.append(above[len(cells)][0][:200])
            for text in [_text(cell), *[""] * (min(_span(cell, "colspan"), _WIDEST_SPAN) - 1)]:
                above[len(cells)] = text, number + _span(cell, "rowspan") - 1
                cells.append(text)
        if any(map(str.strip, cells)):
            yield table_row(cells), {"line": row.sourceline}


def _span(cell: Element, name: str) -> int:
    value = cell.get(name, "")[:4]
    return int(value) if value.isdecimal() else 1


def _text(element: Element) -> str:
    from lxml import etree

    parts = []
    for event, inner in etree.iterwalk(element, events=("start", "end")):
        if event == "start":
            parts.append(inner.text or "")
        elif inner is not element:
            parts += ["\n" * (inner.tag == "br" or inner.tag in _BLOCKS), inner.tail or ""]
    return "".join(parts)


def _flowing(text: str | None) -> str:
    return (text or "").replace("\n", " ")


def _tidy(text: str) -> str:
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))
