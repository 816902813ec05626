"""Calibrates another library's vector store by the scores that it gives to our fixed questions.

What was measured is saved in the user's cache folder as numbers and hashes, never as text. A later
process uses it only after it has checked the model with one text, and the store with one search.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from hybrid_retriever.dense import calibration, probes
from hybrid_retriever.dense.calibration import Calibration, Levels
from hybrid_retriever.dense.probe_vectors import _SAME, ProbeVectors
from hybrid_retriever.dense.scales import Scale, scale_of
from hybrid_retriever.fusion import constants
from hybrid_retriever.models.catalogue import is_english
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.store.cache import Cache
from hybrid_retriever.store.chroma.requests import ChromaRequests
from hybrid_retriever.store.collection_cache import CACHE_VARIABLE, CollectionCache
from hybrid_retriever.support.arrays import Array, hash_text, unit
from hybrid_retriever.support.background import BackgroundTask, CallBudget
from hybrid_retriever.support.locks import Lock

type Sample = Sequence[tuple[str, float]]
"""A search's hits, best first: the text that was embedded for each, and its score."""
type Probe = Callable[[list[float], int], Sample]
"""Searches a store for a vector, to a depth."""

_QUESTIONS = (*probes.FIXED, *probes.TRANSLATED.values())
_PROBE_DEPTH = 8
# Writes to the store cannot be seen, so a calibration is measured again after this long.
_FRESH_SECONDS = 3600


class StoreCalibration(NamedTuple):
    """How a store's scores map to cosines, and what those cosines are worth."""

    scale: Scale
    calibration: Calibration


class QuestionVectors:
    """The fixed questions' vectors, which all the filters of a store share."""

    def __init__(self, model: Model) -> None:
        self.model, self._embedder, self._lock = model, ProbeVectors(model), Lock()
        usual = platformdirs.user_cache_path("hybrid-retriever") / "collections"
        self._folder = Path(os.environ.get(CACHE_VARIABLE) or usual) / "models"
        self._vectors: Array | None = None
        self._has_looked = False

    def get(self, budget: CallBudget) -> Array:
        """Return the vectors, from memory, the cache folder or the model."""
        with self._lock.held:
            if not self._has_looked:
                self._vectors, self._has_looked = self._load(budget), True
            if self._vectors is None:
                self._vectors = self._embedder.vectors(_QUESTIONS, budget)
                with suppress(OSError):
                    self._folder.mkdir(0o700, parents=True, exist_ok=True)
                Cache(self._folder).save(*_file(self.model.name), {"vectors": self._vectors})
            return self._vectors

    def _load(self, budget: CallBudget) -> Array | None:
        """Two models may have one name, so the saved vectors are compared with a new one."""
        saved = Cache(self._folder).load(*_file(self.model.name))
        if saved is None or len(saved["vectors"]) != len(_QUESTIONS):
            return None
        budget.spend()
        is_same = _are_alike(unit(self.model.queries(_QUESTIONS[:1]))[0], saved["vectors"][0])
        return saved["vectors"] if is_same else None


def _file(subject: str) -> tuple[str, str]:
    """Return the name and the stamp of a cache file."""
    return f"ensemble-{hash_text(subject):016x}", calibration.STAMP


def _are_alike(one: Array, other: Array) -> bool:
    return one.shape == other.shape and float(one @ other) > _SAME


class Calibrator:
    """Calibrates a store inside one filter. If a budget stops it, the next `run` goes on."""

    def __init__(self, questions: QuestionVectors, collection: Any, scope: str) -> None:
        self.task, self._questions = BackgroundTask(), questions
        self.result: StoreCalibration | None = None
        """None until the store is calibrated, or if its scores follow no cosine."""
        self._size, self._measured_at = 0, -np.inf
        self._samples: list[Sample] = []
        self._vector_of: dict[int, Array] = {}
        """The vectors of the sampled documents, by the hashes of their texts."""
        self._cache = CollectionCache(ChromaRequests(collection)) if collection else Cache(None)
        self._file, self._has_looked = _file(f"{questions.model.name}\0{scope}"), False

    def is_due(self, listed: int) -> bool:
        """Whether to run again. `listed` is a search's number of hits, which shows growth."""
        has_grown = 0 < 1.1 * self._size < min(listed, constants.DEPTH)
        return has_grown or not 0 <= time.time() - self._measured_at < _FRESH_SECONDS

    def run(self, probe: Probe, budget: CallBudget) -> None:
        """Restore the saved calibration if it still holds, and otherwise measure the store."""
        questions = self._questions.get(budget)
        if not self._has_looked:
            saved = self._cache.load(*self._file)
            is_restored = saved is not None and self._restore(saved, questions, probe, budget)
            self._has_looked = True
            if is_restored:
                return
        self._measure(questions, probe, budget)

    def _measure(self, questions: Array, probe: Probe, budget: CallBudget) -> None:
        for vector in questions[len(self._samples) : len(probes.OFF_TOPIC)]:
            budget.check_waiting()
            self._samples.append(probe(vector.tolist(), _PROBE_DEPTH))
        # An off-topic question's last hit is near enough to being a random document.
        texts = [hits[-1][0] for hits in self._samples if hits]
        neighbours: Sample = []
        if texts:
            documents = self._embedded(texts, budget)
            budget.check_waiting()
            neighbours = probe(documents[0].tolist(), constants.DEPTH)
        self.result = _fit(questions, self._samples, documents, neighbours) if neighbours else None
        self._samples, self._size, self._measured_at = [], len(neighbours), time.time()
        if self.result:
            self._cache.save(*self._file, self._to_arrays(self.result, documents[0], neighbours))

    def _embedded(self, texts: list[str], budget: CallBudget) -> Array:
        model, by_hash = self._questions.model, {hash_text(text): text for text in texts}
        known = self._vector_of = {key: v for key, v in self._vector_of.items() if key in by_hash}
        for batch in batched([key for key in by_hash if key not in known], model.batch_size):
            budget.spend()
            known.update(zip(batch, model.documents([by_hash[key] for key in batch]), strict=True))
        return np.array([known[hash_text(text)] for text in texts])

    def _to_arrays(
        self, result: StoreCalibration, vector: Array, neighbours: Sample
    ) -> dict[str, Array]:
        arrays = result.calibration.to_arrays()
        return arrays | {
            "probes": arrays["probes"][:1],  # The rest are saved once for each model.
            "scale": np.array(result.scale),
            "measured at": np.array([self._measured_at]),
            "text hashes": np.array(list(self._vector_of), np.uint64),
            "vectors": np.array(list(self._vector_of.values())),
            "check vector": vector,
            "check hashes": _text_hashes(neighbours),
            "check scores": np.array([score for _, score in neighbours]),
        }

    def _restore(
        self, saved: Mapping[str, Array], questions: Array, probe: Probe, budget: CallBudget
    ) -> bool:
        """Return whether the saved calibration holds. Its vectors are of use even if not."""
        if not _are_alike(questions[0], saved["probes"][0]):
            return False
        self._vector_of = dict(zip(saved["text hashes"].tolist(), saved["vectors"], strict=True))
        [measured_at] = saved["measured at"].tolist()
        if not 0 <= time.time() - measured_at < _FRESH_SECONDS:
            return False
        budget.check_waiting()
        neighbours = probe(saved["check vector"].tolist(), constants.DEPTH)
        if not np.array_equal(_text_hashes(neighbours), saved["check hashes"]):
            return False
        if not np.allclose([score for _, score in neighbours], saved["check scores"], atol=1e-4):
            return False
        form, slope, offset = saved["scale"].tolist()
        restored = replace(Calibration.from_arrays(saved), probes=questions[: len(probes.FIXED)])
        self.result = StoreCalibration(Scale(int(form), slope, offset), restored)
        self._size, self._measured_at = len(neighbours), measured_at
        return True


def _text_hashes(hits: Sample) -> Array:
    """The hashes are sorted, as hits with equal scores may come in any order."""
    return np.array(sorted(hash_text(text) for text, _ in hits), np.uint64)


def _fit(
    questions: Array, samples: Sequence[Sample], documents: Array, neighbours: Sample
) -> StoreCalibration | None:
    """Compare the store's scores with cosines that we work out ourselves.

    `documents` are the vectors of each sample's last hit. `neighbours` are the hits for the first
    of those vectors, so they start with a cosine of 1.
    """
    answered, documents = [at for at, hits in enumerate(samples) if hits], unit(documents)
    scores = np.array([*(samples[at][-1][1] for at in answered), neighbours[0][1]], float)
    cosines = np.array([*(questions[answered] * documents).sum(axis=1), 1.0], float)
    if (scale := scale_of(scores, cosines)) is None:
        return None
    fixed, translated = np.split(questions, [len(probes.FIXED)])
    best = scale(np.array([samples[at][0][1] for at in answered], float))
    reads = is_english([text for text, _ in neighbours]) or calibration.reads(fixed, translated)
    levels, trust = Levels.of(fixed, documents, best), constants.FULL_RECOGNITION
    return StoreCalibration(scale, Calibration(fixed, levels, trust, len(neighbours), 0, reads))
