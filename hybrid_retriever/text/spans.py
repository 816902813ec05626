"""One term for a thing that is typed in several ways, or in several pieces.

Documents and queries both get the term, beside the words that it is made of. So "SOC 2" meets
"SOC2", "(415) 555-0137" meets "4155550137", and "5 March 2024" meets "2024-03-05".
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from hybrid_retriever.text.languages import stop_words
from hybrid_retriever.text.scripts import fold

_NUMBER = re.compile(r"\d(?<![\w.,/'-]\d)(?:\d|[.,/'-](?=\d)){0,24}")
_WORD_BEFORE = re.compile(r"(?<![\w-])([^\W\d_]{1,12})(\.?) #?$")
_DOTTED = re.compile(r"\d+(?:\.\d+)*")
_AMOUNT = re.compile(r"(\d{1,3}(?:[.,']\d{3})+|\d+)(?:[.,](\d\d))?")
_NUMERIC_DATE = re.compile(r"(\d{4}|\d\d?)([-./])(\d\d?)\2(\d{4}|\d\d?)")
_ORDINAL = r"(?:st|nd|rd|th|er|\.)?"
_YEAR_AFTER = re.compile(_ORDINAL + r"(?:,? (\d{4}))?(?!\w)")
_MONTH_AFTER = re.compile(_ORDINAL + r" (?:of |de )?([^\W\d_]+)\.?(?:,? (?:de )?(\d{4}))?(?!\w)")
_GROUPS = re.compile(r"\d(?<![\w.]\d)\d{0,4}(?:(?:\) ?|[ .-]| \()\d{1,8}){1,7}(?![\w:]|[-.]\d)")
# Fewer digits are a date or a list; more are a table.
LONG_NUMBER = range(9, 20)


class Span(NamedTuple):
    """A term, and where the text that it stands for starts and ends."""

    term: str
    start: int
    end: int
    kind: Literal["labelled", "grouped", "amount", "date"]


def spans(text: str, language: str = "en") -> Iterator[Span]:
    """The spans of a normalized text. Months are known in English and in its language."""
    digits_seen = 0
    for match in _NUMBER.finditer(text):
        number, (start, end) = match[0], match.span()
        digits_seen += len(number)
        spaced = text[start - 1 : start] in " #"
        before = _WORD_BEFORE.search(text, max(start - 16, 0), start) if spaced else None
        if len(number) <= 2:
            yield from _worded_dates(text, match, before, language)
        elif not number.isdigit():
            yield from (Span(term, start, end, "date") for term in _numeric_dates(number))
            if (amount := _amount(number)) and amount != number.replace(",", ""):
                yield Span(amount, start, end, "amount")
        alone = not (text[end : end + 1].isalnum() or text[end : end + 1] in ("%", "_"))
        if before and alone and not before[2] and _DOTTED.fullmatch(number):
            label = before[1]
            if label.isupper() or label.casefold() not in stop_words("en"):
                yield Span(fold(label.casefold()) + number, before.start(), end, "labelled")
    for match in _GROUPS.finditer(text) if digits_seen >= LONG_NUMBER.start else ():
        groups = re.findall(r"\d+", match[0])
        # The groups of an IP address or a version cannot be run together.
        dotted = "." in match[0] and len(groups[-1]) < 4 and not match[0].startswith("0")
        if len(digits := "".join(groups)) in LONG_NUMBER and not dotted:
            yield Span(digits, *match.span(), "grouped")


def _amount(number: str) -> str | None:
    """1.249,50 as 1249.50, and 2,380.00 as 2380."""
    if not (match := _AMOUNT.fullmatch(number)) or number.startswith("0."):
        return None
    return re.sub(r"\D", "", match[1]) + (f".{match[2]}" if int(match[2] or 0) else "")


def _date_terms(year: str | None, month: int, day: int) -> list[str]:
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return []
    return [f"{month}/{day}", *([f"{month}/{day}/{year}"] if year else [])]


def _numeric_dates(number: str) -> list[str]:
    """Where 03/05/2024 could be in March or in May, it is both."""
    if not (match := _NUMERIC_DATE.fullmatch(number)):
        return []
    first, mark, second, third = match.groups()
    if len(first) == 4:
        return _date_terms(first, int(second), int(third))
    if len(third) < 4:
        return []
    month_first = _date_terms(third, int(first), int(second)) if mark != "." else []
    return list(dict.fromkeys(_date_terms(third, int(second), int(first)) + month_first))


def _worded_dates(
    text: str, day: re.Match[str], before: re.Match[str] | None, language: str
) -> Iterator[Span]:
    months = _months(language)
    if (after := _MONTH_AFTER.match(text, day.end())) and after[1].casefold() in months:
        month, year, start = after[1], after[2], day.start()
    elif (
        before and before[1].casefold() in months and (after := _YEAR_AFTER.match(text, day.end()))
    ):
        month, year, start = before[1], after[1], before.start()
    else:
        return
    for term in _date_terms(year, months[month.casefold()], int(day[0])):
        yield Span(term, start, after.end(), "date")


@cache
def _months(language: str) -> dict[str, int]:
    """The months' numbers by their names, from Unicode's CLDR."""
    from babel import Locale, localedata

    return {
        name.casefold().rstrip("."): number
        for code in (language, "en")
        if localedata.exists(code)
        for width in ("abbreviated", "wide")
        for number, name in Locale(code).months["format"][width].items()
    }
