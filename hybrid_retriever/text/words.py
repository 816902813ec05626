"""Cuts text into compounds and their parts. It knows no language."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
_JOINER = r"(?:[-./:@']|_++|::|(?<=\d),(?=\d{3}(?!\d)))"
TOKEN = regex.compile(
    rf"(?P<run>[[{_UNSPACED}]&&[\p{{L}}\p{{N}}\p{{M}}]]++)"
    rf"|(?P<compound>(?:(?<![\w.])\.(?=\p{{L}}))?{_LETTER}++(?:{_JOINER}{_LETTER}++)*+"
    r"(?:(?<=(?<!\p{L})\p{L})(?:\+\+|#))?)",
    regex.V1,
)
_SEGMENT_BREAK = regex.compile(r"[/:@]+|(?<!\d)\.|\.(?!\d)")
_PIECE_BREAK = regex.compile(r"[-_]+")
_PART = regex.compile(
    r"\d+(?:\.\d+)*"
    r"|\p{Lu}{2,}+s(?!\p{Ll})"  # "APIs" is one part, where "HTTPServer" is two
    r"|\p{Lu}+(?=\p{Lu}\p{Ll})"
    r"|(?:\p{Lu}*+[[\p{L}\p{M}\p{Nl}\p{No}']--\p{Lu}]+|\p{Lu}+)(?:\+\+|#)?",
    regex.V1,
)
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}])\p{Mn}+")
_UNMARKED = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "ё": "\u0435"}
)
_DASHES = regex.compile("[\u2010-\u2013\u2212]|(?<=\\w)\u2014(?=\\d)")
_INVISIBLE = regex.compile("[\u00ad\u200c\u200d\u2060\ufeff]")
# Longer tokens are encoded data. They are kept whole, so that the work stays linear.
MAX_COMPOUND = 256


class Compound(NamedTuple):
    """A spelling such as `ERR-4012`, with its parts and the whole that all its spellings share."""

    text: str
    parts: list[str]

    @property
    def whole(self) -> str:
        return fold("".join(self.parts).casefold())


def normalize(text: str) -> str:
    if text.isascii():
        return text
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return str(_DASHES.sub("-", text)).replace("\u2019", "'")


def fold(word: str) -> str:
    """The word without accents, as people type it on a foreign keyboard."""
    if word.isascii():
        return word
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare).translate(_UNMARKED)


def compound(text: str) -> Compound:
    text = text.removesuffix("'s")
    if len(text) > MAX_COMPOUND:
        return Compound(text, [text])
    return Compound(text, _PART.findall(text.replace(",", "")))


def segments(outer: Compound) -> list[Compound]:
    """The compounds between the dots, slashes and colons of a path or an address."""
    if len(outer.parts) < 2:
        return [outer]
    return [compound(text) for text in _SEGMENT_BREAK.split(outer.text) if text]


def nested(outer: Compound) -> Iterator[Compound]:
    """The compound and those inside it, so that `logs/ERR-4012-fix` holds `ERR-4012`."""
    yield outer
    for segment in segments(outer):
        yield segment
        pieces = _PIECE_BREAK.split(segment.text)
        if len(pieces) > 1:
            for before, piece in zip(["", *pieces], pieces, strict=False):
                yield compound(piece)
                if before.isalpha() and piece[:1].isdigit():
                    yield compound(f"{before}-{piece}")


def is_unspaced(text: str) -> bool:
    return not text.isascii() and any(run for run, _ in TOKEN.findall(text))


def grams(run: str) -> list[str]:
    """Overlapping character groups, for the scripts that put no spaces between words."""
    # An ideograph or a Hangul syllable can be a word; Thai and its neighbours spell with letters.
    sizes = (3,) if run[0] < "\u1100" or "\u1780" <= run[0] < "\u1800" else (2, 1)[len(run) == 1 :]
    return [run[at : at + size] for size in sizes for at in range(max(1, len(run) - size + 1))]
