"""Turns documents into terms, and queries into weighted terms."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import Stemmer

from hybrid_retriever.lexical.query import (
    LEAD_WEIGHT,
    PAIR_WEIGHT,
    STOP,
    STOP_PAIR_WEIGHT,
    TermQuery,
)
from hybrid_retriever.support.arrays import hash_text
from hybrid_retriever.text import identifiers, languages, words

Tokenizer = Callable[[str], Iterable[str]]

# Raise it when the terms of any text change: caches made with another version are rebuilt.
VERSION = 1
# Outside English, stemmers leave compounds and derivations apart; their first letters meet.
_PREFIX, _PREFIX_LENGTH, _PREFIX_WEIGHT = "…", 5, 0.2
# The published stop lists of other languages also hold words such as "book" and "money". So
# beyond two letters their words are indexed like any other, and only weigh less in a query.
_MINOR_WEIGHT = 0.4
_PUNCTUATION = ".,;:!?\"'()¿¡«»„“”"
_CACHED_CHUNKS = 16_384


class Analyzer:
    """The built-in analyzer: any script, with stop words and stems for the corpus's language."""

    def __init__(self, language: str = "en") -> None:
        self.language = languages.language_code(language)
        self.stamp = f"{VERSION}/{self.language}/{Stemmer.version()}"
        self._script = languages.script_of_language(self.language)
        self._stemmers = _Stemmers()
        self._chunk_terms = lru_cache(_CACHED_CHUNKS)(self._analyze_chunk)

    def __call__(self, text: str) -> list[str]:
        text = words.normalize(text)
        terms = list(chain.from_iterable(map(self._chunk_terms, text.split())))
        return [*terms, *self._prefixes(terms), *(i.term for i in identifiers.spaced(text))]

    def __reduce__(self) -> tuple[type[Analyzer], tuple[str]]:
        """Users pickle keyword retrievers, and stemmers cannot be pickled."""
        return type(self), (self.language,)

    def parse(self, query: str) -> TermQuery:
        query = words.normalize(query)
        asked = identifiers.asked(query)
        chunks = query.split()
        if query.isupper() and len(chunks) > 3:  # shouting, not acronyms
            chunks = query.lower().split()
        typed: dict[str, str] = {}
        stream: list[str] = []
        for at, chunk in enumerate(chunks):
            for term in self._chunk_terms(chunk):
                if term[0] != STOP:
                    typed[term] = chunk
                elif not _is_part_of_a_name(chunks, at):
                    continue
                stream.append(term)
        if not typed:
            stream = [term for chunk in chunks for term in self._chunk_terms(chunk)]
        english = self.language == "en" and query.isascii()
        minor = {term for term, chunk in typed.items() if not english and self._is_minor(chunk)}
        if len(minor) < len(typed):
            typed = {term: chunk for term, chunk in typed.items() if term not in minor}
        weights: dict[str, float] = {}
        for term in stream:
            weights[term] = weights.get(term, 0.0) + (_MINOR_WEIGHT if term in minor else 1.0)
        for identifier in asked:
            weights.setdefault(identifier.term, 1.0)
        weights.update(dict.fromkeys(self._prefixes(list(typed)), _PREFIX_WEIGHT))
        followers = {a: b for a, b in pairwise(stream) if (a[0] == STOP) == (b[0] == STOP)}
        pair_weight = PAIR_WEIGHT if typed else STOP_PAIR_WEIGHT
        return TermQuery(weights, followers, asked, LEAD_WEIGHT, pair_weight, typed)

    def is_foreign(self, query: str) -> bool:
        return languages.is_foreign(query, self.language)

    def respellings(self, typed: str) -> list[str]:
        """The terms of the words that lie one slip of the finger away."""
        word = typed.strip(_PUNCTUATION).casefold()
        language = self._language_of(word) if word.isalpha() and 3 <= len(word) <= 24 else None
        if language is None or words.is_unspaced(word):
            return []
        cuts = [(word[:at], word[at:]) for at in range(len(word) + 1)]
        letters = languages.alphabet(language)
        spellings = [a + b[1::-1] + b[2:] for a, b in cuts]
        spellings += [a + c + b for a, b in cuts[1:] for c in letters]
        if len(word) > 4:  # dropping or changing a letter of a short word mostly gives another word
            spellings += [a + b[1:] for a, b in cuts]
            spellings += [a + c + b[1:] for a, b in cuts[1:] for c in letters]
        stems = set(self._stemmers.stems(language, spellings))
        return list(stems if letters.isascii() and word.isascii() else map(words.fold, stems))

    def _is_minor(self, chunk: str) -> bool:
        word = chunk.strip(_PUNCTUATION).casefold()
        language = self._language_of(word) if word else None
        return language not in (None, "en") and word in languages.stop_words(language)

    def _prefixes(self, terms: list[str]) -> list[str]:
        if self.language == "en":
            return []
        long = (term for term in terms if len(term) >= _PREFIX_LENGTH and term.isalpha())
        return [term[:_PREFIX_LENGTH] + _PREFIX for term in long]

    def _analyze_chunk(self, chunk: str) -> tuple[str, ...]:
        word = chunk.rstrip(".,;:?)")
        if word.isascii() and word.isalpha() and word[1:].islower():  # most text; only faster
            return tuple(self._word_terms(word))
        terms: list[str] = []
        for run, text in words.TOKEN.findall(chunk):
            terms += words.grams(run) if run else self._compound_terms(words.compound(text))
        return tuple(terms)

    def _compound_terms(self, outer: words.Compound) -> list[str]:
        terms = [term for part in outer.parts for term in self._word_terms(part)]
        wholes: list[str] = []
        for inner in words.nested(outer):
            if len(inner.parts) > 1:
                whole = inner.whole
                wholes += self._word_terms(whole) if whole.isalpha() else [whole]
            if identifier := identifiers.identify(inner):
                wholes.append(identifier.term)
        # 3.11.7 is also found as 3.11.
        wholes += [".".join(part.split(".")[:2]) for part in outer.parts if part.count(".") == 2]
        return terms + [whole for whole in dict.fromkeys(wholes) if whole not in terms]

    def _word_terms(self, typed: str) -> list[str]:
        word = typed.casefold().strip("'")
        language = self._language_of(word) if word else None
        if language is None:
            return [word] if word else []
        bare = words.fold(word)
        if word in languages.stop_words(language) and (language == "en" or len(word) <= 2):
            # In capitals it is an acronym too: IT, WHO, US.
            return [STOP + bare, typed] if len(typed) > 1 and typed.isupper() else [STOP + bare]
        if "'" in word:  # l'avion, O'Brien
            pieces = [piece for piece in word.split("'") if len(piece) > 1]
            return [term for piece in pieces for term in self._word_terms(piece)]
        # Stemmers need the accents and typists omit them, so both spellings are stemmed.
        stems = self._stemmers.stems(language, [word] if bare == word else [word, bare])
        return [term for term in dict.fromkeys(map(words.fold, stems)) if term]

    def _language_of(self, word: str) -> str | None:
        script = languages.script_of(word[0])
        return self.language if script == self._script else languages.SCRIPT_LANGUAGES.get(script)


def _is_part_of_a_name(chunks: list[str], at: int) -> bool:
    """Whether a stop word is capitalised for another reason than starting a sentence."""
    if not chunks[at][0].isupper() or chunks[at] == "I":
        return False
    if at and chunks[at - 1][-1] not in ".?!:":
        return True
    return at + 1 < len(chunks) and chunks[at + 1].istitle() and len(chunks[at + 1]) > 1


class _Stemmers(threading.local):
    """A Snowball stemmer must not be shared between threads."""

    def __init__(self) -> None:
        self._by_language: dict[str, Stemmer.Stemmer] = {}

    def stems(self, language: str, spellings: list[str]) -> list[str]:
        if language not in languages.STEMMERS:
            return spellings
        if language not in self._by_language:
            self._by_language[language] = Stemmer.Stemmer(languages.STEMMERS[language], 0)
        return list(self._by_language[language].stemWords(spellings))


class CustomAnalyzer:
    """A user's own function from text to terms. Its terms get plain BM25, with no bonuses."""

    _SAMPLE = "The quick Foxes jumped over ERR-4012, getUserId and Müller's 3.5 cafés 東京都."

    def __init__(self, tokenize: Tokenizer) -> None:
        if not callable(tokenize):
            raise TypeError("analyzer must be a function from a text to a list of terms.")
        self._tokenize = tokenize
        self.name = str(getattr(tokenize, "__qualname__", type(tokenize).__qualname__))
        # A function cannot be stored, so it is recognised by what it does.
        self.stamp = f"{hash_text(repr(self(self._SAMPLE))):016x}"

    def __call__(self, text: str) -> list[str]:
        terms = self._tokenize(text)
        if not isinstance(terms, str) and isinstance(terms, Iterable):
            listed = list(terms)
            if all(isinstance(term, str) for term in listed):
                return listed
        raise TypeError(f"The analyzer {self.name} must return a list of str, not {terms!r:.80}.")

    def parse(self, query: str) -> TermQuery:
        counts = Counter(self(query))
        asked = [
            found._replace(term=term, is_code=False)
            for term in counts
            if (found := identifiers.identify(words.compound(term)))
        ]
        weights = {term: float(count) for term, count in counts.items()}
        return TermQuery(weights, identifiers=asked, words={term: term for term in counts})

    def is_foreign(self, query: str) -> bool:
        return False

    def respellings(self, typed: str) -> Sequence[str]:
        return ()


AnyAnalyzer = Analyzer | CustomAnalyzer
