"""How a write, a reopen and our memory grow with the corpus. The vectors are random."""

import argparse
import gc
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from rank_bm25 import BM25Okapi

from benchmarks import corpora
from benchmarks.common import Table
from benchmarks.timing import seconds
from hybrid_retriever import HybridIndex

DIMENSION = 384


def measure(texts, size, folder):
    generator = np.random.default_rng(0)
    chunks = [text for _, text in corpora.blends(texts, size)]
    with HybridIndex(folder, False) as index:
        index.add_documents(
            corpora.numbered(chunks), generator.standard_normal((size, DIMENSION), np.float32)
        )
    del index
    gc.collect()

    def reopen():
        with HybridIndex(folder, False) as index:
            assert index.search(chunks[0][:60], vector=np.ones(DIMENSION))

    opening = float(np.median([seconds(reopen) for _ in range(3)]))
    stock = seconds(lambda: BM25Okapi([chunk.split() for chunk in chunks]))

    tracemalloc.start()
    index = HybridIndex(folder, False)
    index.search(chunks[0][:60], where={"bucket": 1}, vector=np.ones(DIMENSION))
    gc.collect()
    memory = tracemalloc.get_traced_memory()[0] - 5 * DIMENSION * size
    tracemalloc.stop()

    def write(number):
        vector = generator.standard_normal((1, DIMENSION))
        return seconds(
            lambda: index.add([f"{texts[number]} new"], [f"doc-{2 * number}"], vectors=vector)
        )

    writes = np.array([write(number) for number in range(200)]) * 1000
    index.close()
    text = sum(len(chunk.encode()) for chunk in chunks)
    return float(np.median(writes)), float(writes.mean()), opening, stock, memory / 1e6, text / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR", help="real text")
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    options = parser.parse_args()
    texts, _ = corpora.real(options.sets)
    table = Table(
        "chunks",
        "one write, median ms",
        "mean ms",
        "reopen and search, s",
        "rank_bm25 builds, s",
        "our memory, MB",
        "the text, MB",
    )
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            table.row(f"{size:,}", *measure(texts, size, folder), digits=2)


if __name__ == "__main__":
    main()
