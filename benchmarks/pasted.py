"""nDCG@10 of questions that come with an unrelated paste, by how much of the query is embedded."""

import argparse
import random
from pathlib import Path

from benchmarks.common import Table, build_index, cached, ids_of, ndcg
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue, encoder

ORDERS = {"before the paste": "{question}\n{paste}", "after the paste": "{paste}\n{question}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("asked", type=Path, metavar="SET_DIR", help="the corpus and its questions")
    parser.add_argument("pasted", type=Path, metavar="OTHER_SET_DIR", help="the texts to paste")
    parser.add_argument("--queries", type=int, default=100)
    options = parser.parse_args()
    labels = read_beir_labels(options.asked).sample(options.queries)
    texts = [d.text for d in read_beir_corpus(options.pasted) if 1200 < len(d.text) < 2600]
    pastes = random.Random(0).choices(texts, k=len(labels.queries))
    model = encoder.load(catalogue.ENGLISH)
    table = Table("the question is", "the first 512 tokens", "the start and the end")
    with build_index(read_beir_corpus(options.asked), cached(catalogue.ENGLISH)) as index:
        for name, order in ORDERS.items():
            pairs = zip(labels.queries.values(), pastes, strict=True)
            queries = [order.format(question=question, paste=paste) for question, paste in pairs]
            runs = (
                index.search_many(queries, 10, vectors=embed(queries))
                for embed in (model.embed, model.embed_queries)
            )
            table.row(name, *(ndcg(labels, ids_of(run)).mean() for run in runs))


if __name__ == "__main__":
    main()
