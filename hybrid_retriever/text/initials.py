"""Joins a person's full name and their surname with an initial: Ada Byron and "Byron, A."."""

from collections.abc import Iterator

import regex

from hybrid_retriever.text.scripts import fold
from hybrid_retriever.text.terms import STOP

_NAME = r"\p{Lu}\p{Ll}+(?:-\p{Lu}\p{Ll}+)?"
_PARTICLES = "(?: (?:van|von|de|der|den|del|da|di|la|le)){0,2}"
_NAMES = regex.compile(
    rf"\b(?:(?P<first>{_NAME})(?={_PARTICLES} (?P<last>{_NAME}))"
    rf"|(?P<last>{_NAME}),? (?P<initial>\p{{Lu}})(?:\p{{Lu}}?[.,;]|\p{{Lu}}?$| \p{{Lu}}\.)"
    rf"|(?P<initial>\p{{Lu}})\.(?: ?\p{{Lu}}\.)? (?=(?P<last>{_NAME})))"
)


def _term(last: str, letter: str, is_full: bool) -> str:
    return f"{STOP}{fold(f'{last} {letter}'.casefold())}{'…' if is_full else '.'}"


def held(text: str) -> Iterator[str]:
    """A document's terms for the names in it."""
    for match in _NAMES.finditer(text):
        yield _term(match["last"], (match["first"] or match["initial"])[0], bool(match["first"]))


def with_initials(query: str) -> Iterator[tuple[tuple[str, str], int, int]]:
    """For each name like "Byron, A.": the terms of both forms, and where it starts and ends."""
    for match in _NAMES.finditer(query):
        if match["initial"] and "." in match[0]:
            full, short = (
                _term(match["last"], match["initial"], is_full) for is_full in (True, False)
            )
            yield (full, short), match.start(), max(match.end(), match.end("last"))


def in_full(query: str) -> Iterator[tuple[str, list[str]]]:
    """For each name like "Ada Byron": the term of its short form, and its words."""
    for match in () if query[1:].islower() else _NAMES.finditer(query):
        if match["first"]:
            yield _term(match["last"], match["first"][0], False), [match["first"], match["last"]]
