"""nDCG@10 on BEIR folders: each leg, the hybrid, and with --peers the real peers."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import Table, build_index, cached, embedder_for, ids_of, ndcg
from hybrid_retriever import RRF
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue

PEERS = ["LangChain", "LlamaIndex", "LanceDB"]
ENSEMBLES = ["ours over LangChain's", "ours over LlamaIndex's"]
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


def peer_systems(documents, embedder, ensembles, embed_query=None):
    from benchmarks import peers
    from langchain_hybrid_retriever import AbstainingEnsembleRetriever as ForLangChain
    from llama_index.retrievers.hybrid_retriever import AbstainingEnsembleRetriever as ForLlamaIndex

    embeddings = peers.LangChainEmbeddings(embedder)
    embeddings.query = embed_query or embeddings.query
    chain = peers.langchain_children(
        documents, embeddings, peers.chroma_collection(documents, embedder)
    )
    llama = peers.llamaindex_children(
        documents,
        peers.LlamaEmbedding(inner=embeddings),
        peers.llamaindex_collection(documents, embedder),
    )
    ours = [ForLangChain(retrievers=chain), ForLlamaIndex(llama, peers.K)] * ensembles
    for ensemble in ours:
        ensemble.calibrate()
    wrappers = (peers.from_langchain, peers.from_llamaindex)
    systems = [
        peers.langchain(chain),
        peers.llamaindex(llama),
        peers.lance(peers.lancedb_table(documents, embedder), embeddings),
        *(wrap(own) for wrap, own in zip(wrappers, ours, strict=False)),
    ]
    return [system.search for system in systems]


def rivals(documents, embedder, options):
    """The peers with MiniLM, as their users run them, and with our model."""
    systems = []
    if "minilm" in options.peers:
        systems += peer_systems(documents, cached(catalogue.MINILM), options.ensembles)
    if "same" in options.peers:
        systems += peer_systems(documents, embedder, ensembles=False)
    return systems


def rival_names(options):
    with_minilm = [*PEERS, *ENSEMBLES * options.ensembles] * ("minilm" in options.peers)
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    parser.add_argument("--model", help="by default, the one that an index would choose")
    parser.add_argument("--peers", nargs="+", choices=["minilm", "same"], default=[])
    parser.add_argument("--ensembles", action="store_true", help="ours over the peers' children")
    parser.add_argument("--queries", type=int, default=600)
    parser.add_argument("--remarks", action="store_true", help="add remarks to the queries instead")
    options = parser.parse_args()
    labels = {path.name: read_beir_labels(path).sample(options.queries) for path in options.sets}
    if options.remarks:
        for path in options.sets:
            remark_table(path, labels[path.name], options)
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
