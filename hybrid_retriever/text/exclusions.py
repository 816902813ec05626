"""Finds what a short query asks to leave out, as in "install the server -docker"."""

import re

from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.terms import STOP

# A bare "not" is mostly part of a symptom, as in "printer not responding".
_EXCLUDED = re.compile(
    r"(?i)\w(?:(?:,| but| and) not| without| except(?: for)?| excluding| other than)"
    r" (?:using |an? |the )?(\w+(?: \w+)?)\W*$"
)
# One dash and a word. Flags have two dashes or few letters, and come after a command or a flag.
_MINUS = re.compile(r"(?<=\w) -([^\W\d_]{4,})(?= -[^\W\d_]{4,}|\s*$)")
_NEGATION = re.compile(r"(?i)\b(?:no|not|without|except|never|neither|nor|instead|free)\b|n['’]t\b")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n\s*\n")


def asked(query: str, most_words: int) -> list[str]:
    """The words that are not wanted. A longer query than `most_words` excludes none."""
    if len(query) > 200 or len(query.split()) > most_words:
        return []
    return _MINUS.findall(query) + _EXCLUDED.findall(query)


def affirms(text: str, excluded: list[str]) -> bool:
    """Whether a text speaks of one of them, and never of doing without it."""
    analyzer, sentences = Analyzer("en"), _SENTENCE_END.split(text)
    for phrase in excluded:
        terms = {term for term in analyzer(phrase) if term[0] != STOP}
        start = phrase[:3].casefold()  # This test is much quicker than analysing a sentence.
        likely = (sentence for sentence in sentences if start in sentence.casefold())
        holding = [sentence for sentence in likely if terms and terms.issubset(analyzer(sentence))]
        negated = (_NEGATION.search(s) or f"-{phrase}" in s for s in holding)
        if holding and not any(negated):
            return True
    return False
