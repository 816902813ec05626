"""The lexical leg: a query's text to a `Ranking`, over any back end."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar

from hybrid_retriever.fusion import constants
from hybrid_retriever.lexical import spelling
from hybrid_retriever.lexical.missing import missing
from hybrid_retriever.lexical.query import TermIndex
from hybrid_retriever.lexical.weighing import WeighedQuery
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.text.languages import is_foreign
from hybrid_retriever.types.evidence import LexicalEvidence
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking


@dataclass
class LexicalLeg:
    """`index` is called only if the leg runs, as it fails while its server is down."""

    NAME: ClassVar[str] = "lexical"
    index: Callable[[], TermIndex]
    analyzer: AnyAnalyzer

    def rank(self, query: Variant, depth: int) -> Ranking:
        return _rank(self.index(), self.analyzer, query.text, depth)


def _rank(index: TermIndex, analyzer: AnyAnalyzer, text: str, depth: int) -> Ranking:
    query = analyzer.parse(text, index.languages)
    if not query.words:
        reason = "the query has no words"
        return Ranking(LexicalLeg.NAME, reason=reason, lexical=LexicalEvidence(0, 0.0))
    weighed = WeighedQuery(query, index)
    names = any(key.identifier for key in query.keys)
    if query.languages and names and (fuller := spelling.with_full_codes(weighed, index)):
        weighed = WeighedQuery(fuller, index)
    weighed.search(depth)
    foreign = False
    # When the known words do not settle it, the rest may be in another language, or mistyped.
    if query.languages and weighed.best_mass < constants.CONVINCING_COVERAGE * weighed.mass:
        if not all(weighed.known):
            foreign = is_foreign(query.text, query.languages[0])
            # A word of another language is often one slip from ours, unless its script differs.
            guessable = not (foreign and any(word.typed.isascii() for word in query.words))
            if guessable and (guessed := spelling.with_guessed_words(weighed, index)):
                weighed = WeighedQuery(guessed, index)
                weighed.search(depth)
        if not foreign and (shortened := spelling.with_short_forms(weighed.query, index)):
            weighed = WeighedQuery(shortened, index)
            weighed.search(depth)
    return _ranking(weighed, index.size, foreign)


def _ranking(weighed: WeighedQuery, size: int, foreign: bool) -> Ranking:
    query, (ids, scores, _) = weighed.query, weighed.matches
    mentions = weighed.mentions() if query.phrases or any(k.identifier for k in query.keys) else []
    words = sum(word.role in ("word", "minor", "guess") for word in query.words)
    wording = LexicalEvidence(words, 0.0, foreign=foreign, matches=weighed.word_matches)
    if query.languages and (unknown := weighed.unknown()):
        subjects, share = missing(weighed, unknown, size, foreign)
        typed = tuple(query.words[at].typed for at in unknown)
        wording = wording._replace(missing=subjects, missing_share=share, unknown=typed)
    if not ids:
        reason = "no document holds a word of the query"
        return Ranking(LexicalLeg.NAME, reason=reason, mentions=mentions, lexical=wording)
    coverage = weighed.best_mass / weighed.mass if weighed.mass else 1.0
    holds_a_code = any(m.holders and m.identifier.kind == "code" for m in mentions)
    # One word of several is as likely to be a coincidence as a match.
    known = compress(weighed.masses, weighed.known)
    stray = not holds_a_code and weighed.best_mass <= max(known, default=0.0) + 1e-9
    max_idf = weighed.max_idf
    # Bare keywords, or one word that singles a document out, ask for just what holds them.
    keywords = len(query.words) >= len(query.text.split())
    telling = words == 1 and weighed.mass >= constants.TELLING_MASS * max_idf
    settles = coverage > 0.999 and (keywords or telling)
    return Ranking(
        LexicalLeg.NAME,
        ids,
        scores,
        reason=f"no document holds more than {coverage:.0%} of the query's words, by rarity",
        floor=None,
        # A wrapped BM25Okapi can score true matches at or below zero.
        background=0.0 if scores[-1] > 0 else float(scores[-1]) - max_idf,
        # Scores of long queries are sums of many terms, whose chance part grows as the root.
        noise=constants.LEXICAL_NOISE * math.sqrt(max_idf * max(weighed.mass, max_idf)),
        strength=min(coverage / constants.CONVINCING_COVERAGE, 1.0) if stray else 1.0,
        mentions=mentions,
        lexical=wording._replace(coverage=coverage, settles=holds_a_code or settles),
    )
