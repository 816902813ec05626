"""Each kind of file gives its text, its headings and its places, or a reason."""

import base64
import gzip
import json
import random
import zipfile
from datetime import date
from types import SimpleNamespace

import docx
import pptx
import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf.annotations import Text
from pypdf.generic import ArrayObject, DictionaryObject, NameObject
from semantic_text_splitter import TextSplitter

from hybrid_retriever.files import loading, readers
from hybrid_retriever.files.chunking import CHUNK_SIZE
from tests import documents
from tests.documents import PICTURE, read
from tests.samples import FILLER

WESTERN = "Die Schriftgröße im Café kostet 5 € – sagt man."


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (WESTERN, "utf-8-sig"),
        (WESTERN, "utf-16"),
        (WESTERN, "utf-16-le"),
        (WESTERN, "utf-32"),
        (WESTERN, "cp1252"),
        ("Возврат денег занимает одну неделю.", "cp1251"),
        ("返金には一週間ほどかかります。", "cp932"),
        ("การคืนเงินใช้เวลาประมาณหนึ่งสัปดาห์", "cp874"),
    ],
)
def test_text_in_the_usual_encodings(tmp_path, text, encoding):
    chunks, notes = read(tmp_path / "a.txt", f"\r\n{text}\r\n{text}\r\n".encode(encoding))
    assert chunks == [(f"{text}\n{text}", {"line": 2})]
    assert bool(notes) == encoding.startswith("cp")


@pytest.mark.parametrize(("text", "charset"), [("Łódź", "iso-8859-2"), ("Мир", "koi8-r")])
def test_a_page_is_decoded_as_it_declares(tmp_path, text, charset):
    page = f'<meta charset="{charset}"><p>{text}'.encode(charset)
    assert read(tmp_path / "a.html", page)[0][0].text == text


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.py", '# -*- coding: iso-8859-15 -*-\nPRICE = "5 € pour une œuvre"', "iso-8859-15"),
        ("a.css", '@charset "iso-8859-2";\n/* gęślą */', "iso-8859-2"),
        ("a.log", "8=FIX.4.2\x019=65\x0135=A\x0149=SERVER", "ascii"),
    ],
)
def test_other_files_are_decoded_as_they_declare(tmp_path, name, text, encoding):
    assert read(tmp_path / name, text.encode(encoding))[0][0].text == text


def test_prose_about_coding_declares_no_encoding(tmp_path):
    text = "Colour coding: red\n5 €,Paris"
    assert read(tmp_path / "a.txt", f"{text}\n".encode("cp1252"))[0][0].text == text


def test_plain_text_has_underlined_and_numbered_headings(tmp_path):
    text = "Guide\n=====\n\nHello.\n\n1.1. Setting up\n\n2.5 Litres fit in.\n\n1.2. Why?\n\nSo.\n"
    chunks, _ = read(tmp_path / "a.txt.gz", gzip.compress(text.encode()))
    assert [(about["line"], about["headings"]) for _, about in chunks] == [
        (1, ["Guide"]),
        (6, ["Guide", "1.1. Setting up"]),
        (10, ["Guide", "1.2. Why?"]),
    ]


@pytest.mark.parametrize(
    "front", ["---\ntitle: FAQ\nday: 2024-01-31\n---", '+++\ntitle = "FAQ"\nday = 2024-01-31\n+++']
)
def test_front_matter_is_metadata(tmp_path, front):
    about = {"title": "FAQ", "day": date(2024, 1, 31), "line": 5}
    assert read(tmp_path / "a.md", f"{front}\nHello.") == ([("Hello.", about)], [])


def test_front_matter_stays_as_it_was_typed(tmp_path):
    typed = {"land": "NO", "release": "2.10", "version": "1.2", "code": "0755", "opens": "12:30"}
    typed["ends"] = "0000-00-00"
    lines = [f"{key}: {value}" for key, value in typed.items()]
    front = "\n".join([*lines, "price: 4.50", "seats: 6", "draft: true", "aliases: [Annex]"])
    [(text, about)], _ = read(tmp_path / "a.md", f"---\n{front}\n---\nHello.")
    assert about == {
        **typed,
        "price": 4.5,
        "seats": 6,
        "draft": True,
        "aliases": ["Annex"],
        "line": 1,
    }
    assert "Annex" in text


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.py"])
def test_packed_data_goes_and_the_lines_below_keep_their_numbers(tmp_path, name):
    packed = base64.encodebytes(random.Random(0).randbytes(3000)).decode()
    genes = "GATTACA" * 50
    text = f'<img src="data:image/png;base64,{packed.strip()}">\n\n```\n{packed}```\n\n{genes}'
    *rest, last = read(tmp_path / name, text, chunk_size=350)[0]
    assert last == (genes, {"line": text.count("\n") + 1})
    assert "".join("".join(chunk.text for chunk in rest).split()) == '<imgsrc="">``````'


def test_an_svg_in_an_address_goes(tmp_path):
    text = "See ![](data:image/svg+xml;utf8,<svg><path d='M1 2'/></svg>) here."
    assert read(tmp_path / "a.md", text)[0][0].text == "See ![]() here."


def test_a_heading_over_two_lines_keeps_its_words_apart(tmp_path):
    [(_, about)], _ = read(tmp_path / "a.md", "Winter\nstorage\n===\n\nHang it up.")
    assert about["headings"] == ["Winter storage"]


def test_broken_front_matter_is_kept_as_text(tmp_path):
    chunks, [note] = read(tmp_path / "a.md", "---\ntitle: a: b\n---\nHello.")
    assert "title: a: b" in "".join(text for text, _ in chunks)
    assert "front matter was read as text" in note


def test_a_page_gives_what_a_visitor_reads(tmp_path):
    page = f"""<html><head><title>Help</title><style>p {{color: red}}</style></head><body>
    <div class="menu"><a href="a">Home</a> <a href="b">Shop</a></div><script>track()</script>
    <h1>Refunds<a class="headerlink" href="#r">¶</a></h1>
    <p>Caf&eacute; <b>vou</b>chers
    count. <img src="data:image/png;base64,{PICTURE}"><ol><li>Pack<ul><li>well</ul><li>Post</ol>
    <h2>Code</h2><pre>if paid:\n    refund()</pre>
    <table><tr><th>zone<th>days<tr><td rowspan=2>EU<td>3<tr><td>5</table>"""
    first, second = read(tmp_path / "a.html", page)[0]
    assert first.text == "Refunds\n\nCafé vouchers count.\n1. Pack\n  - well\n2. Post"
    assert first.metadata == {"title": "Help", "headings": ["Refunds"], "line": 3}
    table = "| zone | days |\n| EU | 3 |\n| EU | 5 |"
    assert second.text == f"Code\n\nif paid:\n    refund()\n\n{table}"
    assert second.metadata["headings"] == ["Refunds", "Code"]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<head><title>T</title><section><p>Open</section>", "Open"),
        ('<p hidden="hidden">Sent<p style="color: red; DISPLAY: none">Old<p>Open', "Open"),
        ('<p hidden="until-found">Open<p role="tabpanel" hidden>Tab', "Open\n\nTab"),
        ('<button aria-controls="a"></button><p id="a" style="display:none">Open', "Open"),
        (
            '<table><tr><td><a href="a">Previous</a><td>Ch. 2<td><a href="b">Next</a></table>Open',
            "Open",
        ),
        ('<table><tr><td><a href="a">Oak</a><td><a href="b">Ash</a></table>', "Oak\n\nAsh"),
        ('<table><tr><td><a href="a">Oak »</a><td><a href="b">Ash »</a>', "Oak »\n\nAsh »"),
        ('<table><tr><td><a href="a">« Zurück</a><td><a href="b">Weiter »</a></table>Open', "Open"),
        ('<p><a href="a">Up: Trees</a> | <a href="b">Next page</a><p>Open', "Open"),
        (
            '<p>Prune the oak <a href="a">next</a> spring, and tie it <a href="b">up</a> well.',
            "Prune the oak next spring, and tie it up well.",
        ),
    ],
)
def test_what_a_page_shows_and_hides(tmp_path, html, text):
    assert [chunk.text for chunk in read(tmp_path / "a.html", html)[0]] == [text]


@pytest.mark.parametrize("box", ['div class="tip"', "aside", "div"])
@pytest.mark.parametrize("before", ["<p>Rinse.</p>", ""])
def test_the_title_of_a_box_opens_no_section(tmp_path, box, before):
    html = f"<h2>Care</h2>{before}<{box}><h2>Tip</h2><p>No soap.</p></{box.split()[0]}><p>Dry."
    [(text, about)], _ = read(tmp_path / "a.html", html)
    assert text.endswith("Dry.") and about["headings"] == ["Care"]


@given(st.lists(st.lists(st.integers(1, 300), min_size=1, max_size=3), min_size=1, max_size=8))
def test_every_part_of_a_definition_has_its_term(sizes):
    entries = (
        f"<dt>term{n}x</dt><dd>{''.join(f'<p>{f"word{n}x " * size}</p>' for size in sizes)}</dd>"
        for n, sizes in enumerate(sizes)
    )
    for text, _ in chunks_of(".html", f"<dl>{''.join(entries)}</dl>"):
        assert len(text) <= CHUNK_SIZE
        assert all((f"term{n}x" in text) == (f"word{n}x" in text) for n in range(len(sizes)))


@given(
    st.sampled_from([".md", ".txt"]), st.integers(0, 150), st.integers(0, 150), st.integers(1, 150)
)
def test_a_lead_in_stays_with_its_list(kind, before, within, items):
    text = f"{'Go on. ' * before}\n\n{'And on. ' * within}Pack these:\n\n" + "- socks\n" * items
    assert any("Pack these:\n\n- socks" in chunk.text for chunk in chunks_of(kind, text))


@pytest.mark.parametrize(
    ("kind", "entry"),
    [(".md", "**Term**\n\nMeans"), (".md", "Term\n\n: Means"), (".rst", "Term\n\n   Means")],
)
def test_a_term_stays_with_the_start_of_a_long_definition(kind, entry):
    text = f"{'Go on. ' * 135}\n\n{entry}{' so and so.' * 200}"
    assert any(entry in chunk.text for chunk in chunks_of(kind, text))


@pytest.mark.parametrize("size", [10, 0, "900"])
def test_a_bad_chunk_size_is_refused(size):
    with pytest.raises(ValueError, match="chunk_size"):
        chunks_of(".txt", "Hello.", size)


def test_a_reader_takes_nothing_from_other_files(tmp_path):
    (other := tmp_path / "other.txt").write_text("zebra")
    entity = f'<!DOCTYPE html [<!ENTITY other SYSTEM "{other.as_uri()}">]>'
    page = f'{entity}<p>Hello &other;<iframe src="{other.as_uri()}"></iframe>'
    [(text, _)], _ = read(tmp_path / "a.xhtml", page)
    assert "Hello" in text and "zebra" not in text


def test_a_notebook_is_read_without_its_images(tmp_path):
    documents.notebook(tmp_path / "a.ipynb", f"# Sales\n![](data:image/png;base64,{PICTURE})")
    assert read(tmp_path / "a.ipynb")[0] == [
        (
            "# Sales\n![]()\n\nplot(sales)\n\ntotal 12",
            {"headings": ["Sales"], "cell": 1, "line": 1},
        )
    ]


@pytest.mark.parametrize(("kind", "rich"), [("markdown", "Up 3%"), ("html", "<b>Up</b> 3%")])
def test_a_notebook_gives_the_output_that_it_shows(tmp_path, kind, rich):
    output = {"output_type": "display_data", "data": {f"text/{kind}": rich, "text/plain": "<Sum>"}}
    cells = [{"cell_type": "code", "source": "show()", "outputs": [output]}]
    assert read(tmp_path / "a.ipynb", json.dumps({"cells": cells}))[0][0].text == "show()\n\nUp 3%"


@pytest.mark.parametrize("extra", ["<p>word</p>" * 10_000, ["word"] * 10_000], ids=["text", "list"])
def test_a_long_field_is_not_copied_to_each_chunk(tmp_path, extra):
    record = {"text": "A word. " * 10_000, "html": extra, "team": "hr"}
    (first, *rest), [note] = read(tmp_path / "a.jsonl", json.dumps(record))
    assert first.metadata["html"] == extra and "'html'" in note
    assert rest and all(about == {"team": "hr", "line": 1} for _, about in rest)


def test_json_lines(tmp_path):
    lines = [
        '{"Text": "a\u2028b", "metadata": {"tenant": "a"}}',
        '{"id": "d7", "contents": "Refunds", "source": "wiki"}',
        '{"q": "why", "a": "because"}',
        '{"id": "d8", "contents": null}',
    ]
    assert read(tmp_path / "a.jsonl", "\n" + "\n".join(lines)) == (
        [
            ("a\u2028b", {"tenant": "a", "line": 2}),
            ("Refunds", {"id": "d7", "own_source": "wiki", "line": 3}),
            ("q: why\na: because", {"q": "why", "a": "because", "line": 4}),
        ],
        ["records with no text were left out: 1, from line 5"],
    )


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        ({"text": "OK", "menu": {"font": "Schriftgröße"}}, ["text: OK\nmenu.font: Schriftgröße"]),
        ([{"body": "One"}, {"body": "Two"}], ["One", "Two"]),
        ({"count": 2, "items": [{"body": "One"}, {"body": "Two"}]}, ["One", "Two", "count: 2"]),
    ],
)
def test_json(tmp_path, value, texts):
    assert [text for text, _ in read(tmp_path / "a.json", json.dumps(value))[0]] == texts


def test_json_strings_that_filters_cannot_compare_are_named(tmp_path):
    record = {"text": "a", "id": "7", "year": "2024", "due": "31.01.2024", "day": "2024-01-31"}
    chunks, notes = read(tmp_path / "a.jsonl", f"{json.dumps(record)}\n" * 2)
    assert chunks[0].metadata["year"] == "2024"
    assert [note.split()[0] for note in notes] == ["'year'", "'due'"]


def test_word(tmp_path):
    documents.word(tmp_path / "a.docx", rows=100)
    _, leave, travel, *hotels = read(tmp_path / "a.docx")[0]
    assert leave.text == "Leave\n\nEveryone gets 28 days of paid holiday a year."
    assert (leave.metadata["title"], leave.metadata["paragraph"]) == ("Staff handbook", 2)
    assert travel.text == "Travel\n- Book trains in second class."
    assert len(hotels) > 1 and hotels[-1].text.endswith("| Town 99 | 99 euros |")
    for text, about in hotels:
        assert "| city | limit |\n" in text and about["headings"] == ["Travel", "Hotels"]


def test_word_comments_and_page_headers_are_read_and_hidden_text_is_not(tmp_path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Form QA-7"
    document.sections[0].footer.paragraphs[0].text = "Page 1"
    document.styles.add_style("toc 1", 1)
    document.add_paragraph("Leave\t2", "toc 1")
    document.add_heading("Leave", 1)
    paragraph = document.add_paragraph("Ask early.")
    document.add_comment(paragraph.runs[0], text="How early?")
    paragraph.add_run("Draft").font.hidden = True
    document.styles.add_style("Aside", 2).font.hidden = True
    paragraph.add_run("Check this", "Aside")
    document.add_heading("Travel", 1)
    document.save(tmp_path / "a.docx")
    texts = [text for text, _ in read(tmp_path / "a.docx")[0]]
    assert texts == ["Form QA-7", "Leave\n\nAsk early.\n\nComment: How early?", "Travel"]


def test_word_keeps_a_lists_letters_and_marks_struck_text(tmp_path):
    document, namespace = docx.Document(), docx.oxml.ns.nsdecls("w")
    numbering = document.part.numbering_part.element
    for id_, style in [(90, "lowerLetter"), (91, "upperRoman")]:
        level = f'<w:start w:val="3"/><w:numFmt w:val="{style}"/><w:lvlText w:val="%1."/>'
        look = f'<w:abstractNum {namespace} w:abstractNumId="{id_}"><w:lvl w:ilvl="0">{level}'
        use = f'<w:num {namespace} w:numId="{id_}"><w:abstractNumId w:val="{id_}"/></w:num>'
        numbering.insert(0, docx.oxml.parse_xml(f"{look}</w:lvl></w:abstractNum>"))
        numbering.append(docx.oxml.parse_xml(use))
        for text in ("Rent", "Deposit"):
            item = document.add_paragraph(text)._p.get_or_add_pPr().get_or_add_numPr()
            item.get_or_add_numId().val = id_
    fee = document.add_paragraph("The fee is ")
    fee.add_run("50").font.strike = True
    fee.add_run("75")
    document.save(tmp_path / "a.docx")
    [(text, _)], _ = read(tmp_path / "a.docx")
    assert text == "c. Rent\nd. Deposit\nIII. Rent\nIV. Deposit\n\nThe fee is ~~50~~75"


def test_a_page_keeps_a_lists_letters_and_marks_struck_text(tmp_path):
    page = '<ol type="i" start="9"><li>Rent<li>Fee: <del><b>50</b></del><ins>75</ins></ol>'
    assert read(tmp_path / "a.html", page)[0][0].text == "ix. Rent\nx. Fee: ~~50~~75"


def test_a_code_in_word_keeps_its_hyphen_and_is_no_page_number(tmp_path):
    document = docx.Document()
    for paragraph in (document.add_paragraph(), document.sections[0].footer.paragraphs[0]):
        run = paragraph.add_run("2026").element
        run.append(docx.oxml.OxmlElement("w:noBreakHyphen"))
        run.add_t("114")
    document.save(tmp_path / "a.docx")
    assert read(tmp_path / "a.docx")[0][0].text == "2026-114\n\n2026-114"


def test_a_book_is_read_in_order(tmp_path):
    documents.epub(
        tmp_path / "a.epub",
        "<h1>Oak</h1><p>Hard.</p>",
        "<title/><dl><dt>Ash</dt><dd>Pale.</dd></dl>",
    )
    assert read(tmp_path / "a.epub")[0] == [
        ("Oak\n\nHard.", {"headings": ["Oak"], "line": 1, "chapter": 1}),
        ("Ash\n\nPale.", {"line": 1, "chapter": 2}),
    ]
    with zipfile.ZipFile(tmp_path / "a.epub", "a") as book:
        book.writestr("META-INF/encryption.xml", '<a><CipherReference URI="c1.xhtml"/></a>')
    with pytest.raises(ValueError, match="locked by DRM"):
        read(tmp_path / "a.epub")


def test_rich_text(tmp_path):
    assert read(tmp_path / "a.rtf", r"{\rtf1\ansi Caf\'e9 hours\par}")[0][0].text == "Café hours"


def test_slides_keep_their_numbers_and_give_their_charts(tmp_path):
    deck, data = pptx.Presentation(), CategoryChartData()
    data.categories = ["North", "South"]
    data.add_series("Sales", [12, 7])
    _, titled, untitled = (deck.slides.add_slide(deck.slide_layouts[n]) for n in (6, 5, 6))
    titled.shapes.title.text = "Results"
    untitled.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)
    deck.save(tmp_path / "a.pptx")
    title, chart = read(tmp_path / "a.pptx")[0]
    assert (title.metadata["slide"], chart.metadata) == (2, {"slide": 3, "line": 1})
    assert "| Sales |\n| North | 12 |\n| South | 7 |" in chart.text


def test_charts_of_points_and_of_dates(tmp_path):
    deck, points, days = pptx.Presentation(), XyChartData(), CategoryChartData()
    points.add_series("Depth").add_data_point(1.5, 8.25)
    days.categories = [date(2026, 5, 1)]
    days.add_series("Visits", [3])
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, 0, 0, 9, 9, points)
    shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, days)
    deck.save(tmp_path / "a.pptx")
    [(text, _)], _ = read(tmp_path / "a.pptx")
    assert "| 1.5 | 8.25 |" in text and "| 2026-05-01 | 3 |" in text


def test_slides(tmp_path):
    documents.slides(tmp_path / "a.pptx")
    _, (text, about) = read(tmp_path / "a.pptx")[0]
    assert (about["slide"], about["headings"]) == (2, ["Office move"])
    assert text.split("\n\n") == [
        "Office move\n- We go to Rotterdam in May",
        "Pack on Friday",
        "| team | floor |\n| Sales | 3 |",
        "Mention the parking.",
    ]


@pytest.mark.parametrize("password", [None, ""], ids=["plain", "restricted"])
def test_pdf(tmp_path, password):
    pages = (
        ["Use apt-get here.", "Setup", "Edit the configu-", "ration, or run apt-", "get."],
        ["Go on."],
    )
    documents.pdf(tmp_path / "a.pdf", *pages, bookmarks=[("Setup", 1)], password=password)
    assert read(tmp_path / "a.pdf")[0] == [
        ("Use apt-get here.", {"page": 1, "line": 1}),
        (
            "Setup\n\nEdit the configuration, or run apt-get.",
            {"headings": ["Setup"], "page": 1, "line": 2},
        ),
        ("Go on.", {"headings": ["Setup"], "page": 2, "line": 1}),
    ]


@pytest.mark.parametrize("feet", [[f"Page {n} of 20" for n in (7, 8, 9)], ["iii", "iv", "v"]])
def test_a_sentence_runs_on_over_a_page_break_and_its_running_lines(tmp_path, feet):
    bodies = [["Hello.", "Rinse the"], ["kettle twice.", "Dry it."], ["Store it.", "Done."]]
    pages = [
        [(50, 780, "Care guide"), (50, 700, a), (50, 688, b), (50, 30, foot)]
        for foot, (a, b) in zip(feet, bodies, strict=True)
    ]
    documents.pdf(tmp_path / "a.pdf", *pages)
    assert [(about["page"], text) for text, about in read(tmp_path / "a.pdf")[0]] == [
        (1, "Hello.\nRinse the\nkettle twice.\n\nCare guide"),
        (2, "Dry it."),
        (3, "Store it.\nDone."),
    ]


def test_rows_that_only_look_alike_are_no_running_lines(tmp_path):
    pages = [[f"Lamp {n * 7}", f"Desk {n * 3}", f"Shelf {n * 5}"] for n in range(4)]
    documents.pdf(tmp_path / "a.pdf", *pages)
    assert [text.split("\n") for text, _ in read(tmp_path / "a.pdf")[0]] == pages


def test_cells_that_nearly_touch_stay_apart(tmp_path):
    cells = [(50, 700, "12"), (62.3, 700, "34"), (74.6, 700, "Attic")]
    documents.pdf(tmp_path / "a.pdf", [*cells, (50, 680, "12"), (61.12, 680, "34B")])
    assert read(tmp_path / "a.pdf")[0][0].text == "12 34 Attic\n1234B"


@pytest.mark.parametrize("listed", [True, False], ids=["in a form", "loose"])
def test_form_values_and_comments(tmp_path, listed):
    documents.pdf(path := tmp_path / "a.pdf", ["Claim form."])
    writer = pypdf.PdfWriter(clone_from=path)
    field = {
        "/Subtype": "/Widget",
        "/FT": "/Tx",
        "/T": "Town",
        "/V": "Tromsø",
        "/Rect": [0, 0, 9, 9],
    }
    added = writer.add_annotation(0, field)
    if listed:
        form = {NameObject("/Fields"): ArrayObject([added.indirect_reference])}
        writer.root_object[NameObject("/AcroForm")] = DictionaryObject(form)
    writer.add_annotation(0, Text(rect=(0, 0, 9, 9), text="Check the date"))
    writer.write(path)
    assert read(path)[0][0].text == "Claim form.\n\nTown: Tromsø\n\nComment: Check the date"


@pytest.mark.parametrize(
    ("lines", "password", "reason"), [([], None, "needs OCR"), (["Hello"], "key", "password")]
)
def test_a_scan_and_a_locked_pdf_say_so(tmp_path, lines, password, reason):
    documents.pdf(tmp_path / "a.pdf", lines, password=password)
    with pytest.raises(ValueError, match=reason):
        read(tmp_path / "a.pdf")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.docx", "no", "not a readable Word file"),
        ("a.pptx", "no", "not a readable PowerPoint file"),
        ("a.xlsx", "no", "not a readable workbook"),
        ("a.ipynb", "{}", "not a readable notebook"),
        ("a.txt.gz", "no", "not a readable gzip file"),
        ("a.epub", "no", "not a readable EPUB file"),
        ("a.eml", "No headers here.", "not a readable message"),
        ("a.mbox", "no", "not a readable mailbox"),
        ("a.doc", "no", "save it as DOCX"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "line 2 is not valid JSON"),
        ("a.json", "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("a.html", "<script>go()</script>", "holds no text"),
        ("a.txt", bytes(range(256)), "binary"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_cannot_be_read_names_the_cause(tmp_path, name, content, reason):
    with pytest.raises(ValueError, match=reason):
        read(tmp_path / name, content)


@pytest.mark.parametrize("name", ["a.docx", "a.pptx", "a.xlsx", "a.epub", "a.txt.gz"])
def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(loading, "MAX_UNPACKED_BYTES", 2**20)
    monkeypatch.setattr(loading, "MAX_FILE_BYTES", 2**20)
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(b"a" * 2**21))
    else:
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("large.xml", b"a" * 2**21)
    with pytest.raises(ValueError, match="unpacks to more than 1 MB"):
        read(tmp_path / name)


def chunks_of(kind, text, size=CHUNK_SIZE):
    return readers.read(loading.File(kind, text.encode()), size)


@st.composite
def pages(draw):
    """Markdown in which no word is repeated, and each word's line, headings and table header."""
    lines, words, trail = [], {}, []

    def fresh(count, header=""):
        new = [f"w{len(words) + n}é" for n in range(count)]
        words.update(dict.fromkeys(new, (len(lines) + 1, [title for _, title in trail], header)))
        return " ".join(new)

    kinds = st.sampled_from(["heading", "prose", "list", "code", "table"])
    blocks = st.tuples(kinds, st.integers(1, 30), st.sampled_from([1, 9, 200]))
    for kind, height, width in draw(st.lists(blocks, min_size=1, max_size=8)):
        if kind == "heading":
            level, title = height % 3 + 1, f"Title{len(lines)}"
            trail = [*(above for above in trail if above[0] < level), (level, title)]
            lines += [f"{'#' * level} {title}", ""]
        header = f"| name{len(lines)} | x |" if kind == "table" else ""
        lines += {"table": [header, "|---|---|"], "code": ["```"]}.get(kind, [])
        shape = {"list": "- {}", "code": "  {}", "table": "| {} | x |"}.get(kind, "{}")
        for _ in range(height):
            lines.append(shape.format(fresh(width, header)))
        lines += ["```", ""] if kind == "code" else [""]
    return "\n".join(lines), words


@given(pages())
def test_every_word_is_in_one_chunk_with_its_headings_and_its_header(page):
    markdown, words = page
    lines, found = markdown.split("\n"), []
    for text, about in chunks_of(".md", markdown):
        assert len(text) <= CHUNK_SIZE
        own = [word for word in text.split() if word in words]
        for line, trail, header in (words[word] for word in own):
            assert about.get("headings", []) == trail and header in text and about["line"] <= line
        assert set(lines[about["line"] - 1].split()) & set(text.split())
        found += own
    assert found == list(words)


@given(
    st.sampled_from([".md", ".txt", ".py", ".ts", ".sh"]),
    st.sampled_from([50, 300, CHUNK_SIZE, 10_000]),
    st.lists(
        st.tuples(st.text("ab字é #|-=`>.:{1\n\t", max_size=12), st.integers(1, 400)), max_size=6
    ),
)
def test_odd_text_loses_no_letter(kind, size, runs):
    text = "start\n\n" + "".join(run * count for run, count in runs)
    chunks = []
    for piece, about in chunks_of(kind, text, size):
        chunks.append(piece)
        assert "|" in text or piece.split("\n")[0].strip() in text.split("\n")[about["line"] - 1]
    assert max(map(len, chunks)) <= size
    assert all("".join(chunks).count(letter) >= text.count(letter) for letter in "ab字é")


def test_the_splitter_sees_text_without_line_breaks_in_stretches(monkeypatch):
    """Its time grows with the square of what it is given at once."""
    seen = []

    def watched(*arguments, **options):
        cut = TextSplitter(*arguments, **options).chunk_indices
        return SimpleNamespace(chunk_indices=lambda text: seen.append(len(text)) or cut(text))

    monkeypatch.setattr("hybrid_retriever.files.chunking.TextSplitter", watched)
    chunks_of(".txt", text := " ".join(FILLER * 100).replace(".", ""))
    assert max(seen) <= 8000 < len(text) <= sum(seen) < 1.2 * len(text)


def test_a_notebook_gives_json_output(tmp_path):
    data = {"application/json": {"up": "3%"}, "text/plain": "<JSON object>"}
    cells = [{"cell_type": "code", "source": "a", "outputs": [{"output_type": "", "data": data}]}]
    assert read(tmp_path / "a.ipynb", json.dumps({"cells": cells}))[0][0].text.endswith('"3%"}')
