"""Our ensemble against each framework's own, over the same stock BM25 and vector retrievers.

speed SET_DIR...     milliseconds for a query whose vector is given
quality SET_DIR...   nDCG@10. A set that asks about a folder of code needs --corpus.
"""

import argparse
import random
import uuid
from dataclasses import replace
from itertools import product
from pathlib import Path

import faiss
import numpy as np
from langchain_community.retrievers import BM25Retriever
from langchain_community.vectorstores import FAISS
from langchain_core.documents import Document as LangChainDocument
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_qdrant import QdrantVectorStore
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.retrievers.bm25 import BM25Retriever as LlamaBM25
from llama_index.vector_stores.faiss import FaissVectorStore
from llama_index.vector_stores.qdrant import QdrantVectorStore as LlamaQdrant
from qdrant_client import QdrantClient

import langchain_hybrid_retriever as for_langchain
from benchmarks import corpora, folders, peers
from benchmarks.common import CachedEmbedder, Table, cached, embedder_for, ndcg
from benchmarks.timing import in_turns
from hybrid_retriever import Document
from hybrid_retriever.evaluation.sets import Labels, read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue
from llama_index.retrievers import hybrid_retriever as for_llamaindex

FRAMEWORKS = ["LangChain", "LlamaIndex"]
STORES = ["Chroma", "memory", "FAISS", "Qdrant"]


def langchain_children(store, documents, embeddings):
    if store == "Chroma":
        chroma = peers.chroma_collection(documents, embeddings.embedder)
        return peers.langchain_children(documents, embeddings, chroma)
    docs = [LangChainDocument(d.text, id=d.id, metadata=d.metadata) for d in documents]
    kind = {"memory": InMemoryVectorStore, "FAISS": FAISS, "Qdrant": QdrantVectorStore}[store]
    options = {"location": ":memory:"} if store == "Qdrant" else {}
    dense = kind.from_documents(docs, embeddings, **options).as_retriever()
    dense.search_kwargs["k"] = peers.K
    return [BM25Retriever.from_documents(docs, k=peers.K), dense]


def llamaindex_children(store, documents, embeddings):
    model, nodes = peers.LlamaEmbedding(inner=embeddings), peers.nodes_of(documents)
    if store == "Chroma":
        chroma = peers.llamaindex_collection(documents, embeddings.embedder)
        return peers.llamaindex_children(documents, model, chroma)
    vectors = {
        "memory": lambda: None,
        "FAISS": lambda: FaissVectorStore(faiss.IndexFlatIP(len(embeddings.embed_query("size")))),
        "Qdrant": lambda: LlamaQdrant("stock", client=QdrantClient(":memory:")),
    }[store]()
    context = StorageContext.from_defaults(vector_store=vectors)
    index = VectorStoreIndex(nodes, storage_context=context, embed_model=model)
    keyword = LlamaBM25.from_defaults(nodes=nodes, similarity_top_k=peers.K)
    return [keyword, index.as_retriever(similarity_top_k=peers.K)]


def stock_children(framework, store, documents, embedder):
    """The framework's BM25 retriever, and its retriever over the store."""
    make = langchain_children if framework == "LangChain" else llamaindex_children
    return make(store, documents, peers.LangChainEmbeddings(embedder))


def with_uuids(documents):
    """Qdrant takes no other kind of id."""
    return [replace(d, id=str(uuid.uuid5(uuid.NAMESPACE_OID, d.id))) for d in documents]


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
    for store, size, framework in product(options.stores, options.sizes, FRAMEWORKS):
        documents = with_uuids(corpora.numbered(texts[:size]))
        systems = stock_and_ours(framework, stock_children(framework, store, documents, embedder))
        times = in_turns(dict(enumerate(systems)), queries).values()
        stock, ours = (np.percentile(own, [50, 99]) for own in times)
        cells = ("{:.1f} ({:.0f})".format(*own) for own in (stock, ours))
        name = f"{framework}, {store}, {len(documents):,} chunks"
        table.row(name, *cells, float(ours[0] / stock[0]), digits=2)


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
            for search in stock_and_ours(
                framework, stock_children(framework, "Chroma", documents, embedder)
            )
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
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES, help="for speed")
    parser.add_argument("--model", help="by default, the one that an index would choose")
    parser.add_argument("--corpus", type=Path, help="the folder that a set of issues asks about")
    options = parser.parse_args()
    {"speed": speed, "quality": quality}[options.task](options)


if __name__ == "__main__":
    main()
