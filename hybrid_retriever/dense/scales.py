"""Turns a vector store's scores into cosines. Stores differ, and few say what they return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hybrid_retriever.support.arrays import Array

# Between unit vectors the cosine is linear in one of these: of a similarity or a squared distance,
# of a distance, of exp(-distance), and of 1 / (1 + distance).
_SHAPES: tuple[Callable[[Array], Array], ...] = (np.positive, np.square, np.log, np.reciprocal)
_LARGEST_ERROR = 0.005


class Scale(NamedTuple):
    shape: Callable[[Array], Array]
    slope: float
    offset: float

    def __call__(self, scores: Array) -> Array:
        return np.asarray(self.slope * self.shape(scores) + self.offset)


def scale_of(scores: Array, cosines: Array) -> Scale | None:
    """From pairs for which both are known. None if the scores follow something else."""
    errors = {}
    for shape in _SHAPES:
        with np.errstate(all="ignore"):
            shaped = shape(scores)
        if np.isfinite(shaped).all() and not np.allclose(shaped, shaped[0]):
            scale = Scale(shape, *np.polyfit(shaped, cosines, 1).tolist())
            errors[scale] = float(np.median(np.abs(scale(scores) - cosines)))
    best = min(errors, key=errors.__getitem__, default=None)
    return best if best and errors[best] <= _LARGEST_ERROR else None
