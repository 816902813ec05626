"""The lexical leg: ranks documents by a query's words, over any `TermIndex`.

parse -> weigh -> search -> if the match is poor, correct the spelling and search again
"""

import math
from itertools import compress

from hybrid_retriever.fusion import constants
from hybrid_retriever.lexical import spelling
from hybrid_retriever.lexical.missing import missing_subjects
from hybrid_retriever.lexical.query import TermIndex
from hybrid_retriever.lexical.weighing import WeighedQuery
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.text.languages import is_foreign
from hybrid_retriever.types.evidence import LexicalEvidence
from hybrid_retriever.types.legs import LEXICAL
from hybrid_retriever.types.results import Ranking

# Coverage of all of a query, with room for rounding.
_WHOLE = 0.999


def rank(index: TermIndex, analyzer: AnyAnalyzer, text: str, depth: int) -> Ranking:
    """The `depth` best documents by BM25, with the evidence that fusion needs."""
    query = analyzer.parse(text, index.languages)
    if not query.words:
        return Ranking(LEXICAL, reason="the query has no words", lexical=LexicalEvidence(0, 0.0))
    weighed, foreign = WeighedQuery(query, index), False
    if query.languages and (completed := spelling.with_full_codes(weighed, index)):
        weighed = WeighedQuery(completed, index)
    weighed.search(depth)
    if query.languages and weighed.coverage < constants.CONVINCING_COVERAGE:
        # The words that were not found may be mistyped, abbreviated or in another language.
        foreign = not all(weighed.known) and is_foreign(query.text, query.languages[0])
        if corrected := spelling.corrected(weighed, index, foreign):
            weighed = WeighedQuery(corrected, index)
            weighed.search(depth)
    return _ranking(weighed, index.size, foreign)


def _ranking(weighed: WeighedQuery, size: int, foreign: bool) -> Ranking:
    query, (ids, scores, _), coverage = weighed.query, weighed.matches, weighed.coverage
    mentions = weighed.mentions()
    holds_a_code = any(m.holders and m.identifier.kind == "code" for m in mentions)
    words = sum([word.role not in ("stop", "symbol") for word in query.words])
    unknown = weighed.unknown() if query.languages else []
    missing, share = missing_subjects(weighed, unknown, size, foreign) if unknown else ((), 0.0)
    # Bare keywords, or one word that singles a document out, ask for exactly what holds them.
    is_literal = len(query.words) >= len(query.text.split()) or (
        words == 1 and weighed.mass >= constants.TELLING_MASS * weighed.max_idf
    )
    evidence = LexicalEvidence(
        words,
        coverage,
        is_conclusive=holds_a_code or (coverage > _WHOLE and is_literal),
        foreign=foreign,
        missing=missing,
        missing_share=share,
        unknown=tuple([query.words[at].typed for at in unknown]),
        matches=weighed.word_matches,
    )
    if not ids:
        reason = "no document holds a word of the query"
        return Ranking(LEXICAL, reason=reason, mentions=mentions, lexical=evidence)
    # One matching word of several is as likely to be a coincidence as a match.
    rarest_known = max(compress(weighed.masses, weighed.known), default=0.0)
    is_stray = not holds_a_code and weighed.best_mass <= rarest_known + 1e-9
    last, max_idf = float(scores[-1]), weighed.max_idf
    return Ranking(
        LEXICAL,
        ids,
        scores,
        reason=f"no document holds more than {coverage:.0%} of the query's words, by rarity",
        floor=None,
        # A wrapped BM25Okapi can score true matches at or below zero.
        background=0.0 if last > 0 else last - max_idf,
        # A long query's score is a sum of many terms, whose noise grows as the square root.
        noise=constants.LEXICAL_NOISE * math.sqrt(max_idf * max(weighed.mass, max_idf)),
        strength=min(coverage / constants.CONVINCING_COVERAGE, 1.0) if is_stray else 1.0,
        mentions=mentions,
        lexical=evidence,
    )
