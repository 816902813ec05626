"""A word's terms in one language."""

import threading

import Stemmer

from hybrid_retriever.text import languages
from hybrid_retriever.text.scripts import fold, script_of, spellings

# Marks a term that adds nothing to a text's length: a stop word, a prefix, the text's language.
STOP = "∅"
_PREFIX_LENGTH = 5
_ENGLISH_STOPS = languages.stop_words("en")


def word_terms(typed: str, language: str) -> list[str]:
    """A word's terms. Stemmers need accents and typists omit them, so each spelling is stemmed."""
    word = typed.casefold().strip("'")
    if language == "en" and word.isascii() and word.isalpha() and word not in _ENGLISH_STOPS:
        return [_stemmers["en"].stemWord(word)]  # This is a shortcut for most words.
    own = languages.of_word(word, language) if word else None
    if own is None:
        return [word] if word else []
    if word in languages.stop_words(own) and (own == "en" or len(word) <= 2):
        # In capitals it is an acronym too: IT, WHO, US.
        return [STOP + fold(word), *[typed] * (len(typed) > 1 and typed.isupper())]
    if "'" in word:  # l'avion, O'Brien
        pieces = [piece for piece in word.split("'") if len(piece) > 1]
        return [term for piece in pieces for term in word_terms(piece, language)]
    return list(dict.fromkeys(stems(spellings(word), own)))


def stems(words: list[str], language: str) -> list[str]:
    """Stems carry their language unless it is their script's usual one, so that what a Swedish
    stemmer makes of "planet" never meets the English "plan".
    """
    usual = languages.SCRIPT_LANGUAGES.get(script_of(words[0][0]), language)
    stemmed_as = language if language in languages.STEMMERS else usual
    if stemmed_as in languages.STEMMERS:
        words = _stemmers[stemmed_as].stemWords(words)
    tag = "" if stemmed_as == usual else f"/{stemmed_as}"
    return [fold(word) + tag for word in words if word]


def untagged(term: str) -> str:
    return term.partition("/")[0]


def prefix_term(term: str) -> str | None:
    """A term for a word's first letters, which joins compounds that a stemmer leaves apart."""
    stem = untagged(term)
    long = len(stem) >= _PREFIX_LENGTH and stem.isalpha()
    return f"{STOP}{stem[:_PREFIX_LENGTH]}…" if long else None


def language_term(language: str) -> str:
    return f"{STOP}language {language}"


def one_edit_away(word: str, language: str) -> list[str]:
    """The terms of the words at an edit distance of one, counting a swap as one edit."""
    own = languages.of_word(word, language)
    if own is None or not 3 <= len(word) <= 24:
        return []
    cuts = [(word[:at], word[at:]) for at in range(len(word) + 1)]
    letters = languages.alphabet(own)
    near = [a + b[1::-1] + b[2:] for a, b in cuts]
    near += [a + c + b for a, b in cuts[1:] for c in letters]
    if len(word) > 4:  # In a short word, these edits mostly give another real word.
        near += [a + b[1:] for a, b in cuts]
        near += [a + c + b[1:] for a, b in cuts[1:] for c in letters]
    return stems(near, own)


class _Stemmers(threading.local):
    """Each thread's own stemmers, as a Snowball stemmer must not be shared."""

    def __init__(self) -> None:
        self._by_language: dict[str, Stemmer.Stemmer] = {}

    def __getitem__(self, language: str) -> Stemmer.Stemmer:
        if language not in self._by_language:
            self._by_language[language] = Stemmer.Stemmer(languages.STEMMERS[language], 0)
        return self._by_language[language]


_stemmers = _Stemmers()
