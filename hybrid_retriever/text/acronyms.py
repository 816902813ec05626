"""Joins acronyms and their long forms, as the documents spell them."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from hybrid_retriever.text.languages import stop_words
from hybrid_retriever.text.terms import STOP

LETTERS = range(2, 6)
_TOKEN = re.compile(r"[^\W\d_]+|[^\w\s-]")
# About one run of words in this many starts with any given letter.
_INITIALS = 15
# The most runs that may spell an acronym by chance in the text that is searched for it.
_BY_CHANCE = 0.05


def term_of(acronym: str) -> str:
    """It is held by documents that have the word in capitals."""
    return f"{STOP}acronym {acronym.upper()}"


def runs(text: str, sizes: Iterable[int]) -> Iterator[tuple[str, list[str]]]:
    """Words in a row, with no stop word or punctuation between, under their initials."""
    stops = stop_words("en")
    for kept, group in groupby(
        _TOKEN.findall(text), lambda t: t.isalpha() and t.lower() not in stops
    ):
        words = list(group) if kept else []
        for size in sizes:
            for start in range(len(words) - size + 1):
                run = words[start : start + size]
                yield "".join(word[0] for word in run).upper(), run


def may_be_one(word: str) -> bool:
    """In lower case, only a word of three or four letters."""
    return word.isalpha() and (len(word) in LETTERS if word.isupper() else len(word) in (3, 4))


def long_form(acronym: str, texts: Iterable[str]) -> str | None:
    """The first run of words that spells it. The texts come best first, and only so many are read
    that a match is unlikely to be chance.
    """
    allowed = _BY_CHANCE * _INITIALS ** len(acronym)
    for text in texts:
        for initials, run in runs(text, [len(acronym)]):
            if initials == acronym.upper():
                return " ".join(run)
            if (allowed := allowed - 1) < 0:
                return None
    return None
