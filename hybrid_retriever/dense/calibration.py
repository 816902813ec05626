"""Learns, without labels, what this model's similarities mean in this corpus."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple
from unicodedata import east_asian_width

import numpy as np
from cachetools import LRUCache

from hybrid_retriever.dense.follow_ups import FollowUpDetector
from hybrid_retriever.dense.probes import FIXED, OFF_TOPIC, TRANSLATED, UNRELATED
from hybrid_retriever.dense.vectors import VectorIndex
from hybrid_retriever.filters import Filter
from hybrid_retriever.fusion import constants
from hybrid_retriever.models.catalogue import is_english
from hybrid_retriever.support.arrays import Array, hash_text
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.documents import Document

# Stored figures hold only for these probes and this way of measuring.
STAMP = f"{hash_text(repr((3, FIXED))):x}"
SNIPPETS = 48
_SNIPPET_LETTERS = 60
_SNIPPET_DEPTH = 256
_SAMPLED_VECTORS = 512
_DRIFT = 0.1
# When `_DRIFT` of a corpus has changed, this share of a sample is almost surely still the same.
_SAME_SOURCES = 0.7


class Levels(NamedTuple):
    """The similarities that unrelated queries get among some documents."""

    spread: float
    """The standard deviation of those similarities."""
    chance: float
    """An unrelated query's best similarity. It is a low quantile, as some probes may be related."""
    direction: Array
    """The vector from the unrelated queries' centroid to the documents' centroid."""
    usual_offset: float
    """How far along that vector an unrelated query lies."""
    focus: float
    """That vector's squared length, less what a small sample adds to that."""

    @classmethod
    def of(cls, probes: Array, sample: Array, best: Array | None = None) -> Levels:
        """From the vectors of the fixed probes and of some documents. `best` is each off-topic
        probe's best similarity, if that is known better than the sample can tell.
        """
        unrelated, asked = probes[: len(UNRELATED)], probes[: len(OFF_TOPIC)]
        # Small products stay on one thread, and leave no BLAS workers spinning.
        parts = (sample[at : at + 20] for at in range(0, len(sample), 20))
        similarities = np.concatenate([part @ asked.T for part in parts])
        best = similarities.max(axis=0) if best is None else best
        chance = max(float(np.sort(best)[len(best) // 4]), float(similarities.mean()))
        middle, count = unrelated.mean(axis=0), len(unrelated)
        centre = np.einsum("ij->j", sample) / len(sample)
        direction = centre - middle
        variance = np.einsum("ij,ij", sample, sample) / len(sample) - centre @ centre
        # A probe is part of the middle that it is measured from, and a new query is not.
        usual = float(middle @ direction) + (1 - float(middle @ middle)) / (count - 1)
        focus = float(direction @ direction - variance / len(sample))
        return cls(float(similarities.std()), chance, direction, usual, focus)


@dataclass(frozen=True)
class Calibration:
    """What one model's similarities mean in one corpus."""

    probes: Array
    """The vectors of `probes.FIXED`."""
    levels: Levels
    recognition: float
    """mean(1 - log(1 + documents ranked ahead of a snippet's source) / log N)"""
    size: int
    age: int
    understands: bool
    """Whether the model is known to read the corpus's language."""
    sampled: frozenset[int] = frozenset()
    """The digests of the documents that gave the snippets."""
    scoped: LRUCache[Filter, tuple[int, int, Levels]] = field(
        default_factory=lambda: LRUCache(1024), compare=False
    )
    lock: Lock = field(default_factory=Lock, compare=False)

    @property
    def trust(self) -> float:
        """From 0 to 1, how well the model tells this corpus's documents apart."""
        return min(1.0, max(self.recognition, 0.01) / constants.FULL_RECOGNITION) ** 2

    @property
    def earned(self) -> float | None:
        """From 0 at full trust, to 1 when every snippet finds its source first.

        A model can do that by the letters alone, so in a language that it lacks it earns nothing.
        """
        full = constants.FULL_RECOGNITION
        return max(self.recognition - full, 0.0) / (1 - full) if self.understands else None

    @property
    def is_measured(self) -> bool:
        """Whether its trust was found by searching for snippets, and not just assumed."""
        return bool(self.sampled)

    def suits(self, size: int, age: int) -> bool:
        return max(abs(size - self.size), abs(age - self.age)) <= _DRIFT * self.size

    def is_of(self, index: VectorIndex) -> bool:
        """Whether it was made from these documents, as a stored one need not have been."""
        now = {source.digest for source in _sources(index)}
        return len(now & self.sampled) >= _SAME_SOURCES * len(now)

    @cached_property
    def follow_ups(self) -> FollowUpDetector:
        return FollowUpDetector(self.probes)

    def unrelated(self, query: Array) -> float:
        """The query's similarity to a question on another subject."""
        return float((self.probes[: len(OFF_TOPIC)] @ query).sum()) / len(OFF_TOPIC)

    def levels_in(self, index: VectorIndex) -> Levels:
        """The levels among the documents inside the index's filter alone."""
        if index.where is None:
            return self.levels
        with self.lock.held:
            size, version, levels = self.scoped.get(index.where, (0, 0, self.levels))
        if version != index.version or abs(size - index.size) > _DRIFT * size:
            levels = _levels(self.probes, index)
            with self.lock.held:
                self.scoped[index.where] = index.size, index.version, levels
        return levels

    def to_arrays(self) -> dict[str, Array]:
        spread, chance, direction, usual, focus = self.levels
        own = [self.recognition, self.size, self.age, self.understands]
        figures = np.array([spread, chance, usual, focus, *own])
        sampled = np.array(sorted(self.sampled), np.uint64)
        return {"probes": self.probes, "pull": direction, "figures": figures, "sampled": sampled}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Calibration:
        spread, chance, usual, focus, recognition, size, age, reads = arrays["figures"].tolist()
        levels = Levels(spread, chance, arrays["pull"], usual, focus)
        sampled = frozenset(arrays["sampled"].tolist())
        return cls(arrays["probes"], levels, recognition, int(size), int(age), bool(reads), sampled)


def measure(
    read: Callable[[Callable[[VectorIndex], Any]], Any],
    embed: Callable[[Sequence[str]], Array],
    age: int,
) -> Calibration | None:
    """Calibrate a model on an index, or return None if that is empty.

    `read` passes the index to a function, and `embed` returns unit vectors.
    """
    sources = read(_sources)
    translated = [] if is_english([source.text for source in sources]) else TRANSLATED.values()
    vectors = embed([*FIXED, *translated, *(snippet(source.text) for source in sources)])
    probes, foreign, snippets = np.split(vectors, [len(FIXED), len(FIXED) + len(translated)])

    def judge(index: VectorIndex) -> Calibration | None:
        if not index.size:
            return None
        levels, recognition = _levels(probes, index), _recognition(index, sources, snippets)
        understands, sampled = reads(probes, foreign), frozenset(s.digest for s in sources)
        return Calibration(probes, levels, recognition, index.size, age, understands, sampled)

    made: Calibration | None = read(judge)
    return made


def reads(probes: Array, translations: Array) -> bool:
    """Whether the model puts most of the translated probes next to their originals."""
    nearest = (probes[: len(OFF_TOPIC)] @ translations.T).argmax(axis=0)
    placed = sum(at == original for at, original in zip(nearest, TRANSLATED, strict=False))
    return bool(placed >= 0.75 * len(translations))


def sample_of(index: VectorIndex, size: int) -> list[Document]:
    found = index.fetch(ids := index.ids(size))
    return [found[id_] for id_ in ids if id_ in found]


def _sources(index: VectorIndex) -> list[Document]:
    return [source for source in sample_of(index, SNIPPETS) if source.text.strip()]


def snippet(text: str) -> str:
    text = " ".join(text.split())
    start = hash_text(text) % max(1, len(text) - _SNIPPET_LETTERS)
    window = text[start : start + _SNIPPET_LETTERS]
    # A Chinese character says as much as three letters.
    widths = accumulate(3 if east_asian_width(character) == "W" else 1 for character in window)
    return window[: sum(width <= _SNIPPET_LETTERS for width in widths)]


def _levels(probes: Array, index: VectorIndex) -> Levels:
    sample = index.sample(_SAMPLED_VECTORS)
    if not len(sample):
        return Levels(0.0, 0.0, np.zeros_like(probes[0]), 0.0, 0.0)
    # A sample's best is too low for a larger corpus, and a whole text's for its windows.
    if (index.where is None and index.size > len(sample)) or (
        index.has_windows and index.size <= len(sample)
    ):
        best = [index.nearest(probe, 1)[1] for probe in probes[: len(OFF_TOPIC)]]
        return Levels.of(probes, sample, np.concatenate(best))
    return Levels.of(probes, sample)


def _recognition(index: VectorIndex, sources: Sequence[Document], queries: Array) -> float:
    if index.size < 2 or not sources:
        return 1.0
    rankings = [index.nearest(query, _SNIPPET_DEPTH) for query in queries]
    winners = index.fetch([ids[0] for ids, _ in rankings if ids])
    marks = []
    for source, (ids, scores) in zip(sources, rankings, strict=True):
        if ids and ids[0] in winners and _says(winners[ids[0]].text, snippet(source.text)):
            ahead = 0.0  # A copy of the source, or a text from its template, is right too.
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
