"""Turns a vector store's scores into cosines. Stores differ, and few say what they return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hybrid_retriever.support.arrays import Array

# Between unit vectors, the cosine is linear in one of these functions of the score. They suit, in
# order: a similarity or a squared distance, a distance, exp(-distance), and 1 / (1 + distance).
# Saved calibrations name a form by its position, so add new ones at the end.
_FORMS: tuple[Callable[[Array], Array], ...] = (np.positive, np.square, np.log, np.reciprocal)
_LARGEST_ERROR = 0.005


class Scale(NamedTuple):
    """cosine = slope * f(score) + offset, where `form` is the position of f in `_FORMS`."""

    form: int
    slope: float
    offset: float

    def __call__(self, scores: Array) -> Array:
        return np.asarray(self.slope * _FORMS[self.form](scores) + self.offset)


def scale_of(scores: Array, cosines: Array) -> Scale | None:
    """Fit a scale to scores whose cosines are known. Return None if no form fits them."""
    errors = {}
    for form, function in enumerate(_FORMS):
        with np.errstate(all="ignore"):
            shaped = function(scores)
        if np.isfinite(shaped).all() and not np.allclose(shaped, shaped[0]):
            scale = Scale(form, *np.polyfit(shaped, cosines, 1).tolist())
            errors[scale] = float(np.median(np.abs(scale(scores) - cosines)))
    best = min(errors, key=errors.__getitem__, default=None)
    return best if best and errors[best] <= _LARGEST_ERROR else None
