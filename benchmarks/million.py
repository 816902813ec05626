"""An index of a million chunks of 300 characters, beside one of 20,000: build, open, search, write.

A chunk is a stretch of a real text, and its vector lies near that text's.
"""

import argparse
import re
import time
from itertools import batched
from pathlib import Path

import numpy as np

from benchmarks import corpora
from benchmarks.common import CACHE, CachedEmbedder, Table
from benchmarks.timing import in_turns, new_process, seconds
from hybrid_retriever import HybridIndex
from hybrid_retriever.support.arrays import unit

CHARACTERS, K = 300, 10


def chunks(texts, vectors, size):
    """Batches of texts, ids, metadata and vectors."""
    generator = np.random.default_rng(0)
    for numbers in batched(range(size), 20_000):
        sources = generator.integers(len(texts), size=len(numbers))
        starts = generator.random(len(numbers)) * [len(texts[at]) - CHARACTERS for at in sources]
        cut = [
            texts[at][int(s) : int(s) + CHARACTERS] for at, s in zip(sources, starts, strict=True)
        ]
        noise = unit(generator.standard_normal((len(numbers), vectors.shape[1]), np.float32))
        yield (
            [re.sub(r"^\S*\s+|\s+\S*$", "", text) for text in cut],
            [f"doc-{number}" for number in numbers],
            [{"bucket": number % 1000} for number in numbers],
            unit(vectors[sources] + 0.6 * noise),
        )


def build(folder, texts, cached, size):
    """The seconds that it took on the clock and on the processor. A finished folder is kept."""
    if not (folder / "done").exists():
        vectors, spent = cached.embed_documents(texts), np.zeros(2)
        with HybridIndex(folder / "ours", cached.model_name) as index:
            for batch in chunks(texts, vectors, size):
                spent -= time.perf_counter(), time.process_time()
                index.add(*batch)
                spent += time.perf_counter(), time.process_time()
            index.calibrate()
        np.savetxt(folder / "done", spent)
    return np.loadtxt(folder / "done").tolist()


def recall(index, queries):
    """The share of the ten truly nearest vectors that the dense leg finds."""

    def measure(view):
        ids = view.ids()
        pages = (np.array(list(view.unit_vectors(page).values())) for page in batched(ids, 20_000))
        scores = np.concatenate([page @ queries.T for page in pages]).T
        exact = ({ids[at] for at in np.argpartition(-own, K)[:K]} for own in scores)
        found = (view.nearest(query, 150)[0][:K] for query in queries)
        return np.mean([len(a.intersection(b)) for a, b in zip(exact, found, strict=True)]) / K

    return index.store.read(None, measure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR", help="text and queries")
    parser.add_argument("--sizes", nargs="+", type=int, default=[20_000, 1_000_000])
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()
    (texts, pool), cached = corpora.real(options.sets), CachedEmbedder()
    texts, queries = [text for text in texts if len(text) > CHARACTERS], pool[:320]
    vectors = dict(zip(queries, cached.embed_queries(queries), strict=True))
    folders = {n: CACHE / f"million-{n}" for n in options.sizes}
    built = [build(folder, texts, cached, size) for size, folder in folders.items()]
    if options.build_only:
        return
    table = Table("chunks", *(f"{size:,}" for size in folders))
    table.row("build, s", *(clock for clock, _ in built), digits=0)
    table.row("build, processor s", *(processor for _, processor in built), digits=0)
    runs = [min(new_process("core", f, queries[:100]) for _ in range(3)) for f in folders.values()]
    table.row("a new process's first answer, s", *(run[0] for run in runs), digits=2)
    table.row("its peak memory after 100 queries, MB", *(run[1] for run in runs), digits=0)
    indexes = [HybridIndex(folder / "ours") for folder in folders.values()]
    searches = [lambda q, i=index: i.search(q, K, vector=vectors[q]) for index in indexes]
    times = in_turns(dict(enumerate(searches)), queries).values()
    table.row("query, vector given, median ms", *(float(np.median(t)) for t in times), digits=1)
    table.row("the same, p99 ms", *(float(np.percentile(t, 99)) for t in times), digits=1)
    for name in ("a process's first small write, s", "the next one, s"):
        took = [
            seconds(lambda i=i: i.add([f"A note of {time.time()}."], ["note"])) for i in indexes
        ]
        table.row(name, *took)
    sample = np.array([vectors[query] for query in queries[:100]])
    table.row("dense recall@10", *(float(recall(index, sample)) for index in indexes))
    for index in indexes:
        index.delete(["note"])
        index.close()


if __name__ == "__main__":
    main()
