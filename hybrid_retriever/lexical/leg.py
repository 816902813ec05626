"""The lexical leg: ranks documents by a query's words, over any `TermIndex`.

parse -> weigh -> search -> if the match is poor, correct the spelling and search again
"""

import math
from itertools import compress

from hybrid_retriever.fusion import constants
from hybrid_retriever.lexical import spelling
from hybrid_retriever.lexical.term_index import TermIndex
from hybrid_retriever.lexical.weighting import WeightedQuery
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.text.languages import is_foreign
from hybrid_retriever.text.queries import Word
from hybrid_retriever.text.words import is_unspaced, outermost
from hybrid_retriever.types.evidence import LexicalEvidence
from hybrid_retriever.types.legs import LEXICAL
from hybrid_retriever.types.results import Ranking

# Coverage of all of a query, with room for rounding.
_WHOLE = 0.999
# A corpus of this many documents has nearly every everyday word, so one that it lacks is a subject.
_LARGE = 500
_CAPITALISES_NOUNS = ("de", "lb")


def rank(index: TermIndex, analyzer: AnyAnalyzer, text: str, depth: int) -> Ranking:
    """The `depth` best documents by BM25, with the evidence that fusion needs."""
    query = analyzer.parse(text, index.languages)
    if not query.words:
        return Ranking(LEXICAL, reason="the query has no words", lexical=LexicalEvidence(0, 0.0))
    weighted, foreign = WeightedQuery(query, index), False
    if query.languages and (completed := spelling.with_full_codes(weighted, index)):
        weighted = WeightedQuery(completed, index)
    weighted.search(depth)
    if query.languages and weighted.coverage < constants.CONVINCING_COVERAGE:
        # The words that were not found may be mistyped, abbreviated or in another language.
        foreign = not all(weighted.known) and is_foreign(query.text, query.languages[0])
        if corrected := spelling.corrected(weighted, index, foreign):
            weighted = WeightedQuery(corrected, index)
            weighted.search(depth)
    return _ranking(weighted, index.size, foreign)


def _ranking(weighted: WeightedQuery, size: int, foreign: bool) -> Ranking:
    """Turn a finished search into a `Ranking`, with what fusion needs to know of its quality."""
    query, (ids, scores, _), coverage = weighted.query, weighted.matches, weighted.coverage
    mentions = weighted.mentions()
    holds_a_code = any(m.holders and m.identifier.kind == "code" for m in mentions)
    words = sum([word.role not in ("stop", "symbol") for word in query.words])
    unknown = weighted.unknown() if query.languages else []
    missing, share = _missing_subjects(weighted, unknown, size, foreign) if unknown else ((), 0.0)
    # Bare keywords, or one word that singles a document out, ask for exactly what holds them.
    is_literal = len(query.words) >= len(query.text.split()) or (
        words == 1 and weighted.mass >= constants.DISTINCTIVE_IDF * weighted.max_idf
    )
    evidence = LexicalEvidence(
        words,
        coverage,
        is_conclusive=holds_a_code or (coverage > _WHOLE and is_literal),
        foreign=foreign,
        missing=missing,
        missing_share=share,
        unknown=tuple([query.words[at].typed for at in unknown]),
        matches=weighted.word_matches,
    )
    if not ids:
        reason = "no document holds a word of the query"
        return Ranking(LEXICAL, reason=reason, mentions=mentions, lexical=evidence)
    # One matching word of several is as likely to be a coincidence as a match.
    rarest_known = max(compress(weighted.masses, weighted.known), default=0.0)
    is_stray = not holds_a_code and weighted.best_mass <= rarest_known + 1e-9
    last, max_idf = float(scores[-1]), weighted.max_idf
    return Ranking(
        LEXICAL,
        ids,
        scores,
        reason=f"no document holds more than {coverage:.0%} of the query's distinctive words",
        floor=None,
        # A wrapped BM25Okapi can score true matches at or below zero.
        background=0.0 if last > 0 else last - max_idf,
        # A long query's score is a sum of many terms, whose noise grows as the square root.
        noise=constants.LEXICAL_NOISE * math.sqrt(max_idf * max(weighted.mass, max_idf)),
        strength=min(coverage / constants.CONVINCING_COVERAGE, 1.0) if is_stray else 1.0,
        mentions=mentions,
        lexical=evidence,
    )


def _missing_subjects(
    weighted: WeightedQuery, unknown: list[int], size: int, foreign: bool
) -> tuple[tuple[str, ...], float]:
    """The query's subjects that no document holds, as typed, and their share of its IDF."""
    query = weighted.query
    subjects = {
        key.identifier.typed: key.covers
        for key in weighted.absent()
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
    share = sum([weighted.masses[at] for at in covered]) / (weighted.mass or 1.0)
    return tuple(outermost(subjects)), share


def _is_name(word: Word, text: str, by_capital: bool) -> bool:
    typed = word.typed
    if word.identifiers or (typed.isalpha() and typed[1:] != typed[1:].lower()):
        return True
    before = text[: text.find(typed)].rstrip(" ")
    return by_capital and typed[0].isupper() and before[-1:] not in ".?!:\n"
