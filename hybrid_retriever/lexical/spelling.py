"""Spelling correction, from the corpus's own vocabulary.

A word that no document holds may be a typo, a part of a longer word, or two words run together.
A code may be short for a longer one, and several words may be written as their initials.
"""

from itertools import compress

from hybrid_retriever.fusion import constants
from hybrid_retriever.lexical.term_index import TermIndex
from hybrid_retriever.lexical.weighting import WeightedQuery
from hybrid_retriever.text import abbreviations, lookalikes, terms, words
from hybrid_retriever.text.queries import (
    TYPED_CHARACTERS,
    Key,
    ParsedQuery,
    Term,
    Word,
    shortened,
    terms_of,
)
from hybrid_retriever.text.spans import LONG_NUMBER

_SHORTEST_WORD = 4
# English builds few words by gluing, so a short one inside another is mostly there by chance.
_SHORTEST_INSIDE_ENGLISH = 6
_MOST_LONGER_TERMS = 16


def with_full_codes(weighted: WeightedQuery, index: TermIndex) -> ParsedQuery | None:
    """The query with each absent code standing for the longer ones that it is short for."""
    query = weighted.query
    if not query.keys:
        return None
    absent = [key for key in weighted.absent() if not key.term[0].isalpha()]
    found = {key: _longer_codes(key, index) for key in absent[: constants.MOST_CORRECTIONS]}
    if not any(found.values()):
        return None
    return query._replace(
        keys=[key._replace(term=found.get(key) or key.term) for key in query.keys]
    )


def _longer_codes(key: Key, index: TermIndex) -> Term:
    code = key.term[0]
    if len(code) < lookalikes.SHORTEST_FRAGMENT or not code.isalnum():
        return ()
    if key.identifier and code.isdigit() and len(code) in LONG_NUMBER[1:]:
        # A phone number is typed with or without its country's code or a leading zero.
        ending = code[-LONG_NUMBER.start :]
        numbers = (term for term in index.containing(ending) if term.isdigit())
        return _commonest([n for n in numbers if n.endswith(ending) and _dials(code, n)], index)
    return _commonest([t for t in index.containing(code) if lookalikes.abbreviates(code, t)], index)


def _dials(first: str, second: str) -> bool:
    short, long = sorted((first.lstrip("0"), second.lstrip("0")), key=len)
    return long.endswith(short) and len(long) - len(short) <= 3


def corrected(weighted: WeightedQuery, index: TermIndex, foreign: bool) -> ParsedQuery | None:
    """The query with typos mended and acronyms added, or None if it needs neither."""
    query = weighted.query
    # A foreign word in our own script is often one edit from an unrelated word of the corpus.
    if not (all(weighted.known) or (foreign and any(word.typed.isascii() for word in query.words))):
        query = _with_corrected_words(weighted, index)
    if not foreign and len(query.words) <= constants.SHORT_QUERY_WORDS:
        query = _with_short_forms(query, index)
    return None if query is weighted.query else query


def _with_corrected_words(weighted: WeightedQuery, index: TermIndex) -> ParsedQuery:
    """The query with each unknown word replaced by its likeliest correction, if it has one."""
    query = weighted.query
    asked = {at: word for at, word in enumerate(query.words) if word.role == "word"}
    unknown = [at for at in asked if not weighted.known[at] and at not in weighted.covered]
    # One typo among many known words does too little harm to be worth the time.
    if not len(asked) / 4 <= len(unknown) <= constants.MOST_CORRECTIONS:
        return query
    # Several words that each resemble part of another are a sign of another subject, except in
    # the languages that glue words together.
    glued = len(unknown) == 1 or query.languages[0] != "en"
    found = {at: _correction(asked[at], query.languages, index, glued) for at in unknown}
    if not any(found.values()):
        return query
    return query._replace(words=[found.get(at) or word for at, word in enumerate(query.words)])


def _with_short_forms(query: ParsedQuery, index: TermIndex) -> ParsedQuery:
    """The query with the acronyms of its words, and its names' initials, that documents hold."""
    start = query.text[:TYPED_CHARACTERS]
    forms = {
        abbreviations.acronym_term(a): run
        for a, run in abbreviations.word_runs(start, abbreviations.ACRONYM_LETTERS[1:])
    }
    forms.update(abbreviations.full_names(start))
    keys = []
    for term, run in compress(forms.items(), index.doc_freqs(list(forms))):
        covers = [
            at
            for at, w in enumerate(query.words)
            if w.typed in run or set(w.typed.split("-")) <= set(run)
        ]
        keys += [shortened((term,), covers, " ".join(run))] * bool(covers)
    return query._replace(keys=[*query.keys, *keys]) if keys else query


def _correction(
    word: Word, language_codes: tuple[str, ...], index: TermIndex, glued: bool
) -> Word | None:
    typed = word.typed.casefold()
    if not typed.isalpha() or words.is_unspaced(typed):
        return None
    near = list(
        {term for code in {language_codes[0], "en"} for term in terms.one_edit_away(typed, code)}
    )
    longer = (
        _longer_words(terms.untagged(word.terms[0][0]), language_codes[0], index) if glued else ()
    )
    if meant := (*_commonest(near, index)[:1], *longer):
        return Word.of(word.typed, meant, "corrected")
    if glued and (halves := _halves(typed, language_codes, index)):
        return Word(word.typed, halves, tuple((half,) for half in halves), role="corrected")
    return None


def _longer_words(stem: str, language: str, index: TermIndex) -> Term:
    if len(stem) < _SHORTEST_WORD:
        return ()
    anywhere = language != "en" or not stem.isascii() or len(stem) >= _SHORTEST_INSIDE_ENGLISH
    return _commonest([t for t in index.containing(stem) if anywhere or t.startswith(stem)], index)


def _halves(typed: str, language_codes: tuple[str, ...], index: TermIndex) -> tuple[Term, ...]:
    """The two words that the corpus holds most often."""
    cuts = [
        terms_of(typed[:at], language_codes)[:1] + terms_of(typed[at:], language_codes)[:1]
        for at in range(3, min(len(typed), 40) - 2)
    ]
    cuts = [cut for cut in cuts if len(cut) == 2]
    forms = list({form for cut in cuts for term in cut for form in term})
    counts = dict(zip(forms, index.doc_freqs(forms), strict=True))

    def rarer_half(cut: tuple[Term, ...]) -> int:
        return min(sum(counts[form] for form in term) for term in cut)

    return max(filter(rarer_half, cuts), key=rarer_half, default=())


def _commonest(candidates: list[str], index: TermIndex) -> Term:
    """Those that documents inside the filter hold, commonest first."""
    counts = index.doc_freqs(candidates)
    held = sorted(compress(zip(counts, candidates, strict=True), counts), reverse=True)
    return tuple(term for _, term in held[:_MOST_LONGER_TERMS])
