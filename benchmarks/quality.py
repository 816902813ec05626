"""nDCG@10 on BEIR folders: each leg, the hybrid, and with --peers the real peers."""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.common import Table, build_index, cached, embedder_for, ids_of, ndcg
from hybrid_retriever import RRF
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue

PEERS = ["LangChain", "LlamaIndex", "LanceDB"]
# What people say beside their question: products that manuals mention, and things that none has.
REMARKS = [
    "I'm on macOS.",
    "We also use GitHub.",
    "Our app is written in JavaScript.",
    "We run PostgreSQL on EC2.",
    "My file is report_v2.csv.",
    "See notes/final-draft_03.docx for details.",
    "This is for ticket INC-48213.",
    "Case #20931877.",
]
OURS = ["lexical", "dense", "plain RRF", "hybrid", "hybrid - better leg"]


def peer_systems(documents, embedder, embed_query=None, k=10):
    """For each peer, a function from a query to the ids of its best `k` hits."""
    from benchmarks import peers

    embeddings = peers.LangChainEmbeddings(embedder)
    embeddings.query = embed_query or embeddings.query
    chroma = peers.chroma_collection(documents, embedder)
    chain = peers.langchain_children(documents, embeddings, chroma, k)
    chroma = peers.llamaindex_collection(documents, embedder)
    llama = peers.llamaindex_children(documents, peers.LlamaEmbedding(inner=embeddings), chroma, k)
    table = peers.lancedb_table(documents, embedder)
    systems = (
        peers.langchain(chain, k),
        peers.llamaindex(llama, k),
        peers.lance(table, embeddings, k),
    )
    return [system.search for system in systems]


def rivals(documents, embedder, options):
    """The peers with MiniLM, as their users run them, and with our model."""
    systems = []
    if "minilm" in options.peers:
        systems += peer_systems(documents, cached(catalogue.MINILM))
    if "same" in options.peers:
        systems += peer_systems(documents, embedder)
    return systems


def rival_names(options):
    with_minilm = PEERS * ("minilm" in options.peers)
    return with_minilm + [f"{name}, our model" for name in PEERS if "same" in options.peers]


def scores_of(systems, labels, remark=""):
    queries = [f"{query} {remark}".strip() for query in labels.queries.values()]
    return np.array([ndcg(labels, map(search, queries)).mean() for search in systems])


def remark_table(path, labels, options):
    """What a remark that is added to every query costs each system."""
    embedder = embedder_for(documents := read_beir_corpus(path), options.model)
    with build_index(documents, embedder) as index:
        systems = rivals(documents, embedder, options)
        systems.append(lambda query: [hit.id for hit in index.search(query, 10)])
        table = Table(path.name, *rival_names(options), "hybrid")
        table.row("no remark", *(plain := scores_of(systems, labels)))
        for remark in REMARKS:
            table.row(remark, *scores_of(systems, labels, remark) - plain)


def history_table(path, labels, options):
    """nDCG@10 with no history, a turn's own, and another conversation's."""
    histories = json.loads((path / "histories.json").read_text(encoding="utf-8"))
    documents, keys = read_beir_corpus(path), list(labels.queries)
    own = [histories.get(key) for key in keys]
    kinds = {"none": [None] * len(keys), "its own": own, "another": own[37:] + own[:37]}
    table = Table(f"{path.name}: history", "default", "`abstain=False`")
    with build_index(documents, embedder_for(documents, options.model)) as index:
        for name, given in kinds.items():
            turns = list(zip(labels.queries.values(), given, strict=True))
            runs = (
                [
                    index.search(query, 10, history=history, abstain=abstain)
                    for query, history in turns
                ]
                for abstain in (True, False)
            )
            table.row(name, *(ndcg(labels, ids_of(run)).mean() for run in runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    parser.add_argument("--model", help="by default, the one that an index would choose")
    parser.add_argument("--peers", nargs="+", choices=["minilm", "same"], default=[])
    parser.add_argument("--queries", type=int, default=600)
    parser.add_argument("--remarks", action="store_true", help="add remarks to the queries instead")
    parser.add_argument("--history", action="store_true", help="use histories.json instead")
    options = parser.parse_args()
    labels = {path.name: read_beir_labels(path).sample(options.queries) for path in options.sets}
    if options.remarks or options.history:
        for path in options.sets:
            (remark_table if options.remarks else history_table)(path, labels[path.name], options)
        return
    table, in_english = Table("set", *rival_names(options), *OURS), []
    for path in options.sets:
        own, documents = labels[path.name], read_beir_corpus(path)
        queries, embedder = list(own.queries.values()), embedder_for(documents, options.model)
        with build_index(documents, embedder) as index:
            settings = [
                {"mode": "lexical"},
                {"mode": "dense", "abstain": False},
                {"fusion": RRF(abstain=False)},
                {},
            ]
            runs = [ids_of(index.search_many(queries, 10, **setting)) for setting in settings]
            lexical, dense, plain, hybrid = (ndcg(own, run).mean() for run in runs)
        theirs = scores_of(rivals(documents, embedder, options), own)
        table.row(path.name, *theirs, lexical, dense, plain, hybrid, hybrid - max(lexical, dense))
        in_english.append(catalogue.is_english([document.text for document in documents]))
    rows, english = np.array(table.rows), np.array(in_english)
    for name, chosen in {"English": rows[english], "other languages": rows[~english]}.items():
        if len(chosen):
            table.row(f"**mean, {name}**", *chosen.mean(axis=0).tolist())


if __name__ == "__main__":
    main()
