"""Stop words and stemmers by language, and the choice of language for a corpus."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache

import regex
import stopwordsiso

# ISO 639-1 code -> Snowball stemmer, for those that PyStemmer 2.2 and later all have.
STEMMERS = {
    "ar": "arabic", "ca": "catalan", "da": "danish", "de": "german", "el": "greek",
    "en": "english", "es": "spanish", "eu": "basque", "fi": "finnish", "fr": "french",
    "ga": "irish", "hi": "hindi", "hu": "hungarian", "hy": "armenian", "id": "indonesian",
    "it": "italian", "lt": "lithuanian", "ne": "nepali", "nl": "dutch", "no": "norwegian",
    "pt": "portuguese", "ro": "romanian", "ru": "russian", "sr": "serbian", "sv": "swedish",
    "ta": "tamil", "tr": "turkish", "yi": "yiddish",
}  # fmt: skip

# The language assumed for a word whose script is not the corpus language's.
SCRIPT_LANGUAGES = {
    "LATIN": "en", "CYRILLIC": "ru", "GREEK": "el", "ARABIC": "ar", "DEVANAGARI": "hi",
    "ARMENIAN": "hy", "TAMIL": "ta", "HEBREW": "he",
}  # fmt: skip

_UNSPACED_LANGUAGES = {"CJK": "zh", "HIRAGANA": "ja", "HANGUL": "ko", "THAI": "th"}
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

LANGUAGE_SAMPLE = 200
_WORD = regex.compile(r"[\p{L}\p{M}]{2,}")


def language_code(language: str) -> str:
    """The ISO 639-1 code for a code or a Snowball name."""
    wanted = str(language).lower()
    code = next((code for code, name in STEMMERS.items() if name == wanted), wanted)
    if code not in STEMMERS and not stopwordsiso.has_lang(code):
        known = ", ".join(sorted({*STEMMERS, *stopwordsiso.langs()}))
        raise ValueError(f"Unknown language {language!r}. Use one of: {known}.")
    return code


@cache
def stop_words(code: str) -> frozenset[str]:
    words = _ENGLISH.split() if code == "en" else stopwordsiso.stopwords(code)
    return frozenset(unicodedata.normalize("NFKC", word).casefold() for word in words)


@cache
def script_of(character: str) -> str:
    return unicodedata.name(character, "?").split()[0]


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


def detect_language(texts: Iterable[str]) -> str:
    """The language whose stop words fit the texts best; English when none clearly does."""
    sample = " ".join(text[:2000] for text in texts).casefold()
    if unspaced := _unspaced_language(sample):
        return unspaced
    counts = Counter(_WORD.findall(sample))

    def fit(code: str) -> float:
        # The root keeps a frequent word ("de" in names, "var" in code) from deciding.
        found = sorted(stop_words(code) & counts.keys())
        return float(sum(counts[word] ** 0.5 for word in found)) if len(found) >= 3 else 0.0

    # Close neighbours share most stop words, and a neighbour's stemmer beats none.
    best = max(
        sorted(stopwordsiso.langs()), key=lambda code: fit(code) * (1 + (code in STEMMERS) / 4)
    )
    # The other lists are several times longer than ours for English, and so match more by chance.
    total = sum(count**0.5 for count in counts.values())
    return str(best) if fit(best) > max(1.5 * fit("en"), 0.08 * total) else "en"


def _unspaced_language(text: str) -> str | None:
    if text.isascii():
        return None
    letters = Counter(script_of(c) for c in text[:: 1 + len(text) // 5000] if c.isalpha())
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


def is_foreign(query: str, code: str) -> bool:
    """Whether a query is in another script, or has more stop words of another language."""
    found = _WORD.findall(query[:500].casefold())
    if not found:
        return False
    own = {script_of_language(code), *(("CJK", "HIRAGANA", "KATAKANA") if code == "ja" else ())}
    if 2 * sum(len(word) for word in found if script_of(word[0]) in own) < sum(map(len, found)):
        return True
    table = _languages_by_stop_word()
    votes = Counter(language for word in found for language in table.get(word, ()))
    return max(votes.values(), default=0) >= votes[code] + 2
