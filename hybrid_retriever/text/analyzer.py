"""Turns documents into terms. A document's terms depend on nothing but its own text."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from itertools import chain

from hybrid_retriever.support.arrays import hash_text
from hybrid_retriever.text import abbreviations, identifiers, languages, words
from hybrid_retriever.text.queries import Key, ParsedQuery, Word, parse_query
from hybrid_retriever.text.scripts import normalize
from hybrid_retriever.text.spans import spans
from hybrid_retriever.text.terms import language_term, prefix_term, word_terms

type Tokenizer = Callable[[str], Iterable[str]]

# Raise it when the terms of any text change: postings made with another version are rebuilt.
VERSION = 3


class Analyzer:
    """The built-in analyzer: call it with a text in any script to get its terms.

    Each text gets the stop words and stems of its own language, unless `language` names one for
    all of them.

    >>> Analyzer()("Shipping ERR-4012")[:4]
    ['ship', 'err', '4012', 'err4012']
    """

    def __init__(self, language: str | None = None) -> None:
        self.language = None if language is None else languages.language_code(language)

    @property
    def stamp(self) -> str:
        """Changes whenever the terms of a text may."""
        return f"{VERSION}/{self.language}/{_table_versions()}"

    def __call__(self, text: str) -> list[str]:
        text = normalize(text)
        detected = self.language or languages.detect_language(text)
        language = detected or "en"
        terms = list(chain.from_iterable(map(_chunk_analyzer(language), text.split())))
        prefixes = [] if detected == "en" else list(filter(None, map(prefix_term, terms)))
        for span in spans(text, language):
            terms += [span.term, *words.releases(span.term)]
        terms += [*prefixes, *abbreviations.name_terms(text)]
        return terms + ([language_term(detected)] if detected else [])

    def parse(self, query: str, language_counts: Mapping[str, int]) -> ParsedQuery:
        """Analyse a query. `language_counts` counts the documents to be searched, by language."""
        return parse_query(query, {self.language: 1} if self.language else language_counts)


@cache
def _table_versions() -> str:
    """Of the libraries whose tables shape terms. `Stemmer.version()` does not follow releases."""
    from importlib.metadata import version

    return "/".join(map(version, ("PyStemmer", "stopwordsiso", "opencc")))


@lru_cache(8)
def _chunk_analyzer(language: str) -> Callable[[str], tuple[str, ...]]:
    @lru_cache(16_384)
    def chunk_terms(chunk: str) -> tuple[str, ...]:
        if word := words.plain_word(chunk):
            return tuple(word_terms(word, language))
        terms: list[str] = []
        for run, text in words.TOKEN.findall(chunk):
            terms += words.grams(run) if run else _compound_terms(words.compound(text), language)
        if (
            (word := chunk.strip("(),.:;")).isupper()
            and word.isalpha()
            and len(word) in abbreviations.ACRONYM_LETTERS[1:]
        ):
            terms.append(abbreviations.acronym_term(word))
        return tuple(terms)

    return chunk_terms


def _compound_terms(outer: words.Compound, language: str) -> list[str]:
    terms = [term for part in outer.parts for term in word_terms(part, language)]
    wholes = [
        term
        for whole in identifiers.wholes(outer)
        for term in (word_terms(whole, language) if whole.isalpha() else [whole])
    ]
    return terms + [whole for whole in dict.fromkeys(wholes) if whole not in terms]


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

    def parse(self, query: str, language_counts: Mapping[str, int]) -> ParsedQuery:
        terms = self(query)
        # Its terms may spell a code in any way, so one that is not found is not known to be absent.
        keys = [
            Key((term,), (terms.index(term),), found._replace(kind="name"))
            for term in list(dict.fromkeys(terms))[: 4 * identifiers.MOST_ASKED]
            if (found := identifiers.identify(words.compound(term)))
        ]
        return ParsedQuery(query, [Word.of(term, (term,)) for term in terms], keys)


type AnyAnalyzer = Analyzer | CustomAnalyzer
