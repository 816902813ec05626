"""Each kind of file gives its text, its headings and its places, or a reason."""

import gzip
import json
import zipfile
from datetime import date
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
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
            "# Sales\n\n![]()\n\nplot(sales)\n\ntotal 12",
            {"headings": ["Sales"], "cell": 1, "line": 1},
        )
    ]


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


def test_slides(tmp_path):
    documents.slides(tmp_path / "a.pptx")
    _, (text, about) = read(tmp_path / "a.pptx")[0]
    assert (about["slide"], about["headings"]) == (2, ["Office move"])
    assert text.split("\n\n")[1:] == [
        "- We go to Rotterdam in May",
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


@pytest.mark.parametrize("name", ["a.docx", "a.pptx", "a.xlsx", "a.txt.gz"])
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


def chunks_of(kind, text):
    return readers.read(loading.File(kind, text.encode()))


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
    st.sampled_from([".md", ".txt", ".py"]),
    st.lists(
        st.tuples(st.text("ab字é #|-=`>.1\n\t", max_size=12), st.integers(1, 400)), max_size=6
    ),
)
def test_odd_text_loses_no_letter(kind, runs):
    text = "start\n\n" + "".join(run * count for run, count in runs)
    chunks = [chunk.text for chunk in chunks_of(kind, text)]
    assert max(map(len, chunks)) <= CHUNK_SIZE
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
