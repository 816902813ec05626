"""Stop words and stemmers by language, and which language a text or a query is in."""

from collections import Counter
from collections.abc import Mapping
from functools import cache

import regex
import stopwordsiso

from hybrid_retriever.text.scripts import normalize, script_of

# ISO 639-1 code -> Snowball stemmer, for those that PyStemmer 2.2 and later all have.
STEMMERS = {
    "ar": "arabic", "ca": "catalan", "da": "danish", "de": "german", "el": "greek",
    "en": "english", "es": "spanish", "eu": "basque", "fi": "finnish", "fr": "french",
    "ga": "irish", "hi": "hindi", "hu": "hungarian", "hy": "armenian", "id": "indonesian",
    "it": "italian", "lt": "lithuanian", "ne": "nepali", "nl": "dutch", "no": "norwegian",
    "pt": "portuguese", "ro": "romanian", "ru": "russian", "sr": "serbian", "sv": "swedish",
    "ta": "tamil", "tr": "turkish", "yi": "yiddish",
}  # fmt: skip

# The language assumed for a word whose script is not that of its text's language.
SCRIPT_LANGUAGES = {
    "LATIN": "en", "CYRILLIC": "ru", "GREEK": "el", "ARABIC": "ar", "DEVANAGARI": "hi",
    "ARMENIAN": "hy", "TAMIL": "ta", "HEBREW": "he",
}  # fmt: skip

_UNSPACED_LANGUAGES = {"CJK": "zh", "HIRAGANA": "ja", "HANGUL": "ko", "THAI": "th"}
_JAPANESE = ("CJK", "HIRAGANA", "KATAKANA")
_SCRIPTS_WITHOUT_STOP_WORDS = {"ne": "DEVANAGARI", "sr": "CYRILLIC", "ta": "TAMIL", "yi": "HEBREW"}

# Function words only: the published English list also holds "computer", "system" and "help".
_ENGLISH = """
a about above after again against all also am an and another any anybody anyone anything are
aren't as at be because been before being below between both but by can can't cannot could
couldn't did didn't do does doesn't doing don't during each either else ever for from further
had hadn't has hasn't have haven't having he her here hers herself him himself his how however
i i'd i'll i'm i've if in into is isn't it its itself just many may me might more most much must
my myself neither no nor not of on once only onto or other others ought our ours ourselves own
please same shall she should shouldn't so some somebody someone something such than that the
their theirs them themselves then there these they they're this those through thus to too
until upon us very via was wasn't we we're were weren't what whatever when where whether which
while who whom whose why will with within won't would wouldn't you you're your yours yourself
"""

_WORD = regex.compile(r"[\p{L}\p{M}]{2,}")


def language_code(language: str) -> str:
    """The ISO 639-1 code for a code or a Snowball name."""
    wanted = str(language).lower()
    code = next((code for code, name in STEMMERS.items() if name == wanted), wanted)
    if code not in known():
        raise ValueError(f"Unknown language {language!r}. Use one of: {', '.join(known())}.")
    return code


@cache
def known() -> list[str]:
    return sorted({*STEMMERS, *stopwordsiso.langs()})


def of_word(word: str, language: str) -> str | None:
    """The language of a word in a text of this one. Numbers have none."""
    script = script_of(word[0])
    return language if script == script_of_language(language) else SCRIPT_LANGUAGES.get(script)


@cache
def stop_words(code: str) -> frozenset[str]:
    words = _ENGLISH.split() if code == "en" else stopwordsiso.stopwords(code)
    return frozenset(normalize(word).casefold() for word in words)


@cache
def script_of_language(code: str) -> str:
    scripts = Counter(script_of(word[0]) for word in sorted(stop_words(code)) if word)
    return scripts.most_common(1)[0][0] if scripts else _SCRIPTS_WITHOUT_STOP_WORDS[code]


@cache
def alphabet(code: str) -> str:
    """The letters that a misspelt word of this language may lack."""
    script = script_of_language(code)
    letters = {c for word in stop_words(code) for c in word if script_of(c) == script}
    return "".join(sorted(letters | set("abcdefghijklmnopqrstuvwxyz" * (script == "LATIN"))))


def detect_language(text: str) -> str | None:
    """The language whose stop words fit the start of a text, if any clearly does."""
    sample = text[:2000].casefold()
    if unspaced := _unspaced_language(sample):
        return unspaced
    found = set(_WORD.findall(sample))
    english = len(found & stop_words("en"))
    if english >= max(3, len(found) / 6):
        return "en"
    table = _languages_by_stop_word()
    fits: dict[str, float] = {}
    for word in found & table.keys():
        for code in table[word]:
            # Two letters are as often an abbreviation or a name in a program.
            fits[code] = fits.get(code, 0.0) + (1.0 if len(word) > 2 else 0.5)
    # Close neighbours share most stop words, and a neighbour's stemmer beats none.
    best = max(sorted(fits), key=lambda c: fits[c] * (1 + (c in STEMMERS) / 4), default="en")
    # The other lists are several times longer than ours for English, and so match more by chance.
    least = 2.5 if all(map(str.isascii, found)) else 1.5
    clear = fits.get(best, 0.0) >= max(least, 2 * english, len(found) / 7)
    # An English text that quotes some titles or names is still English.
    if clear and 4 * len((found & stop_words("en")) - stop_words(best)) < fits[best]:
        return best
    if english >= 3:
        return "en"
    script = max(found, key=lambda word: (len(word), word), default="a")[0]
    return None if (usual := SCRIPT_LANGUAGES.get(script_of(script))) == "en" else usual


def for_query(query: str, language_counts: Mapping[str, int]) -> tuple[str, ...]:
    """The documents' languages, led by the one that the query is most likely in.

    English is always among them, as it stands in for a document's language when that is unclear.
    """
    if language_counts.keys() <= {"en"}:
        return ("en",)
    found, total = query[:500].casefold().replace("?", " ").split(), sum(language_counts.values())
    initials = "a" if query.isascii() else {word[0] for word in found}

    def fit(code: str) -> float:
        in_its_script = any(_writes(code, initial) for initial in initials)
        stops = len(stop_words(code).intersection(found))
        return stops + 2 * language_counts.get(code, 0) / total + 3 * in_its_script

    codes = sorted({*language_counts, "en"})
    own = max(codes, key=fit)
    return (own, *(code for code in codes if code != own))


@cache
def _writes(code: str, letter: str) -> bool:
    script = script_of(letter)
    return script == script_of_language(code) or (code == "ja" and script in _JAPANESE)


def _unspaced_language(text: str) -> str | None:
    if text.isascii():
        return None
    letters = Counter(script_of(c) for c in text[:: 1 + len(text) // 200] if c.isalpha())
    counts = Counter({code: letters[script] for script, code in _UNSPACED_LANGUAGES.items()})
    if 3 * counts.total() <= letters.total():
        return None
    # Japanese mixes its own syllables with Chinese characters.
    return "ja" if 10 * counts["ja"] > counts.total() else counts.most_common(1)[0][0]


@cache
def _languages_by_stop_word() -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for code in stopwordsiso.langs():
        for word in stop_words(code):
            table.setdefault(word, []).append(code)
    return table


def _stop_word_votes(words: list[str]) -> Counter[str]:
    """For each language, how many of the words are its stop words."""
    table = _languages_by_stop_word()
    return Counter([code for word in words for code in table.get(word, ())])


def is_foreign(query: str, code: str) -> bool:
    """Whether a query is in another script, or has more stop words of another language."""
    found = _WORD.findall(query[:500].casefold())
    if 2 * sum([len(word) for word in found if _writes(code, word[0])]) < sum(map(len, found)):
        return True
    # Another language has to lead by two stop words, so most queries need no count.
    table, own = _languages_by_stop_word(), stop_words(code)
    if sum([word in table and word not in own for word in found]) < 2:
        return False
    votes = _stop_word_votes(found)
    return max(votes.values()) >= votes[code] + 2


def name_of(query: str) -> str | None:
    """The English name of the language that a query is most likely in, unless that is English."""
    from babel import Locale

    if not is_foreign(query, "en"):
        return None
    votes = _stop_word_votes(_WORD.findall(query[:500].casefold()))
    # Close neighbours share most stop words, and the languages with a stemmer have more speakers.
    likeliest = max(sorted(votes), key=lambda code: (votes[code], code in STEMMERS), default=None)
    code = detect_language(query) or likeliest
    return None if code in (None, "en") else Locale("en").languages.get(code)
