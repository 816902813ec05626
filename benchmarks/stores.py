"""The same corpus in every system's store. Built stores are kept in the cache folder."""

import shutil
from functools import partial

import chromadb
import lancedb
from chromadb.config import Settings
from llama_index.retrievers.bm25 import BM25Retriever as LlamaBM25

import langchain_hybrid_retriever as for_langchain
from benchmarks import corpora, peers
from benchmarks.common import CACHE
from benchmarks.first_answer import COLLECTION
from benchmarks.peers import K
from hybrid_retriever import HybridIndex
from hybrid_retriever.support.arrays import hash_text
from llama_index.retrievers import hybrid_retriever as for_llamaindex

LARGE = 50_000


def build(texts, size, cached):
    """Our folder, and the peers' own indexes. Their Chroma collection has Chroma's defaults."""
    folder = CACHE / f"speed-{size}-{hash_text(''.join(texts)):016x}"
    grown = corpora.Grown(texts, size, cached)
    documents = corpora.numbered(grown.texts)
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        nodes, vectors = peers.nodes_of(documents), grown.embed_documents(grown.texts)
        # The core and LangChain store plain rows. A large corpus takes too long to build twice.
        layouts = {"ours": list(map(for_llamaindex.nodes.to_document, nodes))}
        for name, rows in (layouts | {"plain": documents} if size <= LARGE else layouts).items():
            with HybridIndex(folder / name, cached.model_name) as index:
                index.add_documents(rows, vectors)
        peers.llamaindex_collection(documents, grown, folder / "chroma", COLLECTION)[0].close()
        LlamaBM25.from_defaults(nodes=nodes, similarity_top_k=K).persist(str(folder / "bm25s"))
        peers.lancedb_table(documents, grown, folder / "lance")
        (folder / "done").touch()
    return folder, documents


def ours(plain, of_nodes):
    return {
        "core": peers.System(partial(plain.search, k=K), partial(plain.search_many, k=K)),
        "our LangChain": peers.from_langchain(for_langchain.HybridRetriever(index=plain, k=K)),
        "our LlamaIndex": peers.from_llamaindex(for_llamaindex.HybridRetriever(of_nodes, K)),
    }


class Stores:
    """`cached` stands in for the model where the vector is given. `model` is the peers' own."""

    def __init__(self, texts, size, cached, model):
        self.cached, self._model = cached, model
        self.folder, documents = build(texts, size, cached)
        folders = [self.folder / ("plain" if size <= LARGE else "ours"), self.folder / "ours"]
        self.embedding = [HybridIndex(folder) for folder in folders]
        self.given = [HybridIndex(folder, cached) for folder in folders]
        for index in (*self.embedding, *self.given):
            index.calibrate()
        quiet = Settings(anonymized_telemetry=False)
        self._client = chromadb.PersistentClient(self.folder / "chroma", quiet)
        chroma = self._client, self._client.get_collection(COLLECTION)
        self._embeddings = embeddings = peers.LangChainEmbeddings(cached)
        keyword = LlamaBM25.from_persist_dir(str(self.folder / "bm25s"))
        llama = peers.LlamaEmbedding(inner=embeddings)
        children = peers.llamaindex_children(None, llama, chroma, keyword=keyword)
        table = lancedb.connect(self.folder / "lance").open_table("documents")
        self.nearest = {
            "Chroma": lambda vector: chroma[1].query([vector], n_results=K)["ids"][0],
            "LanceDB": lambda vector: table.search(vector).limit(K).to_arrow()["id"].to_pylist(),
        }
        self._peers = {
            "LlamaIndex": peers.llamaindex(children),
            "LanceDB": peers.lance(table, embeddings),
        }
        if size <= LARGE:  # Beyond that, LangChain's ensemble takes about a second for a query.
            children = peers.langchain_children(documents, embeddings, chroma)
            self._peers["LangChain"] = peers.langchain(children)

    def systems(self, with_model):
        self._embeddings.query = (self._model if with_model else self.cached).embed_query
        return ours(*(self.embedding if with_model else self.given)) | self._peers

    def close(self):
        for opened in (*self.embedding, *self.given, self._client):
            opened.close()
