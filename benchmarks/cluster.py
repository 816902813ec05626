"""Ranking, latency and client memory on the servers that `scripts/cluster start` runs."""

import argparse
import os
import subprocess
import sys
import uuid
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path

import chromadb
import numpy as np
import psutil
from chromadb.config import Settings
from opensearchpy import OpenSearch

from benchmarks.common import Table, embedder_for, ids_of, ndcg
from benchmarks.timing import medians
from hybrid_retriever import HybridIndex
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels

PORT = int(os.environ.get("CLUSTER_PORT", "29200"))
WARMING = 2000  # searches; until about then, OpenSearch's JVM is busy compiling
DIMENSION = 16  # the client keeps no vectors, so their size plays no part in its memory


def connect(name, embedder=None):
    chroma = chromadb.HttpClient(
        "127.0.0.1", PORT + 3, settings=Settings(anonymized_telemetry=False)
    )
    collection = chroma.get_or_create_collection(name, metadata={"hnsw:space": "cosine"})
    nodes = OpenSearch([{"host": "127.0.0.1", "port": PORT + number} for number in (1, 2)])
    return HybridIndex.from_servers(collection, nodes, embedder, shards=4, replicas=1)


def ranking(sets):
    table = Table(
        "set", "windows", "nDCG@10 embedded", "on the servers", "ms embedded", "on the servers"
    )
    for path, windows in product(sets, (False, True)):
        documents, labels = read_beir_corpus(path), read_beir_labels(path).sample(600)
        queries = list(labels.queries.values())
        with HybridIndex(None, embedder_for(documents), windows=windows) as local:
            local.add_documents(documents)
            local.copy_to(remote := connect(str(uuid.uuid4())))
            scores = []
            for index in (local, remote):
                index.calibrate()
                scores.append(ndcg(labels, ids_of(index.search_many(queries, 10))).mean())
            remote.search_many(islice(cycle(queries), WARMING), 10)
            times = medians(
                {at: partial(i.search, k=10) for at, i in enumerate((local, remote))}, queries[:120]
            )
        shown = (f"{ms:.1f}" for ms in times.values())
        table.row(path.name, "on" if windows else "off", *scores, *shown, digits=4)


def note(generator):
    return " ".join(f"word{number}" for number in generator.zipf(1.3, 12) % 50_000)


def client(name):
    """A new process opens the index, searches, and prints its memory."""
    index, generator = connect(name, False), np.random.default_rng(1)
    for _ in range(100):
        vector = generator.normal(size=DIMENSION)
        assert index.search(note(generator)[:24], 10, vector=vector, abstain=False)
    print(psutil.Process().memory_info().rss / 2**20)


def memory(sizes):
    table = Table("documents", "client memory, MB")
    name, generator = str(uuid.uuid4()), np.random.default_rng(0)
    index = connect(name, False)
    for size in sizes:
        numbers = range(len(index), size)
        vectors = generator.normal(size=(len(numbers), DIMENSION))
        index.add([note(generator) for _ in numbers], map(str, numbers), vectors=vectors)
        output = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.cluster", "--client", name]
        )
        table.row(f"{size:,}", *map(float, output.split()), digits=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, metavar="SET_DIR")
    parser.add_argument("--sizes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--client", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        client(options.client)
    else:
        ranking(options.sets)
        memory(options.sizes)
