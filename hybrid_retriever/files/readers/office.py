"""Reads Word, PowerPoint, OpenDocument text and RTF files through the anydoc library."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hybrid_retriever.files.blocks import (
    STRUCK,
    Block,
    Part,
    heading,
    list_marker,
    numbered,
    paragraph,
    shorten,
    table,
    table_row,
)
from hybrid_retriever.files.loading import File, parsing
from hybrid_retriever.files.readers import ooxml
from hybrid_retriever.types.errors import require

type Node = Any  # one of anydoc's blocks or inlines
_LIST_STYLES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def word(file: File) -> Iterator[Part]:
    """Reads a Word file with its comments, footnotes and text boxes, and page headers once."""
    with parsing("Word file"):
        data, title = ooxml.word(file.archive())
        blocks = _Converter(data, "docx").all_blocks()
    yield Part(_in_paragraphs(blocks), {"title": shorten(title)} if title else {})


def document(file: File) -> Iterator[Part]:
    """Reads OpenDocument text or RTF."""
    kind = file.kind.lstrip(".")
    with parsing(f"{kind.upper()} file"):
        blocks = _Converter(file.archive().getvalue(), kind).all_blocks()
    yield Part(_in_paragraphs(blocks))


def _in_paragraphs(blocks: list[Block]) -> Iterator[Block]:
    for number, block in enumerate(numbered(blocks, {}), 1):
        yield replace(block, place={**block.place, "paragraph": number})


def slides(file: File) -> Iterator[Part]:
    """Yields a part for each slide, with its chart data, picture descriptions and notes."""
    with parsing("PowerPoint file"):
        blocks = _Converter(ooxml.slides(file.archive()), "pptx").all_blocks()
    deck: list[list[Block]] = []
    for block in blocks:
        if block.text == ooxml.SLIDE_MARK:
            deck.append([])
        elif deck:
            deck[-1].append(block)
    for number, slide in enumerate(deck, 1):
        # The title heads the whole slide, wherever its shape lies.
        slide.sort(key=lambda block: not block.heading)
        yield Part(numbered(slide, {"slide": number}))


def shown_cells(file: File) -> dict[str | None, list[list[str]]]:
    """Returns each sheet's cells as a spreadsheet displays them. A lone sheet's key is None."""
    with parsing("workbook"):
        archive, is_xml = file.archive(), file.kind in (".xlsx", ".xlsm")
        converter = _Converter(ooxml.workbook(archive) if is_xml else file.data)
    name, sheets = None, {}
    for node in converter.nodes:
        if node.kind == "heading":
            name = converter.text(node.content)
        elif node.kind == "table":
            sheets[name] = converter.rows(node.table)
    return sheets


def _is_bold(inlines: Sequence[Node]) -> bool:
    """Whether a paragraph is all bold, and so is a term or title that belongs with the next."""
    words = [node for node in inlines if node.kind == "text" and node.text.strip()]
    return bool(words) and all(node.style.bold for node in words)


class _Converter:
    """Turns anydoc's nodes into blocks. A footnote follows the paragraph that refers to it."""

    def __init__(self, data: bytes, kind: str | None = None) -> None:
        document = require("anydoc", "files").to_document(data, kind)
        self.nodes: list[Node] = document.blocks
        self._notes = {note.id: note.blocks for note in document.notes}
        self._due: list[Node] = []

    def all_blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for node in self.nodes:
            blocks += self._blocks([node])
            due, self._due = self._due, []
            blocks += self._blocks(due, depth=1)
        unreferred = [node for note in self._notes.values() for node in note]
        return [*blocks, *self._blocks([*self._due, *unreferred])]

    def _blocks(self, nodes: Sequence[Node], depth: int = 0) -> Iterator[Block]:
        for node in nodes:
            match node.kind:
                case "heading":
                    yield heading(self.text(node.content), node.level, {})
                case "paragraph":
                    block = paragraph(self.text(node.content), {}, depth=depth)
                    yield replace(block, leads=True) if _is_bold(node.content) else block
                case "code_block" | "math":
                    yield Block(node.text, {}, depth=depth + 1)
                case "block_quote":
                    yield from self._blocks(node.blocks, depth)
                case "list":
                    yield from self._items(node.list, depth + 1)
                case "table":
                    yield from self._table(node.table, depth)

    def _items(self, items: Node, depth: int) -> Iterator[Block]:
        for number, item in enumerate(items.items, items.start):
            counted = list_marker(number, _LIST_STYLES.get(items.marker, "1"))
            marker = item.marker_label or ("-" if items.marker == "bullet" else counted)
            for at, block in enumerate(self._blocks(item.blocks, depth + 1)):
                if at:
                    yield replace(block, text=f"  {block.text}", gap="\n")
                else:
                    yield replace(block, text=f"{marker} {block.text}", gap="\n", depth=depth)

    def _table(self, node: Node, depth: int) -> Iterator[Block]:
        grid = node.grid
        if node.kind == "layout" or len(grid) < 2 or len(grid[0]) < 2:
            for cell in (slot.cell for row in grid for slot in row):
                yield from self._blocks(cell.blocks if cell else [], depth)
            return
        rows = self.rows(node)
        for row, slots in zip(rows, grid, strict=True):
            for at, slot in enumerate(slots):
                if slot.origin_col == at:  # A cell that spans rows holds for each of them.
                    row[at] = shorten(rows[slot.origin_row][at])
        yield from table([(table_row(row), {}) for row in rows if any(row)])

    def rows(self, node: Node) -> list[list[str]]:
        """Returns a table's cells as text. A position that another cell spans is empty."""
        return [[self._cell(slot.cell) for slot in row] for row in node.grid]

    def _cell(self, cell: Node) -> str:
        return " ".join(block.text for block in self._blocks(cell.blocks)) if cell else ""

    def text(self, inlines: Sequence[Node]) -> str:
        return "".join(map(self._inline, inlines)).strip()

    def _inline(self, node: Node) -> str:
        match node.kind:
            case "text" if node.style.strike and node.text.strip():
                return f"{STRUCK}{node.text}{STRUCK}"
            case "link":
                return "".join(map(self._inline, node.content))
            case "image":
                return f" {node.alt} " if node.alt else ""
            case "line_break":
                return "\n"
            case "checkbox":
                return "[x] " if node.checked else "[ ] "
            case "note_ref":
                self._due += self._notes.pop(node.note_id, [])
        return node.text or ""
