"""nDCG@10 of the fused order, of the reranker as a vote, and of the reranker alone."""

import argparse
import json
from pathlib import Path

from benchmarks.common import CACHE, CachedEmbedder, Table, build_index, ids_of, ndcg
from hybrid_retriever import Hit, Rerank
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.support.arrays import hash_text


class CachedScores:
    """The default cross-encoder, which scores each pair once, ever."""

    def __init__(self):
        self._path, self._score = CACHE / "reranker.json", Rerank()._score
        self._known = json.loads(self._path.read_text()) if self._path.exists() else {}

    def __call__(self, query, texts):
        keys = [str(hash_text(f"{query}\0{text}")) for text in texts]
        if new := {
            key: text for key, text in zip(keys, texts, strict=True) if key not in self._known
        }:
            scores = self._score(query, [Hit("", text) for text in new.values()])
            self._known.update(zip(new, map(float, scores), strict=True))
        return [self._known[key] for key in keys]

    def save(self):
        CACHE.mkdir(parents=True, exist_ok=True)
        self._path.write_text(json.dumps(self._known))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    parser.add_argument("--queries", type=int, default=100)
    options = parser.parse_args()
    embedder, scores = CachedEmbedder(), CachedScores()
    table = Table("set", "fused", "`Rerank()`", "gain", "`overrule=True`")
    for path in options.sets:
        labels = read_beir_labels(path).sample(options.queries)
        with build_index(read_beir_corpus(path), embedder) as index:
            fused, voted, alone = (
                ndcg(
                    labels, ids_of(index.search_many(labels.queries.values(), 10, stages=stages))
                ).mean()
                for stages in ([], [Rerank(scores)], [Rerank(scores, overrule=True)])
            )
        scores.save()
        table.row(path.name, fused, voted, voted - fused, alone)
    table.mean()


if __name__ == "__main__":
    main()
