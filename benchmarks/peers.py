"""The real peers at their defaults, and our retrievers, each behind the same small interface."""

import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched

import chromadb
import numpy as np
from chromadb.config import Settings
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import MockLLM
from llama_index.core.schema import QueryBundle, TextNode

from benchmarks.first_answer import FP32, MODEL
from hybrid_retriever.support.arrays import BATCH

K = 10


class LangChainEmbeddings(Embeddings):
    """`query` can be swapped, so that one store is timed with and without the model."""

    def __init__(self, embedder):
        self.embedder, self.query = embedder, embedder.embed_query

    def embed_documents(self, texts):
        return np.asarray(self.embedder.embed_documents(texts)).tolist()

    def embed_query(self, text):
        return np.asarray(self.query(text)).tolist()


def stock_model():
    """Our default model as the peers run it: through sentence-transformers, in fp32."""
    from langchain_huggingface import HuggingFaceEmbeddings

    return HuggingFaceEmbeddings(model_name=MODEL, model_kwargs=FP32)


class LlamaEmbedding(BaseEmbedding):
    inner: LangChainEmbeddings

    def _get_query_embedding(self, query):
        return self.inner.embed_query(query)

    async def _aget_query_embedding(self, query):
        return self.inner.embed_query(query)

    def _get_text_embedding(self, text):
        return self.inner.embed_documents([text])[0]


@dataclass
class System:
    search: Callable
    """Query -> ids."""
    many: Callable | None = None
    native: object = None

    def search_many(self, queries):
        return self.many(queries) if self.many else [self.search(query) for query in queries]


def chroma_collection(documents, embedder, folder=None, name=None):
    client = chromadb.PersistentClient(folder or scratch(), Settings(anonymized_telemetry=False))
    collection = client.get_or_create_collection(name or str(uuid.uuid4()))
    for batch in batched(documents, BATCH):
        texts = [document.text for document in batch]
        metadatas = [document.metadata or None for document in batch]
        collection.add([d.id for d in batch], embedder.embed_documents(texts), metadatas, texts)
    return client, collection


_scratch = tempfile.TemporaryDirectory()


def scratch():
    return tempfile.mkdtemp(dir=_scratch.name)


def langchain_children(documents, embeddings, chroma, k=K):
    from langchain_chroma import Chroma
    from langchain_community.retrievers import BM25Retriever

    client, collection = chroma
    docs = [Document(d.text, id=d.id, metadata=d.metadata) for d in documents]
    store = Chroma(collection.name, embeddings, client=client)
    return [BM25Retriever.from_documents(docs, k=k), store.as_retriever(search_kwargs={"k": k})]


def from_langchain(retriever, k=K):
    def ids(found):
        return [document.id for document in found[:k]]

    return System(
        lambda q: ids(retriever.invoke(q)),
        lambda qs: list(map(ids, retriever.batch(qs))),
        retriever,
    )


def langchain(children, k=K):
    from langchain_classic.retrievers import EnsembleRetriever

    return from_langchain(EnsembleRetriever(retrievers=children), k)


def llamaindex_children(documents, embed_model, chroma, k=K, keyword=None):
    from llama_index.retrievers.bm25 import BM25Retriever
    from llama_index.vector_stores.chroma import ChromaVectorStore

    index = VectorStoreIndex.from_vector_store(
        ChromaVectorStore(chroma_collection=chroma[1]), embed_model
    )
    keyword = keyword or BM25Retriever.from_defaults(nodes=nodes_of(documents), similarity_top_k=k)
    return [keyword, index.as_retriever(similarity_top_k=k)]


def nodes_of(documents):
    """LlamaIndex reads a node's metadata, such as its headings. A bucket is only for filters."""
    return [
        TextNode(
            id_=d.id, text=d.text, metadata=d.metadata, excluded_embed_metadata_keys=["bucket"]
        )
        for d in documents
    ]


def our_ensemble(framework, documents, embedder):
    """Over that framework's stock BM25 and Chroma retrievers."""
    from langchain_hybrid_retriever import AbstainingEnsembleRetriever as ForLangChain
    from llama_index.retrievers.hybrid_retriever import AbstainingEnsembleRetriever as ForLlamaIndex

    embeddings = LangChainEmbeddings(embedder)
    if framework == "langchain":
        children = langchain_children(documents, embeddings, chroma_collection(documents, embedder))
        ensemble = ForLangChain(retrievers=children, k=K)
    else:
        chroma = llamaindex_collection(documents, embedder)
        model = LlamaEmbedding(inner=embeddings)
        ensemble = ForLlamaIndex(llamaindex_children(documents, model, chroma), K)
    ensemble.calibrate()
    return ensemble


def llamaindex_collection(documents, embedder, folder=None, name=None):
    """As LlamaIndex's own store lays it out."""
    from llama_index.vector_stores.chroma import ChromaVectorStore

    chroma = chroma_collection([], embedder, folder, name)
    for batch in batched(documents, BATCH):
        nodes = nodes_of(batch)
        for node, vector in zip(
            nodes, embedder.embed_documents([n.get_content("embed") for n in nodes]), strict=True
        ):
            node.embedding = np.asarray(vector).tolist()
        ChromaVectorStore(chroma_collection=chroma[1]).add(nodes)
    return chroma


def from_llamaindex(retriever):
    def ids(found):
        return [scored.node.node_id for scored in found]

    batched = getattr(retriever, "retrieve_many", None)
    many = batched and (lambda queries: list(map(ids, batched(queries))))
    return System(lambda query: ids(retriever.retrieve(QueryBundle(query))), many, retriever)


def llamaindex(children, k=K):
    from llama_index.core.retrievers import QueryFusionRetriever

    options = {"mode": "reciprocal_rerank", "num_queries": 1, "use_async": False}
    return from_llamaindex(QueryFusionRetriever(children, MockLLM(), similarity_top_k=k, **options))


def lancedb_table(documents, embedder, folder=None):
    import lancedb
    import pyarrow

    vectors = np.asarray(embedder.embed_documents([d.text for d in documents]), np.float32)
    columns = {
        "id": [d.id for d in documents],
        "text": [d.text for d in documents],
        "vector": pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
    }
    table = lancedb.connect(folder or scratch()).create_table("documents", pyarrow.table(columns))
    table.create_fts_index("text")
    if len(documents) >= 100_000:  # where its docs begin to advise one
        table.create_index(index_type="IVF_HNSW_SQ", num_partitions=1)
    return table


def lance(table, embeddings, k=K):
    def search(query):
        hybrid = table.search(query_type="hybrid").vector(embeddings.embed_query(query))
        return hybrid.text(query.replace('"', " ")).limit(k).to_arrow()["id"].to_pylist()

    return System(search)
