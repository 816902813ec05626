"""Scores each unit by its hit's fused vote plus its own BM25, smoothed over adjacent units."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, filterfalse, pairwise

from hybrid_retriever.lexical.term_index import idf
from hybrid_retriever.stages.base import vote_of
from hybrid_retriever.stages.packing.chunks import Chunk
from hybrid_retriever.stages.packing.merging import Member
from hybrid_retriever.stages.packing.units import Unit
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.languages import detect_language
from hybrid_retriever.text.terms import STOP, untagged, word_terms
from hybrid_retriever.text.windows import LONG
from hybrid_retriever.text.words import plain_word

# The unit with the best BM25 gains this much, where the best hit's vote counts as 1.
_BM25_WEIGHT = 0.5
# The next unit scores at least _FORWARD of a unit's score, and the previous one _BACK.
_FORWARD, _BACK = 0.85, 0.75
# A unit of a long hit gets this share of the hit's vote if it lies outside the best window.
_OUTSIDE_WINDOW = 0.7
# Words are split at ASCII punctuation too, so that few are distinct and their terms stay cached.
_PUNCTUATION = string.punctuation.replace("'", "").encode()
_SEPARATORS = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))


def score_units(query: str, texts: Sequence[Sequence[Unit]], hits: Sequence[Chunk]) -> None:
    """Sets the score of each merged text's units. `hits` are the chunks that the search found."""
    best = max(hits, key=lambda chunk: chunk.hit.score)
    votes = {chunk: vote_of(chunk.hit.score) for chunk in hits}
    windows = {chunk: chunk.hit.passage for chunk in hits if len(chunk.text) > LONG}
    units = list(chain.from_iterable(texts))
    matches = _bm25(query, [unit.text for unit in units], detect_language(best.text) or "en")
    for unit, match in zip(units, matches, strict=True):
        vote = 0.0
        for member in unit.members:
            is_outside = member.chunk in windows and not _overlaps(unit, member, windows)
            vote = max(vote, votes.get(member.chunk, 0.0) * (_OUTSIDE_WINDOW if is_outside else 1))
        unit.score = vote / votes[best] + _BM25_WEIGHT * match
    # A good unit lends a share of its score to those around it, so that it brings its context.
    for own in texts:
        for before, unit in pairwise(own):
            unit.score = max(unit.score, _FORWARD * before.score)
        for after, unit in pairwise(reversed(own)):
            unit.score = max(unit.score, _BACK * after.score)


def _overlaps(unit: Unit, member: Member, windows: dict[Chunk, tuple[int, int]]) -> bool:
    start, end = windows[member.chunk]
    return start < member.chunk_offset(unit.end) and member.chunk_offset(unit.start) < end


def _bm25(query: str, texts: Sequence[str], language: str) -> list[float]:
    """Scores each text among these texts, counting each term once. The best scores 1."""
    asked = {term for word in query.split() for term in _terms(word, language)}
    words = [text.encode(errors="replace").translate(_SEPARATORS).split() for text in texts]
    matches = {
        word: terms
        for word in _candidate_words(set().union(*words), asked)
        if (terms := asked & _terms(word.decode(), language))
    }
    matching = set(matches)
    held = [{t for word in matching.intersection(own) for t in matches[word]} for own in words]
    counts = Counter(chain.from_iterable(held))
    weights = {term: idf(count, len(texts)) for term, count in counts.items()}
    mean_length = sum(map(len, texts)) / len(texts)
    found = [
        math.fsum(map(weights.__getitem__, own)) / (0.8 + 0.2 * len(text) / mean_length)
        for own, text in zip(held, texts, strict=True)
    ]
    best = max(found) or 1.0
    return [score / best for score in found]


def _candidate_words(words: set[bytes], terms: set[str]) -> set[bytes]:
    """Returns the words that may hold a term, since analysing all would outlast the search.

    An ASCII word can hold a term only if it contains the first letters of the term's stem.
    """
    found = set(filterfalse(bytes.isascii, words))
    listed = b"\n".join([b"", *words, b""])
    lower = listed.lower()
    for start in {stem[: min(max(len(stem) - 1, 2), 4)] for stem in map(untagged, terms) if stem}:
        letters, end = start.encode(), 0
        while (at := lower.find(letters, end)) >= 0:
            end = lower.find(b"\n", at)
            found.add(listed[lower.rfind(b"\n", 0, at) + 1 : end])
    return found


@lru_cache(16_384)
def _terms(word: str, language: str) -> frozenset[str]:
    """Returns a word's terms, without stop words."""
    # A plain word holds no identifier, so it is spared the analyzer's search for those.
    plain = plain_word(word)
    terms = word_terms(plain, language) if plain else Analyzer(language)(word)
    return frozenset(term for term in terms if not term.startswith(STOP))
