"""Identifiers: strings that name one thing, so that a near miss names another."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import regex

from hybrid_retriever.text import words
from hybrid_retriever.text.languages import stop_words
from hybrid_retriever.text.words import Compound

# Marks a name's unstemmed term, which keeps getUserId apart from getUserIds.
NAME = "≡"

_QUANTITY = regex.compile(r"(?!0x)\d{1,4}(?:\.\d+)?(?:x\d+)*\p{L}*")
_YEAR_OR_ROUND = regex.compile(r"1[5-9]\d\d|20\d\d|\d+00")
_VERSION = regex.compile(r"v?(\d+(?:\.\d+){2,})|v(\d+\.\d+)")
_NAME = regex.compile(r"\p{L}_+\p{L}|\p{Ll}{2}\p{Lu}\p{L}|\w@\w|\+\+|#|^\.\p{Lu}{2}")
_ANY_SIGN = re.compile(r"[\d_@+#\x80-\U0010ffff]|[a-z.][A-Z]")  # a quick way to rule them all out
_DIGITS = regex.compile(r"\d+")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
# PlayStation, log4j2, interleukin-2, branch-3.3: as much a word as an identifier.
_WORDLIKE = regex.compile(
    r"(?!.*(?:Error|Exception)$)\p{Lu}\p{Ll}+\p{Lu}+\p{Ll}*|\p{L}+-?\d(?:\p{L}+\d?|\.\d)?"
)
_DESCRIPTION_WORDS = 3
_MOST_ASKED = 64
# A label and its number ("ERR 4012"), or a long number typed in groups. It is matched from the
# digits backwards, because digits are rare and letters are not.
_SPACED = regex.compile(
    r"\d(?:(?<=(?<![\w-])(?P<label>\p{L}{1,12}) #?\d)(?P<rest>\d{2,})(?![\w%]|[-.,]\d)"
    r"|(?<![\w.]\d)\d{1,3}(?: \d{3,4}){2,7}(?!\w))"
)
_GROUPED = regex.compile(r"(?<![\w.])\d{2,4}(?: \d{3,4}){2,7}(?![\w-])")


class Identifier(NamedTuple):
    term: str
    typed: str
    is_code: bool
    """A code that no document holds rules out its look-alikes. A name may just be misspelt."""


def identify(compound: Compound) -> Identifier | None:
    whole, typed = compound.whole, compound.text
    if not _DIGITS.search(whole):
        return Identifier(NAME + whole, typed, "@" in typed) if _NAME.search(typed) else None
    if version := _VERSION.fullmatch(whole):
        return Identifier(version[1] or version[2], typed, True)
    if whole.isdigit():
        # Short groups are dates, times and ranges.
        longest = max(map(len, compound.parts))
        named = longest >= 4 and not all(map(_is_plain_number, compound.parts))
        return Identifier(whole, typed, len(whole) >= 5) if named or len(whole) >= 9 else None
    if len(whole) < 3 or _QUANTITY.fullmatch(whole) or not any(map(str.isalpha, whole)):
        return None
    return Identifier(whole, typed, True)


def _is_plain_number(digits: str) -> bool:
    return len(digits) < 4 or bool(_YEAR_OR_ROUND.fullmatch(digits))


def spaced(text: str) -> Iterator[Identifier]:
    """Identifiers typed with spaces in them, in normalized text."""
    for match in _SPACED.finditer(text):
        label = match["label"]
        if grouped := _GROUPED.match(text, match.start()):
            yield Identifier(grouped[0].replace(" ", ""), grouped[0], False)
        elif label and (label.isupper() or label.casefold() not in stop_words("en")):
            number = match[0]
            if label.isupper() or not _YEAR_OR_ROUND.fullmatch(number):
                is_code = not _is_plain_number(number) or (label.isupper() and len(number) == 3)
                term = words.fold(label.casefold()) + number
                yield Identifier(term, f"{label} {number}", is_code)


def _compounds(text: str) -> Iterator[Compound]:
    for chunk in text.split():
        if not (chunk.isalpha() and chunk[1:].islower()):
            yield from (words.compound(found) for _, found in words.TOKEN.findall(chunk) if found)


def asked(query: str) -> list[Identifier]:
    """The identifiers that a query asks about."""
    query = words.normalize(query)
    if not _ANY_SIGN.search(query):
        return []
    found = {identifier.term: identifier for identifier in spaced(query)}
    numbers = {
        part for i in found.values() if i.is_code or i.term.isdigit() for part in i.typed.split()
    }
    for outer in _compounds(query):
        if outer.text in numbers:
            continue
        segments = words.segments(outer)
        inner = [identifier for segment in segments if (identifier := identify(segment))]
        if len(segments) > 1 and (whole := identify(outer)):
            # A path as a whole may be absent while the code in it is known.
            inner.append(whole._replace(is_code=whole.is_code and not inner))
        elif not inner and (whole := identify(outer)):
            inner.append(whole)
        found.update((identifier.term, identifier) for identifier in inner)
    found = dict(islice(found.items(), _MOST_ASKED))  # a pasted log can hold thousands
    if not describes(query, found.values()):
        return list(found.values())
    # Among enough other words, a brand or a gene is one more word, and a version is a detail.
    return [
        identifier._replace(is_code=identifier.is_code and "." not in identifier.term)
        for identifier in found.values()
        if not _WORDLIKE.fullmatch(identifier.typed)
    ]


def other_words(query: str, identifiers: Iterable[Identifier]) -> list[str]:
    rest = words.normalize(query)
    for identifier in identifiers:
        rest = rest.replace(identifier.typed, " ")
    return [word for word in _LETTERS.findall(rest.casefold()) if word not in stop_words("en")]


def describes(query: str, identifiers: Collection[Identifier]) -> bool:
    """Whether the query also says in words what it is after."""
    return bool(identifiers) and len(other_words(query, identifiers)) >= _DESCRIPTION_WORDS


def held(text: str) -> dict[str, Identifier]:
    """Every identifier in a document's text, by term."""
    text = words.normalize(text)
    inner = (identify(part) for outer in _compounds(text) for part in words.nested(outer))
    return {i.term: i for i in (*spaced(text), *inner) if i}


def may_mean(code: Identifier, other: Identifier) -> bool:
    """Whether one could be the other with something left off: a SKU's suffix, a number's label."""
    short, long = sorted((code.term, other.term), key=len)
    before, found, after = long.partition(short)
    if found and not after[:1].isdigit() and (not before or len(short) >= 5):
        return not before[-1:].isdigit()
    # "code 4012" and "4012" may mean ERR-4012, but WARN-4012 does not.
    loose = " " in code.typed or " " in other.typed or short.isdigit()
    return loose and _same_numbers(short, long)


def renumbers(code: Identifier, other: Identifier) -> bool:
    """Whether the two differ in their digits alone."""
    a, b = code.term, other.term
    alike = _DIGITS.sub("#", a) == _DIGITS.sub("#", b)
    return alike and (not a.isdigit() or abs(len(a) - len(b)) <= 1)


def resembles(code: Identifier, other: Identifier) -> bool:
    """Whether the two differ in their letters alone, or in two characters."""
    a, b = code.term, other.term
    if _same_numbers(a, b) and not b.isdigit():
        return True
    return len(a) == len(b) >= 5 and sum(x != y for x, y in zip(a, b, strict=True)) <= 2


def _same_numbers(a: str, b: str) -> bool:
    numbers = _DIGITS.findall(a)
    return numbers == _DIGITS.findall(b) and len("".join(numbers)) >= 3
