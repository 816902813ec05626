"""Reads another library's vector store as a dense leg."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hybrid_retriever.dense import leg
from hybrid_retriever.fusion import constants
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.search.ensemble.results import ChildResult, ScoredHits, from_hits, read_deep
from hybrid_retriever.search.ensemble.store_calibration import (
    Calibrator,
    Probe,
    QuestionVectors,
    StoreCalibration,
)
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.arrays import unit
from hybrid_retriever.support.object_cache import cached_for
from hybrid_retriever.types.legs import Variant

_MAX_FILTERS = 256


@dataclass
class VectorChild:
    """A retriever over a store that is known to take a vector and any depth, and to give scores."""

    store: object
    """The framework's store. What is learnt about it is kept for as long as it lives."""
    scope: str
    """Describes the retriever's own filter. Each scope has a calibration of its own."""
    model_key: Hashable
    """Tells the model from others, as `embedder` may be a wrapper that is made anew each time."""
    embedder: object
    probe: Probe
    """Searches inside the retriever's own filter, for calibration."""
    collection: object = None
    """The store's Chroma collection, if it has one. Its calibration is then kept between runs."""

    def calibrate(self) -> None:
        """Do all of the calibration now, which searches would otherwise do bit by bit."""
        calibrator = self._calibrator()
        calibrator.task.finish(partial(calibrator.run, self.probe))

    def search(
        self,
        text: str,
        vector: Sequence[float],
        search: Callable[[int], ScoredHits],
        request: Request,
    ) -> ChildResult:
        """Rank the hits that `search` gives for a depth. `vector` is the query's."""
        calibrator, found = self._calibrator(), read_deep(search, request)
        may_abstain = request.abstain and bool(found.scores)
        if may_abstain and calibrator.is_due(len(found.scores)):
            calibrator.task.push(partial(calibrator.run, self.probe))
        if found.scores and (known := calibrator.result):
            return _calibrated(found, text, vector, known)
        result = from_hits(_as_similarities(found), is_deep=True)
        return replace(result, notes=(leg.UNCALIBRATED,) * may_abstain)

    def _calibrator(self) -> Calibrator:
        questions = self._cached(self.model_key, lambda: QuestionVectors(Model(self.embedder)))
        make = partial(Calibrator, questions, self.collection, self.scope)
        return self._cached((self.model_key, self.scope), make)

    def _cached[T](self, key: Hashable, make: Callable[[], T]) -> T:
        return cached_for(self.store, key, make, _MAX_FILTERS)


def _as_similarities(found: ScoredHits) -> ScoredHits:
    """The best hit is first, so scores that rise are distances. Equal ones could be either."""
    scores = [score or 0.0 for score in found.scores]
    if not scores or scores[0] > scores[-1]:
        return found
    rising = scores[0] < scores[-1]
    return found._replace(scores=[-score - 1e-9 if rising else None for score in scores])


def _calibrated(
    found: ScoredHits, text: str, vector: Sequence[float], known: StoreCalibration
) -> ChildResult:
    scale, calibration = known
    cosines = np.minimum.accumulate(scale(np.array(found.scores, float)))
    if not np.isfinite(cosines).all():
        return from_hits(found._replace(scores=cosines.tolist()), is_deep=True)
    refs, direction = list(found.hits.ids), unit(np.array([vector], np.float32))[0]
    # A full list says only that the store is large.
    size = len(refs) if len(refs) < constants.DEPTH else constants.LARGE_SIZE
    ranking = leg.calibrated(text, direction, refs, cosines, calibration, calibration.levels, size)
    subjectless = leg.names_no_subject(Variant(text, vector=direction), calibration)
    return ChildResult([ranking], found.hits, subjectless=subjectless)
