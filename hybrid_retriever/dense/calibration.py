"""Learns, without labels, what this model's similarities mean in this corpus."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import east_asian_width

import numpy as np

from hybrid_retriever.dense.probes import ABOUT_THE_CORPUS, OFF_TOPIC
from hybrid_retriever.dense.vectors import unit
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.support.arrays import Array, hash_text, hash_texts
from hybrid_retriever.types.documents import Document

if TYPE_CHECKING:
    from hybrid_retriever.store.base import Scope, Store

SNIPPETS = 48
_SNIPPET_LETTERS = 60
_SNIPPET_DEPTH = 256
# Models that suit a corpus find their snippets' sources at least this well.
_FULL_RECOGNITION = 0.85
_SAMPLED_VECTORS = 512
_DRIFT = 0.1
_CACHED_SCOPES = 1024


class Levels(NamedTuple):
    """The similarities that unrelated queries get among some documents."""

    spread: float
    """Their standard deviation."""
    chance: float
    """With their best document. A low quantile, as the corpus may be about some of the probes."""


@dataclass(frozen=True)
class Calibration:
    keys: Array
    """The hash of each text in `vectors`: the probes, then the snippets."""
    vectors: Array
    levels: Levels
    recognition: float
    """mean(1 - log(1 + documents ranked ahead of a snippet's source) / log N)"""
    size: int
    age: int
    scoped: dict[str, tuple[int, Levels]] = field(default_factory=dict, compare=False)

    @property
    def trust(self) -> float:
        return min(1.0, max(self.recognition, 0.01) / _FULL_RECOGNITION) ** 2

    def suits(self, size: int, age: int) -> bool:
        return max(abs(size - self.size), abs(age - self.age)) <= _DRIFT * self.size

    def asks_about_the_corpus(self, query: Array) -> bool:
        """Whether the query is much nearer to "summarize this" than to unrelated questions."""
        requests = self.vectors[len(OFF_TOPIC) : len(OFF_TOPIC) + len(ABOUT_THE_CORPUS)]
        return bool((requests @ query).max() > (1 + self.unrelated(query)) / 2)

    def unrelated(self, query: Array) -> float:
        """The query's similarity to a question on another subject."""
        return float((self.vectors[: len(OFF_TOPIC)] @ query).sum()) / len(OFF_TOPIC)

    def levels_in(self, store: Store, scope: Scope) -> Levels:
        """Judged by the documents inside the filter alone."""
        if scope.where is None:
            return self.levels
        size, levels = self.scoped.get(scope.key, (0, self.levels))
        if abs(size - scope.size) > _DRIFT * size:
            levels = _levels(self.vectors[: len(OFF_TOPIC)], store, scope)
            if len(self.scoped) >= _CACHED_SCOPES:
                self.scoped.clear()
            self.scoped[scope.key] = scope.size, levels
        return levels

    def to_arrays(self) -> dict[str, Array]:
        figures = np.array([*self.levels, self.recognition, self.size, self.age])
        return {"keys": self.keys, "vectors": self.vectors, "figures": figures}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Calibration:
        *levels, recognition, size, age = arrays["figures"].tolist()
        return cls(
            arrays["keys"], arrays["vectors"], Levels(*levels), recognition, int(size), int(age)
        )


class Calibrator:
    """Keeps a store's calibration current. No text is embedded twice."""

    def __init__(self, store: Store, model: Model) -> None:
        self._store, self._model = store, model
        self._lock = threading.Lock()
        stored = store.load_calibration()
        self._current = Calibration.from_arrays(stored) if stored else None

    def current(self) -> Calibration | None:
        """None for an empty index."""
        with self._lock:
            size, age = self._store.extent()
            if size and not (self._current and self._current.suits(size, age)):
                self._measure(age)
            return self._current

    def _measure(self, age: int) -> None:
        store = self._store
        with store.reading():
            sources = [source for source in store.sample(SNIPPETS) if source.text.strip()]
        snippets = [snippet(source.text) for source in sources]
        texts = [*OFF_TOPIC, *ABOUT_THE_CORPUS, *snippets]
        keys, vectors = hash_texts(texts), self._embed(texts)
        with store.reading():
            scope = store.scope(None)
            if not scope.size:
                return
            probes, queries = vectors[: len(OFF_TOPIC)], vectors[len(texts) - len(snippets) :]
            levels = _levels(probes, store, scope)
            recognition = _recognition(store, scope, sources, queries)
        self._current = Calibration(keys, vectors, levels, recognition, scope.size, age)
        store.save_calibration(self._current.to_arrays())

    def _embed(self, texts: list[str]) -> Array:
        known: dict[Any, Array] = {}
        if self._current:
            known = dict(zip(self._current.keys.tolist(), self._current.vectors, strict=True))
        if new := list(dict.fromkeys(text for text in texts if hash_text(text) not in known)):
            known.update(zip(map(hash_text, new), unit(self._model.queries(new)), strict=True))
        return np.array([known[hash_text(text)] for text in texts])


def snippet(text: str) -> str:
    text = " ".join(text.split())
    start = hash_text(text) % max(1, len(text) - _SNIPPET_LETTERS)
    window = text[start : start + _SNIPPET_LETTERS]
    # A Chinese character says as much as three letters.
    widths = accumulate(3 if east_asian_width(character) == "W" else 1 for character in window)
    return window[: sum(width <= _SNIPPET_LETTERS for width in widths)]


def _levels(probes: Array, store: Store, scope: Scope) -> Levels:
    sample = store.sample_vectors(scope, _SAMPLED_VECTORS)
    if not len(sample):
        return Levels(0.0, 0.0)
    # Small products stay on one thread, and leave no BLAS workers spinning.
    similarities = np.concatenate([part @ probes.T for part in np.array_split(sample, 32)])
    best = similarities.max(axis=0)
    if scope.where is None and scope.size > len(sample):
        best = np.array([scores[0] for _, scores in store.nearest(probes, scope, 1) if len(scores)])
    chance = max(float(np.sort(best)[len(best) // 4]), float(similarities.mean()))
    return Levels(float(similarities.std()), chance)


def _recognition(store: Store, scope: Scope, sources: Sequence[Document], queries: Array) -> float:
    if scope.size < 2 or not sources:
        return 1.0
    rankings = store.nearest(queries, scope, _SNIPPET_DEPTH)
    winners = store.fetch([ids[0] for ids, _ in rankings if ids])
    marks = []
    for source, (ids, scores) in zip(sources, rankings, strict=True):
        if ids and ids[0] in winners and _says(winners[ids[0]].text, snippet(source.text)):
            ahead = 0.0  # copies and templated siblings of the source are right answers too
        elif source.id in ids:
            ahead = float(np.count_nonzero(scores > scores[ids.index(source.id)]))
        else:
            ahead = math.sqrt(len(ids) * scope.size)
        marks.append(max(0.0, 1 - math.log1p(ahead) / math.log(scope.size)))
    # Two imagined successes keep a corpus of three documents from condemning a model.
    return (sum(marks) + 2) / (len(marks) + 2)


def _says(text: str, fragment: str) -> bool:
    text = " ".join(text.split())
    pieces = [fragment[at : at + 6] for at in range(max(1, len(fragment) - 5))]
    return sum(piece in text for piece in pieces) >= 0.7 * len(pieces)
