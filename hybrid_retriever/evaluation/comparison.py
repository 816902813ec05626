"""Runs each leg, plain RRF and the hybrid on labelled queries."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from hybrid_retriever.evaluation.metrics import per_query
from hybrid_retriever.evaluation.report import HYBRID, Evaluation, Outcome
from hybrid_retriever.evaluation.sets import Labels, labels_from
from hybrid_retriever.filters import Where
from hybrid_retriever.fusion import RRF, EvidenceRRF
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.support import checks
from hybrid_retriever.support.progress import progress
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.queries import parse_query
from hybrid_retriever.types.errors import require

# The baselines ignore the index's own weights, fusion and stages.
_BARE: dict[str, Any] = {"weights": [1, 1], "stages": ()}
SYSTEMS: dict[str, dict[str, Any]] = {
    "lexical": {**_BARE, "mode": "lexical", "fusion": EvidenceRRF()},
    "dense": {**_BARE, "mode": "dense", "fusion": RRF(abstain=False)},
    "plain RRF": {**_BARE, "fusion": RRF(abstain=False)},
    HYBRID: {},
}


def evaluate(
    index: HybridIndex,
    queries: Any,
    relevant: Any = None,
    *,
    k: int = 10,
    where: Where | None = None,
    systems: Mapping[str, Mapping[str, Any]] | None = None,
    types: Mapping[str, str] | None = None,
) -> Evaluation:
    """Compares keyword search, embedding search, plain RRF and the hybrid on labelled queries.

    It needs the `eval` extra.

    Args:
        index: The index to search.
        queries: A BEIR folder, a CSV file or workbook, or a dict from each query to its relevant
            ids. With `relevant`, it is only the queries, as a list or as a dict by key.
        relevant: The relevant ids or their grades, in the same order or under the same keys as
            `queries`, or a file of them.
        k: The cut-off of the metrics.
        where: A filter for every search.
        systems: More rows to compare. Maps each name to options of `search`.
        types: Each query's type, by its key, in place of the guessed one.

    Returns:
        The metrics, overall, by type of query and for each query.
    """
    require("ir_measures", "eval")
    labels = checked_labels(index, queries, relevant)
    checks.check_count(k)
    everything = {**SYSTEMS, **(systems or {})}
    # One search comes first, so that loading the model is not timed.
    index.search(next(iter(labels.queries.values())), where=where)
    outcomes = {}
    with progress(len(everything) * len(labels.queries), "Evaluating", "query") as bar:
        for name, options in everything.items():
            run, seconds = {}, []
            for key, query in labels.queries.items():
                start = time.perf_counter()
                run[key] = [hit.id for hit in index.search(query, k, where, **options)]
                seconds.append(time.perf_counter() - start)
                bar.update()
            outcomes[name] = Outcome(
                list(run.values()), per_query(labels, run, k), np.array(seconds)
            )
    kinds = [(types or {}).get(key) or query_type(text) for key, text in labels.queries.items()]
    return Evaluation(labels, kinds, outcomes, k)


def checked_labels(index: HybridIndex, queries: Any, relevant: Any) -> Labels:
    """Reads labels, and raises ValueError if the index holds none of their ids."""
    labels = labels_from(queries, relevant)
    named = list(dict.fromkeys(id_ for judged in labels.relevant.values() for id_ in judged))
    if named and not index.get(named):
        raise ValueError(
            f"The index holds none of the labelled ids, such as {named[0]!r}. "
            "Labels must use the ids that the documents were added with."
        )
    return labels


def query_type(query: str) -> str:
    """Guesses whether a query is an identifier, a question, keywords or a description."""
    if identifiers.asked(query):
        return "identifier"
    if query.rstrip().endswith(("?", "\uff1f")):
        return "question"
    return "keywords" if len(parse_query(query, {}).words) <= 4 else "description"
