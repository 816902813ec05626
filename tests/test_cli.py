import json

import pytest

from hybrid_retriever import HybridIndex
from hybrid_retriever.cli.main import main
from hybrid_retriever.files import readers
from hybrid_retriever.models.embedders import Model
from tests.samples import HELP, OFF_TOPIC, PARAPHRASE


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "docs").mkdir()
    filler = "Wipe the kettle with a dry cloth. " * 29
    (folder / "help.md").write_text(
        f"# Café\r\n\r\n{filler}\r\n\r\n# Returns\r\n\r\n{HELP['returns']}\r\n", newline=""
    )
    (folder / "errors.txt").write_text(HELP["err-4012"])
    return folder


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(arguments)) == status
        return capsys.readouterr()

    return run


def test_search_shows_file_and_line(folder, run):
    assert run("search", PARAPHRASE, "docs").out.startswith("docs/help.md:5 ")
    assert "lexical: rank 1" in run("search", "err4012", "docs", "--explain").out
    [line] = run("search", "refund", "docs", "--json", "-k", "1").out.splitlines()
    assert set(json.loads(line)) == {"id", "text", "metadata", "score"}
    assert (
        "help.md"
        not in run("search", "card refund", "docs", "--where", '{"source": "docs/errors.txt"}').out
    )


def test_no_match_says_why_and_keeps_stdout_clean(folder, run):
    output = run("search", OFF_TOPIC, "docs", "--json")
    assert (output.out, "dense abstained" in output.err) == ("", True)


def test_matches_are_highlighted_and_text_stays_text(folder, run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    (folder / "odd\x1b[5m.txt").write_text("zebras \x1b]0;title\x07 \x9b2J")
    output = run("search", "zebra", "docs", "-k", "1").out
    assert "\x1b[1;31mzebras\x1b[0m" in output
    assert not any(control in output for control in ("\x1b]", "\x1b[5m", "\x07", "\x9b"))


def test_index_embeds_only_changes_and_drops_what_is_gone(folder, run, monkeypatch):
    (folder.parent / "notes.txt").write_text(HELP["delivery"])
    run("index", "docs", "notes.txt", "--into", "docs/kb")
    embedded, embed = [], Model.documents
    monkeypatch.setattr(
        Model, "documents", lambda self, texts: embed(self, embedded.extend(texts) or texts)
    )
    (folder / "errors.txt").unlink()
    (folder / "new.py").write_text("def get_user_id(): ...")
    assert "1 new, 1 removed" in run("index", "./docs/", "--into", "docs/kb").out
    assert embedded == ["def get_user_id(): ..."]
    assert run("search", "getUserId", "docs/kb").out.startswith("docs/new.py:1")
    assert run("search", "ERR-4012", "docs/kb").out == ""
    assert run("search", "courier", "docs/kb").out.startswith("notes.txt")
    (folder.parent / "notes.txt").unlink()
    assert "1 removed" in run("index", "notes.txt", "--into", "docs/kb").out
    assert "off-topic questions" in run("check", "docs/kb").out


def test_skipped_files_are_named_with_the_reason(folder, run):
    (folder.parent / ".git").mkdir()
    (folder.parent / ".gitignore").write_text("*.log\nbuild/\n")
    (folder / ".gitignore").write_text("!keep.log\n")
    (folder / "build").mkdir()
    (folder / "link").symlink_to(folder.parent)
    contents = {
        "a.log": b"x",
        "keep.log": b"kept",
        ".env": b"KEY=1",
        "logo.png": b"\x89PNG\xff",
        "empty.txt": b"",
        "bad.pdf": b"no",
        "bad.jsonl": b'{"text": "a"}\n{',
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    messages = run("index", "docs", "--into", "kb").err
    for expected in [
        "a.log: listed in .gitignore",
        "build: listed",
        ".env: hidden",
        "logo.png: not UTF-8",
        "empty.txt: it holds no text",
        "bad.pdf: not a readable PDF",
        "bad.jsonl: line 2",
        "link: a link",
    ]:
        assert expected in messages
    with HybridIndex("kb") as index:
        assert {d.metadata["source"] for d in index.get()} == {
            "docs/help.md",
            "docs/errors.txt",
            "docs/keep.log",
        }


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('sku,name,stock\n007,"Kettle, red",3\n', 2),
        ("\ufeffStock list;;\r\n;;\r\nsku;name;stock\r\n\r\n007; Kettle, red ;3\r\n", 5),
    ],
)
def test_csv(tmp_path, content, line):
    (tmp_path / "stock.CSV").write_text(content, newline="")
    fields = {"sku": "007", "name": "Kettle, red", "stock": 3, "line": line}
    assert readers.read(tmp_path / "stock.CSV") == [
        ("sku: 007\nname: Kettle, red\nstock: 3", fields)
    ]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("12.50|1,300.5|n/a", [12.5, 1300.5, "n/a"]),
        ("12,5|1.300", [12.5, 1300]),
        ("1.25E+01|-3", [12.5, -3]),
        ("007|12", ["007", "12"]),
        ("31/01/2024|01/02/2024", ["2024-01-31", "2024-02-01"]),
        ("1/31/2024|1/2/2024", ["2024-01-31", "2024-01-02"]),
        ("31 Jan 2024|1 May 2024", ["2024-01-31", "2024-05-01"]),
    ],
)
def test_a_column_is_read_as_a_whole(tmp_path, column, expected):
    (tmp_path / "a.csv").write_text("name;value\nx;" + column.replace("|", "\nx;"))
    assert [fields["value"] for _, fields in readers.read(tmp_path / "a.csv")] == expected


@pytest.mark.parametrize("cell", ["01/02/2024", "1.234"])
def test_an_ambiguous_column_stays_text_and_is_named(tmp_path, caplog, cell):
    (tmp_path / "a.csv").write_text(f"name,value\nx,{cell}")
    assert readers.read(tmp_path / "a.csv")[0][1]["value"] == cell
    assert f"'value' stays text for filters, since '{cell}' could be" in caplog.text


def test_json_lines(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '\n{"Text": "a\u2028b", "metadata": {"tenant": "a"}}\n{"q": "why", "a": "because"}'
    )
    assert readers.read(tmp_path / "a.jsonl") == [
        ("a\u2028b", {"tenant": "a", "line": 2}),
        ("q: why\na: because", {"q": "why", "a": "because", "line": 3}),
    ]


def test_pdf(folder, run):
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    with PdfPages(folder / "manual.pdf") as pdf:
        for text in ("Contents", HELP["warranty"]):
            figure = Figure()
            figure.text(0.1, 0.5, text)
            pdf.savefig(figure)
    assert run("search", "guarantee", "docs").out.startswith("docs/manual.pdf, page 2")


def test_eval(tmp_path, run):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "corpus.jsonl").write_text(
        "\n".join(json.dumps({"_id": i, "text": t}) for i, t in HELP.items())
    )
    (tmp_path / "queries.jsonl").write_text(json.dumps({"_id": 1, "text": PARAPHRASE}))
    (tmp_path / "qrels" / "test.tsv").write_text("query-id\tcorpus-id\tscore\n1\treturns\t1\n")
    rows = {
        line.split()[0]: line.split()[1] for line in run("eval", str(tmp_path)).out.splitlines()[:6]
    }
    assert (rows["lexical"], rows["hybrid"]) == ("0.000", "1.000")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "q", "nowhere"], "nowhere: no such"),
        (["search", "q", "docs", "-k", "0"], "-k must be"),
        (["search", "q", "docs", "--where", "{"], "--where must be"),
        (["search", "q", "docs", "--where", "null"], "--where must be"),
        (["index", "nowhere", "--into", "kb"], "nowhere: no such"),
        (["index", "docs", "--into", "docs"], "folder of its own"),
        (["eval", "docs"], "queries.jsonl is missing"),
    ],
)
def test_mistakes_get_one_line(folder, run, arguments, message):
    assert message in run(*arguments, status=2).err
    assert not (folder.parent / "kb").exists()
