"""Our ensemble against each framework's own, over the same stock BM25 and Chroma retrievers.

speed SET_DIR...     milliseconds for a query whose vector is given
quality SET_DIR...   nDCG@10. A set that asks about a folder of code needs --corpus.
"""

import argparse
import random
from pathlib import Path

import numpy as np

import langchain_hybrid_retriever as for_langchain
from benchmarks import corpora, folders, peers
from benchmarks.common import CachedEmbedder, Table, cached, embedder_for, ndcg
from benchmarks.stores import Stores
from benchmarks.timing import in_turns
from hybrid_retriever import Document
from hybrid_retriever.evaluation.sets import Labels, read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue
from llama_index.retrievers import hybrid_retriever as for_llamaindex

FRAMEWORKS = ["LangChain", "LlamaIndex"]


def stock_and_ours(framework, children):
    """Two functions from a query to the ids of its hits."""
    if framework == "LangChain":
        ours = for_langchain.AbstainingEnsembleRetriever(retrievers=children, k=peers.K)
        systems = peers.langchain(children), peers.from_langchain(ours)
    else:
        ours = for_llamaindex.AbstainingEnsembleRetriever(children, peers.K)
        systems = peers.llamaindex(children), peers.from_llamaindex(ours)
    ours.calibrate()
    return [system.search for system in systems]


def speed(options):
    (texts, pool), embedder = corpora.real(options.sets), CachedEmbedder()
    embedder.embed_queries(queries := random.Random(1).sample(pool, options.queries))
    table = Table("median (p99) ms", "stock", "ours", "ours / stock")
    for size in options.sizes:
        stores = Stores(texts, size, embedder, None)
        for framework in FRAMEWORKS:
            systems = stock_and_ours(framework, stores.children[framework])
            times = in_turns(dict(enumerate(systems)), queries).values()
            stock, ours = (np.percentile(own, [50, 99]) for own in times)
            cells = ("{:.1f} ({:.0f})".format(*own) for own in (stock, ours))
            table.row(f"{framework}, {size:,} chunks", *cells, float(ours[0] / stock[0]), digits=2)
        stores.close()


def stock_children(framework, documents, embedder):
    embeddings = peers.LangChainEmbeddings(embedder)
    if framework == "LangChain":
        chroma = peers.chroma_collection(documents, embedder)
        return peers.langchain_children(documents, embeddings, chroma)
    chroma = peers.llamaindex_collection(documents, embedder)
    return peers.llamaindex_children(documents, peers.LlamaEmbedding(inner=embeddings), chroma)


def read_code_set(path, corpus):
    """The chunks of a folder, graded by whether the fix for an issue changed them or their file."""
    with folders.folder_index(corpus, cached(catalogue.ENGLISH)) as index:
        chunks = list(index)
    questions = {question["id"]: question for question in folders.questions(path)}
    labels = Labels(
        {key: question["query"] for key, question in questions.items()},
        {key: folders.grades(question, chunks) for key, question in questions.items()},
    )
    return [Document(chunk.id, chunk.text) for chunk in chunks], labels


def quality(options):
    table = Table("nDCG@10", *(f"{f}, {whose}" for f in FRAMEWORKS for whose in ("stock", "ours")))
    for path in options.sets:
        if (path / "questions.json").exists():
            documents, labels = read_code_set(path, options.corpus)
        else:
            documents, labels = read_beir_corpus(path), read_beir_labels(path)
        labels, embedder = labels.sample(options.queries), embedder_for(documents, options.model)
        scores = [
            ndcg(labels, map(search, labels.queries.values())).mean()
            for framework in FRAMEWORKS
            for search in stock_and_ours(framework, stock_children(framework, documents, embedder))
        ]
        table.row(path.name, *scores)
    table.mean()


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("task", choices=["speed", "quality"])
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 20_000])
    parser.add_argument("--model", help="by default, the one that an index would choose")
    parser.add_argument("--corpus", type=Path, help="the folder that a set of issues asks about")
    options = parser.parse_args()
    {"speed": speed, "quality": quality}[options.task](options)


if __name__ == "__main__":
    main()
