"""Formats hits for a terminal, or as JSON."""

import json
import os
import re
import shutil
import sys
import textwrap
from dataclasses import asdict
from typing import Any

from hybrid_retriever import Hit, HybridIndex, Result
from hybrid_retriever.search.passages import excerpts
from hybrid_retriever.store.rows import plain
from hybrid_retriever.text import words
from hybrid_retriever.types import explain
from hybrid_retriever.types.places import HEADINGS, keys_for

_BOLD, _MATCH, _PLAIN = "\x1b[1m", "\x1b[1;31m", "\x1b[0m"
_WIDTH = 100
# Matches a line break inside hard-wrapped prose: after a full line of words, and before a line that
# starts no list item, field or comment.
_WRAPPED_PROSE = re.compile(
    r"(?m)^(?=.{65,120}$)( *+(?:[^\s|={}]+ ){8,}[^\s|={}]*[^\s|={}:;])\n"
    r"(?! *+(?:[-*+#>|\n]|//|\d+[.)] |[\w .]{1,30}: |\Z))"
)
_BULLET = re.compile(r" *(?:(?:[-*+]|\d+[.)]) +)?")


def as_json(hit: Hit, explained: bool) -> str:
    """Returns a hit as one line of JSON."""
    return _dumps(_fields(hit, explained))


def result_as_json(result: Result, explained: bool) -> str:
    """Returns a whole result as one JSON object, which gives the refusal if there is no hit."""
    return _dumps(
        {
            "query": result.query,
            "hits": [_fields(hit, explained) for hit in result],
            "refusal": result.refusal,
            "abstained": dict(result.abstained),
            "notes": result.notes,
            "missing": result.missing,
        }
    )


def _fields(hit: Hit, explained: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": hit.id,
        "text": hit.text,
        "metadata": hit.metadata,
        "score": hit.score,
    }
    if explained:
        fields |= {
            "votes": {leg: asdict(vote) for leg, vote in hit.votes.items()},
            "notes": hit.notes,
            "parts": hit.parts,
        }
    return fields


def _dumps(fields: dict[str, Any]) -> str:
    # The second pass turns NaN, which JSON lacks, into null.
    return json.dumps(json.loads(json.dumps(fields, default=plain), parse_constant=lambda _: None))


def as_text(result: Result, index: HybridIndex, explained: bool) -> str:
    """Returns each hit's place, score and best lines, with the query's words highlighted."""
    colour = not os.environ.get("NO_COLOR") and (sys.stdout.isatty() or "FORCE_COLOR" in os.environ)
    analyzer = index.store.read(None, lambda view: view.indexer.analyzer)
    terms = analyzer.parse(result.query, {}).forms

    def highlighted(match: re.Match[str]) -> str:
        matches = colour and terms.intersection(analyzer(match[0]))
        return f"{_MATCH}{match[0]}{_PLAIN}" if matches else match[0]

    blocks = []
    for hit, span in zip(result, excerpts(result, index.model.embedder), strict=True):
        place = f"{_BOLD * colour}{explain.printable(_place(hit))}{_PLAIN * colour}"
        lines = [f"{place}  {hit.score:.3f}  {explain.printable(_trail(hit))}".rstrip()]
        lines += [words.TOKEN.sub(highlighted, line) for line in _laid_out(hit.text, *span)]
        if explained:
            lines += [f"    - {explain.printable(reason)}" for reason in explain.reasons(hit)]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _place(hit: Hit) -> str:
    if (source := hit.metadata.get("source")) is None:
        return hit.id
    if keys := [key for key in keys_for(str(source)) if key in hit.metadata]:
        return ", ".join([str(source), *(f"{key} {hit.metadata[key]}" for key in keys)])
    return f"{source}:{hit.metadata['line']}" if "line" in hit.metadata else str(source)


def _trail(hit: Hit) -> str:
    headings = hit.metadata.get(HEADINGS)
    return " > ".join(map(str, headings)) if isinstance(headings, list) else ""


def _unwrapped(text: str) -> str:
    text = text.replace("\0", "\ufffd").replace("\xa0", " ")
    return re.sub(r"\0 *", " ", _WRAPPED_PROSE.sub("\\1\0", text))


def _laid_out(text: str, start: int, end: int) -> list[str]:
    """Wraps an excerpt to the terminal's width, keeping its line breaks and indentation."""
    width = max(40, min(shutil.get_terminal_size((_WIDTH, 0)).columns - 4, _WIDTH))
    indentation = text[text.rfind("\n", 0, start) + 1 : start]
    shown = textwrap.dedent((indentation * indentation.isspace() + text[start:end]).expandtabs(4))
    shown = "… " * bool(indentation.strip()) + shown + " …" * bool(text[end:].strip())
    lines = []
    for line in filter(str.strip, _unwrapped(shown).split("\n")):
        line = re.sub(r"\S+|[^ ]", lambda word: explain.printable(word[0]) or " ", line)
        hanging = len(bullet[0]) if (bullet := _BULLET.match(line)) else 0
        lines += textwrap.wrap(
            line,
            width,
            subsequent_indent=" " * min(hanging, width // 2),
            break_long_words=not line.isascii(),
            break_on_hyphens=False,
        )
    return [f"    {line}" for line in lines]
