"""Chooses weights and fusion from labelled queries, but only on evidence that holds up."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_retriever.evaluation.comparison import checked_labels
from hybrid_retriever.evaluation.metrics import p_value, per_query
from hybrid_retriever.filters import Where
from hybrid_retriever.fusion import RRF, EvidenceRRF
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.support import checks
from hybrid_retriever.types.errors import require

_LEAST_QUERIES, _FOLDS = 10, 5
_LEAST_GAIN, _SIGNIFICANCE = 0.01, 0.05
# The default is first, so that it wins every tie. No weight is zero: a leg that the labelled
# queries do not need still answers the ones they forgot.
_WEIGHTS = ((1.0, 1.0), (1.0, 0.5), (0.5, 1.0), (1.0, 0.2), (0.2, 1.0), (1.0, 0.05), (0.05, 1.0))
_FUSIONS: tuple[RRF | EvidenceRRF, ...] = (EvidenceRRF(), RRF())
_SETTINGS = [(weights, fusion) for fusion in _FUSIONS for weights in _WEIGHTS]


@dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` chose, and the evidence for it."""

    weights: tuple[float, float]
    """The weights of keyword search and of embedding search."""
    fusion: RRF | EvidenceRRF
    """The fusion that was chosen."""
    changed: bool
    """Whether the choice differs from the defaults."""
    default_ndcg: float
    """The mean nDCG of the defaults."""
    held_out_ndcg: float
    """The cross-validated nDCG: settings chosen on some queries, scored on the others."""
    p: float
    """The p-value of the difference between those two."""
    candidates: dict[str, float]
    """Each setting's nDCG on all the queries. The best of these is optimistic."""

    def __repr__(self) -> str:
        choice = (
            f"Chose {self.fusion}, weights {self.weights}" if self.changed else "Kept the defaults"
        )
        return (
            f"{choice}. Cross-validated nDCG {self.held_out_ndcg:.3f} against "
            f"{self.default_ndcg:.3f} for the defaults (p = {self.p:.3f})."
        )


def tune(
    index: HybridIndex,
    queries: Any,
    relevant: Any = None,
    *,
    k: int = 10,
    where: Where | None = None,
) -> Tuning:
    """Chooses weights and a fusion from labelled queries, and stores them with the index.

    The defaults stay unless cross-validation shows a significant gain of 0.01 nDCG or more. It
    needs the `eval` extra, and ten or more queries that have a relevant document.

    Args:
        index: The index to tune.
        queries: The queries or all the labels, as `evaluate` takes them.
        relevant: The judgements, as `evaluate` takes them.
        k: The cut-off of nDCG.
        where: A filter for every search.
    """
    require("ir_measures", "eval")
    labels = checked_labels(index, queries, relevant)
    texts = list(labels.queries.values())
    answerable = [
        any(grade > 0 for grade in labels.relevant[key].values()) for key in labels.queries
    ]
    if sum(answerable) < _LEAST_QUERIES:
        raise ValueError(f"tune needs {_LEAST_QUERIES} or more queries with a relevant document.")
    vectors, rows = index.model.queries(texts), []
    for weights, fusion in _SETTINGS:
        results = index.search_many(
            texts,
            checks.check_count(k),
            where,
            vectors=vectors,
            weights=weights,
            fusion=fusion,
            stages=(),
        )
        run = {key: [hit.id for hit in r] for key, r in zip(labels.queries, results, strict=True)}
        rows.append(per_query(labels, run, k)["nDCG"][answerable])
    scores = np.array(rows)
    folds = np.random.default_rng(0).permutation(scores.shape[1]) % _FOLDS
    held_out = np.empty(scores.shape[1])
    for fold in range(_FOLDS):
        chosen = scores[:, folds != fold].mean(axis=1).argmax()
        held_out[folds == fold] = scores[chosen, folds == fold]
    gain = held_out - scores[0]
    p = p_value(gain)
    changed = bool(gain.mean() >= _LEAST_GAIN and p < _SIGNIFICANCE)
    weights, fusion = _SETTINGS[int(scores.mean(axis=1).argmax()) if changed else 0]
    index.store_tuning(weights if changed else None, fusion if changed else None)
    names = (
        f"{type(fusion).__name__} {weights[0]:g}:{weights[1]:g}" for weights, fusion in _SETTINGS
    )
    candidates = dict(zip(names, scores.mean(axis=1).tolist(), strict=True))
    return Tuning(
        weights, fusion, changed, float(scores[0].mean()), float(held_out.mean()), p, candidates
    )
