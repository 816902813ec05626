"""What each feature costs through each interface, on a small and a large corpus."""

import argparse
import random
import tracemalloc
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from langchain_core.documents import Document
from llama_index.core.schema import TextNode

import langchain_hybrid_retriever as for_langchain
from benchmarks import corpora
from benchmarks.common import CachedEmbedder, Table
from benchmarks.peers import K
from benchmarks.stores import Stores
from benchmarks.timing import in_turns, seconds
from hybrid_retriever import MMR, HybridIndex, Pack, Rerank
from llama_index.retrievers import hybrid_retriever as for_llamaindex


class Wide:
    """1,536 dimensions with the geometry of the real 384."""

    def __init__(self, cached):
        self._cached = cached
        self._spread = np.linalg.qr(np.random.default_rng(0).normal(size=(1536, 384)))[0].T
        self._queries = {}

    def embed_documents(self, texts):
        return self._cached.embed_documents(texts) @ self._spread

    def embed_query(self, text):
        if text not in self._queries:
            self._queries[text] = self._cached.embed_query(text) @ self._spread
        return self._queries[text]


def interfaces(plain, of_nodes, **options):
    return [
        partial(plain.search, k=K, **options),
        for_langchain.HybridRetriever(index=plain, k=K, **options).invoke,
        for_llamaindex.HybridRetriever(of_nodes, K, **options).retrieve,
    ]


def with_history(plain, of_nodes, history):
    return [
        partial(plain.search, k=K, history=history),
        partial(for_langchain.HybridRetriever(index=plain, k=K).invoke, history=history),
        for_llamaindex.HybridRetriever(of_nodes, K, history=history).retrieve,
    ]


def timed(table, name, calls, inputs):
    """A call may be None, where that interface has no such thing."""
    times = in_turns({at: call for at, call in enumerate(calls) if call}, inputs)
    spans = {at: np.percentile(own, [50, 99]) for at, own in times.items()}
    table.row(
        name, *("{:.1f} ({:.0f})".format(*spans[at]) if at in spans else "" for at in range(3))
    )


def mistyped(query, change):
    longest = max(query.split(), key=len)
    return query.replace(longest, change(longest))


def queries_through(table, stores, queries):
    plain = interfaces(*stores.embedding)
    timed(table, "a plain query", plain, queries)
    swapped = [
        mistyped(query, lambda word: word[:2] + word[3:1:-1] + word[4:]) for query in queries
    ]
    timed(table, "its longest word misspelt", plain, swapped)
    timed(table, "that word cut short", plain, [mistyped(q, lambda w: w[:-3]) for q in queries])
    timed(table, "two turns of history", with_history(*stores.embedding, queries[-2:]), queries)
    timed(table, "`Pack(1000)`", interfaces(*stores.embedding, stages=[Pack(1000)]), queries)
    timed(table, "`MMR()`", interfaces(*stores.embedding, stages=[MMR()]), queries)
    timed(table, "`Rerank()`", interfaces(*stores.embedding, stages=[Rerank()]), queries[:50])


def other_corpora(table, texts, cached, queries):
    with HybridIndex() as index:
        pages = ["\n\n".join(some) for some in batched(texts[: len(texts) // 20], 50)]
        index.add(pages)
        name = f"{len(pages)} documents of {np.mean(list(map(len, pages))) / 1000:.0f} kB"
        timed(table, name, interfaces(index, index, abstain=False), queries)
    with HybridIndex(embedder=(wide := Wide(cached))) as index:
        index.add(texts)
        index.calibrate()
        list(map(wide.embed_query, queries))
        timed(table, "1,536 dimensions, vector given", interfaces(index, index), queries)


def writes(table, stores, texts):
    plain, of_nodes = stores.embedding
    chain = for_langchain.HybridRetriever(index=plain)
    llama = for_llamaindex.HybridRetriever(of_nodes)
    calls = [
        lambda text: plain.add([text], ["written"]),
        lambda text: chain.add_documents([Document(text, id="written too")]),
        lambda text: llama.insert_nodes([TextNode(id_="written", text=text)]),
    ]
    timed(table, "one small write, embedding included", calls, [text[:200] for text in texts[:70]])
    for index in stores.embedding:
        index.delete(["written", "written too"])


def deep_mmr(index, query):
    search = partial(index.search, query, 10_000, abstain=False, stages=[MMR()])
    took = seconds(search)
    tracemalloc.start()
    search()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return f"MMR with k=10,000: {took:.1f} s and {peak:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR", help="text and queries")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 20_000])
    options = parser.parse_args()
    (texts, pool), cached = corpora.real(options.sets), CachedEmbedder()
    cached.embed_queries(queries := random.Random(1).sample(pool, 220))
    for size in options.sizes:
        stores = Stores(texts, size, cached, None)
        table = Table(f"{size:,} chunks, median (p99) ms", "core", "LangChain", "LlamaIndex")
        queries_through(table, stores, queries)
        other_corpora(table, texts[:size], cached, queries)
        writes(table, stores, texts)
        print("\n-", deep_mmr(stores.embedding[0], queries[0]), flush=True)
        stores.close()


if __name__ == "__main__":
    main()
