"""Gives one spelling to characters that people type in several ways."""

import re
import unicodedata
from functools import cache
from typing import Any

import regex

_LINE_END_HYPHEN = re.compile(r"-(?<=[^\W\d]-)[ \t]*\r?\n[ \t]*(?=[^\W\d])")
_DASHES = regex.compile("[\u2010-\u2013\u2212]|(?<=\\w)\u2014(?=\\d)")
# Soft hyphens with the line break that they allow, joiners, Arabic's stretching, emoji styles.
_INVISIBLE = re.compile("\u00ad(?:\r?\n)?|[\u200c\u200d\u2060\ufeff\u0640\ufe0e\ufe0f]")
_OTHER_DIGITS = re.compile(r"[^\D0-9]")
# Persian keyboards have their own kaf and yeh. Arabic's stemmer knows only the Arabic ones.
_SAME_LETTERS = {"\u2019": "'", "\u06a9": "\u0643", "\u06cc": "\u064a", "\u0649": "\u064a"}
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}])\p{Mn}+")
_UNMARKED = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "ё": "\u0435"}
)
_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_KATAKANA, _TO_HIRAGANA = range(0x30A1, 0x30F7), -0x60


def normalize(text: str) -> str:
    """The text with its compatibility forms, dashes, digits and line-end hyphens made plain."""
    if not text.isascii():
        text = _DASHES.sub("-", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)))
        text = _OTHER_DIGITS.sub(lambda digit: str(int(digit[0])), text)
        for variant, letter in _SAME_LETTERS.items():
            text = text.replace(variant, letter)
    # The hyphen stays, so that both the halves and the whole are found.
    return _LINE_END_HYPHEN.sub("-", text) if "\n" in text else text


def fold(word: str) -> str:
    """The word without accents, as people type it on a foreign keyboard."""
    if word.isascii():
        return word
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare).translate(_UNMARKED)


def spellings(word: str) -> list[str]:
    """A lower-case word, and the ways to type it without its accents: müller, muller, mueller."""
    if word.isascii():
        return [word]
    return list(dict.fromkeys([word, fold(word), word.translate(_SPELT_OUT)]))


@cache
def plain_character(character: str) -> str:
    """Hiragana for katakana, and the simplified form of a Chinese character."""
    if ord(character) in _KATAKANA:
        return chr(ord(character) + _TO_HIRAGANA)
    return str(_simplifier().convert(character)) if script_of(character) == "CJK" else character


@cache
def _simplifier() -> Any:
    import opencc

    return opencc.OpenCC("t2s")


@cache
def script_of(character: str) -> str:
    return unicodedata.name(character, "?").split()[0]
