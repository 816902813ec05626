"""The README and docs/ are run, and their links are followed.

The `python` blocks of one page share their names. A `text` block right after one is what it prints,
and a `console` block is a command with its output.
"""

import io
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from hybrid_retriever.cli.main import main

ROOT = Path(__file__).parents[1]
NEEDS_SERVERS = "scale.md"
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, language="python"):
    return [token.content for token in parse(page) if token.info == language]


def printed_by(function, *arguments):
    with redirect_stdout(io.StringIO()) as output:
        function(*arguments)
    return output.getvalue()


def without_scores(output):
    """Scores differ a little between processors."""
    return re.sub(r"\d+\.\d+|\d+%", "#", output).strip()


def run_page(page):
    names, printed = {}, None
    for token in parse(page):
        if token.info == "text" and printed is not None:
            assert without_scores(printed) == without_scores(token.content)
        elif token.info == "console":
            command, shown = token.content.removeprefix("$ hybrid-retriever ").split("\n", 1)
            assert without_scores(printed_by(main, shlex.split(command))) == without_scores(shown)
        printed = None
        if token.info == "python":
            # The blank lines make a traceback give the page's own line numbers.
            code = compile("\n" * (token.map[0] + 1) + token.content, page, "exec")
            printed = printed_by(exec, code, names)


def links(page):
    for token in parse(page):
        for child in token.children or ():
            if target := child.attrs.get("href") or child.attrs.get("src"):
                yield urlsplit(target)


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    tokens = parse(page)
    headings = (tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p) and p.name != NEEDS_SERVERS], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in "".join(blocks(page)), "a page's examples must check what they claim"
    run_page(page)


def test_the_readme_shows_what_its_first_command_prints(monkeypatch):
    monkeypatch.chdir(ROOT)
    command = shlex.split(blocks(README, "sh")[0].splitlines()[0], comments=True)
    shown = without_scores(blocks(README, "text")[0]).removesuffix("…").strip()
    assert without_scores(printed_by(main, command[1:]))[: len(shown)] == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in links(page):
        if not link.scheme:
            target = page.parent / link.path if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {ROOT / link.path for link in links(README)} == {README}
