"""A query as words and keys, each with the terms under which documents may hold it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from hybrid_retriever.text import abbreviations, identifiers, languages, words
from hybrid_retriever.text.scripts import normalize
from hybrid_retriever.text.spans import spans
from hybrid_retriever.text.terms import STOP, word_terms
from hybrid_retriever.types.mentions import Identifier

type Term = tuple[str, ...]
"""One term, as the documents of each language hold it."""
type Role = Literal["word", "minor", "stop", "symbol", "corrected"]
"""A minor word is a long stop word outside English. The published lists of those also hold words
such as "book" and "money", so they are indexed, and only weigh less in a query.
"""

_DIGIT_OR_QUOTE = re.compile(r'[\d"“„«「]')
_CHUNK = re.compile(r"\S+")
# In a longer query, a pair of words that is also written as one matters too little for its cost.
_JOINED_WORDS = 4
TYPED_CHARACTERS = 120
"""Initials are looked for only so far into a query, as the rest was mostly pasted."""


class Word(NamedTuple):
    """One word of a query, with the terms under which documents may hold it."""

    typed: str
    terms: tuple[Term, ...]
    """All of the word's terms, in the order in which a document has them."""
    parts: tuple[tuple[Term, ...], ...]
    """The spellings of each part. Only a compound has several parts."""
    whole: tuple[Term, ...] = ()
    """The terms that stand for all of a compound."""
    role: Role = "word"
    identifiers: tuple[Identifier, ...] = ()

    @classmethod
    def of(cls, typed: str, term: Term, role: Role = "word") -> Word:
        return cls(typed, (term,), ((term,),), (), role)


class Key(NamedTuple):
    """A term that stands for some of the words: an identifier, a date, two words as one."""

    term: Term
    covers: Sequence[int]
    identifier: Identifier | None = None
    kind: str = ""
    """Its span's kind, "joined" for two words as one, or "shortened" for initials."""


class Phrase(NamedTuple):
    """A quoted phrase, with its terms and the numbers of the words that it covers."""

    identifier: Identifier
    terms: list[Term]
    covers: Sequence[int]


class ParsedQuery(NamedTuple):
    """A query's words, and the keys and phrases that span some of them."""

    text: str
    words: Sequence[Word]
    keys: Sequence[Key] = ()
    phrases: Sequence[Phrase] = ()
    languages: tuple[str, ...] = ()
    """The documents' languages, the query's own first. It is empty with a user's own analyzer."""

    @property
    def forms(self) -> set[str]:
        """Every term under which a document may hold one of the words."""
        return {form for word in self.words for term in word.terms for form in term}


def parse_query(query: str, language_counts: Mapping[str, int]) -> ParsedQuery:
    """Analyse a query for documents in these languages, each given with its number of documents."""
    query = normalize(query)
    if query.isupper() and len(query.split()) > 3:  # It is shouting, and not a row of acronyms.
        query = query.lower()
    chunks, language_codes = query.split(), languages.for_query(query, language_counts)
    by_chunk = [_words(chunk, language_codes) for chunk in chunks]
    roles = {word.role for found in by_chunk for word in found}
    kept: list[Word] = []
    firsts = []
    keeps_stops = roles == {"stop"}
    for at, found in enumerate(by_chunk):
        firsts.append(len(kept))
        for word in found:
            named = word.typed[0].isupper() and word.role == "stop" and _is_in_a_name(chunks, at)
            if word.role != "stop" or keeps_stops or named:
                kept.append(word)
    if "word" not in roles:  # Then the minor words and symbols are what it asks for.
        kept = [w if w.role == "stop" else w._replace(role="word") for w in kept]
    keys = [Key((i.term,), (at,), i) for at, word in enumerate(kept) for i in word.identifiers]
    spanning, quoted = [], []
    if _DIGIT_OR_QUOTE.search(query):
        spanning, quoted = list(spans(query, language_codes[0])), list(identifiers.phrases(query))
    phrases = []
    people = (
        list(abbreviations.names_with_initials(query[:TYPED_CHARACTERS]))
        if "." in query[:TYPED_CHARACTERS]
        else []
    )
    if spanning or quoted or people:
        starts = [match.start() for match in _CHUNK.finditer(query)]

        def covered(start: int, end: int) -> range:
            first, last = bisect_right(starts, start) - 1, bisect_left(starts, end)
            return range(firsts[first], firsts[last] if last < len(firsts) else len(kept))

        keys += [
            Key(
                (span.term,),
                covered(span.start, span.end),
                identifiers.of_span(span, query),
                span.kind,
            )
            for span in spanning
        ]
        keys += [shortened(term, covered(a, b), query[a:b]) for term, a, b in people]
        for phrase, start, end in quoted:
            inside = [
                word for chunk in query[start:end].split() for word in _words(chunk, language_codes)
            ]
            telling = [word for word in inside if word.role != "stop"] or inside
            terms = [spellings[0] for word in telling for spellings in word.parts]
            phrases.append(Phrase(phrase, terms, covered(start, end)))
    keys = keys[: identifiers.MOST_ASKED]
    if len(kept) <= _JOINED_WORDS:
        keys += _joined(kept, language_codes)
    return ParsedQuery(query, kept, keys, phrases, language_codes)


def shortened(term: Term, covers: Sequence[int], typed: str) -> Key:
    """The key of words that documents may have as initials. It names them as an identifier does."""
    return Key(term, covers, Identifier(term[0], typed, "name"), "shortened")


def terms_of(typed: str, language_codes: Sequence[str]) -> tuple[Term, ...]:
    """A term for each spelling of a word; none if it is a stop word in the query's own language."""
    if len(language_codes) == 1:
        return tuple([(term,) for term in word_terms(typed, language_codes[0]) if term[0] != STOP])
    each = [[t for t in word_terms(typed, code) if t[0] != STOP] for code in language_codes]
    return tuple(
        tuple(terms[min(at, len(terms) - 1)] if terms else own for terms in each)
        for at, own in enumerate(each[0])
    )


@lru_cache(16_384)
def _words(chunk: str, language_codes: tuple[str, ...]) -> tuple[Word, ...]:
    plain = language_codes[0] == "en" and words.plain_word(chunk)
    if plain and (terms := terms_of(plain, language_codes)):  # This is a shortcut for most words.
        return (Word.of(plain, terms[0]),)
    found: list[Word | None] = []
    for run, text in words.TOKEN.findall(chunk):
        if words.is_unspaced(run):
            found += [Word.of(gram, (gram,)) for gram in words.grams(run)]
        elif run:  # An emoji is an identifier, as to a model one is much like another.
            named = (Identifier(run, run, "name"),)
            found.append(Word.of(run, (run,), "symbol")._replace(identifiers=named))
        else:
            found.append(_word(words.compound(text), language_codes))
    return tuple(word for word in found if word)


def _word(outer: words.Compound, language_codes: tuple[str, ...]) -> Word | None:
    """Make a word of a compound, or return None if it has no terms."""

    def of_whole(whole: str) -> tuple[Term, ...]:
        return terms_of(whole, language_codes) if whole.isalpha() else ((whole,),)

    parts = tuple(filter(None, (terms_of(part, language_codes) for part in outer.parts)))
    terms = [term for spellings in parts for term in spellings]
    is_plain = outer.parts == [outer.text] and outer.text.isalpha()
    if not is_plain:
        wholes = (term for whole in identifiers.wholes(outer) for term in of_whole(whole))
        terms += [term for term in dict.fromkeys(wholes) if term not in terms]
    if not terms:
        stop = [word_terms(outer.text, language)[:1] for language in language_codes]
        return Word.of(outer.text, tuple(term for [term] in stop), "stop") if all(stop) else None
    named = () if is_plain else tuple(identifiers.of_compound(outer))
    whole = of_whole(outer.whole) if len(outer.parts) > 1 else ()
    whole += tuple((identifier.term,) for identifier in named[-1:])
    own = languages.of_word(outer.text, language_codes[0])
    minor = own not in (None, "en") and outer.text.casefold() in languages.stop_words(own)
    return Word(outer.text, tuple(terms), parts, whole, "minor" if minor else "word", named)


def _joined(found: Sequence[Word], language_codes: tuple[str, ...]) -> list[Key]:
    """A key for each pair of words written as one, so that "blue fern" finds "Bluefern"."""
    keys = []
    for at, (first, second) in enumerate(pairwise(found)):
        typed = first.typed + second.typed
        if first.role == second.role == "word" and typed.isalpha() and not words.is_unspaced(typed):
            for term in terms_of(typed.lower(), language_codes)[:1]:
                keys.append(Key(term, (at, at + 1), None, "joined"))
    return keys


def _is_in_a_name(chunks: list[str], at: int) -> bool:
    """Whether a stop word is capitalised for another reason than starting a sentence."""
    if not chunks[at][0].isupper() or chunks[at].partition("'")[0] == "I":
        return False
    if at and chunks[at - 1][-1] not in ".?!:":
        return True
    return at + 1 < len(chunks) and chunks[at + 1].istitle() and len(chunks[at + 1]) > 1
