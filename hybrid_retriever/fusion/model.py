"""The fitted weights. `python -m benchmarks.fit` writes them, and docs/ranking.md explains them."""

import json
import math
from collections.abc import Mapping
from importlib.resources import files
from itertools import repeat
from typing import Literal, TypedDict

type Linear = Mapping[str, float]
"""A weight for each feature, by name."""
type Judges = Literal["both", "words", "meaning", "words and a weak model"]
"""Which legs can judge a query. Each case has weights of its own, as it has other features."""


class Weights(TypedDict):
    """The contents of weights.json."""

    order: Linear
    """From a hit's features to its merit, by which hits are sorted."""
    answer: dict[Judges, Linear]
    """From the query's features to the log odds that it has an answer. Under zero it is refused."""
    score: dict[Judges, Linear]
    """From a hit's merit and the query's features to the log odds that the hit is relevant."""


WEIGHTS: Weights = json.loads(files(__package__).joinpath("weights.json").read_text("utf-8"))


def weighted_sum(weights: Linear, features: Mapping[str, float]) -> float:
    """A feature that is missing counts as zero."""
    return math.sumprod(weights.values(), map(features.get, weights, repeat(0.0)))


def sigmoid(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
