"""Finds the best part of a long hit. That takes time, so it is done only on demand."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from semantic_text_splitter import MarkdownSplitter

from hybrid_retriever.models.embedders import Model
from hybrid_retriever.search.source import Documents
from hybrid_retriever.support.arrays import Array, unit
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.languages import detect_language
from hybrid_retriever.text.windows import LONG, Span, windows_of
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.legs import DENSE
from hybrid_retriever.types.results import Hit, Result

# The size of what a person is shown. It is filled to the lower size, then to the next break.
_EXCERPT = (300, 600)


class WindowScores(NamedTuple):
    """A document's stored windows, and how similar each is to the query."""

    windows: Array
    similarities: Array


@dataclass
class PassageFinder:
    """Scores a hit's windows by words and by meaning, in proportion to each leg's vote."""

    query: str
    scored: WindowScores | None = None

    def __call__(self, hit: Hit) -> Span:
        text, scored = hit.text, self.scored
        if scored and scored.windows.max() > len(text):  # The text has been edited since.
            scored = None
        windows = [(a, b) for a, b in scored.windows.tolist()] if scored else windows_of(text)
        if not windows:
            return 0, len(text)
        merit = _spread(self._by_words([text[start:end] for start, end in windows], text))
        if scored:
            dense = sum(v.share for leg, v in hit.votes.items() if DENSE in leg)
            share = min(dense, 0.1) if hit.exact else max(dense, 0.1)
            merit = (1 - share) * merit + share * _spread(scored.similarities)
        return windows[int(merit.argmax())]

    def _by_words(self, windows: list[str], text: str) -> Array:
        analyzer = Analyzer(detect_language(text) or "en")
        parsed = analyzer.parse(self.query, {})
        asked = parsed.forms | {form for key in parsed.keys for form in key.term}
        held = [asked.intersection(analyzer(window)) for window in windows]
        counts = Counter(term for terms in held for term in terms)
        idf = {term: math.log1p(len(windows) / count) for term, count in counts.items()}
        return np.array([sum(idf[term] for term in sorted(terms)) for terms in held])


def passage_finders(
    query: str, vector: Array | None, documents: Documents, found: Mapping[str, Document]
) -> dict[str, PassageFinder]:
    """A finder for each of the documents that is longer than one passage."""
    long = {id_: document for id_, document in found.items() if len(document.text) > LONG}
    scores = {}
    if long and vector is not None:
        stored = documents.windows(long).items()
        scores = {id_: WindowScores(spans, np.vecdot(own, vector)) for id_, (spans, own) in stored}
    return {id_: PassageFinder(query, scores.get(id_)) for id_ in long}


def excerpts(result: Result, model: Model | None) -> list[Span]:
    """For each hit, the best few lines of its passage. They start and end between words."""
    spans = [_cut(hit.text, *hit.passage) for hit in result]
    choices = [(hit, own) for hit, own in zip(result, spans, strict=True) if len(own) > 1]
    texts = [hit.text[start:end] for hit, own in choices for start, end in own]
    similarities = np.zeros(len(texts))
    if model and texts:
        similarities = unit(model.documents(texts)) @ model.queries([result.query])[0]
    best = {}
    for hit, own in choices:
        scored, similarities = np.split(similarities, [len(own)])
        best[hit.id] = PassageFinder(result.query, WindowScores(np.array(own), scored))(hit)
    return [best.get(hit.id, own[0]) for hit, own in zip(result, spans, strict=True)]


def _cut(text: str, start: int, end: int) -> list[Span]:
    if end - start <= _EXCERPT[1]:
        return [(start, end)]
    pieces = MarkdownSplitter(_EXCERPT).chunk_indices(text[start:end])
    return [(start + at, start + at + len(piece)) for at, piece in pieces] or [(start, end)]


def _spread(values: Array) -> Array:
    """Scale the values to lie between 0 for the lowest and 1 for the highest."""
    return np.asarray((values - values.min()) / (np.ptp(values) or 1.0))
