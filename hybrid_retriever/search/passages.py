"""Finds the best part of a long hit. That costs time, so it waits until someone asks."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_retriever.dense.leg import DenseLeg
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.languages import detect_language
from hybrid_retriever.text.windows import Span, windows_of
from hybrid_retriever.types.results import Hit


class Heard(NamedTuple):
    """A document's stored windows, and how similar each is to the query."""

    windows: Array
    similarities: Array


@dataclass
class PassageFinder:
    """Each leg chooses among the windows with its share of the hit's vote."""

    query: str
    heard: Heard | None = None

    def __call__(self, hit: Hit) -> Span:
        text, heard = hit.text, self.heard
        if heard and heard.windows.max() > len(text):  # the text has been edited since
            heard = None
        windows = [(a, b) for a, b in heard.windows.tolist()] if heard else windows_of(text)
        if not windows:
            return 0, len(text)
        merit = _spread(self._by_words([text[start:end] for start, end in windows], text))
        if heard:
            dense = sum(v.share for leg, v in hit.votes.items() if DenseLeg.NAME in leg)
            share = min(dense, 0.1) if hit.exact else max(dense, 0.1)
            merit = (1 - share) * merit + share * _spread(heard.similarities)
        return windows[int(merit.argmax())]

    def _by_words(self, windows: list[str], text: str) -> Array:
        analyzer = Analyzer(detect_language(text) or "en")
        parsed = analyzer.parse(self.query, {})
        asked = parsed.forms | {form for key in parsed.keys for form in key.term}
        held = [asked.intersection(analyzer(window)) for window in windows]
        counts = Counter(term for terms in held for term in terms)
        rarity = {term: math.log1p(len(windows) / count) for term, count in counts.items()}
        return np.array([sum(rarity[term] for term in sorted(terms)) for terms in held])


def _spread(values: Array) -> Array:
    """From 0 for the lowest to 1 for the highest."""
    return np.asarray((values - values.min()) / (np.ptp(values) or 1.0))
