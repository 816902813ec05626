"""Cuts text into compounds and their parts. It knows no language."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import regex

from hybrid_retriever.text.scripts import fold, plain_character

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
_JOINER = r"(?:[-./:@']|_++|::|(?<=\d),(?=\d{3}(?!\d)))"
_EMOJI = r"[\p{Extended_Pictographic}&&[\u2300-\U0010ffff]]"
_SECTION = r"(?<![\w.])\d{1,5}[a-zA-Z]?(?:\([\da-zA-Z]{1,4}\)){1,6}"  # 12(3)(b)
_LEADER = r"(?<![\w.])\.(?=\p{L})|(?<![\w.)-])--?(?=[a-zA-Z])"  # .NET, --force
TOKEN = regex.compile(
    rf"(?P<run>[[{_UNSPACED}]&&[\p{{L}}\p{{N}}\p{{M}}]]++|{_EMOJI})"
    rf"|(?P<compound>{_SECTION}|(?:{_LEADER})?{_LETTER}++(?:{_JOINER}{_LETTER}++)*+"
    r"(?:(?<=(?<!\p{L})\p{L})(?:\+\+|#))?)",
    regex.V1,
)
_ANY_UNSPACED = regex.compile(rf"[{_UNSPACED}]")
_RELEASE = regex.compile(r"(\p{L}*)(\d+(?:\.\d+){1,2})")
_LETTERED_CLAUSE = regex.compile(r"\((\p{L}+)\)")
_SEGMENT_BREAK = regex.compile(r"[/:@]+|(?<!\d)\.|\.(?!\d)")
_PIECE_BREAK = regex.compile(r"[-_]+")
_PART = regex.compile(
    r"\d+(?:\.\d+)*"
    r"|\p{Lu}{2,}+s(?!\p{Ll})"  # "APIs" is one part, where "HTTPServer" is two
    r"|\p{Lu}+(?=\p{Lu}\p{Ll})"
    r"|(?:\p{Lu}*+[[\p{L}\p{M}\p{Nl}\p{No}']--\p{Lu}]+|\p{Lu}+)(?:\+\+|#)?",
    regex.V1,
)
# Longer tokens are encoded data. They are kept whole, so that the work stays linear.
MAX_COMPOUND = 256


class Compound(NamedTuple):
    """A spelling such as `ERR-4012`, with its parts and the whole that all its spellings share."""

    text: str
    parts: list[str]
    whole: str


def plain_word(chunk: str) -> str | None:
    """The ordinary word that a chunk is, as most are. It spares them the patterns."""
    word = chunk.rstrip(".,;:?)")
    return word if word.isascii() and word.isalpha() and word[1:].islower() else None


def releases(term: str) -> list[str]:
    """3.11.7 is also found as 3.11, and python3.11 as python3."""
    if "." not in term or not (match := _RELEASE.fullmatch(term)):
        return []
    label, numbers = match[1], match[2].split(".")
    label = "" if label == "v" else label
    return [label + ".".join(numbers[:size]) for size in range(1 if label else 2, len(numbers))]


def compound(text: str) -> Compound:
    text = text.removesuffix("'s")
    parts = [text] if len(text) > MAX_COMPOUND else _PART.findall(text.replace(",", ""))
    if text.endswith(")"):  # 12(3) is not 1(23), but 401(k) is 401k
        return Compound(text, parts, _LETTERED_CLAUSE.sub(r"\1", text.casefold()))
    return Compound(text, parts, fold("".join(parts).casefold()))


def segments(outer: Compound) -> list[Compound]:
    """The compounds between the dots, slashes and colons of a path or an address."""
    if len(outer.parts) < 2 or not _SEGMENT_BREAK.search(outer.text):
        return [outer]
    return [compound(text) for text in _SEGMENT_BREAK.split(outer.text) if text]


def nested(outer: Compound) -> Iterator[Compound]:
    """The compound and those inside it, so that `logs/ERR-4012-fix` holds `ERR-4012`."""
    yield outer
    if outer.text.count("(") > 1:
        yield from nested(compound(outer.text.rpartition("(")[0]))
        return
    for segment in segments(outer):
        if segment is not outer:
            yield segment
        pieces = _PIECE_BREAK.split(segment.text.lstrip("-"))
        if len(pieces) > 1:
            for before, piece in zip(["", *pieces], pieces, strict=False):
                yield compound(piece)
                if before.isalpha() and piece[:1].isdigit():
                    yield compound(f"{before}-{piece}")


def outermost(names: Collection[str]) -> list[str]:
    """The names that are not part of a longer one."""
    return [name for name in names if not any(name != other and name in other for other in names)]


def is_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_ANY_UNSPACED.search(text))


def grams(run: str) -> list[str]:
    """Overlapping character groups, for the scripts that put no spaces between words."""
    run = "".join(map(plain_character, run))
    # An ideograph or a Hangul syllable can be a word; Thai and its neighbours spell with letters.
    sizes = (3,) if run[0] < "\u1100" or "\u1780" <= run[0] < "\u1800" else (2, 1)[len(run) == 1 :]
    return [run[at : at + size] for size in sizes for at in range(max(1, len(run) - size + 1))]
