"""Reads another library's vector store as a dense leg."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hybrid_retriever.dense import leg
from hybrid_retriever.filters.chroma import Clause, to_chroma
from hybrid_retriever.fusion import constants
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.search.ensemble.hits import Hits, kept_for
from hybrid_retriever.search.ensemble.results import ChildResult, from_hits, read_deep
from hybrid_retriever.search.ensemble.store_calibration import (
    Calibrator,
    QuestionVectors,
    Sample,
    StoreCalibration,
)
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.arrays import unit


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
    embed: Callable[[str], list[float]]
    """Returns a query's vector, as the retriever would make it."""
    nearest: Callable[[list[float], int, Clause | None, bool], Hits]
    """Searches inside the retriever's own filter. It takes a vector, a depth, and two more.

    One is the ensemble's filter as a Chroma `where`, to apply as much of as the store can. The
    other says that the search is for calibration, which no threshold on scores may cut short.
    """
    embedded_text: Callable[[Any], str]
    """Returns the text that was embedded for one of the framework's objects."""
    collection: object = None
    """The store's Chroma collection, if it has one. Its calibration is then kept between runs."""

    def calibrate(self) -> None:
        """Do all of the calibration now, which searches would otherwise do bit by bit."""
        calibrator = self._calibrator()
        calibrator.task.finish(partial(calibrator.run, self._probe))

    def search(self, query: str, request: Request) -> ChildResult:
        """Rank the nearest documents, and judge them if the store is calibrated."""
        calibrator, vector = self._calibrator(), self.embed(query)
        where = to_chroma(request.where, times=False)
        found = read_deep(lambda depth: self.nearest(vector, depth, where, False), request)
        may_abstain = request.abstain and bool(found.scores)
        if may_abstain and calibrator.is_due(len(found.scores)):
            calibrator.task.push(partial(calibrator.run, self._probe))
        if found.scores and (known := calibrator.result):
            return _calibrated(found, query, vector, known)
        found.scores = _as_similarities(found.scores)
        return replace(from_hits(found, is_deep=True), notes=(leg.UNCALIBRATED,) * may_abstain)

    def _probe(self, vector: list[float], depth: int) -> Sample:
        hits = self.nearest(vector, depth, None, True)
        found, scores = hits.documents(hits.ids), dict(zip(hits.ids, hits.scores, strict=True))
        return [(self.embedded_text(hits.originals[ref]), scores[ref] or 0.0) for ref in found]

    def _calibrator(self) -> Calibrator:
        questions = kept_for(
            self.store, self.model_key, lambda: QuestionVectors(Model(self.embedder))
        )
        make = partial(Calibrator, questions, self.collection, self.scope)
        return kept_for(self.store, (self.model_key, self.scope), make)


def _as_similarities(given: Sequence[float | None]) -> Sequence[float | None]:
    """The best hit is first, so scores that rise are distances. Equal ones could be either."""
    scores = [score or 0.0 for score in given]
    if not scores or scores[0] > scores[-1]:
        return given
    return [-score - 1e-9 if scores[0] < scores[-1] else None for score in scores]


def _calibrated(
    found: Hits, text: str, vector: Sequence[float], known: StoreCalibration
) -> ChildResult:
    scale, calibration = known
    cosines = np.minimum.accumulate(scale(np.array(found.scores, float)))
    if not np.isfinite(cosines).all():
        found.scores = cosines.tolist()
        return from_hits(found, is_deep=True)
    refs, direction = list(found.ids), unit(np.array([vector], np.float32))[0]
    # A full list says only that the store is large.
    size = len(refs) if len(refs) < constants.DEPTH else constants.LARGE_SIZE
    ranking = leg.calibrated(text, direction, refs, cosines, calibration, calibration.levels, size)
    subjectless = calibration.follow_ups.names_no_subject(text, direction)
    return ChildResult([ranking], found, subjectless=subjectless)
