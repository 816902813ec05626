"""Reads HTML: the text that a visitor would see, without navigation."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

from hybrid_retriever.files.blocks import (
    STRUCK,
    Block,
    Part,
    heading,
    list_marker,
    paragraph,
    shorten,
    table,
    table_row,
)
from hybrid_retriever.files.loading import File
from hybrid_retriever.files.readers.embedded_data import strip_base64

# This stands for lxml's element, whose stubs are incomplete.
type Element = Any

# `head` is not listed, because a page that does not close its head has its content there.
_UNSEEN = frozenset("title script style noscript template svg iframe select nav annotation".split())
_MENU_ROLES = ("navigation", "search", "menu", "menubar")
# Tags, classes and ids that hint at a menu. A restaurant's menu is told apart by its links.
_MENU_NAME = re.compile(
    r"(?i)(?<![a-z])(nav(bar|igation|header|footer)?|menu|breadcrumbs?|toc|sidebar|aside"
    r"|header|footer|headerlink)(?![a-z])"
)
_NAVIGATION_NAME = re.compile(r"(?i)(?<![a-z])nav(bar|igation|header|footer)(?![a-z])")
_PAGER_LINK = re.compile(
    r"(?is)\W*(prev(ious)?|next|back|forward|up|top|home|(table of )?contents|index)"
    r"( (page|chapter|section|topic))?(:.*|\W*)"
)
# In any language, a pager's links start with an arrow to the left and end with one to the right.
_ARROWS = re.compile(r"(?s)\s*[«‹←][^»›]*[»›→]\s*")
_LONGEST_PAGER = 400
_HIDING_STYLE = re.compile(r"(?i)(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)")
_CALLOUT_NAME = re.compile(
    r"(?i)(?<![a-z])(aside|blockquote|figure|note|tip|hint|warning|caution|important|danger"
    r"|admonition|callout|alert|notice|attention|sidebar)(?![a-z])"
)
_LONGEST_CALLOUT = 2000
_PROSE = ("p", "pre", "ul", "ol", "dl", "table")
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = frozenset(
    "address article aside blockquote body caption dd details div dl dt fieldset figcaption figure "
    "footer form header hr li main ol p pre section summary table td th tr ul "
    "center dialog legend textarea".split()
).union(_LEVELS)
_WIDEST_SPAN = 50


def page(file: File) -> Iterator[Part]:
    """Reads a page's main content, with its title as metadata."""
    root = parse(file.text())
    title = " ".join(root.xpath("string((//title[not(ancestor::svg)])[1])").split())[:200]
    yield Part(visible(root), {"title": title} if title else {})


def visible(root: Element) -> Iterator[Block]:
    """Removes hidden elements and navigation from the tree, and yields its blocks."""
    main = root.xpath("//main | //*[@role='main']")
    openable = {id_ for ids in root.xpath("//@aria-controls") for id_ in ids.split()}
    root = main[0] if len(main) == 1 else root
    waiting = list(root)
    while waiting:
        element = waiting.pop()
        if element.tag in _UNSEEN or _is_hidden(element, openable) or _is_menu(element):
            element.clear(keep_tail=True)
        elif element.tag in ("del", "s", "strike") and _size(element):
            element.text = STRUCK + (element.text or "")
            element.tail = STRUCK + (element.tail or "")
        waiting += element
    return _blocks(root)


def parse(markup: str) -> Element:
    """Parses any text as HTML, and returns the root element. Nothing is fetched."""
    from lxml import etree

    parser: Any = etree.HTMLParser(
        encoding="utf-8", huge_tree=True, no_network=True, remove_comments=True, remove_pis=True
    )
    # Browsers read on after these end tags, and libxml2 does not.
    markup = re.sub(r"(?i)</(?:body|html) *>", "", markup)
    root = etree.fromstring(markup.encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise ValueError(f"not readable HTML (line {fatal[0].line}: {fatal[0].message.strip()})")
    return etree.Element("html") if root is None else root


def _is_hidden(element: Element, openable: set[str]) -> bool:
    """Whether an element is hidden. Tabs, folded answers and a hidden body are shown later."""
    if element.tag == "body" or element.get("role") == "tabpanel" or element.get("id") in openable:
        return False
    hidden = element.get("hidden", "until-found").lower() != "until-found"
    return hidden or bool(_HIDING_STYLE.search(element.get("style", "")))


def _is_menu(element: Element) -> bool:
    if element.get("role") in _MENU_ROLES:
        return True
    is_named = bool(_MENU_NAME.search(_names(element)))
    if (is_named or element.tag == "table") and _is_pager(element):
        return True
    if not is_named:
        # A sentence may link to the previous and the next section, so only a bare row is a pager.
        links = element.findall("a") if element.tag in ("p", "div", "center") else []
        return len(links) > 1 and _is_pager(element) and 2 * sum(map(_size, links)) > _size(element)
    # A permalink sign beside a heading is dropped, but a heading that is a link stays.
    if element.tag == "a":
        return _size(element) < 2
    # A link without text is a picture, and counts as a few words.
    sizes = [_size(link) or 40 for link in element.iterfind(".//a[@href]")]
    return len(sizes) > 1 and 2 * sum(sizes) >= _size(element) and element.find(".//h1") is None


def _is_pager(element: Element) -> bool:
    """Whether the element is a bar of links to the previous and next pages."""
    if _size(element) > _LONGEST_PAGER or element.xpath(".//h1 | .//h2"):
        return False
    links = element.findall(".//a[@href]")
    if links and _NAVIGATION_NAME.search(_names(element)):
        return True
    if len(links) > 1 and _ARROWS.fullmatch(_text(links[0]) + _text(links[-1])):
        return True
    turning = sum(
        "accesskey" in link.attrib
        or any(map(_PAGER_LINK.fullmatch, [link.get("rel", ""), _text(link)]))
        for link in links
    )
    return turning > 1 and 2 * turning > len(links)


def _names(element: Element) -> str:
    return f"{element.tag} {element.get('class', '')} {element.get('id', '')}"


def _size(element: Element) -> int:
    return len("".join("".join(element.itertext()).split()))


def _blocks(root: Element) -> Iterator[Block]:
    """Yields the blocks of a tree, gathering inline text until a block's tag opens or closes."""
    from lxml import etree

    parts: list[str] = []
    line, bullet = root.sourceline, ""
    items: list[Iterator[str]] = []  # for each open list, the markers of its next items
    terms: list[str] = []  # for each open definition, its term
    term = ""

    def nested(block: Block) -> Block:
        """Indents a block by the open lists, and makes an open definition's term its header."""
        depth = block.depth + len(items) + 2 * len(terms)
        return replace(block, depth=depth, header=block.header or "".join(terms[-1:]))

    walk: Any = etree.iterwalk(root, events=("start", "end"))
    for event, element in walk:
        tag = element.tag
        if tag in _BLOCKS or element is root:
            if text := _tidy("".join(parts)):
                yield nested(
                    paragraph(bullet + text, {"line": line}, gap="\n" if bullet else "\n\n")
                )
                bullet = ""
            parts = []
        if event == "end":
            if tag in ("ol", "ul"):
                items.pop()
            elif tag == "dd":
                terms.pop()
            bullet = "" if tag == "li" else bullet
            parts.append(_flowing(element.tail))
            continue
        if tag in _BLOCKS or not any(map(str.strip, parts[:20])):
            line = element.sourceline
        if whole := _leaf_blocks(element):
            term = shorten(" ".join(whole[0].text.split())) if tag == "dt" else term
            yield from (block if block.heading else nested(block) for block in whole)
            walk.skip_subtree()
            continue
        if tag in ("ol", "ul"):
            items.append(_markers(element))
        elif tag == "dl":
            term = ""
        elif tag == "dd":
            terms.append(term)
        elif tag == "li" and items:
            bullet = "  " * min(len(items) - 1, 8) + f"{next(items[-1])} "
        parts.append("\n" if tag == "br" else _flowing(element.text))


def _markers(listing: Element) -> Iterator[str]:
    start = listing.get("start", "")
    numbers = count(int(start) if re.fullmatch(r"-?\d{1,9}", start) else 1)
    style = listing.get("type", "1")
    return (list_marker(number, style) if listing.tag == "ol" else "-" for number in numbers)


def _leaf_blocks(element: Element) -> list[Block]:
    """Returns the blocks of a heading, term, code block or table, whose subtree is not walked."""
    place = {"line": element.sourceline}
    if element.tag in _LEVELS and (title := _text(element).strip()):
        if _is_in_callout(element):
            return [Block(" ".join(title.split()), place, leads=True)]
        return [heading(title, _LEVELS[element.tag], place)]
    if element.tag in ("dt", "summary") and not _has_heading(element):
        term = " ".join(_text(element).split())
        return [Block(term, place, leads=True)] if term else []
    if element.tag == "pre":
        return [Block(strip_base64(_text(element)), place, depth=1)]
    if element.tag == "table" and _holds_data(element):
        captions = [Block(_tidy(_text(c)), place, leads=True) for c in element.findall("caption")]
        return [*captions, *table(list(_rows(element)))]
    return []


def _has_heading(element: Element) -> bool:
    return next(element.iterdescendants(*_LEVELS), None) is not None


def _is_in_callout(title: Element) -> bool:
    """Whether a heading is the title of a box such as "Warning", and so opens no section."""
    inner = title
    for box in islice(title.iterancestors(), 0 if title.tag == "h1" else 2):
        # The title comes first in its box, or after an icon.
        if inner not in islice(box, 2) or box.tag in ("body", "main", "html"):
            break
        inner = box
        if _size(title) < _size(box) <= _LONGEST_CALLOUT:
            names = f"{box.tag} {box.get('class', '')} {box.get('role', '')}"
            before, after = (getattr(e, "tag", "") for e in (box.getprevious(), box.getnext()))
            interrupts_prose = before in (*_PROSE, *_LEVELS) and after in _PROSE
            return interrupts_prose or bool(_CALLOUT_NAME.search(names))
    return False


def _holds_data(table: Element) -> bool:
    """Whether a table holds data, and does not merely lay out the page."""
    if next(table.iterdescendants("table", "h1", "h2"), None) is not None:
        return False
    return sum(len(row.xpath("td | th")) > 1 for row in table.iter("tr")) > 1


def _rows(table: Element) -> Iterator[tuple[str, dict[str, int]]]:
    """Yields a table's rows. A cell that spans rows is repeated, to keep the columns aligned."""
    # For each column, this holds the last cell's text and the last row that it spans.
    above: dict[int, tuple[str, int]] = {}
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
