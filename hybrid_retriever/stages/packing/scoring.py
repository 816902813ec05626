"""Scores a unit by its chunk's vote and its own BM25, and spreads some of that to those around."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, filterfalse

from hybrid_retriever.stages.base import vote_of
from hybrid_retriever.stages.packing.joining import Member, Stretch
from hybrid_retriever.stages.packing.units import Unit
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.languages import detect_language
from hybrid_retriever.text.terms import STOP, untagged
from hybrid_retriever.text.windows import LONG

# What the best BM25 is worth, beside 1 for the best hit's vote.
_WORDS = 0.5
# The share of a unit's score that the next one gets at least, and the one before.
_FORWARD, _BACK = 0.85, 0.75
# What is left of a long hit's vote outside its best window.
_ELSEWHERE = 0.7


def scores(
    query: str, stretches: Sequence[Stretch], units: Sequence[Sequence[Unit]]
) -> list[list[float]]:
    """For each stretch, one for each of its units."""
    hits = [m.chunk.hit for s in stretches for m in s.members if m.chunk.rank is not None]
    best = max(hits, key=lambda hit: hit.score)
    pairs = list(zip(stretches, units, strict=True))
    texts = [stretch.text[unit.start : unit.end] for stretch, own in pairs for unit in own]
    words = iter(_bm25(query, texts, detect_language(best.text) or "en"))
    scored = []
    for stretch, own in pairs:
        votes = (vote / vote_of(best.score) for vote in _votes(stretch, own))
        scored.append(_spread([vote + _WORDS * next(words) for vote in votes]))
    return scored


def _votes(stretch: Stretch, units: Sequence[Unit]) -> list[float]:
    hits = [member.chunk for member in stretch.members if member.chunk.rank is not None]
    votes = {chunk: vote_of(chunk.hit.score) for chunk in hits}
    windows = {chunk: chunk.hit.passage for chunk in hits if len(chunk.text) > LONG}

    def vote(member: Member, unit: Unit) -> float:
        start, end = windows.get(member.chunk, (0, math.inf))
        is_inside = start < member.own(unit.end) and member.own(unit.start) < end
        return votes.get(member.chunk, 0.0) * (1 if is_inside else _ELSEWHERE)

    if len(stretch.members) == 1 and not windows:
        return [votes[hits[0]]] * len(units)
    return [max(vote(m, u) for m in stretch.members_in(u.start, u.end)) for u in units]


def _bm25(query: str, texts: Sequence[str], language: str) -> list[float]:
    """Among these texts, with each term counted once. The best gets 1."""
    asked = {term for word in query.split() for term in _terms(word, language)}
    words = [text.split() for text in texts]
    likely = _likely(set(chain.from_iterable(words)), asked)
    matches = {word: terms for word in likely if (terms := asked & _terms(word, language))}
    held = [{term for word in matches.keys() & own for term in matches[word]} for own in words]
    counts = Counter(chain.from_iterable(held))
    idf = {term: math.log((len(texts) + 1) / (count + 0.5)) for term, count in counts.items()}
    usual = sum(map(len, texts)) / len(texts)
    found = [
        math.fsum(map(idf.__getitem__, own)) / (0.8 + 0.2 * len(text) / usual)
        for own, text in zip(held, texts, strict=True)
    ]
    best = max(found) or 1.0
    return [score / best for score in found]


def _likely(words: set[str], terms: set[str]) -> set[str]:
    """The words worth analysing. One in plain ASCII holds a term only if it spells its start."""
    listed = "\n".join(["", *filter(str.isascii, words), ""])
    found, lower = set(filterfalse(str.isascii, words)), listed.lower()
    for start in {stem[: min(max(len(stem) - 1, 2), 4)] for stem in map(untagged, terms) if stem}:
        end = 0
        while (at := lower.find(start, end)) >= 0:
            end = lower.find("\n", at)
            found.add(listed[lower.rfind("\n", 0, at) + 1 : end])
    return found


@lru_cache(16_384)
def _terms(word: str, language: str) -> frozenset[str]:
    """Word by word, since analysing every sentence anew would take longer than the search."""
    return frozenset(term for term in Analyzer(language)(word) if not term.startswith(STOP))


def _spread(values: list[float]) -> list[float]:
    for at in range(1, len(values)):
        values[at] = max(values[at], _FORWARD * values[at - 1])
    for at in reversed(range(len(values) - 1)):
        values[at] = max(values[at], _BACK * values[at + 1])
    return values
