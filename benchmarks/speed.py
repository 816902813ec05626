"""Us beside LangChain's ensemble, LlamaIndex's fusion and LanceDB's hybrid search, in one run."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from langchain_chroma import Chroma
from langchain_community.retrievers import BM25Retriever
from llama_index.core.schema import TextNode

import langchain_hybrid_retriever as for_langchain
from benchmarks import corpora, first_answer, peers
from benchmarks.common import CachedEmbedder, Table
from benchmarks.peers import K
from benchmarks.stores import LARGE, Stores, build
from benchmarks.timing import in_turns, medians, new_process, seconds
from hybrid_retriever import HybridIndex
from hybrid_retriever.models import catalogue, encoder
from hybrid_retriever.text.windows import LONG
from llama_index.retrievers import hybrid_retriever as for_llamaindex

OURS = ("core", "our LangChain", "our LlamaIndex")
PEERS = ("LangChain", "LlamaIndex", "LanceDB")
THOUSANDTHS = (1, 100, 900)


def latencies(stores, size, queries, with_model):
    systems = {name: system.search for name, system in stores.systems(with_model).items()}
    # LangChain's ensemble is far behind on all but the smallest corpus, so there it gets fewer.
    slow = {"LangChain": systems.pop("LangChain")} if 1000 < size <= LARGE else {}
    if with_model:
        systems["model"] = lambda query: encoder.load(catalogue.ENGLISH).embed([query])
    return in_turns(systems, queries) | in_turns(slow, queries[:35])


def pasted_latencies(stores, queries):
    """Without LangChain's ensemble, which takes seconds for each."""
    systems = {name: system.search for name, system in stores.systems(True).items()}
    systems.pop("LangChain", None)
    return medians(systems, queries)


def throughput(stores, queries, threads=None):
    """Queries a second: the median of three rounds, in which the systems take turns."""

    def run(system, some):
        if threads is None:
            return system.search_many(some)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(system.search, some))

    def rate(system, third):
        some = queries[third % 3 :: 3][: 16 if system is systems["LangChain"] else None]
        return len(some) / seconds(partial(run, system, some))

    systems = stores.systems(True)
    rates = [[rate(s, at) for at, s in enumerate(systems.values(), turn)] for turn in range(3)]
    return dict(zip(systems, np.median(rates, axis=0), strict=True))


def filter_costs(stores, queries, distinct):
    """As multiples of no filter, with the embedding. The queries share `distinct` filters."""
    plain, of_nodes = stores.embedding
    chain = for_langchain.HybridRetriever(index=plain, k=K)
    llama = for_llamaindex.HybridRetriever(of_nodes, K)

    def by_llamaindex(query, where):
        llama.filters = where
        return llama.retrieve(query)

    def filtered(search, width, turns, query):
        low = next(turns) / 900 * (1000 - width)  # a fraction, so that no two are the same filter
        return search(query, {"bucket": {"$gte": low, "$lt": low + width}} if width else None)

    ways = (
        lambda query, where: plain.search(query, K, where),
        lambda query, where: chain.invoke(query, filter=where),
        by_llamaindex,
    )
    calls = {
        (name, width): partial(filtered, way, width, cycle(range(at * 300, at * 300 + distinct)))
        for at, (name, way) in enumerate(zip(OURS, ways, strict=True))
        for width in (0, *THOUSANDTHS)
    }
    times = medians(calls, queries)
    return {n: [round(times[n, width] / times[n, 0], 2) for width in THOUSANDTHS] for n in OURS}


def recalls(stores, queries):
    """The share of the true ten nearest vectors that each store finds."""
    view, found = stores.given[0].store.read(None, lambda view: view), []
    units = view.unit_vectors(view.ids())
    ids, units = np.array(list(units)), np.array(list(units.values()))
    ways = {"ours": lambda query: view.nearest(query, 150)[0][:K], **stores.nearest}
    for query in stores.cached.embed_queries(queries):
        exact = set(ids[np.argpartition(-(units @ query), K)[:K]])
        found.append([len(exact.intersection(way(query))) / K for way in ways.values()])
    return dict(zip(ways, np.mean(found, axis=0).round(4).tolist(), strict=True))


def indexing(texts, model):
    """Texts a second, into a folder: the median of three rounds."""

    def theirs(some):
        Chroma.from_texts(some, model, persist_directory=peers.scratch())
        BM25Retriever.from_texts(some)

    def by_core(some):
        with HybridIndex(peers.scratch()) as index:
            index.add(some)

    def by_langchain(some):
        made = for_langchain.HybridRetriever.from_texts(some, persist_directory=peers.scratch())
        made.index.close()

    def by_llamaindex(some):
        nodes, folder = [TextNode(text=text) for text in some], peers.scratch()
        for_llamaindex.HybridRetriever.from_defaults(nodes=nodes, persist_dir=folder).index.close()

    works = (by_core, by_langchain, by_llamaindex, theirs, encoder.load(catalogue.ENGLISH).embed)
    rounds = [texts[at::3] for at in range(3)]
    return np.median([[len(r) / seconds(partial(w, r)) for w in works] for r in rounds], axis=0)


def compare(table, name, figures, lower_is_better=True, digits=2):
    """A row of every system that was measured, ending with our ratios to the best peer."""
    best = (min if lower_is_better else max)(figures[peer] for peer in PEERS if peer in figures)
    ratios = [best / figures[own] if lower_is_better else figures[own] / best for own in OURS]
    cells = [float(figures[system]) if system in figures else "" for system in (*OURS, *PEERS)]
    table.row(name, *cells, " / ".join(f"{ratio:.1f}x" for ratio in ratios), digits=digits)


def measure(stores, size, fresh, pasted, only_queries):
    table = Table(f"{size:,} chunks", *OURS, *PEERS, "ours against the best peer")
    times = latencies(stores, size, fresh(), with_model=True)
    compare(table, "query, median ms", {n: np.median(t) for n, t in times.items()}, digits=1)
    compare(table, "query, p99 ms", {n: np.percentile(t, 99) for n, t in times.items()}, digits=1)
    given = latencies(stores, size, fresh(), with_model=False)
    compare(table, "vector given, ms", {n: np.median(t) for n, t in given.items()}, digits=1)
    if only_queries:
        stores.close()
        return
    compare(table, "500 words, ms", pasted_latencies(stores, pasted), digits=0)
    if size <= LARGE:
        compare(table, "batch, queries/s", throughput(stores, fresh()), False, 0)
        compare(table, "8 threads, queries/s", throughput(stores, fresh(), 8), False, 0)
    lines = [
        f"the model alone: {np.median(times['model']):.2f} ms",
        f"a filter passing {THOUSANDTHS} thousandths: {filter_costs(stores, fresh()[:80], 1)}",
        f"a new filter for each query: {filter_costs(stores, fresh()[:80], 80)}",
        f"dense recall@10: {recalls(stores, fresh())}",
    ]
    stores.close()
    queries = ["What limits the heat transfer to a wing at high speed?", *fresh()[:100]]
    if size > LARGE:
        runs = {name: new_process(name, stores.folder, queries) for name in (*OURS, *PEERS[1:])}
        compare(table, "peak memory, MB", {name: run[1] for name, run in runs.items()}, digits=0)
    elif size > 10_000:
        # The better of two, of which the first writes the bytecode caches.
        firsts = {
            name: min(new_process(name, stores.folder, queries[:1])[0] for _ in range(2))
            for name in first_answer.SYSTEMS
        }
        compare(table, "first answer, s", firsts)
        lines.append(f"the CLI's first answer: {firsts['our CLI']:.2f} s")
    print("", *lines, sep="\n- ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR", help="text and queries")
    parser.add_argument("--sizes", nargs="*", type=int, default=[1000, 20_000, 200_000])
    parser.add_argument("--queries", type=int, default=220, help="for each measurement")
    parser.add_argument("--indexed", type=int, default=300, help="texts in each round of indexing")
    parser.add_argument("--words", type=int, help="cut texts to so many, and time only queries")
    options = parser.parse_args()
    texts, pool = corpora.real(options.sets)
    pasted, cached, model = corpora.pasted(texts, 40), CachedEmbedder(), peers.stock_model()
    if options.words:
        texts = corpora.shortened(texts, options.words)
    for size in options.sizes:
        build(texts, size, cached)
    cached.embed_queries(pool)
    for size in options.sizes:
        fresh = partial(lambda unused: list(islice(unused, options.queries)), cycle(pool))
        measure(Stores(texts, size, cached, model), size, fresh, pasted, options.words)
    if options.indexed and not options.words:
        short = [text for text in texts if len(text) <= LONG][: 3 * options.indexed]
        rates = indexing(short, model)
        ratios = " / ".join(f"{rate / rates[3]:.1f}x" for rate in rates[:3])
        table = Table("indexing", *OURS, "LangChain", "our model alone", "ours against LangChain")
        table.row("texts/s", *rates.tolist(), ratios, digits=0)


if __name__ == "__main__":
    main()
