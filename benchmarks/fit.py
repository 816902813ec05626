"""Fits the ranking model, writes its weights, and measures each set by a fit that left it out.

MESSAGES is a file of everyday chat, one message a line. A SET is a BEIR folder, or a folder with a
questions.json, written as SET=CORPUS unless its files are in SET/files.
"""

import argparse
import json
import math
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from benchmarks import held_out
from benchmarks.trials import PARAPHRASES, beir_trials, folder_trial, paraphrase_trials
from hybrid_retriever.fusion import abstention, constants, model
from hybrid_retriever.fusion.features import EXCLUDED, REFERENCE, VOTE
from hybrid_retriever.fusion.fuse import FusedVotes
from hybrid_retriever.search.scoring import SLOPE, Candidates
from hybrid_retriever.search.selection import Reader
from hybrid_retriever.types.legs import Variant

# Only one set could teach the first, and none the second. The vote's weight fixes the scale.
SET_BY_HAND = {REFERENCE: 4.5, EXCLUDED: -8.0}
VOTE_WEIGHT = 6.0
PENALTY = 5e-5
SMALL_SIZES = (4, 15, 60)
IMPORTANCE = {"": 0.3, "cut": 0.1, "weak": 0.3, PARAPHRASES: 1.5}
# Answers are easily lost with these, so each counts for more.
CARE = {"weak": 10, PARAPHRASES: 2}
LOST = 0.0025
"""The share of the whole sets' answerable queries that may be refused."""
# They tell how good an answer is, but a question is no less on the subject for them.
ONLY_FOR_THE_SCORE = ("missing subjects", "query length")
MODES = ("hybrid", "lexical", "dense")


class Row(NamedTuple):
    set: str
    features: dict
    label: object
    weight: float


def seen(trial, queries, mode, look):
    """What `look` makes of each query and its fused votes, while the index is held."""
    source, request = trial.index.source, trial.index.request(10, mode=mode, abstain=False)

    def work(variants, documents):
        results = source.retrieve(documents, variants, request)
        fused = FusedVotes(results.rankings, request.fusion, results.weights, False)
        found = partial(Candidates, variants[0].text, fused, Reader(request, documents))
        return look(fused, found) if fused.order and not results.subjectless else None

    asked = source.prepare([[Variant(query)] for query in queries], request)
    return [source.read(None, partial(work, variants)) for variants in asked]


def table(rows, without=()):
    names = [n for n in {n: None for row in rows for n in row.features} if n not in without]
    return names, np.array([[row.features.get(name, 0.0) for name in names] for row in rows])


def named(names, weights):
    return dict(zip(names, weights.round(2).tolist(), strict=True))


def importance(trial):
    """A set with its default model counts most."""
    parts = (share for word, share in IMPORTANCE.items() if word in trial.variant)
    return math.prod(parts) if trial.variant else 1.0


def sampled(trial, group, mode, weight):
    """The queries to ask, and the weight of each. Those that count for less are thinned out."""
    step = (1 if mode == "hybrid" else 5) * (3 if trial.variant and len(group) > 60 else 1)
    return group[::step], step * weight * importance(trial) / max(len(group), 100)


# The order of hits.


def order_rows(trial):
    """One for each relevant candidate, with every other candidate's features less its own."""
    looks = seen(trial, [query for query, _ in trial.own], "hybrid", lambda _, found: found())
    for (_, grades), found in zip(trial.own, looks, strict=True):
        ideal = sum(g / np.log2(r) for r, g in enumerate(sorted(grades.values())[:-11:-1], 2))
        for at, id_ in enumerate(found.ids if found else ()):
            if id_ in grades:
                gaps = {n: np.delete(own - own[at], at) for n, own in found.features.items()}
                weight = (
                    (0.3 if trial.variant else 1.0) * grades[id_] / ideal / max(len(trial.own), 80)
                )
                yield Row(trial.name, gaps, len(found.ids) - 1, weight)


def order_fitter(rows):
    """It maximises a smooth nDCG (Qin, Liu and Li 2010), in which a rank is a sum of sigmoids."""
    names = [n for n in {n: None for row in rows for n in row.features} if n not in SET_BY_HAND]
    gaps = np.zeros((len(rows), constants.CANDIDATES - 1, len(names)))
    for own, row in zip(gaps, rows, strict=True):
        for at, name in enumerate(names):
            own[: row.label, at] = row.features.get(name, 0.0)
    present = np.arange(constants.CANDIDATES - 1) < np.array([[row.label] for row in rows])
    spread = np.sqrt((gaps**2).sum(axis=(0, 1)) / (gaps != 0).sum(axis=(0, 1)))
    gaps = (gaps / spread).reshape(-1, len(names))

    def loss(weights, gains):
        ahead = (1 + np.tanh((gaps @ weights).reshape(present.shape) / 2)) / 2 * present
        rank = 2 + ahead.sum(axis=1)
        slope = gains / (np.log2(rank) ** 2 * rank * np.log(2))
        gradient = (slope[:, None] * ahead * (1 - ahead)).ravel() @ gaps + 2 * PENALTY * weights
        return PENALTY * weights @ weights - gains @ (1 / np.log2(rank)), gradient

    def fit(gains):
        start = 3.0 * (np.array(names) == VOTE)
        found = minimize(loss, start, (gains / gains.sum(),), "L-BFGS-B", True, tol=1e-9).x / spread
        return named(names, found * VOTE_WEIGHT / found[names.index(VOTE)]) | SET_BY_HAND

    return fit


# Whether a query has an answer.


def answer_rows(trial):
    """A query counts as answerable if a leg has a relevant document among its first ten."""

    def look(fused, _):
        leaders = {id_ for ranking in fused.legs for id_ in ranking.ids[:10]}
        return abstention.cases(fused.legs), fused.answerability.is_conclusive, leaders

    care = math.prod(factor for word, factor in CARE.items() if word in trial.variant)
    is_usual = not any(word in trial.variant for word in ("cut", "weak", PARAPHRASES))
    off_topic = ([(query, None) for query in group] for group in (trial.messages, trial.strangers))
    groups = zip((trial.own, trial.mentions(), *off_topic), (12, 0.5, 1, 1), strict=True)
    for group, weight in groups:
        for mode in MODES:
            asked, own = sampled(trial, group, mode, weight)
            looks = seen(trial, [query for query, _ in asked], mode, look)
            for (_, grades), found in zip(asked, looks, strict=True):
                cases, is_conclusive, leaders = found or ((), False, set())
                for judges, features in cases[:1] if not grades or leaders & grades.keys() else ():
                    label = bool(grades), is_conclusive, is_usual and group is trial.own
                    yield judges, Row(trial.name, features, label, own * (care if grades else 1))


def answer_fitter(rows):
    names, features = table(rows, ONLY_FOR_THE_SCORE)
    answerable, is_conclusive, counted = np.array([row.label for row in rows]).T

    def fit(weights):
        found = regression(features, answerable, weights * ~is_conclusive)
        odds = np.where(is_conclusive, 99, features @ found)
        found[names.index("bias")] -= np.quantile(odds[counted & (weights > 0)], LOST)
        return named(names, found)

    return fit


def regression(features, labels, weights):
    fitted = LogisticRegression(alpha=0.1, fit_intercept=False, solver="newton-cholesky", tol=1e-7)
    return fitted.fit(features, labels, weights * 3000 / weights.sum()).coef_[0]


# The chance that a hit is relevant.


def score_rows(trial):
    def look(fused, found):
        if fused.answerability.refuses:
            return None
        candidates = found()
        total, shared = candidates.log_total(), candidates.query_features(fused.answerability)
        hits = {id_: candidates.merits[id_] - total for id_ in candidates.ordered()[:10]}
        return fused.answerability.judges, shared, hits

    unanswered = (trial.near_misses, trial.messages, trial.strangers, trial.renamed())
    groups = [trial.own, *([(query, {}) for query in group] for group in unanswered)]
    for group in groups:
        for mode in MODES:
            # Every query counts alike, so that scores are right over all of them together.
            asked, own = sampled(trial, group, mode, max(len(group), 100))
            looks = seen(trial, [query for query, _ in asked], mode, look)
            for (_, grades), found in zip(asked, looks, strict=True):
                judges, shared, hits = found or (None, {}, {})
                for id_, share in hits.items():
                    yield judges, Row(trial.name, shared | {SLOPE: share}, id_ in grades, own)


def score_fitter(rows):
    (names, features), labels = table(rows), np.array([row.label for row in rows])
    return lambda weights: named(names, regression(features, labels, weights))


def by_judges(trials, rows_of):
    found = defaultdict(list)
    for trial in trials:
        for judges, row in rows_of(trial):
            found[judges].append(row)
    return dict(sorted(found.items()))


def fitted(trials):
    """The weights from all sets, under None, and those from all but each set, under its name."""
    left_out = [None, *dict.fromkeys(trial.name for trial in trials if not trial.variant)]

    def fits(fitter, rows):
        fit, sets = fitter(rows), np.array([row.set for row in rows])
        weights = np.array([row.weight for row in rows])
        return {name: fit(weights * (sets != name)) for name in left_out}

    def fits_by_judges(fitter, rows_of):
        each = {judges: fits(fitter, rows) for judges, rows in by_judges(trials, rows_of).items()}
        return {name: {judges: own[name] for judges, own in each.items()} for name in left_out}

    whole = [trial for trial in trials if not re.search(f"cut|{PARAPHRASES}", trial.variant)]
    order = fits(order_fitter, [row for trial in whole for row in order_rows(trial)])
    answer = fits_by_judges(answer_fitter, answer_rows)
    model.WEIGHTS.update(order=order[None], answer=answer[None])  # the score is fitted to these
    score = fits_by_judges(score_fitter, score_rows)
    return {n: {"order": order[n], "answer": answer[n], "score": score[n]} for n in left_out}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", type=Path, metavar="MESSAGES")
    parser.add_argument("sets", nargs="+", metavar="SET")
    parser.add_argument("--queries", type=int, default=300)
    options = parser.parse_args()
    messages = options.messages.read_text().splitlines()
    given = {Path(path): corpus for path, _, corpus in (s.partition("=") for s in options.sets)}
    beir = sorted(path for path in given if (path / "corpus.jsonl").exists())
    sets = list(beir_trials(beir, messages, options.queries))
    trials = sets + [other for trial in sets for other in trial.with_other_models()]
    trials += [trial.cut(size) for trial in trials for size in SMALL_SIZES]
    trials += [trial.as_rows() for trial in sets if len(trial.documents) < 250]
    folders = {p: Path(given[p] or p / "files") for p in sorted(given) if p not in beir}
    trials += [folder_trial(path, corpus, messages) for path, corpus in folders.items()]
    weights = fitted([*trials, *paraphrase_trials(messages)])
    path = Path(model.__file__).with_name("weights.json")
    path.write_text(json.dumps(weights[None], indent=1) + "\n")
    held_out.report(trials, weights, {path.name: path for path in folders})


if __name__ == "__main__":
    main()
