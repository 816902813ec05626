"""A new process that opens a stored index and searches it, importing only what its system needs.

It prints a line at its first answer, and its peak and its private memory after the other queries.
"""

import contextlib
import io
import sys
from functools import partial
from pathlib import Path

MODEL = "ibm-granite/granite-embedding-30m-english"
COLLECTION = "documents"
FP32 = {"model_kwargs": {"dtype": "float32"}}


def core(folder):
    from hybrid_retriever import HybridIndex

    return partial(HybridIndex(folder / "ours").search, k=10)


def our_langchain(folder):
    from langchain_hybrid_retriever import HybridRetriever

    return HybridRetriever(persist_directory=folder / "ours", k=10).invoke


def our_llamaindex(folder):
    from llama_index.retrievers.hybrid_retriever import HybridRetriever

    return HybridRetriever.from_defaults(persist_dir=folder / "ours", similarity_top_k=10).retrieve


def cli(folder):
    from hybrid_retriever.cli.main import main

    def search(query):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main(["search", "-k", "10", "--", query, str(folder / "ours")])
        return printed.getvalue()

    return search


def langchain(folder):
    from langchain_chroma import Chroma
    from langchain_classic.retrievers import EnsembleRetriever
    from langchain_community.retrievers import BM25Retriever
    from langchain_huggingface import HuggingFaceEmbeddings

    model = HuggingFaceEmbeddings(model_name=MODEL, model_kwargs=FP32)
    store, texts = Chroma(COLLECTION, model, str(folder / "chroma")), []
    while page := store.get(include=["documents"], limit=25_000, offset=len(texts))["documents"]:
        texts += page
    children = [BM25Retriever.from_texts(texts, k=10), store.as_retriever(search_kwargs={"k": 10})]
    return EnsembleRetriever(retrievers=children).invoke


def llamaindex(folder):
    import chromadb
    from huggingface_hub.constants import HF_HUB_CACHE
    from llama_index.core import VectorStoreIndex
    from llama_index.core.llms import MockLLM
    from llama_index.core.retrievers import QueryFusionRetriever
    from llama_index.embeddings.huggingface import HuggingFaceEmbedding
    from llama_index.retrievers.bm25 import BM25Retriever
    from llama_index.vector_stores.chroma import ChromaVectorStore

    collection = chromadb.PersistentClient(folder / "chroma").get_collection(COLLECTION)
    model = HuggingFaceEmbedding(MODEL, cache_folder=HF_HUB_CACHE, **FP32)
    index = VectorStoreIndex.from_vector_store(ChromaVectorStore(collection), model)
    children = [
        BM25Retriever.from_persist_dir(str(folder / "bm25s")),
        index.as_retriever(similarity_top_k=10),
    ]
    options = {"mode": "reciprocal_rerank", "num_queries": 1, "use_async": False}
    return QueryFusionRetriever(children, MockLLM(), similarity_top_k=10, **options).retrieve


def lance(folder):
    import lancedb
    from sentence_transformers import SentenceTransformer

    table = lancedb.connect(folder / "lance").open_table("documents")
    model = SentenceTransformer(MODEL, **FP32)

    def search(query):
        hybrid = table.search(query_type="hybrid").vector(model.encode(query))
        return hybrid.text(query.replace('"', " ")).limit(10).to_list()

    return search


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
    name, folder, first, *others = sys.argv[1:]
    search = SYSTEMS[name](Path(folder))
    assert len(search(first))
    print("answered", flush=True)
    for query in others:
        search(query)
    # Not getrusage, whose peak starts from that of the parent process.
    status = Path("/proc/self/status").read_text()
    print("kB", *(status.partition(name)[2].split()[0] for name in ("VmHWM:", "RssAnon:")))
