"""nDCG@10 of the fused order, of the reranker as a vote, and of the reranker alone."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import Table, build_index, embedder_for, ids_of, ndcg
from benchmarks.timing import seconds
from hybrid_retriever import Rerank
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels


class Remembering(Rerank):
    """Runs the model once for a query, whatever is then done with its scores."""

    def __init__(self):
        super().__init__()
        self.times, known, score = [], {}, self._score

        def remembered(query, hits):
            if query not in known:
                self.times.append(seconds(lambda: known.update({query: score(query, hits)})))
            return known[query]

        self._score = remembered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    parser.add_argument("--queries", type=int, default=100)
    options = parser.parse_args()
    table = Table("set", "fused", "`Rerank()`", "gain", "`overrule=True`", "median ms")
    for path in options.sets:
        labels, documents = read_beir_labels(path).sample(options.queries), read_beir_corpus(path)
        rerank, scores = Remembering(), []
        with build_index(documents, embedder_for(documents)) as index:
            for staged, overrule in ((False, False), (True, False), (True, True)):
                stages, rerank.overrule = [rerank] * staged, overrule
                results = index.search_many(labels.queries.values(), 10, stages=stages)
                scores.append(ndcg(labels, ids_of(results)).mean())
        fused, voted, alone = scores
        table.row(
            path.name,
            fused,
            voted,
            voted - fused,
            alone,
            round(np.median(rerank.times or 0) * 1000),
        )
    table.mean()


if __name__ == "__main__":
    main()
