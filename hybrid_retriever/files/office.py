"""Reads Word documents and PowerPoint slides."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hybrid_retriever.files import web
from hybrid_retriever.files.chunking import Block, Chunk, Place, chunks, heading, table, table_row
from hybrid_retriever.files.loading import File, parsing
from hybrid_retriever.types.errors import require

# The table of contents only repeats the headings.
_WORD_STYLES = "p[style-name='Title'] => h1.title:fresh\np[style-name^='toc '] => !"


def word(file: File) -> Iterator[Chunk]:
    mammoth = require("mammoth", "files")
    with parsing("Word file"):
        html = mammoth.convert_to_html(
            file.archive(),
            style_map=_WORD_STYLES,
            include_embedded_style_map=False,
            external_file_access=False,
            convert_image=lambda image: [],
        ).value
    root = web.parse(html)
    title = " ".join("".join(root.xpath("(//h1[@class='title'])[1]//text()")).split())[:200]
    for text, metadata in chunks(
        _numbered(web.blocks(root), {}), {"title": title} if title else {}
    ):
        yield Chunk(text, {**metadata, "paragraph": metadata["line"]})


def slides(file: File) -> Iterator[Chunk]:
    pptx = require("pptx", "files")
    with parsing("PowerPoint file"):
        for number, slide in enumerate(pptx.Presentation(file.archive()).slides, 1):
            yield from chunks(_numbered(_slide(slide), {"slide": number}))


def _numbered(blocks: Iterator[Block], within: Place) -> Iterator[Block]:
    """These files have no lines of their own, so each paragraph and row counts as one."""
    line = 1
    for block in blocks:
        yield replace(block, place={**within, "line": line})
        line += block.text.count("\n") + 1


def _slide(slide: Any) -> Iterator[Block]:
    if (title := slide.shapes.title) is not None and title.has_text_frame:
        yield heading(title.text, 1, {})
    yield from _shapes([shape for shape in slide.shapes if shape != title])
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
        yield _frame(notes)


def _shapes(shapes: Any) -> Iterator[Block]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield _frame(shape.text_frame)
        elif getattr(shape, "has_table", False):
            rows = ((cell.text for cell in row.cells) for row in shape.table.rows)
            yield from table([(table_row(cells), {}) for cells in rows])


def _frame(frame: Any) -> Block:
    lines = ("  " * p.level + p.text.replace("\v", "\n") for p in frame.paragraphs if p.text)
    return Block("\n".join(lines), {})
