"""Quality against latency, on the same queries, with the same model in every system."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.common import Table, build_index, cached, ndcg
from benchmarks.quality import PEERS, peer_systems
from benchmarks.timing import in_turns
from hybrid_retriever import HybridIndex, Rerank
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue

OURS = {
    "ours, keywords only": {"mode": "lexical"},
    "ours": {},
    "ours with Rerank()": {"stages": [Rerank()]},
}


def measure(path, model, count):
    """Each system's nDCG@10 and median milliseconds, the query's embedding included."""
    documents, labels = read_beir_corpus(path), read_beir_labels(path).sample(count)
    theirs = peer_systems(documents, cached(catalogue.ENGLISH), model.embed_query)
    queries, found = list(labels.queries.values()), {}

    def remembered(name, search, query):
        found[name, query] = search(query)

    def ours(settings, query):
        return [hit.id for hit in index.search(query, 10, **settings)]

    with (
        build_index(documents, cached(catalogue.ENGLISH)) as built,
        HybridIndex(embedder=catalogue.ENGLISH) as index,
    ):
        built.copy_to(index)  # The documents' vectors are cached, and the queries' are not.
        systems = dict(zip(PEERS, theirs, strict=True))
        systems |= {name: partial(ours, settings) for name, settings in OURS.items()}
        times = in_turns({n: partial(remembered, n, s) for n, s in systems.items()}, queries)
    return [
        (ndcg(labels, [found[name, query] for query in queries]).mean(), np.median(times[name]))
        for name in systems
    ]


def plot(points, path):
    figure = Figure(figsize=(7, 3.8), layout="tight")
    axes = figure.subplots()
    for name, (quality, milliseconds) in points.items():
        colour = "tab:blue" if name in OURS else "tab:gray"
        axes.semilogx(milliseconds, quality, "o", color=colour)
        axes.annotate(
            name, (milliseconds, quality), (0, 7), textcoords="offset points", ha="center"
        )
    axes.margins(0.2, 0.14)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="milliseconds for a query (less is better)", ylabel="nDCG@10 (more is better)")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR", help="in English")
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    model = peers.stock_model()
    means = np.mean([measure(path, model, options.queries) for path in options.sets], axis=0)
    points = dict(zip([*PEERS, *OURS], means.tolist(), strict=True))
    table = Table("system", "nDCG@10", "median ms")
    for name, point in points.items():
        table.row(name, *point)
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
