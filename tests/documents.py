"""Writes files of each kind for the tests, and reads them back as chunks."""

import json
import zipfile

import docx
import pptx
import pypdf
import xlsxwriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from hybrid_retriever.files import loading, readers

PICTURE = "iVBORw0KGgo" * 500


def read(path, content=None, **options):
    """The file's chunks and the notes on it, after writing `content` if that is given."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    file = loading.load(path)
    return readers.read(file, **options), file.notes


def word(path, rows=2):
    document = docx.Document()
    document.add_heading("Staff handbook", 0)
    document.add_heading("Leave", 1)
    document.add_paragraph("Everyone gets 28 days of paid holiday a year.")
    document.add_heading("Travel", 1)
    document.add_paragraph("Book trains in second class.", "List Bullet")
    document.add_heading("Hotels", 2)
    table = document.add_table(0, 2)
    for row in [("city", "limit"), *((f"Town {n}", f"{n} euros") for n in range(rows))]:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    document.save(path)


def slides(path):
    deck = pptx.Presentation()
    for title, body in [("Kick-off", "Welcome"), ("Office move", "We go to Rotterdam in May")]:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Pack on Friday"
    table = slide.shapes.add_table(2, 2, 0, 0, 9, 9).table
    for cell, text in zip(table.iter_cells(), ["team", "floor", "Sales", "3"], strict=True):
        cell.text = text
    slide.notes_slide.notes_text_frame.text = "Mention the parking."
    deck.save(path)


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)


def pdf(path, *pages, bookmarks=(), password=None):
    """A page is a list of lines. As in TeX's output, gaps and not spaces separate the words.

    A line that is given as (x, y, text) is drawn at that point.
    """
    writer = pypdf.PdfWriter()
    font = _dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for lines in pages:
        page, content = writer.add_blank_page(600, 800), StreamObject()
        shown = "".join(map(_drawn, lines))
        content.set_data(f"BT /F 10 Tf 12 TL 50 750 Td {shown} ET".encode())
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F=font))
        page.replace_contents(content)
    for title, number in bookmarks:
        writer.add_outline_item(title=title, page_number=number - 1)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(path)


def _drawn(line):
    if isinstance(line, str):
        return f"[({')-300('.join(line.split())})] TJ T* "
    return "1 0 0 1 {} {} Tm ({}) Tj ".format(*line)


def _dictionary(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def notebook(path, markdown):
    outputs = [
        {"output_type": "stream", "text": ["\x1b[1mtotal\x1b[0m 12\n"]},
        {"output_type": "display_data", "data": {"image/png": PICTURE, "text/plain": "<Figure>"}},
    ]
    cells = [
        {"cell_type": "markdown", "source": markdown.splitlines(keepends=True)},
        {"cell_type": "code", "source": "plot(sales)", "outputs": outputs},
    ]
    path.write_text(json.dumps({"cells": cells}))


def epub(path, *chapters):
    """The chapters are XHTML bodies. They are stored in the reverse of their reading order."""
    numbers = range(len(chapters))
    kind = "application/xhtml+xml"
    items = "".join(f'<item id="c{n}" href="c{n}.xhtml" media-type="{kind}"/>' for n in numbers)
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/epub+zip")
        book.writestr(
            "META-INF/container.xml",
            '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container"><rootfiles>'
            '<rootfile full-path="book.opf"/></rootfiles></container>',
        )
        book.writestr(
            "book.opf",
            '<package xmlns="http://www.idpf.org/2007/opf" version="3.0">'
            f"<manifest>{items}</manifest><spine>{spine}</spine></package>",
        )
        for n in reversed(numbers):
            page = f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{chapters[n]}</body></html>'
            book.writestr(f"c{n}.xhtml", page)
