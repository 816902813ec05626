"""The ranking model's figures, each set measured with weights that were fitted without it."""

from collections import defaultdict

import numpy as np

from benchmarks import folders
from benchmarks.common import Table, ids_of, ndcg, share
from hybrid_retriever import RRF
from hybrid_retriever.evaluation.sets import Labels
from hybrid_retriever.fusion import model

SYSTEMS = {
    "lexical": {"mode": "lexical"},
    "dense": {"mode": "dense", "abstain": False},
    "plain RRF": {"fusion": RRF(abstain=False)},
    "not abstaining": {"abstain": False},
    "default": {},
}


def quality(trial, settings, questions):
    """nDCG@10, over files where the questions name lines."""
    if questions and any("lines" in question for question in questions):

        def search(query, k):
            return trial.index.search(query, k, **settings)

        return folders.score_issues(search, questions)
    queries, grades = ({str(at): own[n] for at, own in enumerate(trial.own)} for n in (0, 1))
    run = ids_of(trial.index.search_many(queries.values(), 10, **settings))
    complete = [own.keys() <= set(ids[:8]) for own, ids in zip(grades.values(), run, strict=True)]
    return ndcg(Labels(queries, grades), run).mean(), np.mean(complete)


def refusals(trial):
    """Which answerable queries are lost, and which off-topic ones refused; and each hit's score."""
    search, queries = trial.index.search_many, [query for query, _ in trial.own]
    own, lost, scores = search(queries, 10), [], []
    for (_, grades), hits, all_ in zip(
        trial.own, own, search(queries, 10, abstain=False), strict=True
    ):
        scores += [(hit.score, hit.id in grades) for hit in hits]
        lost += [not hits] * any(hit.id in grades for hit in all_)
    others = [search(group, 10) for group in (trial.messages, trial.strangers, trial.near_misses)]
    scores += [(hit.score, False) for hits in (*others[0], *others[2]) for hit in hits]
    return [lost, *([not hits for hits in group] for group in others[:2])], scores


def report(trials, weights, folder_sets):
    rows, counts, scores, others = {}, {}, [], defaultdict(list)
    for trial in (trial for trial in trials if "cut" not in trial.variant):
        trial.own = trial.own[: 100 if trial.variant else None]
        model.WEIGHTS.update(weights[trial.name])
        questions = trial.folder and folders.questions(folder_sets[trial.name])
        *rest, (own, found) = (quality(trial, s, questions) for s in SYSTEMS.values())
        row = [*(value for value, _ in rest), own, own - max(value for value, _ in rest[:3]), found]
        if trial.variant:
            others[trial.variant].append((row, trial.name))
        else:
            rows[trial.name], (counts[trial.name], hits) = row, refusals(trial)
            scores += hits
    model.WEIGHTS.update(weights[None])

    table = Table("set", *SYSTEMS, "default - best of the first three", "all found")
    for name, row in rows.items():
        table.row(name, *row)
    table = Table("variant", "sets", *SYSTEMS, "least default - best", "on")
    for variant, found in others.items():
        worst, name = min((row[-2], name) for row, name in found)
        means = np.mean([row[: len(SYSTEMS)] for row, _ in found], axis=0).tolist()
        table.row(variant, len(found), *means, worst, name)
    table = Table("set", "answerable", "lost", "messages refused", "other subjects refused")
    counts["**all**"] = [np.concatenate(column) for column in zip(*counts.values(), strict=True)]
    for name, flags in counts.items():
        table.row(name, len(flags[0]), *map(share, flags))
    table, (score, relevant) = Table("score", "hits", "mean score", "relevant"), np.array(scores).T
    for fifth in range(5):
        chosen = np.minimum(score * 5, 4).astype(int) == fifth
        name = f"{fifth / 5:g} to {(fifth + 1) / 5:g}"
        table.row(name, chosen.sum(), score[chosen].mean(), relevant[chosen].mean(), digits=2)
