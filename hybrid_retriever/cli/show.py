"""Hits for a terminal, or as JSON Lines."""

from __future__ import annotations

import json
import os
import re
import sys
import textwrap
from dataclasses import asdict
from typing import Any

from hybrid_retriever import Hit, Result
from hybrid_retriever.store.rows import plain
from hybrid_retriever.text import words
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.types import explain

_BOLD, _MATCH, _PLAIN = "\x1b[1m", "\x1b[1;31m", "\x1b[0m"
_EXCERPT, _WIDTH = 360, 96


def as_json(hit: Hit, explained: bool) -> str:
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
        }
    # The second pass turns NaN, which JSON lacks, into null.
    return json.dumps(json.loads(json.dumps(fields, default=plain), parse_constant=lambda _: None))


def as_text(result: Result, analyzer: AnyAnalyzer, explained: bool) -> str:
    colour = not os.environ.get("NO_COLOR") and (sys.stdout.isatty() or "FORCE_COLOR" in os.environ)
    terms = analyzer.parse(result.query, {}).forms

    def matches(text: str) -> list[re.Match[str]]:
        return [m for m in words.TOKEN.finditer(text) if terms.intersection(analyzer(m[0]))]

    def highlighted(line: str) -> str:
        for match in reversed(matches(line) if colour else []):
            line = f"{line[: match.start()]}{_MATCH}{match[0]}{_PLAIN}{line[match.end() :]}"
        return line

    blocks = []
    for hit in result:
        text = explain.printable(hit.text[:20_000])
        excerpt = _excerpt(text, [match.start() for match in matches(text)])
        heading = explain.printable(_place(hit))
        lines = [f"{_BOLD * colour}{heading}{_PLAIN * colour}  {hit.score:.3f}"]
        lines += [
            "    " + highlighted(line)
            for line in textwrap.wrap(excerpt, _WIDTH, break_on_hyphens=False)
        ]
        if explained:
            lines += [f"    - {explain.printable(reason)}" for reason in explain.reasons(hit)]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _place(hit: Hit) -> str:
    source, page, line = (hit.metadata.get(key) for key in ("source", "page", "line"))
    if source is None:
        return hit.id
    if page is not None and str(source).lower().endswith(".pdf"):
        return f"{source}, page {page}"
    return str(source) if line is None else f"{source}:{line}"


def _excerpt(text: str, matched: list[int]) -> str:
    """The stretch that holds the most matched words."""
    starts = [0, *(text.rfind(" ", 0, max(at - 40, 0)) + 1 for at in matched[:200])]
    start = max(starts, key=lambda s: sum(s <= at < s + _EXCERPT - 20 for at in matched))
    if len(text) <= _EXCERPT:
        return text
    return (
        "… " * (start > 0) + text[start : start + _EXCERPT] + " …" * (start + _EXCERPT < len(text))
    )
