"""How often a search returns nothing, rightly and wrongly, with the weights that ship.

MESSAGES is a file of everyday chat, one message a line. Every set lends queries to those on other
subjects, as subjects.json groups them.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import Table, share
from benchmarks.trials import beir_trials


def searcher(trial, system):
    """A function from a query and `abstain` to its result."""
    if system in ("hybrid", "dense"):
        return lambda query, abstain: trial.index.search(query, 10, abstain=abstain, mode=system)
    from benchmarks import peers

    ensemble = peers.our_ensemble(system, trial.documents, trial.embedder)

    def search(query, abstain):
        ensemble.abstain = abstain
        return ensemble.search(query)

    return search


def report(trials, system):
    table = Table("set", "answerable", "lost", "messages refused", "other subjects refused")
    totals = []
    for trial in trials:
        search = searcher(trial, system)
        answerable = [q for q, ids in trial.own if any(hit.id in ids for hit in search(q, False))]
        groups = (answerable, trial.messages, trial.strangers)
        totals.append([[not search(query, True) for query in group] for group in groups])
        table.row(trial.name, len(answerable), *map(share, totals[-1]))
    pooled = [np.concatenate(column) for column in zip(*totals, strict=True)]
    table.row("**all**", len(pooled[0]), *map(share, pooled))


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
    options = parser.parse_args()
    messages = options.messages.read_text().splitlines()
    trials = beir_trials(options.sets, messages, options.queries, options.model)
    report((t for t in trials if not options.only or t.name in options.only), options.system)


if __name__ == "__main__":
    main()
