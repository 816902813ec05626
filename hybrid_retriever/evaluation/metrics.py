"""Metrics from ir-measures, which wraps trec_eval, and a paired test from SciPy."""

from collections.abc import Mapping, Sequence

import numpy as np

from hybrid_retriever.evaluation.sets import Labels
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.errors import require

type Run = Mapping[str, Sequence[str]]
"""Maps each query's key to document ids, best first."""


def per_query(labels: Labels, run: Run, k: int = 10) -> dict[str, Array]:
    """Returns each query's nDCG, recall and MRR at k. They are NaN if nothing is relevant."""
    library = require("ir_measures", "eval")
    measures = {library.nDCG @ k: "nDCG", library.R @ k: "recall", library.RR: "MRR"}
    judged = {key: ids for key, ids in labels.relevant.items() if any(g > 0 for g in ids.values())}
    # trec_eval sorts by score and breaks ties its own way, so it is given ranks.
    scored = {key: {id_: -float(at) for at, id_ in enumerate(run[key][:k])} for key in judged}
    place = {key: at for at, key in enumerate(labels.queries)}
    blank = [0.0 if key in judged else np.nan for key in labels.queries]
    values = {name: np.array(blank) for name in measures.values()}
    if answered := {key: ids for key, ids in scored.items() if ids}:
        for metric in library.pytrec_eval.iter_calc(list(measures), judged, answered):
            values[measures[metric.measure]][place[metric.query_id]] = metric.value
    return values


def p_value(differences: Array) -> float:
    """Returns the two-sided p-value of a paired t-test that the mean difference is zero."""
    differences = differences[~np.isnan(differences)]
    if len(differences) < 2 or not differences.any():
        return 1.0
    # Without variance the t-test is undefined, so the sign test is used.
    if np.ptp(differences) < 1e-12:
        return float(0.5 ** (len(differences) - 1))
    return float(require("scipy.stats", "eval").ttest_1samp(differences, 0.0).pvalue)
