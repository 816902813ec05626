"""The lexical leg: a query's text to a `Ranking`, over any back end."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from hybrid_retriever.fusion.abstention import NEUTRAL_EVIDENCE
from hybrid_retriever.lexical.query import Matches, TermIndex, TermQuery
from hybrid_retriever.text.analyzer import AnyAnalyzer
from hybrid_retriever.types.results import Ranking

NAME = "lexical"
# A document that holds this share of the query's IDF shows alone that the query has an answer.
CONVINCING_COVERAGE = 0.7
# Differences under this share of a full match are noise, so one stray word has little say.
NOISE = 0.2
_RESPELT_WORDS, _RESPELT_WEIGHT = 4, 0.8
# A slip throws the model off too, so the words have to carry more of the case.
_CONVINCING_WHEN_MISSPELT = 0.55


def rank_by_words(
    index: TermIndex, analyzer: AnyAnalyzer, text: str, scope: Any, depth: int
) -> Ranking:
    query = analyzer.parse(text)
    if not query.weights:
        return Ranking(NAME, reason="the query has no words", evidence=0.0)
    matches = index.match(query, scope, depth)
    mass = sum(_rarities(query, matches))
    convincing = CONVINCING_COVERAGE
    least = 0.0
    # When the known words do not settle it, the rest may be in another language, or typing slips.
    if matches.best_mass < convincing * mass and 0 in matches.frequencies:
        if analyzer.is_foreign(text):
            least = NEUTRAL_EVIDENCE
        elif respelt := _respell(index, analyzer, query, matches, scope):
            query, matches = respelt, index.match(respelt, scope, depth)
            mass, convincing = sum(_rarities(query, matches)), _CONVINCING_WHEN_MISSPELT
    missing = []
    if query.identifiers:
        frequency = dict(zip(query.weights, matches.frequencies, strict=True))
        missing = [i for i in query.identifiers if i.is_code and not frequency[i.term]]
    if not matches.ids:
        reason = "no document holds a word of the query"
        return Ranking(NAME, reason=reason, evidence=least, missing=missing)
    coverage = matches.best_mass / mass if mass else 1.0
    rarest = _rarity(1, matches.candidates)
    # One word of several is as likely to be a coincidence as a match.
    known = _rarities(query, matches, unknown=False)
    stray = not matches.exact and matches.best_mass <= max(known, default=0.0) + 1e-9
    return Ranking(
        NAME,
        matches.ids,
        matches.scores,
        reason=f"no document holds more than {coverage:.0%} of the query's words, by rarity",
        floor=None,
        # A wrapped BM25Okapi can score true matches at or below zero.
        background=0.0 if matches.scores[-1] > 0 else float(matches.scores[-1]) - rarest,
        # Scores of long queries are sums of many terms, whose chance part grows as the root.
        noise=NOISE * math.sqrt(rarest * max(mass, rarest)),
        evidence=1.0 if matches.exact else max(coverage / convincing, least),
        strength=min(coverage / CONVINCING_COVERAGE, 1.0) if stray else 1.0,
        exact=matches.exact,
        missing=missing,
    )


def _rarity(frequency: int, candidates: int) -> float:
    """The IDF, with an unknown word counted as the rarest."""
    return math.log((max(candidates, 1) + 1) / ((frequency or 1) + 0.5))


def _rarities(query: TermQuery, matches: Matches, unknown: bool = True) -> list[float]:
    pairs = zip(query.weights, matches.frequencies, strict=True)
    counts = (count for term, count in pairs if term in query.words and (count or unknown))
    return [_rarity(count, matches.candidates) for count in counts]


def _respell(
    index: TermIndex, analyzer: AnyAnalyzer, query: TermQuery, matches: Matches, scope: Any
) -> TermQuery | None:
    """The query with each unknown word replaced by its commonest neighbour, if any has one."""
    pairs = zip(query.weights, matches.frequencies, strict=True)
    unknown = [term for term, found in pairs if not found and term in query.words]
    # More than a few is another subject; one among many known words is not worth the time.
    if not len(query.words) / 4 <= len(unknown) <= _RESPELT_WORDS:
        return None
    weights, typed = dict(query.weights), dict(query.words)
    for term in unknown:
        if options := analyzer.respellings(typed[term]):
            found, best = max(zip(index.frequencies(options, scope), options, strict=True))
            if found:
                weights.setdefault(best, _RESPELT_WEIGHT)
                typed[best] = typed.pop(term)
    return replace(query, weights=weights, words=typed) if typed != query.words else None
