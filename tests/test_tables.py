"""A table gives the clean file's rows, or a message that names the cause."""

import csv
import io
import re
from datetime import date
from types import SimpleNamespace

import pandas
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from hybrid_retriever.files import loading, readers
from tests import documents
from tests.documents import read


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('sku,name,stock\n007,"Kettle, red",3\n', 2),
        ("\ufeffStock list;;\r\n;;\r\nsku;name;stock\r\n\r\n007; Kettle, red ;3\r\n", 5),
        ("sep=;\nsku;name;stock\n007;Kettle,\xa0red;3", 3),
        ("```csv\nsku\tname\tstock\n007\tKettle, red\t3\n```\n", 3),
    ],
)
def test_csv(tmp_path, content, line):
    fields = {"sku": "007", "name": "Kettle, red", "stock": 3, "line": line}
    assert read(tmp_path / "stock.CSV", content)[0] == [
        ("sku: 007\nname: Kettle, red\nstock: 3", fields)
    ]


@pytest.mark.parametrize("labels", [[0, 1], ["x", "y"]])
def test_a_table_saved_by_pandas_keeps_its_header(tmp_path, labels):
    frame = pandas.DataFrame({"question": ["How", "Why"], "answer": ["Thus", "So"]}, labels)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_excel(tmp_path / "a.xlsx", engine="xlsxwriter")
    for chunks, notes in (read(tmp_path / "a.csv"), read(tmp_path / "a.xlsx")):
        assert [(c["question"], c["answer"]) for _, c in chunks] == [("How", "Thus"), ("Why", "So")]
        assert notes == []


def test_a_blank_last_header_cell(tmp_path):
    chunks, _ = read(tmp_path / "a.csv", "question,answer,\nHow?,Thus.,old\nWhy?,So.,new\n")
    assert chunks[0].text == "question: How?\nanswer: Thus.\ncolumn 3: old"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('q,a\nx,"open\ny,z\nw,v\n', "line 2 opens a quote"),
        ('q,a\nx,"open\ny,"z"\nw,v\n', "line 2 opens a quote"),
        ("q,a\nx,y\nv,w\nyes, please,z\n", "line 4 has more cells"),
        ("q,a\n", "line 1 was taken as a header, and has no rows"),
    ],
)
def test_a_broken_table_names_the_line(tmp_path, content, reason):
    with pytest.raises(ValueError, match=reason):
        read(tmp_path / "a.csv", content)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("name,stock\nlamp,1\n\nid,who,when\n1,a,b\n2,c,d\n", "line 4 .* header of another table"),
        ("Stock list\n\nname,stock\nlamp,1\n", "starts on line 3.*Stock list"),
        ("Ann,ann@example.org\nBo,bo@example.org\n", "line 1 looks like data"),
        ("Oak,Hard\nPine,Soft\nAsh,Hard\n", "line 1 looks like data"),
        ("How?,Thus\nWhy?,So\n", "line 1 looks like data"),
        ("Oak,Brown\nPine,Yellow\n", "line 1 was taken as the header; if it is data"),
        ("kettle,3\nlamp,4\n", "line 1 looks like data"),
    ],
)
def test_a_guess_at_the_header_is_named(tmp_path, content, note):
    [found] = read(tmp_path / "a.csv", content)[1]
    assert re.search(note, found)


def column(tmp_path, cells):
    chunks, notes = read(tmp_path / "a.csv", "name;value\nx;" + cells.replace("|", "\nx;"))
    return [fields["value"] for _, fields in chunks], " ".join(notes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("12.50|1,300.5|n/a", [12.5, 1300.5, "n/a"]),
        ("12,5|1.300", [12.5, 1300]),
        ("1.25E+01|-3", [12.5, -3]),
        ("$19.99|5|(2.50)", [19.99, 5, -2.5]),
        ("007|12", ["007", "12"]),
        ("31/01/2024|01/02/2024", ["2024-01-31", "2024-02-01"]),
        ("1/31/2024|1/2/2024", ["2024-01-31", "2024-01-02"]),
        ("31 Jan 2024|1 May 2024", ["2024-01-31", "2024-05-01"]),
    ],
)
def test_a_column_is_read_as_a_whole(tmp_path, cells, expected):
    assert column(tmp_path, cells) == (expected, "")


@pytest.mark.parametrize("cells", ["01/02/2024", "1.234", "3.10|3.1", "$5|€6", "5 kg|6 kg"])
def test_an_ambiguous_column_stays_text_and_is_named(tmp_path, cells):
    values, note = column(tmp_path, cells)
    assert values == cells.split("|") and "'value' stays text for filters, since" in note


def test_a_few_words_do_not_spoil_a_column_of_numbers(tmp_path):
    values, note = column(tmp_path, "3|Unknown|4")
    assert values == [3, "Unknown", 4] and "will miss its rows with 'Unknown'" in note


def test_dates_that_lost_their_format_are_named(tmp_path):
    values, note = column(tmp_path, "45322|45323")
    assert values == [45322, 45323] and "may be dates" in note


def test_a_workbook(tmp_path):
    rows = [[], ["sku", "price", "day"], ["007", 1.234, date(2024, 2, 1)]]
    documents.workbook(tmp_path / "a.xlsx", Stock=rows, Empty=[], Note=[["Ask Sales"]])
    place = {"line": 3, "sheet": "Stock", "row": 3, "headings": ["Stock"]}
    fields = {"sku": "007", "price": 1.234, "day": "2024-02-01", **place}
    assert read(tmp_path / "a.xlsx") == (
        [("sku: 007\nprice: 1.234\nday: 2024-02-01", fields)],
        ["row 1 of 'Note' was taken as a header, and has no rows under it"],
    )


def test_merged_cells_hold_for_each_row_and_hidden_sheets_are_named(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "team")
        sheet.merge_range("A2:A3", "Sales")
        sheet.write_column("B1", ["room name", "North", "South"])
        book.add_worksheet("Pay").hide()
    chunks, notes = read(tmp_path / "a.xlsx")
    assert [text for text, _ in chunks] == [
        f"team: Sales\nroom name: {n}" for n in ("North", "South")
    ]
    assert notes == ["the hidden sheet 'Pay' was left out"]


def test_cells_are_read_as_shown_and_filtered_by_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet()
        sheet.write_row("C3", ["zip", "tax", "price", "size"])
        for row in (3, 4):
            for at, form in enumerate(["00000", "0.0%", '"$"#,##0', "0"], 2):
                value = [row, 0.075, 1200.4, 1.26][at - 2]
                sheet.write(row, at, value, book.add_format({"num_format": form}))
        sheet.set_row(3, options={"hidden": True})
    (_, (text, about)), notes = read(tmp_path / "a.xlsx")
    assert (text, notes) == ("zip: 00004\ntax: 7.5%\nprice: $1,200\nsize: 1.26", [])
    assert [about[key] for key in ("zip", "tax", "price", "row")] == ["00004", 0.075, 1200.4, 5]


def test_a_duration_is_read_in_hours_as_shown(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["name", "worked", "owed"])
        sheet.write_row(
            "A2", ["Ann", 37.5 / 24, -1.5 / 24], book.add_format({"num_format": "[h]:mm"})
        )
    assert read(tmp_path / "a.xlsx")[0][0].text == "name: Ann\nworked: 37:30:00\nowed: -1:30:00"


def test_a_second_table_has_its_own_header_and_a_gap_opens_none(tmp_path):
    stock = [["item", "stock"], ["lamp", 1], [], ["desk", "TBC"], ["sofa", 2]]
    documents.workbook(tmp_path / "a.xlsx", A=[*stock, [], ["Vans"], ["van", "load"], ["red", 9]])
    texts = [text for text, _ in read(tmp_path / "a.xlsx")[0]]
    assert texts[1:] == ["item: desk\nstock: TBC", "item: sofa\nstock: 2", "van: red\nload: 9"]


def test_a_panic_in_the_workbook_library_costs_that_file_only(tmp_path, index, monkeypatch):
    def panic(*_):
        raise type("PanicException", (BaseException,), {})("index out of bounds")

    documents.workbook(tmp_path / "a.xlsx", A=[["item", "stock"], ["lamp", 1]])
    (tmp_path / "b.txt").write_text("Hello.")
    monkeypatch.setattr("python_calamine.CalamineWorkbook", SimpleNamespace(from_filelike=panic))
    report = index.add_files([tmp_path / "a.xlsx", tmp_path / "b.txt"])
    assert report.files == 1 and "not a readable workbook" in report.skipped[tmp_path / "a.xlsx"]


TEXTS = st.text('abé ,;|"\n', max_size=12).map(lambda text: f"x{text}x")
ROWS = st.lists(
    st.tuples(TEXTS, st.integers(-(10**6), 10**6), st.dates(date(1950, 1, 1))), min_size=1
)


@given(
    rows=ROWS,
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.sampled_from([[], [[]], [["Stock list"], []], [["Stock list", "", ""]]]),
    numbered=st.booleans(),
)
def test_however_a_table_is_saved_its_rows_come_back(
    rows, separator, ending, quoting, encoding, above, numbered
):
    table = [("name", "stock", "day"), *rows]
    if numbered:
        table = [(at - 1 if at else "", *row) for at, row in enumerate(table)]
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(
        [*above, *table, []]
    )
    chunks = readers.read(loading.File(".csv", saved.getvalue().encode(encoding)))
    found = [(fields["name"], fields["stock"], fields["day"]) for _, fields in chunks]
    assert found == [(name, stock, day.isoformat()) for name, stock, day in rows]
