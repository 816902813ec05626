"""Finds identifiers in a text: codes, versions, addresses, flags, and names from programs."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import regex

from hybrid_retriever.text import words
from hybrid_retriever.text.scripts import fold, normalize, plain_character
from hybrid_retriever.text.spans import LONG_NUMBER, Span, spans
from hybrid_retriever.text.words import Compound
from hybrid_retriever.types.mentions import Identifier

# Marks a name's unstemmed term, which keeps getUserId apart from getUserIds.
NAME = "≡"
MOST_ASKED = 64  # A pasted log can hold thousands of identifiers.

_QUANTITY = regex.compile(r"(?!0x)\d{1,4}(?:\.\d+)?(?:x\d+)*\p{L}*")
_YEAR_OR_ROUND = re.compile(r"1[5-9]\d\d|20\d\d|\d+00")
_VERSION = re.compile(r"v?(\d+(?:\.\d+){2,})|v(\d+\.\d+)")
_NAME = regex.compile(r"\p{L}_+\p{L}|\p{Ll}{2}\p{Lu}\p{L}|\w@\w|\+\+|#|^\.\p{Lu}{2}")
_NUMBERED = re.compile(r"\d\d")
_QUOTED = re.compile(r'(?<!\d)["“„«「]([^"“”„«»「」\n]{1,200})["”“»」]')
_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")


def identify(compound: Compound) -> Identifier | None:
    """The code or name that a compound is, or None if it is an ordinary word or number."""
    whole, typed = compound.whole, compound.text
    if typed.startswith("-"):  # It is a command-line flag, and -v is not -V.
        return Identifier(NAME + (typed if len(typed) == 2 else typed.casefold()), typed, "name")
    digits = sum(map(str.isdigit, whole))
    if not digits:
        found = Identifier(NAME + whole, typed, "code" if "@" in typed else "name")
        return found if _NAME.search(typed) else None
    if version := _VERSION.fullmatch(whole):
        return Identifier(version[1] or version[2], typed, "code")
    if whole.isdigit():
        # Short groups are dates, times and ranges.
        named = digits >= LONG_NUMBER.start or not all(map(_is_plain_number, compound.parts))
        return Identifier(whole, typed, "code") if named else None
    labelled = "(" in whole or any(map(str.isalpha, whole))
    if len(whole) < 3 or _QUANTITY.fullmatch(whole) or not labelled:
        return None
    # k8s, CO2 and log4j2 are spelt with a digit, but not numbered.
    numbered = "(" in whole or _NUMBERED.search(typed)
    return Identifier(whole, typed, "code" if numbered else "name")


def _is_plain_number(digits: str) -> bool:
    return len(digits) < 4 or bool(_YEAR_OR_ROUND.fullmatch(digits))


def of_span(span: Span, text: str) -> Identifier | None:
    """ "ERR 4012" and a long number in groups are identifiers; "top 10" and dates are not."""
    typed = text[span.start : span.end]
    if span.kind == "grouped":
        return Identifier(span.term, typed, "name")
    if span.kind == "labelled":
        label, number = typed.replace("#", "").split()
        if number.isdigit() and not _is_plain_number(number):
            return Identifier(span.term, typed, "code")
        if label.isupper() and len(label) > 1:
            return Identifier(span.term, typed, "code" if len(number) == 3 else "name")
    return None


def of_compound(outer: Compound) -> list[Identifier]:
    """What a query asks about with this compound: itself and, in a path, each segment."""
    found = map(identify, [*(s for s in words.segments(outer) if s is not outer), outer])
    return list({identifier.term: identifier for identifier in found if identifier}.values())


def wholes(outer: Compound) -> Iterator[str]:
    """A compound's terms beside its parts: those of itself, and of the compounds inside it."""
    for inner in words.nested(outer):
        if len(inner.parts) > 1:
            yield inner.whole
        if identifier := identify(inner):
            yield identifier.term
        yield from words.releases(inner.whole)


def phrases(query: str) -> Iterator[tuple[Identifier, int, int]]:
    """What a normalized query puts in quotation marks, and where."""
    for match in islice(_QUOTED.finditer(query), 4):
        if term := wording(match[1]).strip():
            # Where words are not set apart by spaces, a phrase may start anywhere.
            term = term if words.is_unspaced(term) else f" {term} "
            yield Identifier(term, match[0], "phrase"), *match.span(1)


def wording(text: str) -> str:
    """A text's words without case, accents or punctuation, for finding a phrase in it."""
    spaced = fold(" ".join(_WORD.findall(normalize(text).casefold())))
    return f" {spaced if spaced.isascii() else ''.join(map(plain_character, spaced))} "


def _compounds(chunk: str) -> list[Compound]:
    if chunk.isalpha() and chunk[1:].islower():
        return []
    return [words.compound(found) for _, found in words.TOKEN.findall(chunk) if found]


def asked(query: str) -> list[Identifier]:
    """The identifiers and phrases of a query."""
    query = normalize(query)
    found = [
        *(phrase for phrase, _, _ in phrases(query)),
        *(of_span(span, query) for span in spans(query)),
        *(i for chunk in query.split() for outer in _compounds(chunk) for i in of_compound(outer)),
    ]
    return list({i.term: i for i in found if i}.values())[:MOST_ASKED]


@lru_cache(16_384)
def _held_by_chunk(chunk: str) -> tuple[Identifier, ...]:
    inner = (identify(part) for outer in _compounds(chunk) for part in words.nested(outer))
    return tuple(identifier for identifier in inner if identifier)


def held(text: str) -> dict[str, Identifier]:
    """Every identifier in a document's text, by term."""
    text = normalize(text)
    found = {
        term: Identifier(term, text[span.start : span.end], "name")
        for span in spans(text)
        if span.kind in ("labelled", "grouped")
        for term in (span.term, *words.releases(span.term))
    }
    for chunk in dict.fromkeys(text.split()):
        found.update((identifier.term, identifier) for identifier in _held_by_chunk(chunk))
    return found
