"""Us beside LangChain's ensemble, LlamaIndex's fusion and LanceDB's hybrid search, in one run.

Built stores are kept in the cache folder, so a second run only measures.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import bm25s
import chromadb
import lancedb
import numpy as np
import Stemmer
from chromadb.config import Settings
from langchain_chroma import Chroma
from langchain_community.retrievers import BM25Retriever
from langchain_core.retrievers import BaseRetriever
from langchain_huggingface import HuggingFaceEmbeddings
from llama_index.core.retrievers import BaseRetriever as LlamaRetriever
from llama_index.retrievers.bm25 import BM25Retriever as LlamaBM25

import langchain_hybrid_retriever as for_langchain
from benchmarks import corpora, first_answer, peers
from benchmarks.common import CACHE, CachedEmbedder, Table
from benchmarks.timing import in_turns, medians, seconds
from hybrid_retriever import MMR, HybridIndex, Rerank
from hybrid_retriever.lexical.leg import LexicalLeg
from hybrid_retriever.models import catalogue, encoder
from hybrid_retriever.support.arrays import hash_text
from hybrid_retriever.types.legs import Variant
from llama_index.retrievers import hybrid_retriever as for_llamaindex

K = peers.K
OURS = ("core", "our LangChain", "our LlamaIndex")
PEERS = ("LangChain", "LlamaIndex", "LanceDB")


def build(texts, size, cached):
    """Our folder, a copy of its Chroma collection for the peers, and their own indexes."""
    folder = CACHE / f"speed-{size}-{hash_text(''.join(texts)):016x}"
    grown = corpora.Grown(texts, size, cached)
    documents = corpora.numbered(grown.texts)
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        with HybridIndex(folder / "ours", catalogue.MINILM) as index:
            nodes = map(for_llamaindex.nodes.to_document, peers.nodes_of(documents))
            index.add_documents(list(nodes), grown.embed_documents(grown.texts))
            index.calibrate()
        shutil.copytree(folder / "ours", folder / "chroma", ignore=shutil.ignore_patterns("cache"))
        LlamaBM25.from_defaults(nodes=peers.nodes_of(documents), similarity_top_k=K).persist(
            str(folder / "bm25s")
        )
        peers.lancedb_table(documents, grown, folder / "lance")
        (folder / "done").touch()
    # The core and LangChain store plain rows, which Chroma returns faster than nodes. The largest
    # corpus takes too long to build twice.
    if size <= 50_000:
        with HybridIndex(folder / "plain", catalogue.MINILM) as index:
            if len(index) < size:
                index.add_documents(documents, grown.embed_documents(grown.texts))
                index.calibrate()
    return folder, documents


def ours(index, of_nodes):
    return {
        "core": peers.System(partial(index.search, k=K), partial(index.search_many, k=K)),
        "our LangChain": peers.from_langchain(for_langchain.HybridRetriever(index=index, k=K)),
        "our LlamaIndex": peers.from_llamaindex(for_llamaindex.HybridRetriever(of_nodes, K)),
    }


class Bench:
    def __init__(self, texts, size, cached, model):
        self.size, self.cached, self.model = size, cached, model
        self.folder, self.documents = build(texts, size, cached)
        nodes = self.folder / "ours"
        plain = self.folder / "plain" if size <= 50_000 else nodes
        self.index, self.given = HybridIndex(plain), HybridIndex(plain, cached)
        self.nodes, self.nodes_given = HybridIndex(nodes), HybridIndex(nodes, cached)
        client = chromadb.PersistentClient(
            self.folder / "chroma", Settings(anonymized_telemetry=False)
        )
        self.chroma = client, client.get_collection("hybrid-retriever")
        self.embeddings = embeddings = peers.LangChainEmbeddings(cached)
        self.children = peers.langchain_children(self.documents, embeddings, self.chroma)
        self.keyword = LlamaBM25.from_persist_dir(str(self.folder / "bm25s"))
        llama = peers.llamaindex_children(
            None, peers.LlamaEmbedding(inner=embeddings), self.chroma, keyword=self.keyword
        )
        table = lancedb.connect(self.folder / "lance").open_table("documents")
        systems = (
            peers.langchain(self.children),
            peers.llamaindex(llama),
            peers.lance(table, embeddings),
        )
        self.peers = dict(zip(PEERS, systems, strict=True))

    def systems(self, with_model):
        self.embeddings.query = (self.model if with_model else self.cached).embed_query
        indexes = (self.index, self.nodes) if with_model else (self.given, self.nodes_given)
        return {**ours(*indexes), **self.peers}

    def latencies(self, queries, with_model):
        systems = {name: system.search for name, system in self.systems(with_model).items()}
        # LangChain's ensemble takes most of a second on the largest corpus, so it gets fewer.
        slow = {"LangChain": systems.pop("LangChain")} if self.size > 50_000 else {}
        if with_model:
            systems["model"] = lambda query: encoder.load(catalogue.MINILM).embed([query])
        return in_turns(systems, queries) | in_turns(slow, queries[:35])

    def lexical(self, queries):
        view, stemmer = self.index.store.read(None, lambda view: view), Stemmer.Stemmer("english")
        leg = LexicalLeg(lambda: view.terms, view.indexer.analyzer)
        plain = bm25s.BM25()
        vars(plain).update(vars(self.keyword.bm25), corpus=None)
        tokenize = partial(bm25s.tokenize, stemmer=stemmer, show_progress=False, return_ids=False)
        stock = self.children[0].vectorizer
        systems = {
            "ours": lambda query: leg.rank(Variant(query), K),
            "bm25s": lambda query: plain.retrieve(tokenize(query), k=K, show_progress=False),
        }
        slow = {"rank_bm25": lambda query: np.argsort(stock.get_scores(query.split()))[-K:]}
        return medians(systems, queries) | medians(
            slow, queries[: 35 if self.size > 50_000 else 120]
        )

    def filters(self, queries):
        """Each query has a filter of its own, so that no cached mask serves it."""
        systems, collection = {"none": partial(self.given.search, k=K)}, self.chroma[1]
        for width in (1, 100, 900):

            def where(turn=count(), width=width):  # noqa: B008
                low = next(turn) % (1000 - width)
                return {"$and": [{"bucket": {"$gte": low}}, {"bucket": {"$lt": low + width}}]}

            systems[width] = lambda query, where=where: self.given.search(query, K, where())
            if self.size <= 50_000:
                systems["chroma", width] = lambda query, where=where: collection.query(
                    [self.cached.embed_query(query)], n_results=K, where=where()
                )
        return medians(systems, queries[:80])

    def recall(self, queries):
        view, found = self.index.store.read(None, lambda view: view), []
        units = view.units(view.ids())
        ids, units = np.array(list(units)), np.array(list(units.values()))
        for query in self.cached.embed_queries(queries[:100]):
            exact = ids[np.argsort(-(units @ query))[:K]]
            found.append(len(set(exact) & set(view.nearest(query, 100)[0][:K])))
        return float(np.mean(found)) / K

    def throughput(self, queries, threads=None):
        def run(system):
            if threads is None:
                return system.search_many(queries)
            with ThreadPoolExecutor(threads) as pool:
                return list(pool.map(system.search, queries))

        self.index.search_many(["warm", "up"])  # batches use a session of their own
        return {
            name: len(queries) / seconds(partial(run, s)) for name, s in self.systems(True).items()
        }

    def first_answer(self, query):
        figures = {}
        for name in first_answer.SYSTEMS:
            command = [
                sys.executable,
                "-m",
                "benchmarks.first_answer",
                name,
                str(self.folder),
                query,
            ]
            quiet = {**os.environ, "ANONYMIZED_TELEMETRY": "False", "HF_HUB_OFFLINE": "1"}
            began = time.perf_counter()
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=quiet
            ) as child:
                report = next(line for line in child.stdout if b"peak_mb" in line)
                figures[name] = time.perf_counter() - began, json.loads(report)["peak_mb"]
        return figures

    def other_work(self, queries):
        search, done = partial(self.index.search, k=K), threading.Event()
        staged = {
            "MMR": partial(search, stages=[MMR()]),
            "`Rerank()`": partial(search, stages=[Rerank()]),
        }
        times = {"plain": in_turns({"": search}, queries)[""]} | in_turns(staged, queries[:40])

        def write():
            vector = self.cached.embed_queries(queries[:1])
            for number in count():
                self.index.add([f"written {number}"], ["written"], vectors=vector)
                if done.wait(0.05):
                    return self.index.delete(["written"])
            return None

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            times["beside a write every 50 ms"] = in_turns({"": search}, queries)[""]
            done.set()
            writing.result()
        return times

    def adapters(self, queries):
        """What each adapter adds to a search for 4 hits, beyond its framework's empty retriever."""

        class EmptyChain(BaseRetriever):
            def _get_relevant_documents(self, query, *, run_manager):
                plain.search(query)
                return []

        class EmptyLlama(LlamaRetriever):
            def _retrieve(self, query_bundle):
                of_nodes.search(query_bundle.query_str)
                return []

        plain, of_nodes = self.given, self.nodes_given
        pairs = {
            "LangChain": (
                for_langchain.HybridRetriever(index=self.given).invoke,
                EmptyChain().invoke,
            ),
            "LlamaIndex": (
                for_llamaindex.HybridRetriever(of_nodes, 4).retrieve,
                EmptyLlama().retrieve,
            ),
        }
        times = in_turns(
            {(n, at): call for n, pair in pairs.items() for at, call in enumerate(pair)}, queries
        )
        return {name: float(np.median(times[name, 0] - times[name, 1])) for name in pairs}


def indexing(texts, model):
    def theirs():
        Chroma.from_texts(texts, model, persist_directory=peers.scratch())
        BM25Retriever.from_texts(texts)

    def our_way():
        for_langchain.HybridRetriever.from_texts(
            texts, persist_directory=peers.scratch()
        ).index.close()

    works = (our_way, theirs, partial(encoder.load(catalogue.MINILM).embed, texts))
    return [len(texts) / seconds(work) for work in works]


def compare(table, name, figures, lower_is_better=True, digits=2):
    """A row of every system, ending with our two retrievers' ratios to the best peer."""
    best = (min if lower_is_better else max)(figures[peer] for peer in PEERS)
    ratios = [best / figures[own] if lower_is_better else figures[own] / best for own in OURS[1:]]
    cells = [float(figures[system]) for system in (*OURS, *PEERS)]
    table.row(name, *cells, " / ".join(f"{ratio:.1f}x" for ratio in ratios), digits=digits)


def plot(latency, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="tight")
    axes = figure.subplots()
    for name in (*PEERS, *OURS[1:], "model"):
        style = ":k" if name == "model" else "o-" if name in OURS else "s--"
        label = "the model alone" if name == "model" else name
        axes.loglog(
            list(latency),
            [np.median(times[name]) for times in latency.values()],
            style,
            label=label,
        )
    axes.set(xlabel="chunks", ylabel="median ms for a query with its embedding")
    axes.legend(frameon=False, ncols=2)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR", help="text and queries")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 20_000, 200_000])
    parser.add_argument("--queries", type=int, default=220, help="for each measurement")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()
    texts, pool = corpora.real(options.sets)
    cached = CachedEmbedder(catalogue.MINILM)
    for size in options.sizes:
        build(texts, size, cached)
    if options.build_only:
        return
    cached.embed_queries(pool)
    model, latency = HuggingFaceEmbeddings(model_name=catalogue.MINILM), {}
    for size in options.sizes:
        bench = Bench(texts, size, cached, model)
        unused = iter(pool * 10)

        def fresh(unused=unused):
            return [next(unused) for _ in range(options.queries)]

        table = Table(f"{size:,} chunks", *OURS, *PEERS, "ours against the best peer")
        latency[size] = bench.latencies(fresh(), with_model=True)
        compare(table, "query, median ms", {n: np.median(t) for n, t in latency[size].items()})
        compare(
            table,
            "query, p99 ms",
            {n: np.percentile(t, 99) for n, t in latency[size].items()},
            digits=1,
        )
        compare(
            table,
            "vector given, ms",
            {n: np.median(t) for n, t in bench.latencies(fresh(), False).items()},
        )
        if size <= 50_000:
            compare(table, "batch, queries/s", bench.throughput(fresh()[:128]), False, 0)
            compare(table, "8 threads, queries/s", bench.throughput(fresh()[:128], 8), False, 0)
        lines = [f"the model alone: {np.median(latency[size]['model']):.2f} ms"]
        lines += [
            f"lexical leg, ms: {bench.lexical(fresh())}",
            f"filters by thousandths passed, ms: {bench.filters(fresh())}",
        ]
        lines += [
            f"dense recall@10: {bench.recall(fresh()):.4f}",
            f"adapters add, ms: {bench.adapters(fresh())}",
        ]
        if 10_000 <= size <= 50_000:
            first = bench.first_answer(fresh()[0].replace('"', " "))
            compare(table, "first answer, s", {name: figure[0] for name, figure in first.items()})
            compare(
                table,
                "its peak memory, MB",
                {name: figure[1] for name, figure in first.items()},
                digits=0,
            )
            lines.append(f"CLI, first answer, s and MB: {first['our CLI']}")
            for name, times in bench.other_work(fresh()).items():
                lines.append(
                    f"{name}, median and p99 ms: {np.percentile(times, [50, 99]).round(1)}"
                )
        print("", *lines, sep="\n- ", flush=True)
        bench.chroma[0].close()
        del bench
    rates = indexing(texts[:1000], model)
    Table("indexing", "ours", "LangChain", "our model alone", "ratio").row(
        "documents/s", *rates, rates[0] / rates[1], digits=1
    )
    if options.plot:
        plot(latency, options.plot)


if __name__ == "__main__":
    main()
