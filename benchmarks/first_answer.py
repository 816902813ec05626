"""Opens a stored index and answers one query, importing only what that system needs."""

import json
import sys
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def core(folder, query):
    from hybrid_retriever import HybridIndex

    return HybridIndex(folder / "ours").search(query, 10)


def our_langchain(folder, query):
    from hybrid_retriever import HybridIndex
    from langchain_hybrid_retriever import HybridRetriever

    return HybridRetriever(index=HybridIndex(folder / "ours"), k=10).invoke(query)


def our_llamaindex(folder, query):
    from llama_index.retrievers.hybrid_retriever import HybridRetriever

    return HybridRetriever.from_defaults(persist_dir=folder / "ours", similarity_top_k=10).retrieve(
        query
    )


def langchain(folder, query):
    from langchain_chroma import Chroma
    from langchain_classic.retrievers import EnsembleRetriever
    from langchain_community.retrievers import BM25Retriever
    from langchain_huggingface import HuggingFaceEmbeddings

    store = Chroma(
        "hybrid-retriever", HuggingFaceEmbeddings(model_name=MODEL), str(folder / "chroma")
    )
    keyword = BM25Retriever.from_texts(store.get(include=["documents"])["documents"], k=10)
    return EnsembleRetriever(
        retrievers=[keyword, store.as_retriever(search_kwargs={"k": 10})]
    ).invoke(query)


def llamaindex(folder, query):
    import chromadb
    from huggingface_hub.constants import HF_HUB_CACHE
    from llama_index.core import VectorStoreIndex
    from llama_index.core.llms import MockLLM
    from llama_index.core.retrievers import QueryFusionRetriever
    from llama_index.embeddings.huggingface import HuggingFaceEmbedding
    from llama_index.retrievers.bm25 import BM25Retriever
    from llama_index.vector_stores.chroma import ChromaVectorStore

    collection = chromadb.PersistentClient(folder / "chroma").get_collection("hybrid-retriever")
    store = ChromaVectorStore(chroma_collection=collection)
    dense = VectorStoreIndex.from_vector_store(
        store, HuggingFaceEmbedding(MODEL, cache_folder=HF_HUB_CACHE)
    ).as_retriever()
    children = [BM25Retriever.from_persist_dir(str(folder / "bm25s")), dense]
    options = {"mode": "reciprocal_rerank", "num_queries": 1, "use_async": False}
    return QueryFusionRetriever(children, MockLLM(), **options).retrieve(query)


def lance(folder, query):
    import lancedb
    from sentence_transformers import SentenceTransformer

    table = lancedb.connect(folder / "lance").open_table("documents")
    vector = SentenceTransformer(MODEL).encode(query)
    return table.search(query_type="hybrid").vector(vector).text(query).limit(10).to_list()


def cli(folder, query):
    from hybrid_retriever.cli.main import main

    return [main(["search", query, str(folder / "ours"), "-k", "10", "--json"])]


SYSTEMS = {
    "core": core,
    "our LangChain": our_langchain,
    "our LlamaIndex": our_llamaindex,
    "our CLI": cli,
    "LangChain": langchain,
    "LlamaIndex": llamaindex,
    "LanceDB": lance,
}

if __name__ == "__main__":
    assert len(SYSTEMS[sys.argv[1]](Path(sys.argv[2]), sys.argv[3]))
    # Not getrusage, whose peak starts from that of the parent process.
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    print(json.dumps({"peak_mb": int(peak.split()[1]) / 1024}), flush=True)
