"""Finds the names in a text, and the names under which a document can be referred to."""

import regex

from hybrid_retriever.text.languages import stop_words
from hybrid_retriever.text.terms import STOP

_WORD = r"\p{Lu}[\p{L}\p{M}\d'’-]*+\.?"
_NAME = regex.compile(rf"{_WORD}(?: {_WORD}){{0,5}}")
_MOST_WORDS, _MOST_CHARACTERS = 4, 1500


def title_term(name: str) -> str:
    return f"{STOP}title {name.casefold()}"


def _words(name: str) -> list[str]:
    """A name's words, up to the end of its sentence. The dot of an initial ends none."""
    words = []
    for word in name.split(" "):
        words.append(word.rstrip(".").removesuffix("'s"))
        if word[-1] == "." and len(word) > 3:
            break
    return words


def _starts(words: list[str]) -> list[str]:
    return [" ".join(words[:count]) for count in range(2, min(len(words), _MOST_WORDS) + 1)]


def titles_of(text: str) -> list[str]:
    """The names under which a document can be referred to: each start of its opening name.

    Nothing need mark where a title ends, so "Ada Lovelace Ada was…" is found as "Ada Lovelace".
    """
    if not (match := _NAME.match(text.lstrip("# "))):
        return []
    words = _words(match[0])
    # Any sentence starts with a capital, so a lone word has to be set apart, or said twice.
    after = match.string[match.end() : match.end() + 2]
    alone = words[1:2] == words[:1] or (
        (len(words) == 1 and after[-1:] in "\n(") or after[:1] == "\n"
    )
    return words[:1] * (alone and len(words[0]) > 2) + _starts(words)


def names_in(text: str) -> list[str]:
    """The runs of capitalised words near its start, each with the shorter names that begin it."""
    found: list[str] = []
    for name in dict.fromkeys(_NAME.findall(text, 0, _MOST_CHARACTERS)):
        if " " in name:
            words = _words(name)
            found += _starts(words)[::-1] or words
            if len(words) > 1 and words[0].lower() in stop_words("en"):
                found += _starts(words[1:]) or words[1:]
        else:
            found.append(name.rstrip(".").removesuffix("'s"))
    return found


def is_title_in(text: str, query: str) -> bool:
    """Whether a query in lower case has the first two words of a text, or its whole title."""
    names = [" ".join(text[:100].lstrip("# ").split()[:2]), *titles_of(text)[:1]]
    return any(name.casefold() in query for name in names)
