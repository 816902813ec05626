"""Matches short forms with long ones: acronyms, and names with initials such as "Byron, A."."""

import re
from collections.abc import Iterable, Iterator

import regex
import stopwordsiso

from hybrid_retriever.text.languages import stop_words
from hybrid_retriever.text.scripts import fold
from hybrid_retriever.text.terms import STOP

ACRONYM_LETTERS = range(2, 6)
# This list is much longer than our own stop words, and has "long", "free" and "page".
_EVERYDAY_WORDS = stopwordsiso.stopwords("en")
_TOKEN = re.compile(r"[^\W\d_]+|[^\w\s-]")
# About one run of words in this many starts with any given letter.
_INITIALS = 15
# The most runs that may spell an acronym by chance in the text that is searched for it.
_BY_CHANCE = 0.05
_NAME = r"\p{Lu}\p{Ll}+(?:-\p{Lu}\p{Ll}+)?"
_PARTICLES = "(?: (?:van|von|de|der|den|del|da|di|la|le)){0,2}"
_NAMES = regex.compile(
    rf"\b(?:(?P<first>{_NAME})(?={_PARTICLES} (?P<last>{_NAME}))"
    rf"|(?P<last>{_NAME}),? (?P<initial>\p{{Lu}})(?:\p{{Lu}}?[.,;]|\p{{Lu}}?$| \p{{Lu}}\.)"
    rf"|(?P<initial>\p{{Lu}})\.(?: ?\p{{Lu}}\.)? (?=(?P<last>{_NAME})))"
)


def acronym_term(acronym: str) -> str:
    """The term that a document gets for having this word in capitals."""
    return f"{STOP}acronym {acronym.upper()}"


def word_runs(text: str, sizes: Iterable[int]) -> Iterator[tuple[str, list[str]]]:
    """Each run of words with no stop word or punctuation between, and its initials."""
    stops = stop_words("en")
    groups: list[list[str]] = [[]]
    for token in _TOKEN.findall(text):
        if token.isalpha() and token.lower() not in stops:
            groups[-1].append(token)
        elif groups[-1]:
            groups.append([])
    for words in groups:
        letters = "".join([word[0] for word in words])
        for size in sizes:
            for start in range(len(words) - size + 1):
                yield letters[start : start + size].upper(), words[start : start + size]


def may_be_acronym(word: str) -> bool:
    """Whether a word may be an acronym.

    In lower case, it needs three or four letters, and must not be an everyday word.
    """
    if word.isupper():
        return word.isalpha() and len(word) in ACRONYM_LETTERS
    return word.isalpha() and len(word) in (3, 4) and word.lower() not in _EVERYDAY_WORDS


def long_form(acronym: str, texts: Iterable[str]) -> str | None:
    """The first run of words that spells it. The texts come best first, and only so many are read
    that a match is unlikely to be chance.
    """
    allowed = _BY_CHANCE * _INITIALS ** len(acronym)
    for text in texts:
        for initials, run in word_runs(text, [len(acronym)]):
            if initials == acronym.upper():
                return " ".join(run)
            if (allowed := allowed - 1) < 0:
                return None
    return None


def _name_term(last: str, letter: str, is_full: bool) -> str:
    return f"{STOP}{fold(f'{last} {letter}'.casefold())}{'…' if is_full else '.'}"


def name_terms(text: str) -> Iterator[str]:
    """A document's terms for the names in it."""
    for match in _NAMES.finditer(text):
        yield _name_term(
            match["last"], (match["first"] or match["initial"])[0], bool(match["first"])
        )


def names_with_initials(query: str) -> Iterator[tuple[tuple[str, str], int, int]]:
    """For each name like "Byron, A.": the terms of both forms, and where it starts and ends."""
    for match in _NAMES.finditer(query):
        if match["initial"] and "." in match[0]:
            full, short = (
                _name_term(match["last"], match["initial"], is_full) for is_full in (True, False)
            )
            yield (full, short), match.start(), max(match.end(), match.end("last"))


def full_names(query: str) -> Iterator[tuple[str, list[str]]]:
    """For each name like "Ada Byron": the term of its short form, and its words."""
    for match in () if query[1:].islower() else _NAMES.finditer(query):
        if match["first"]:
            yield (
                _name_term(match["last"], match["first"][0], False),
                [match["first"], match["last"]],
            )
