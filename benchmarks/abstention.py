"""How often a search returns nothing, rightly and wrongly, and what a top hit's score is worth.

MESSAGES is a file of everyday chat, one message a line. Every set lends queries to those on other
subjects, as subjects.json groups them.
"""

import argparse
import json
import random
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.common import Table, build_index, embedder_for
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.fusion import answerable
from hybrid_retriever.models import catalogue
from hybrid_retriever.types.legs import Variant

SUBJECTS = json.loads(Path(__file__).with_name("subjects.json").read_text())
SUBJECT_OF = {name: subject for subject, names in SUBJECTS.items() for name in names}
SMALL_SIZES = (4, 15, 60)
FRAMES = ("what is {}", "tell me about {}", "anything on {}?", "where is {} mentioned")
GROUP_WEIGHTS = (12, 0.5, 0.5, 1.5)
"""In the fit: of a set's own queries, those in the frames, the messages, and other subjects'."""


@dataclass
class Trial:
    name: str
    documents: list
    own: list
    """Each query, with the ids that are relevant to it."""
    messages: list
    strangers: list

    def cut(self, size):
        """A few of the documents, with the queries that they answer."""
        held = {document.id for document in self.documents}
        wanted = sorted({id_ for _, ids in self.own for id_ in ids} & held)
        kept = set(random.Random(size).sample(wanted, min(size, len(wanted))))
        documents = [document for document in self.documents if document.id in kept]
        own = [(query, ids) for query, ids in self.own if ids & kept]
        return Trial(f"{self.name}@{size}", documents, own, self.messages, self.strangers)


def off_topic_queries(name, labels):
    """25 from each set on another subject. A general corpus takes queries and lends none."""
    if name not in SUBJECT_OF:
        return []
    lenders = [
        o for o in labels if SUBJECT_OF.get(o, "general") not in (SUBJECT_OF[name], "general")
    ]
    return [query for other in lenders for query in labels[other].sample(25).queries.values()]


def trials(paths, messages, queries):
    labels = {path.name: read_beir_labels(path).sample(queries) for path in paths}
    for path in paths:
        own = labels[path.name]
        judged = [
            (query, {id_ for id_, grade in own.relevant[key].items() if grade > 0})
            for key, query in own.queries.items()
        ]
        strangers = off_topic_queries(path.name, labels)
        yield Trial(path.name, read_beir_corpus(path), judged, messages, strangers)


def searchers(trial, options):
    """A function from a query and `abstain` to its hits' ids and scores."""
    embedder = embedder_for(trial.documents, options.model)
    if options.system in ("hybrid", "dense"):
        index = build_index(trial.documents, embedder)
        return lambda query, abstain: [
            (hit.id, hit.score)
            for hit in index.search(query, 10, abstain=abstain, mode=options.system)
        ]
    from benchmarks import peers

    ensemble = peers.our_ensemble(options.system, trial.documents, embedder)

    def search(query, abstain):
        ensemble.abstain = abstain
        return [(hit.id, hit.score) for hit in ensemble.search(query)]

    return search


def report(all_trials, options):
    table = Table("set", "answerable", "lost", "messages refused", "other subjects refused")
    tops, totals = [], []
    for trial in all_trials:
        if options.only and trial.name not in options.only:
            continue
        search, lost = searchers(trial, options), []
        for query, relevant in trial.own:
            tops += [(score, id_ in relevant, True) for id_, score in search(query, True)[:1]]
            if relevant & {id_ for id_, _ in search(query, False)}:
                lost.append(not search(query, True))
        found = [[search(q, True) for q in group] for group in (trial.messages, trial.strangers)]
        tops += [(hits[0][1], False, False) for hits in found[0] if hits]
        totals.append([lost, *([not hits for hits in group] for group in found)])
        table.row(trial.name, len(lost), *map(share, totals[-1]))
    pooled = [np.concatenate(column) for column in zip(*totals, strict=True)]
    table.row("**all**", len(pooled[0]), *map(share, pooled))

    scores, relevant, is_own = np.array(tops).T
    table = Table("top hit's score", "hits", "relevant", "from a message")
    for name, chosen in {
        "up to 0.5": scores <= 0.5,
        **{f"over {s}": scores > s for s in (0.5, 0.8)},
    }.items():
        table.row(name, chosen.sum(), share(relevant[chosen]), share(1 - is_own[chosen]))


def share(flags):
    return f"{np.mean(flags):.2%}" if len(flags) else ""


def cases(index, queries):
    """What the judgement sees of each query that it decides."""
    request, found = index.request(10), []
    for variants in index.source.embedded([[Variant(query)] for query in queries], request):
        words, model = index.source.read(
            None, lambda view, asked=variants: index.source.poll(view, asked, request).rankings
        )
        if model.nearness and not words.wording.settles:
            found.append(answerable.case_of(model, model.nearness, words))
    return found


def mentions(trial):
    """Short questions about one word of a document, of which the sets have few."""
    chance, asked = random.Random(0), []
    for document in chance.sample(trial.documents, min(40, len(trial.documents))):
        if words := re.findall(r"\b[a-z]{7,}\b", document.text):
            asked.append((chance.choice(FRAMES).format(chance.choice(words)), {document.id}))
    return asked if catalogue.is_english([document.text for document in trial.documents]) else []


def fit(all_trials, left_out):
    """With the default models and with MiniLM, on whole sets and on a few of their documents."""
    from sklearn.linear_model import LogisticRegression

    seen, answered, weights = [], [], []
    for whole in (trial for trial in all_trials if trial.name not in left_out):
        english = catalogue.is_english([document.text for document in whole.documents])
        cuts = (whole, *map(whole.cut, SMALL_SIZES))
        for trial, model in product(cuts, [None, catalogue.MINILM][: 1 + english]):
            with build_index(trial.documents, embedder_for(whole.documents, model)) as index:
                own, mentioned = (
                    [
                        q
                        for q, ids in pairs
                        if ids & {h.id for h in index.search(q, 10, abstain=False)}
                    ]
                    for pairs in (trial.own, mentions(trial))
                )
                groups = (own, mentioned, trial.messages, trial.strangers)
                for at, (queries, weight) in enumerate(zip(groups, GROUP_WEIGHTS, strict=True)):
                    queries = queries if trial is whole or at < 2 else queries[::3]
                    weight *= 100 / max(len(queries), 100) * (1 if trial is whole else 0.15)
                    seen += (found := cases(index, queries))
                    answered += [at < 2] * len(found)
                    weights += [weight] * len(found)
    regression = LogisticRegression(C=30, max_iter=2000).fit(
        np.array(seen)[:, :-1], answered, weights
    )
    print(dict(zip(answerable.Case._fields, regression.coef_[0].round(1).tolist(), strict=False)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", type=Path, metavar="MESSAGES")
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the others only lend queries")
    parser.add_argument("--model", help="by default, the one that an index would choose")
    parser.add_argument(
        "--system",
        choices=["hybrid", "dense", "langchain", "llamaindex"],
        default="hybrid",
        help="the last two are our ensemble over that framework's stock BM25 and Chroma",
    )
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--fit", nargs="*", metavar="LEFT_OUT", help="find the weights instead")
    options = parser.parse_args()
    all_trials = trials(options.sets, options.messages.read_text().splitlines(), options.queries)
    if options.fit is None:
        report(all_trials, options)
    else:
        fit(all_trials, options.fit)


if __name__ == "__main__":
    main()
