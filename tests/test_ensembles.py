"""Any child that works in the stock ensemble works in ours, with no more side effects."""

import sqlite3
import time
import uuid

import faiss
import numpy as np
import pytest
from chromadb import Collection
from langchain_chroma import Chroma
from langchain_classic.retrievers import EnsembleRetriever
from langchain_community.retrievers import BM25Retriever as StockBM25
from langchain_community.vectorstores import FAISS
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore
from langchain_qdrant import QdrantVectorStore
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.storage.docstore.types import BaseDocumentStore
from llama_index.retrievers.bm25 import BM25Retriever as LlamaBM25
from llama_index.vector_stores.chroma import ChromaVectorStore
from llama_index.vector_stores.faiss import FaissVectorStore
from llama_index.vector_stores.qdrant import QdrantVectorStore as LlamaQdrant
from qdrant_client import AsyncQdrantClient, QdrantClient, models

from hybrid_retriever import MMR, Group
from hybrid_retriever.support.arrays import unit
from langchain_hybrid_retriever import AbstainingEnsembleRetriever as ForLangChain
from langchain_hybrid_retriever import BM25Retriever, HybridRetriever
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from llama_index.retrievers.hybrid_retriever import AbstainingEnsembleRetriever as ForLlamaIndex
from tests import test_langchain, test_llamaindex
from tests.samples import FILLER, HELP, OFF_TOPIC, PARAPHRASE, WordEmbedder, ids

TEXTS = HELP | {f"filler-{at}": text for at, text in enumerate(FILLER)}
DOCS = [Document(text, metadata={"page": page}) for page, text in TEXTS.items()]
ANSWERS = {PARAPHRASE: "returns", "ERR-4021": "err-4021", "who brings my parcel": "delivery"}
MESSAGES = [OFF_TOPIC, "can you set a timer for ten minutes"]
EMBEDDINGS, EMBED_MODEL = test_langchain.MiniLM(), test_llamaindex.MiniLM()


def nodes():
    return [
        TextNode(id_=str(uuid.uuid5(uuid.NAMESPACE_OID, page)), text=text, metadata={"page": page})
        for page, text in TEXTS.items()
    ]


def pages(found):
    return [item.metadata["page"] for item in found]


def fused(children, k=4):
    options = {"mode": "reciprocal_rerank", "similarity_top_k": k, "num_queries": 1}
    return QueryFusionRetriever(children, MockLLM(), use_async=False, **options)


def langchain_store(name, chroma):
    if name.startswith("chroma"):
        return test_langchain.store_of(chroma, DOCS, name.split()[1])
    if name == "qdrant":
        return QdrantVectorStore.from_documents(DOCS, EMBEDDINGS, location=":memory:")
    if name == "faiss ip":
        return FAISS.from_documents(DOCS, EMBEDDINGS, distance_strategy="MAX_INNER_PRODUCT")
    return {"faiss": FAISS, "memory": InMemoryVectorStore}[name].from_documents(DOCS, EMBEDDINGS)


def llamaindex_index(name, chroma):
    store = {
        "chroma": lambda: ChromaVectorStore(chroma.create_collection("stock")),
        "faiss": lambda: FaissVectorStore(faiss.IndexFlatL2(384)),
        "qdrant": lambda: LlamaQdrant("stock", client=QdrantClient(":memory:")),
        "memory": lambda: None,
    }[name]()
    context = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex(nodes(), storage_context=context, embed_model=EMBED_MODEL)


@pytest.mark.parametrize(
    "store", ["chroma l2", "chroma cosine", "faiss", "faiss ip", "qdrant", "memory"]
)
async def test_langchains_stores(chroma, store):
    children = [StockBM25.from_documents(DOCS), langchain_store(store, chroma).as_retriever()]
    ours, stock = ForLangChain(retrievers=children), EnsembleRetriever(retrievers=children)
    ours.calibrate()
    for query, answer in ANSWERS.items():
        assert answer in pages(stock.invoke(query))
        assert pages(ours.invoke(query))[0] == answer
        assert await ours.ainvoke(query) == ours.invoke(query)
    for message in MESSAGES:
        assert stock.invoke(message) and not ours.invoke(message)
    assert ours.invoke("tell me more")
    assert pages(ours.invoke("working days", filter={"page": "delivery"})) == ["delivery"]


@pytest.mark.parametrize("store", ["chroma", "faiss", "qdrant", "memory"])
async def test_llamaindexs_stores(chroma, store):
    dense = llamaindex_index(store, chroma).as_retriever()
    children = [LlamaBM25.from_defaults(nodes=nodes()), dense]
    ours, stock = ForLlamaIndex(children, 4), fused(children)
    ours.calibrate()
    for query, answer in ANSWERS.items():
        assert answer in pages(stock.retrieve(query))
        assert pages(ours.retrieve(query))[0] == answer
        assert pages(await ours.aretrieve(query)) == pages(ours.retrieve(query))
    for message in MESSAGES:
        assert stock.retrieve(message) and not ours.retrieve(message)
    assert ours.retrieve("tell me more")
    scoped = ForLlamaIndex(children, 4, filters=test_llamaindex.only("page", "delivery"))
    assert pages(scoped.retrieve("working days")) == ["delivery"]


@pytest.mark.parametrize("store", ["chroma l2", "faiss", "qdrant"])
@pytest.mark.parametrize(
    "options",
    [
        {"search_type": "mmr"},
        {"search_type": "similarity_score_threshold", "search_kwargs": {"score_threshold": 0.6}},
    ],
    ids=["mmr", "threshold"],
)
def test_other_kinds_of_search_give_what_the_child_gives(chroma, store, options):
    children = [langchain_store(store, chroma).as_retriever(**options)]
    stock = EnsembleRetriever(retrievers=children).invoke(HELP["returns"])
    assert ForLangChain(retrievers=children).invoke(HELP["returns"]) == stock != []


def test_a_lone_hit_at_distance_zero_is_kept(chroma):
    child = langchain_store("faiss", chroma).as_retriever(search_kwargs={"score_threshold": 0.01})
    assert pages(ForLangChain(retrievers=[child]).invoke(HELP["returns"])) == ["returns"]


class Elastic(VectorStore):
    """Like Elasticsearch's hybrid mode: no more hits than its candidates, and no scores."""

    def __init__(self):
        self.asked = []

    @classmethod
    def from_texts(cls, *arguments, **options):
        return cls()

    def similarity_search(self, query, k=4, **options):
        self.asked.append((query, k, options))
        assert k <= 50
        return DOCS[:k]


class AsyncOnly(Elastic):
    def similarity_search(self, query, k=4, **options):
        raise AssertionError("This method cannot be called with async_mode")

    async def asimilarity_search(self, query, k=4, **options):
        return super().similarity_search(query, k, **options)


@pytest.mark.parametrize("kind", [Elastic, AsyncOnly])
async def test_an_unknown_store_is_asked_just_as_the_stock_class_asks_it(kind):
    asked = []
    for ensemble in (EnsembleRetriever, ForLangChain):
        made = ensemble(retrievers=[(store := kind()).as_retriever()])
        assert await made.ainvoke("refund") == DOCS[:4]
        if kind is Elastic:
            assert made.invoke("refund") == DOCS[:4]
        asked.append(store.asked)
    assert asked[0] == asked[1]


async def test_qdrant_with_only_an_async_client():
    context = StorageContext.from_defaults(
        vector_store=LlamaQdrant("stock", aclient=AsyncQdrantClient(":memory:"))
    )
    index = VectorStoreIndex([], storage_context=context, embed_model=EMBED_MODEL)
    await index.ainsert_nodes(nodes())
    children = [index.as_retriever()]
    stock = QueryFusionRetriever(children, MockLLM(), num_queries=1)
    assert pages(await stock.aretrieve(PARAPHRASE))[0] == "returns"
    assert pages(await ForLlamaIndex(children).aretrieve(PARAPHRASE))[0] == "returns"


async def test_a_child_that_is_bound_to_its_thread():
    connection = sqlite3.connect(":memory:")

    def touch():
        connection.execute("select 1")

    children = [test_langchain.Fixed(found=[document], before=touch) for document in DOCS[:2]]
    assert ForLangChain(retrievers=children).invoke("q") == DOCS[:2]
    ensemble = ForLlamaIndex([test_llamaindex.Fixed([(n, 1.0)], touch) for n in nodes()[:2]])
    assert len(ensemble.retrieve("q")) == len(await ensemble.aretrieve("q")) == 2
    connection.close()


async def test_no_more_query_engines_run_than_in_the_stock_class():
    ran = []

    class Engine(CustomQueryEngine):
        def custom_query(self, query_str):
            ran.append(query_str)
            return f"Answer {len(ran)}"

    linked = [IndexNode(text=t, index_id=page, obj=Engine()) for page, t in TEXTS.items()]
    children = [VectorStoreIndex(objects=linked, embed_model=EMBED_MODEL).as_retriever()]
    assert len(fused(children).retrieve(PARAPHRASE)) == len(ran) == 2
    assert len(ForLlamaIndex(children).retrieve(PARAPHRASE)) == len(ran) - 2 == 2
    assert len(await ForLlamaIndex(children).aretrieve(PARAPHRASE)) == len(ran) - 4 == 2


def test_hits_keep_their_ids_when_two_children_use_the_same():
    children = [
        BM25Retriever.from_texts([f"A {word} kettle"], ids=["1"]) for word in ("red", "tin")
    ]
    ensemble = ForLangChain(retrievers=children)
    assert ids(ensemble.invoke("kettle")) == ids(ensemble.search("kettle")) == ["1", "1"]


def test_without_abstention_k_is_filled(help_index):
    ensemble = ForLangChain(retrievers=[BM25Retriever(index=help_index)], abstain=False, k=3)
    assert len(ensemble.invoke("refund")) == 3
    child = for_llamaindex.BM25Retriever(help_index)
    assert len(ForLlamaIndex([child], 3, abstain=False).retrieve("refund")) == 3


def test_mmr_compares_the_hits_of_every_child(help_index):
    copies = [f"The warranty covers defects for two years, says page {n}." for n in range(4)]
    children = [BM25Retriever.from_texts(copies), HybridRetriever(index=help_index)]
    query = "warranty for two years, and a refund"
    found = ForLangChain(retrievers=children, k=3, stages=[MMR(0.3)]).invoke(query)
    assert sum(document.page_content in copies for document in found) <= 1
    staged = HybridRetriever(index=help_index, stages=[Group("page")])
    assert ForLangChain(retrievers=[staged], stages=[MMR()]).invoke("summarize this")


def with_chroma(framework, chroma, shared_ids=True):
    """An ensemble's retrieval over stock BM25 and Chroma, and the collection behind it."""
    if framework == "llamaindex":
        index = llamaindex_index("chroma", chroma)
        own = (
            nodes() if shared_ids else [TextNode(text=n.text, metadata=n.metadata) for n in nodes()]
        )
        ensemble = ForLlamaIndex([LlamaBM25.from_defaults(nodes=own), index.as_retriever()], 4)
        return ensemble, index.vector_store.client
    documents = (
        [d.model_copy(update={"id": d.metadata["page"]}) for d in DOCS] if shared_ids else DOCS
    )
    store = test_langchain.store_of(chroma, documents)
    children = [StockBM25.from_documents(documents), store.as_retriever()]
    return ForLangChain(retrievers=children, k=4), store._collection


@pytest.mark.parametrize("shared_ids", [True, False])
@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
def test_few_rows_are_read_from_chroma_and_an_edit_is_seen(
    chroma, monkeypatch, framework, shared_ids
):
    ensemble, collection = with_chroma(framework, chroma, shared_ids)
    ensemble.calibrate()
    query, read, get = "refund within a few days", [], Collection.get
    first = ensemble.search(query)[0]
    assert (first.text, len(first.votes)) == (HELP["returns"], 2)
    monkeypatch.setattr(Collection, "get", lambda c, ids: read.extend(ids) or get(c, ids))
    assert ensemble.search(query)[0] == first
    assert 0 < len(read) <= 4

    row = get(collection, where={"page": "returns"}, include=["embeddings"])
    collection.update(row["ids"], row["embeddings"], documents=[edited := "Money comes back soon."])
    votes = {hit.text: len(hit.votes) for hit in ensemble.search(query)}
    assert (votes[HELP["returns"]], votes[edited]) == (1, 1)

    monkeypatch.setattr(Collection, "get", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ensemble.search(query)
    ensemble.skip_failures = True
    assert ensemble.search(query)[0].text == HELP["returns"]


@pytest.mark.parametrize("store", ["faiss", "memory", "qdrant", "langchain's qdrant"])
def test_few_documents_are_read_from_other_stores(chroma, monkeypatch, store):
    if store == "langchain's qdrant":
        children = [
            StockBM25.from_documents(DOCS),
            langchain_store("qdrant", chroma).as_retriever(),
        ]
        ensemble, call = ForLangChain(retrievers=children, k=4), children[1].invoke
    else:
        dense = llamaindex_index(store, chroma).as_retriever()
        ensemble = ForLlamaIndex([LlamaBM25.from_defaults(nodes=nodes()), dense], 4)
        call = dense.retrieve
    ensemble.calibrate()
    query, read = "refund within a few days", []
    expected, first = call(query)[0], ensemble.search(query)[0]
    assert (pages([first]), len(first.votes)) == (pages([expected]), 2)
    retrieve, get_nodes = QdrantClient.retrieve, BaseDocumentStore.get_nodes
    monkeypatch.setattr(QdrantClient, "retrieve", lambda *a: read.extend(a[2]) or retrieve(*a))
    monkeypatch.setattr(
        BaseDocumentStore, "get_nodes", lambda *a, **k: read.extend(a[1]) or get_nodes(*a, **k)
    )
    assert ensemble.search(query)[0].id == first.id
    assert 0 < len(read) <= 4


def test_a_qdrant_childs_own_filter_holds(chroma):
    match = models.FieldCondition(key="metadata.page", match=models.MatchValue(value="delivery"))
    options = {"filter": models.Filter(must=[match])}
    child = langchain_store("qdrant", chroma).as_retriever(search_kwargs=options)
    assert ForLangChain(retrievers=[child], abstain=False).invoke("refund") == child.invoke(
        "refund"
    )
    only = test_llamaindex.only("page", "delivery")
    child = llamaindex_index("qdrant", chroma).as_retriever(filters=only)
    found = ForLlamaIndex([child], abstain=False).retrieve("refund")
    assert [f.node for f in found] == [f.node for f in child.retrieve("refund")]
    assert pages(found) == ["delivery"]


@pytest.mark.parametrize("kind", ["keywords", "vectors"])
def test_an_index_node_leads_to_its_stored_node_inside_the_filter(kind):
    page = TextNode(id_="page", text="Descale it monthly.", metadata={"tenant": "b"})
    link = IndexNode(text="The kettle's manual", index_id="x", obj=page, metadata={"tenant": "a"})
    child = {
        "keywords": lambda: LlamaBM25.from_defaults(nodes=[link], similarity_top_k=1),
        "vectors": lambda: VectorStoreIndex([link], embed_model=EMBED_MODEL).as_retriever(),
    }[kind]()
    for filters, expected in ((None, ["page"]), ({"tenant": "a"}, [])):
        found = ForLlamaIndex([child], filters=filters, abstain=False).retrieve("kettle manual")
        assert [scored.node_id for scored in found] == expected


@pytest.mark.parametrize("options", [{}, {"skip_stemming": True}, {"token_pattern": r"[a-z]{4,}"}])
def test_the_stock_bm25s_own_scores_are_used(options):
    child = LlamaBM25.from_defaults(nodes=nodes(), similarity_top_k=3, **options)
    query = "Declined cards, and then the refunds of a declined card"
    theirs = {found.node_id: found.score for found in child.retrieve(query)}
    ours = ForLlamaIndex([child], 2).retrieve(query)
    assert [f.votes["BM25Retriever"].score for f in ours] == [theirs[f.node_id] for f in ours] != []
    assert ForLlamaIndex([child]).retrieve("the") == []


def test_a_calibration_is_kept_between_runs_until_it_is_stale(chroma, tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_RETRIEVER_COLLECTION_CACHE", str(cache := tmp_path / "cache"))
    searches, query = [], Collection.query
    monkeypatch.setattr(Collection, "query", lambda *a, **k: searches.append(1) or query(*a, **k))

    def run(embedder):
        """Calibrate new objects, as a new process would. Count the texts and the searches."""
        searches.clear()
        store = Chroma("kept", embedder, client=chroma)
        (ensemble := ForLangChain(retrievers=[store.as_retriever()])).calibrate()
        cost = len(embedder.queries) + len(embedder.documents), len(searches)
        return cost, [(hit.id, hit.score) for hit in ensemble.search(HELP["returns"])]

    class Words(WordEmbedder):
        sign = 1

        def embed_documents(self, texts):
            return (self.sign * unit(np.array(super().embed_documents(texts)))).tolist()

        def embed_query(self, text):
            return (self.sign * unit(np.array([super().embed_query(text)])))[0].tolist()

    (store := Chroma("kept", Words(), client=chroma)).add_documents(DOCS)
    (texts, full), found = run(Words())
    assert texts > 100 and found and run(Words()) == ((1, 1), found)
    saved = b"".join(file.read_bytes() for file in cache.rglob("*") if file.is_file())
    assert not any(text[:20].encode() in saved for text in TEXTS.values())

    store.add_texts(["A page that was written between the runs."])
    (texts, searched), _ = run(Words())
    assert texts < 10 and searched > full
    later = time.time() + 2 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert run(Words())[0] == (1, full)
    (namesake := Words()).sign = -1
    assert run(namesake)[0][0] > 100
