"""Joins acronyms and their long forms, as the documents spell them."""

import re
from collections.abc import Iterable, Iterator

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
