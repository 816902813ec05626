"""A result's explanation, as text and as a notebook table. Documents' text stays text in both."""

import re
from html import escape
from itertools import chain
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hybrid_retriever.types.results import Hit, Result, Vote

# Terminal control characters, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would act on."""
    return _CONTROLS.sub("\ufffd", " ".join(text.split()))


class Explanation(str):
    """A `str` that also has an HTML form."""

    html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def explain(result: Result) -> Explanation:
    count = f"{len(result)} hit{'s' * (len(result) != 1)}" if result else "no hits"
    title = f'"{_excerpt(result.query, 200)}": {count}'
    lines = [title]
    for position, hit in enumerate(result, 1):
        lines.append(f"{position}. {hit.id}  score {hit.score:.3f}  {_excerpt(hit.text)}")
        lines += [f"     {reason}" for reason in reasons(hit)]
    explanation = Explanation("\n".join(_indented(line) for line in lines + remarks(result)))
    explanation.html = _table(title, result)
    return explanation


def reasons(hit: Hit) -> list[str]:
    return [f"{leg}: {_vote(vote)}" for leg, vote in hit.votes.items()] + _notes(hit)


def remarks(result: Result) -> list[str]:
    silent = [f"{leg} abstained: {reason}" for leg, reason in result.abstained.items()]
    return [*silent, *result.notes, *_missing(result)]


def _missing(result: Result) -> list[str]:
    """A line for the missing subjects that no other reason names."""
    said = " ".join([*result.abstained.values(), *result.notes])
    missing = [subject for subject in result.missing if subject not in said]
    return [f"no document holds {' or '.join(missing)}"] * bool(missing)


def refusal(result: Result) -> str:
    # Notes that only repeat a leg's reason for abstaining are left out.
    said = tuple(chain.from_iterable(result.abstained.items()))
    notes = (note for note in result.notes if not note.startswith(said))
    own = (why for leg, why in result.abstained.items() if not leg.endswith(" with history"))
    why = "; ".join(dict.fromkeys([*own, *notes, *_missing(result)]))
    return printable(f"The documents do not cover that{f' ({why})' * bool(why)}.")


def _indented(line: str) -> str:
    return " " * (len(line) - len(line.lstrip(" "))) + printable(line)


def _notes(hit: Hit) -> list[str]:
    parts = ", ".join(
        f"{name} {part:+.1f}" for name, part in hit.parts.items() if abs(part) >= 0.05
    )
    exact = ["holds exactly what the query names, so it goes first"] * (hit.exact > 0)
    return [f"log odds: {parts}"] * bool(parts) + exact + [*hit.notes]


def _vote(vote: Vote) -> str:
    score = "" if vote.score is None else f", score {vote.score:.3f}"
    return f"rank {vote.rank}{score}, {vote.share:.0%} of the vote"


def _excerpt(text: str, width: int = 80) -> str:
    line = printable(text[: width * 4])
    return line if len(line) <= width else line[: width - 1] + "…"


def _table(title: str, result: Result) -> str:
    def cell(tag: str, text: str) -> str:
        return f'<{tag} style="text-align:left">{escape(printable(text))}</{tag}>'

    legs = list(dict.fromkeys(leg for hit in result for leg in hit.votes))
    rows = [[cell("th", name) for name in ("#", "id", "score", *legs, "text", "notes")]]
    for position, hit in enumerate(result, 1):
        votes = [_vote(hit.votes[leg]) if leg in hit.votes else "" for leg in legs]
        start = (str(position), hit.id, f"{hit.score:.3f}")
        end = (_excerpt(hit.text, 160), "; ".join(_notes(hit)))
        rows.append([cell("td", text) for text in (*start, *votes, *end)])
    table = "".join(f"<tr>{''.join(row)}</tr>" for row in rows) if result else ""
    footer = "".join(cell("p", remark) for remark in remarks(result))
    # The classes stop MathJax from typesetting text between dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"{cell('p', title)}<table>{table}</table>{footer}</div>"
    )
