"""Recognises follow-ups such as "tell me more", which name no subject and so are never off-topic.

It is kernel ridge regression over the probes' vectors, so it works in whatever the model reads.
"""

from functools import cache

import numpy as np

from hybrid_retriever.dense import probes
from hybrid_retriever.fusion import constants
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.languages import is_foreign

_RIDGE = 0.05
_MOST_CHARACTERS = 100


class FollowUpDetector:
    """Scores how like the example follow-ups a query is. `vectors` are those of `probes.FIXED`."""

    def __init__(self, vectors: Array) -> None:
        self._vectors = vectors
        # Models differ in how far apart they put texts, so distances are measured against this.
        self._spread = max(float(vectors.var(axis=0).sum()), 1e-6)
        wanted = np.array([text in probes.SUBJECTLESS for text in probes.FIXED], float)
        kernel = np.array([self._closeness(vector) for vector in vectors])
        self._weights = np.linalg.solve(kernel + _RIDGE * np.eye(len(kernel)), wanted)

    def _closeness(self, vector: Array) -> Array:
        similarities = np.vecdot(self._vectors, vector)
        return np.asarray(np.exp(constants.FOLLOW_UP_SHARPNESS / self._spread * (similarities - 1)))

    def names_no_subject(self, text: str, vector: Array) -> bool:
        if len(text) > _MOST_CHARACTERS:
            return False
        lead = float(self._closeness(vector) @ self._weights) - constants.FOLLOW_UP_THRESHOLD
        if lead <= 0 or identifiers.asked(text):
            return False
        return lead > constants.FOLLOW_UP_WORD_PENALTY * _possible_subjects(text)


def _possible_subjects(text: str) -> int:
    """How many of the words may be a subject: those that no example follow-up has.

    A lone word mostly is one, and another language's words cannot be checked, so both count as two.
    """
    if len(text.split()) == 1 or not text.isascii() or is_foreign(text, "en"):
        return 2
    words = Analyzer().parse(text, {}).words
    return sum(word.role == "word" and word.terms[0][0] not in _familiar() for word in words)


@cache
def _familiar() -> frozenset[str]:
    return frozenset(Analyzer()(" ".join(probes.SUBJECTLESS)))
