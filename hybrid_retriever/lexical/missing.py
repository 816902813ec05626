"""Which of a query's subjects no document holds."""

from hybrid_retriever.lexical.weighing import WeighedQuery
from hybrid_retriever.text.queries import Word
from hybrid_retriever.text.words import is_unspaced, outermost

# A corpus of this many documents has nearly every everyday word, so one that it lacks is a subject.
_LARGE = 500
_CAPITALISES_NOUNS = ("de", "lb")


def missing_subjects(
    weighed: WeighedQuery, unknown: list[int], size: int, foreign: bool
) -> tuple[tuple[str, ...], float]:
    """The subjects as typed, and their share of the query by IDF."""
    query = weighed.query
    subjects = {
        key.identifier.typed: key.covers
        for key in weighed.absent()
        if key.identifier and key.identifier.kind == "code"
    }
    covered = {at for covers in subjects.values() for at in covers}
    by_capital = bool(query.languages) and query.languages[0] not in _CAPITALISES_NOUNS
    for at in (at for at in unknown if at not in covered):
        word = query.words[at]
        is_plain = word.typed.isalpha() and not is_unspaced(word.typed) and len(word.typed) > 2
        if _is_name(word, query.text, by_capital) or (is_plain and size >= _LARGE and not foreign):
            subjects[word.typed] = [at]
            covered.add(at)
    share = sum([weighed.masses[at] for at in covered]) / (weighed.mass or 1.0)
    return tuple(outermost(subjects)), share


def _is_name(word: Word, text: str, by_capital: bool) -> bool:
    typed = word.typed
    if word.identifiers or (typed.isalpha() and typed[1:] != typed[1:].lower()):
        return True
    before = text[: text.find(typed)].rstrip(" ")
    return by_capital and typed[0].isupper() and before[-1:] not in ".?!:\n"
