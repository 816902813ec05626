"""Reads another library's vector store as a dense leg, calibrated by what it says to the probes."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from hybrid_retriever.dense import calibration, leg, probes
from hybrid_retriever.dense.calibration import Calibration, Levels
from hybrid_retriever.dense.probe_vectors import ProbeVectors
from hybrid_retriever.dense.scales import Scale, scale_of
from hybrid_retriever.fusion import constants
from hybrid_retriever.models.catalogue import is_english
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.search.ensemble.answers import Answer, Listing, deepened, from_listing
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.arrays import Array, unit
from hybrid_retriever.support.background import BackgroundTask, CallBudget
from hybrid_retriever.support.object_cache import cached_for
from hybrid_retriever.types.legs import Variant

type Sample = Sequence[tuple[str, float]]
"""Hits, best first: the text that was embedded for each, and its score."""
type Probe = Callable[[list[float], int], Sample]
type Search = Callable[[list[float], int], Listing]

_PROBED_DEPTH = 8
# We cannot see writes to the store, so what was measured is good for only so long.
_FRESH_SECONDS = 3600
_MOST_PARTS = 256


class _Measured(NamedTuple):
    scale: Scale
    calibration: Calibration


@dataclass
class _Questions:
    """The fixed questions' vectors, which every filter of a store shares once one has them."""

    model: Model
    vectors: Array | None = None


class _Survey:
    """The calibration of a store inside one filter, and the progress towards the next."""

    def __init__(self, questions: _Questions) -> None:
        self._questions, self.model = questions, questions.model
        self.task, self._probe_vectors = BackgroundTask(), ProbeVectors(self.model)
        self.measured: _Measured | None = None
        self._size, self._expiry = 0, 0.0
        self._samples: list[Sample] = []
        self._documents: dict[str, Array] = {}

    def is_due(self, listed: int) -> bool:
        """`listed` is the length of a search's list, which shows when a small store has grown."""
        grown = 0 < 1.1 * self._size < min(listed, constants.DEPTH)
        return grown or time.monotonic() > self._expiry

    def measure(self, probe: Probe, budget: CallBudget) -> None:
        if (vectors := self._questions.vectors) is None:
            texts = [*probes.FIXED, *probes.TRANSLATED.values()]
            vectors = self._questions.vectors = self._probe_vectors.vectors(texts, budget)
        for vector in vectors[len(self._samples) : len(probes.OFF_TOPIC)]:
            budget.check_waiting()
            self._samples.append(probe(vector.tolist(), _PROBED_DEPTH))
        # A probe's last hit is near enough to being any document.
        drawn = {at: hits[-1] for at, hits in enumerate(self._samples) if hits}
        echo: Sample = []
        if drawn:
            documents = self._embedded([text for text, _ in drawn.values()], budget)
            budget.check_waiting()
            echo = probe(documents[0].tolist(), constants.DEPTH)
        self.measured = self._concluded(vectors, drawn, unit(documents), echo) if echo else None
        self._samples, self._size = [], len(echo)
        self._expiry = time.monotonic() + _FRESH_SECONDS

    def _concluded(
        self, vectors: Array, drawn: dict[int, tuple[str, float]], sample: Array, echo: Sample
    ) -> _Measured | None:
        """`echo` answers the first drawn document's own vector, so it begins with a cosine of 1."""
        scores = np.array([*(score for _, score in drawn.values()), echo[0][1]], float)
        cosines = np.array([*(vectors[list(drawn)] * sample).sum(axis=1), 1.0], float)
        if (scale := scale_of(scores, cosines)) is None:
            return None
        fixed, translated = np.split(vectors, [len(probes.FIXED)])
        best = scale(np.array([self._samples[at][0][1] for at in drawn], float))
        reads = is_english([text for text, _ in echo]) or calibration.reads(fixed, translated)
        levels, trusted = Levels.of(fixed, sample, best), constants.FULL_RECOGNITION
        return _Measured(scale, Calibration(fixed, levels, trusted, len(echo), 0, reads))

    def _embedded(self, texts: list[str], budget: CallBudget) -> Array:
        known = self._documents = {t: v for t, v in self._documents.items() if t in texts}
        lacking = [text for text in dict.fromkeys(texts) if text not in known]
        for batch in batched(lacking, self.model.batch_size):
            budget.spend()
            known.update(zip(batch, self.model.documents(batch), strict=True))
        return np.array([known[text] for text in texts])


@dataclass
class StoreChild:
    """A retriever over a store that is known to take a vector and any depth, and to give scores."""

    store: object
    part: Hashable
    """Which part of the store is searched, and through which filter."""
    model_key: Hashable
    """Tells the model from others, where `embedder` is only a wrapper that is made anew."""
    embedder: object
    probe: Probe
    """Its search, inside the retriever's own filter."""

    def _survey(self) -> _Survey:
        questions = self._kept(self.model_key, lambda: _Questions(Model(self.embedder)))
        return self._kept((self.model_key, self.part), lambda: _Survey(questions))

    def _kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        return cached_for(self.store, key, make, _MOST_PARTS)

    def calibrate(self) -> None:
        survey = self._survey()
        survey.task.finish(partial(survey.measure, self.probe))

    def answer(self, text: str, vector: list[float], search: Search, request: Request) -> Answer:
        survey, listing = self._survey(), deepened(partial(search, vector), request)
        if request.abstain and listing and survey.is_due(len(listing)):
            survey.task.push(partial(survey.measure, self.probe))
        if (measured := survey.measured) is None:
            answer = from_listing(_falling(listing), request.where, deep=True)
            return replace(answer, notes=(leg.UNCALIBRATED,) * bool(listing and request.abstain))
        direction = unit(np.array([vector], np.float32))[0]
        return _judged(listing, text, direction, request, *measured)


def _rescored(listing: Listing, scores: Sequence[float | None]) -> Listing:
    return [(ours, score, theirs) for (ours, _, theirs), score in zip(listing, scores, strict=True)]


def _falling(listing: Listing) -> Listing:
    """The best hit is first, so scores that rise are distances. Equal ones could be either."""
    scores = [score or 0.0 for _, score, _ in listing]
    if not scores or scores[0] > scores[-1]:
        return listing
    rising = scores[0] < scores[-1]
    return _rescored(listing, [-score - 1e-9 if rising else None for score in scores])


def _judged(
    listing: Listing, text: str, vector: Array, request: Request, scale: Scale, known: Calibration
) -> Answer:
    cosines = np.minimum.accumulate(scale(np.array([score for _, score, _ in listing], float)))
    answer = from_listing(_rescored(listing, cosines.tolist()), request.where, deep=True)
    [found] = answer.rankings
    if found.scores is None or not found.ids:
        return answer
    size = len(found) if len(found) < constants.DEPTH else constants.LARGE_SIZE
    ranking = leg.calibrated(
        text, vector, found.ids, np.array(found.scores), known, known.levels, size
    )
    subjectless = leg.names_no_subject(Variant(text, vector=vector), known)
    return replace(answer, rankings=[ranking], subjectless=subjectless)
