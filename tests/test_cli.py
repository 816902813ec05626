import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from hybrid_retriever import HybridIndex
from hybrid_retriever.cli.main import main
from hybrid_retriever.models.embedders import Model
from tests import documents
from tests.samples import FILLER, HELP, OFF_TOPIC, PARAPHRASE

ROOT = Path(__file__).parents[1]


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
        Model,
        "documents",
        lambda self, texts, *rest: embed(self, embedded.extend(texts) or texts, *rest),
    )
    (folder / "errors.txt").unlink()
    (folder / "new.py").write_text("def get_user_id(): ...")
    assert "1 new, 1 removed" in run("index", "./docs/", "--into", "docs/kb").out
    assert embedded == ["new.py\ndef get_user_id(): ..."]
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
        "passed over 1 image or other binary (.png)",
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


def test_a_mixed_folder_answers_about_each_kind(folder, run):
    documents.word(folder / "staff.docx")
    documents.slides(folder / "plans.pptx")
    documents.workbook(folder / "it.xlsx", Laptops=[["asset", "room"], ["LT-2014", "Reception"]])
    documents.pdf(folder / "manual.pdf", ["Contents"], [HELP["warranty"]])
    documents.notebook(folder / "sales.ipynb", "# Sales\nRevenue doubled in autumn.")
    (folder / "gifts.html").write_text(f"<nav>Home</nav>\n<p>{HELP['vouchers']}")
    (folder / "de.json").write_text(json.dumps({"font": "Schriftgröße ändern"}))
    (folder / "post.txt").write_text(HELP["delivery"], "utf-16")
    run("index", "docs", "--into", "kb")
    for query, place in {
        "how much vacation do staff get": "staff.docx, paragraph 2",
        "where is the office moving to": "plans.pptx, slide 2",
        "which room is LT-2014 in": "it.xlsx, sheet Laptops, row 2",
        "guarantee": "manual.pdf, page 2",
        "when did revenue grow": "sales.ipynb, cell 1",
        "do gift cards expire": "gifts.html:2",
        "Schriftgröße": "de.json:1",
        "how long does shipping take": "post.txt:1",
    }.items():
        assert run("search", query, "kb").out.startswith(f"docs/{place} "), query


def test_a_hit_shows_its_heading_and_its_best_passage_in_whole_words(folder, run):
    text = " ".join([*FILLER[:16], HELP["warranty"]])
    (folder / "care.md").write_text(f"# Care\n## Small print\n{text}")
    place, *lines = run("search", "manufacturing defects", "docs", "-k", "1").out.splitlines()
    shown = " ".join(" ".join(lines).split())
    assert place.endswith("  Care > Small print")
    assert shown.startswith("… ") and shown.endswith(HELP["warranty"])
    assert f" {shown[2:]}" in text


def test_lists_and_code_keep_their_layout(folder, run):
    lines = ["- unplug the zebra", "  - wait", "```", "if zebra:", "    feed(zebra)", "```"]
    (folder / "zoo.md").write_text("\n".join(lines))
    shown = run("search", "zebra", "docs", "-k", "1").out.splitlines()[1:]
    assert shown == [f"    {line}" for line in lines]


def test_a_query_can_start_with_a_dash(folder, run, capsys):
    (folder / "flags.txt").write_text("--force overwrites the target.")
    assert run("search", "-k", "1", "--", "--force", "docs").out.startswith("docs/flags.txt")
    for mistake in (["--force", "docs"], ["-rf", "docs", "docs"]):
        with pytest.raises(SystemExit):
            main(["search", *mistake])
        assert "goes after --" in capsys.readouterr().err


def test_a_filter_on_a_misspelt_column_names_the_right_one(folder, run):
    (folder / "stock.csv").write_text("Name,Price\nkettle,20\n")
    errors = run("search", "kettle", "docs", "--where", '{"price": 20}').err
    assert "Nothing has the key 'price'. Try 'Price'." in errors


def test_info(folder, run):
    run("index", "docs/errors.txt", "--into", "kb")
    assert "documents: 1\n" in run("info", "kb").out
    with HybridIndex("kb") as index:
        assert json.loads(run("info", "kb", "--json").out) == index.info()


def test_searching_an_index_loads_no_reader_and_nothing_heavy(folder, run):
    run("index", "docs", "--into", "kb")
    code = "from hybrid_retriever.cli.main import *; main(['search', 'refund', 'kb'])"
    command = [sys.executable, "-c", f"{code}; print(*sys.modules)"]
    output = subprocess.check_output(command, text=True)
    assert output.startswith("docs/help.md")
    loaded = set(output.splitlines()[-1].split())
    ours = {name.rpartition(".")[2] for name in loaded if "hybrid_retriever.files." in name}
    assert ours == {"report"}
    heavy = "chromadb torch pandas scipy matplotlib lxml markdown_it pypdfium2 anydoc tree_sitter"
    assert not loaded.intersection(heavy.split())


def test_the_first_command_of_the_readme_puts_the_answer_first(run, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = re.search(r"(?m)^scripts/run (.*)", (ROOT / "README.md").read_text())[1]
    output = run(*shlex.split(command, comments=True))
    first = " ".join(output.out.split("\n\n")[0].split())
    assert first.startswith("docs/storage.md:")
    assert re.search("kill.*loses nothing", first)
    assert "skipped" not in output.err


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
        (["info", "docs"], "not an index folder"),
        (["eval", "docs"], "queries.jsonl is missing"),
    ],
)
def test_mistakes_get_one_line(folder, run, arguments, message):
    assert message in run(*arguments, status=2).err
    assert not (folder.parent / "kb").exists()


def test_the_flags_of_add_files(folder, run):
    flags = ["--include", "*.md", "--metadata", '{"team": "hr"}', "--splitter", "textwrap:wrap"]
    run("index", "docs", "--into", "kb", *flags)
    with HybridIndex("kb") as index:
        assert all(len(d.text) <= 70 and d.metadata["team"] == "hr" for d in index)
    assert "splitter=" in run("index", "docs", "--into", "kb").err
    assert "1 files" in run("index", "docs", "--into", "kb", "--splitter", "").out
    assert "--include applies to files" in run("search", "q", "kb", *flags, status=2).err
    folder.rename("elsewhere")
    assert "--prune" in run("index", "docs", "--into", "kb").err
    run("index", "docs", "--into", "kb", "--prune")
    assert "documents: 0\n" in run("info", "kb").out


def test_the_version_is_that_of_the_package(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"hybrid-retriever {version('hybrid-retriever')}\n"
