"""Reads plain text, Markdown and notebooks."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from hybrid_retriever.files.blocks import Block, Part, Place, heading, paragraph, paragraphs, table
from hybrid_retriever.files.loading import File, parsing
from hybrid_retriever.files.readers import front_matter, html, records
from hybrid_retriever.files.readers.embedded_data import strip_base64

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# A heading follows a blank line, and is underlined or numbered like "2.1. Setting up".
_HEADING = re.compile(
    r"(?m)(?:\A\n?|\n\n)(?P<all>(?P<over>[=\-~^*#+\"]{3,}\n)?(?P<title>[^\n]{1,200})\n"
    r"(?P<rule>(?P<mark>[=\-~^*#+\"])(?P=mark){2,}+)"
    r"|(?P<number>\d\d?(?:\.\d\d?){1,5})\.?[ \xa0]+[^\W\da-z].{0,100}(?:\n.{1,100})?"
    r"(?<![.,:;])(?=\n\n))[ \t]*$"
)
# Numbered headings rank below all underlined ones.
_NUMBERED_LEVEL = 100
_FRONT_MATTER = re.compile(r"(?s)\s*(---|\+\+\+)[ \t]*\n(.{0,100000}?)\n\1[ \t]*(?:\n|\Z)")
# The keys of front matter that are written for readers, and so are searched.
_DESCRIBING = ("description", "summary", "tags", "keywords", "aliases", "alias")
# Blocks of these Markdown types stay with the paragraph before them if they fit.
_SUPPORTING = ("fence", "code_block", "bullet_list_open", "ordered_list_open", "blockquote_open")
_BOLD_TERM = re.compile(r"(\*\*|__)[^*\n]{1,200}\1")
_BARE_OBJECT = re.compile(r"<[^<>]*>\s*")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def plain_text(file: File) -> Iterator[Part]:
    """Reads plain text or reStructuredText as paragraphs, with underlined and numbered headings."""
    yield Part(_spaced(_sections(strip_base64(file.text()))))


def _spaced(blocks: Iterator[Block]) -> Iterator[Block]:
    """Gives the blocks the file's own blank lines, so that lines can be counted in a chunk."""
    end = 0
    for block in (block for block in blocks if block.text.strip()):
        yield replace(block, gap="\n" * (block.place["line"] - end)) if end else block
        end = block.place["line"] + block.text.count("\n")


def _sections(text: str) -> Iterator[Block]:
    """Yields headings and paragraphs. Each new style of underline is one level deeper."""
    levels: dict[tuple[bool, str], int] = {}
    line, done = 1, 0
    for match in _HEADING.finditer(text):
        title = (match["title"] or match["all"]).strip()
        if match["number"]:
            level = _NUMBERED_LEVEL + match["number"].count(".")
        elif any(map(str.isalpha, title)) and len(match["rule"]) >= len(title) - 2:
            level = levels.setdefault((bool(match["over"]), match["mark"]), len(levels))
        else:
            continue
        yield from paragraphs(before := text[done : match.start("all")], line)
        line += before.count("\n")
        yield heading(title, level, {"line": line}, match["all"])
        line, done = line + match["all"].count("\n"), match.end()
    yield from paragraphs(text[done:], line)


def markdown(file: File) -> Iterator[Part]:
    """Reads Markdown with its markup kept. Its front matter becomes metadata."""
    text, blocks = file.text(), []
    front: dict[str, Any] = {}
    if match := _FRONT_MATTER.match(text):
        try:
            front = front_matter.parse(*match.groups())
        except ValueError as error:
            file.notes.append(f"its front matter was read as text, since it is {error}")
    if match and front:
        text = "\n" * match[0].count("\n") + text[match.end() :]
        shown = {k: v for k, v in front.items() if k.lower() in _DESCRIBING or not text.strip()}
        blocks = list(records.field_blocks(shown, {"line": 1}))
    yield Part([*blocks, *_spaced(_markdown_blocks(text, {}))], records.as_metadata(front))


@cache
def _markdown_parser(inline: bool) -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt().enable("table").disable([] if inline else ["inline"])


def _markdown_blocks(text: str, within: Place) -> Iterator[Block]:
    """Cuts Markdown into its top-level blocks. Every line of the text is in one."""
    text = strip_base64(text)
    tokens, lines = _markdown_parser(False).parse(text), text.split("\n")
    starts = {t.map[0]: at for at, t in enumerate(tokens) if t.level == 0 and t.map}
    for start, end in pairwise([*sorted({0, *starts}), len(lines)]):
        source, place = "\n".join(lines[start:end]).rstrip(), {**within, "line": start + 1}
        token = tokens[starts[start]] if start in starts else None
        if token and token.type == "heading_open":
            title = _without_markup(tokens[starts[start] + 1].content)
            yield heading(title, int(token.tag[1]), place, source)
        elif token and token.type == "table_open":
            rows = [(lines[at], {**within, "line": at + 1}) for at in range(start + 2, end)]
            yield from table([("\n".join(lines[start : start + 2]), place), *rows])
        elif token and token.type in _SUPPORTING:
            yield Block(source, place, depth=1, markdown=True)
        elif _BOLD_TERM.fullmatch(source) or any(line[:2] == ": " for line in lines[end : end + 1]):
            # This is a term, which must stay with its definition.
            yield Block(source, place, leads=True)
        else:
            yield paragraph(source, place, markdown=True)


def _without_markup(title: str) -> str:
    parts = _markdown_parser(True).parseInline(title[:1000])[0].children or []
    shown = (part for part in parts if part.type in ("text", "code_inline", "softbreak"))
    return "".join(" " if part.type == "softbreak" else part.content for part in shown)


def notebook(file: File) -> Iterator[Part]:
    """Reads a Jupyter notebook's cells and their output, without images."""
    with parsing("notebook"):
        blocks = list(_cells(json.loads(file.text())["cells"]))
    yield Part(blocks)


def _cells(cells: list[dict[str, Any]]) -> Iterator[Block]:
    for number, cell in enumerate(cells, 1):
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            yield from _spaced(_markdown_blocks(source, {"cell": number}))
        else:
            printed = "\n".join(map(_printed, cell.get("outputs", ())))
            text = strip_base64(f"{source.rstrip()}\n\n{printed}")
            yield Block(text, {"cell": number, "line": 1}, depth=1)


def _printed(output: dict[str, Any]) -> str:
    if output["output_type"] == "error":
        return f"{output['ename']}: {output['evalue']}"
    data = output.get("data", {})
    plain = "".join(output.get("text") or data.get("text/plain", ""))
    if rich := data.get("text/markdown") or data.get("text/latex"):
        return "".join(rich).rstrip()
    # If the plain output only names an object, the HTML output has the real content.
    if "text/html" in data and (not plain or _BARE_OBJECT.fullmatch(plain)):
        return "\n".join(
            block.text for block in html.visible(html.parse("".join(data["text/html"])))
        )
    if "application/json" in data and _BARE_OBJECT.fullmatch(plain):
        return json.dumps(data["application/json"], ensure_ascii=False)
    if any(kind.startswith("image/") for kind in data):
        return ""
    return _COLOURS.sub("", plain).rstrip()
