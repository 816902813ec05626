"""Learns, without labels, what this model's similarities mean in this corpus."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple
from unicodedata import east_asian_width

import numpy as np
from cachetools import LRUCache

from hybrid_retriever.dense.probes import ABOUT_THE_CORPUS, OFF_TOPIC, TRANSLATED
from hybrid_retriever.dense.vectors import VectorIndex
from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import constants
from hybrid_retriever.models.catalogue import is_english
from hybrid_retriever.support.arrays import Array, hash_text, hash_texts, unit
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.documents import Document

SNIPPETS = 48
_SNIPPET_LETTERS = 60
_SNIPPET_DEPTH = 256
_SAMPLED_VECTORS = 512
_DRIFT = 0.1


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
    understands: bool
    """Whether the model is known to read the corpus's language."""
    scoped: LRUCache[Filter, tuple[int, Levels]] = field(
        default_factory=lambda: LRUCache(1024), compare=False
    )
    lock: Lock = field(default_factory=Lock, compare=False)

    @property
    def trust(self) -> float:
        return min(1.0, max(self.recognition, 0.01) / constants.FULL_RECOGNITION) ** 2

    @property
    def earned(self) -> float | None:
        """From 0 at full trust, to 1 when every snippet finds its source first.

        A model can do that by the letters alone, so in a language that it lacks it earns nothing.
        """
        full = constants.FULL_RECOGNITION
        return max(self.recognition - full, 0.0) / (1 - full) if self.understands else None

    def suits(self, size: int, age: int) -> bool:
        return max(abs(size - self.size), abs(age - self.age)) <= _DRIFT * self.size

    def asks_about_the_corpus(self, query: Array) -> bool:
        """Whether the query is much nearer to "summarize this" than to unrelated questions."""
        requests = self.vectors[len(OFF_TOPIC) : len(OFF_TOPIC) + len(ABOUT_THE_CORPUS)]
        return bool((requests @ query).max() > (1 + self.unrelated(query)) / 2)

    def unrelated(self, query: Array) -> float:
        """The query's similarity to a question on another subject."""
        return float((self.vectors[: len(OFF_TOPIC)] @ query).sum()) / len(OFF_TOPIC)

    def levels_in(self, index: VectorIndex) -> Levels:
        """Judged by the documents inside the filter alone."""
        if index.where is None:
            return self.levels
        with self.lock.held:
            size, levels = self.scoped.get(index.where, (0, self.levels))
        if abs(size - index.size) > _DRIFT * size:
            levels = _levels(self.vectors[: len(OFF_TOPIC)], index)
            with self.lock.held:
                self.scoped[index.where] = index.size, levels
        return levels

    def to_arrays(self) -> dict[str, Array]:
        figures = np.array([*self.levels, self.recognition, self.size, self.age])
        return {
            "keys": self.keys,
            "vectors": self.vectors,
            "figures": figures,
            "understands": np.array([self.understands]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Calibration:
        *levels, recognition, size, age = arrays["figures"].tolist()
        return cls(
            arrays["keys"],
            arrays["vectors"],
            Levels(*levels),
            recognition,
            int(size),
            int(age),
            bool(arrays.get("understands", [False])[0]),
        )


def measure(
    read: Callable[[Callable[[VectorIndex], Any]], Any],
    embed: Callable[[Sequence[str]], Array],
    age: int,
    earlier: Calibration | None,
) -> Calibration | None:
    """None for an empty index. `read` lends the whole index. No text is embedded twice."""
    sources = [source for source in read(partial(sample_of, size=SNIPPETS)) if source.text.strip()]
    snippets = [snippet(source.text) for source in sources]
    translated = {} if is_english([source.text for source in sources]) else TRANSLATED
    texts = [*OFF_TOPIC, *ABOUT_THE_CORPUS, *translated.values(), *snippets]
    known = dict(zip(earlier.keys.tolist(), earlier.vectors, strict=True)) if earlier else {}
    if new := list(dict.fromkeys(text for text in texts if hash_text(text) not in known)):
        known.update(zip(map(hash_text, new), unit(embed(new)), strict=True))
    vectors = np.array([known[hash_text(text)] for text in texts])
    probes = vectors[: len(OFF_TOPIC)]
    placed = [(probes @ known[hash_text(text)]).argmax() == at for at, text in translated.items()]
    understands = bool(sum(placed) >= 0.75 * len(placed))

    def judge(index: VectorIndex) -> Calibration | None:
        if not index.size:
            return None
        levels = _levels(probes, index)
        recognition = _recognition(index, sources, vectors[len(texts) - len(snippets) :])
        return Calibration(
            hash_texts(texts), vectors, levels, recognition, index.size, age, understands
        )

    made: Calibration | None = read(judge)
    return made


def sample_of(index: VectorIndex, size: int) -> list[Document]:
    found = index.fetch(ids := index.ids(size))
    return [found[id_] for id_ in ids if id_ in found]


def snippet(text: str) -> str:
    text = " ".join(text.split())
    start = hash_text(text) % max(1, len(text) - _SNIPPET_LETTERS)
    window = text[start : start + _SNIPPET_LETTERS]
    # A Chinese character says as much as three letters.
    widths = accumulate(3 if east_asian_width(character) == "W" else 1 for character in window)
    return window[: sum(width <= _SNIPPET_LETTERS for width in widths)]


def _levels(probes: Array, index: VectorIndex) -> Levels:
    sample = np.array(list(index.units(index.ids(_SAMPLED_VECTORS)).values()))
    if not len(sample):
        return Levels(0.0, 0.0)
    # Small products stay on one thread, and leave no BLAS workers spinning.
    similarities = np.concatenate([part @ probes.T for part in np.array_split(sample, 32)])
    best = similarities.max(axis=0)
    # A sample's best is too low for a larger corpus, and a whole text's for its windows.
    if (index.where is None and index.size > len(sample)) or (
        index.has_windows and index.size <= len(sample)
    ):
        best = np.concatenate([index.nearest(probe, 1)[1] for probe in probes])
    chance = max(float(np.sort(best)[len(best) // 4]), float(similarities.mean()))
    return Levels(float(similarities.std()), chance)


def _recognition(index: VectorIndex, sources: Sequence[Document], queries: Array) -> float:
    if index.size < 2 or not sources:
        return 1.0
    rankings = [index.nearest(query, _SNIPPET_DEPTH) for query in queries]
    winners = index.fetch([ids[0] for ids, _ in rankings if ids])
    marks = []
    for source, (ids, scores) in zip(sources, rankings, strict=True):
        if ids and ids[0] in winners and _says(winners[ids[0]].text, snippet(source.text)):
            ahead = 0.0  # copies and templated siblings of the source are right answers too
        elif source.id in ids:
            ahead = float(np.count_nonzero(scores > scores[ids.index(source.id)]))
        else:
            ahead = math.sqrt(len(ids) * index.size)
        marks.append(max(0.0, 1 - math.log1p(ahead) / math.log(index.size)))
    # Two imagined successes keep a corpus of three documents from condemning a model.
    return (sum(marks) + 2) / (len(marks) + 2)


def _says(text: str, fragment: str) -> bool:
    text = " ".join(text.split())
    pieces = [fragment[at : at + 6] for at in range(max(1, len(fragment) - 5))]
    return sum(piece in text for piece in pieces) >= 0.7 * len(pieces)
