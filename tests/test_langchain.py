import pickle
import threading
import uuid

import pytest
from langchain_chroma import Chroma
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_community.retrievers import BM25Retriever as StockBM25
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager
from langchain_core.indexing import index as run_indexing
from langchain_core.language_models import FakeListChatModel
from langchain_core.load import dumpd
from langchain_core.prompts import PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tools import create_retriever_tool
from langchain_core.vectorstores import InMemoryVectorStore, VectorStoreRetriever
from langchain_tests.integration_tests import RetrieversIntegrationTests
from langchain_tests.integration_tests.indexer import (
    AsyncDocumentIndexTestSuite,
    DocumentIndexerTestSuite,
)
from rank_bm25 import BM25Plus

from hybrid_retriever import MMR, Expand, HybridIndex, Rerank
from hybrid_retriever.models.embedders import Model
from langchain_hybrid_retriever import AbstainingEnsembleRetriever as Ensemble
from langchain_hybrid_retriever import BM25Retriever, ChromaRetriever, HybridRetriever
from tests.samples import FILLER, HELP, OFF_TOPIC, PARAPHRASE, WordEmbedder, ids, tenants

DOCS = [Document(text, id=id_, metadata={"page": id_}) for id_, text in HELP.items()]
TENANT_DOCS = [Document(t, id=i, metadata=m) for t, i, m in zip(*tenants(), strict=True)]


class MiniLM(Embeddings):
    def embed_documents(self, texts):
        return Model().documents(texts).tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


class Fixed(BaseRetriever):
    found: list[Document] = []  # noqa: RUF012
    before: object = None

    def _get_relevant_documents(self, query, *, run_manager):
        if self.before:
            self.before()
        return self.found


class Shortest(BaseDocumentCompressor):
    def compress_documents(self, documents, query, callbacks=None):
        return sorted(documents, key=lambda document: len(document.page_content))[:1]


class Runs(BaseCallbackHandler):
    def __init__(self):
        self.started, self.ended = [], 0

    def on_retriever_start(self, serialized, query, *, parent_run_id=None, **kwargs):
        self.started.append((kwargs["name"], parent_run_id is not None))

    def on_retriever_end(self, documents, **kwargs):
        self.ended += 1


def store_of(chroma, documents, space="l2"):
    options = {"collection_name": str(uuid.uuid4()), "collection_metadata": {"hnsw:space": space}}
    return Chroma.from_documents(documents, MiniLM(), client=chroma, **options)


@pytest.fixture
def stock(chroma):
    return [StockBM25.from_documents(DOCS), store_of(chroma, DOCS).as_retriever()]


class TestRetrieverSuite(RetrieversIntegrationTests):
    retriever_constructor = HybridRetriever
    retriever_query_example = "kettle"

    @property
    def retriever_constructor_params(self):
        index = HybridIndex(embedder=WordEmbedder())
        index.add(FILLER)
        return {"index": index}


class TestDocumentIndexSuite(DocumentIndexerTestSuite):
    @pytest.fixture
    def index(self):
        return HybridRetriever.from_documents([], WordEmbedder())


class TestAsyncDocumentIndexSuite(AsyncDocumentIndexTestSuite):
    @pytest.fixture
    def index(self):
        return HybridRetriever.from_documents([], WordEmbedder())


def test_a_chain_sees_the_text_and_no_scores(help_index):
    retriever = HybridRetriever(index=help_index, k=1)
    prompt = PromptTemplate.from_template("{context} {question}")
    text = (
        ({"context": retriever, "question": RunnablePassthrough()} | prompt).invoke(PARAPHRASE).text
    )
    plain = Document(HELP["returns"], id="returns")
    assert text == f"{[plain]} {PARAPHRASE}"
    [found] = retriever.invoke(PARAPHRASE)
    assert (found == plain, plain == found, dumpd(found)) == (True, True, dumpd(plain))
    assert (found.votes["dense"].rank, 0 < found.score <= 1) == (1, True)
    assert retriever.invoke(OFF_TOPIC) == []


@pytest.fixture(params=["hybrid", "chroma", "bm25", "bm25 on an index", "ensemble"])
def make(request, tenant_index, chroma):
    if request.param == "bm25":
        return lambda **options: BM25Retriever.from_documents(TENANT_DOCS, **options)
    if request.param == "ensemble":
        children = [
            StockBM25.from_documents(TENANT_DOCS),
            store_of(chroma, TENANT_DOCS).as_retriever(),
        ]
        return lambda **options: Ensemble(
            retrievers=[*children, Fixed(found=TENANT_DOCS[::8])], **options
        )
    kind = {"hybrid": HybridRetriever, "chroma": ChromaRetriever}.get(request.param, BM25Retriever)
    return lambda **options: kind(index=tenant_index, **options)


async def test_k_and_filter_everywhere(make):
    a, b = {"tenant": "a"}, {"tenant": "b"}
    assert ids(make(k=1, filter=b).invoke("refund")) == ["b/returns"]
    assert ids(make().invoke("refund", k=1, filter=b)) == ["b/returns"]
    assert ids(await make().ainvoke("refund", k=1, filter=b)) == ["b/returns"]
    assert list(map(ids, make().batch(["refund"] * 2, k=1, filter=b))) == [["b/returns"]] * 2
    assert list(map(ids, await make().abatch(["refund"], k=1, filter=b))) == [["b/returns"]]

    fields = {name: ConfigurableField(name) for name in ("k", "filter")}
    config = {"configurable": {"k": 1, "filter": b}}
    assert ids(make().configurable_fields(**fields).invoke("refund", config)) == ["b/returns"]
    assert make(filter=a).configurable_fields(**fields).invoke("refund", config) == []
    assert make(filter=a).invoke("refund", filter=b) == []
    assert ids(make(filter=a).invoke("refund", k=1, filter={})) == ["a/returns"]


def test_what_cannot_be_honoured_is_an_error(make):
    for options in ({"filters": {"tenant": "a"}}, {"k": 0}, {"filter": {"a": {"$like": 1}}}):
        with pytest.raises(ValueError):
            make(**options)
    with pytest.raises(TypeError, match="'where'"):
        make().invoke("refund", where={"tenant": "a"})
    with pytest.raises(TypeError, match="must be a str"):
        make().invoke({"question": "refund"})


def test_editing_a_result_changes_nothing(make):
    retriever = make(k=1, filter={"tenant": "a"})
    retriever.invoke("refund")[0].metadata["tenant"] = "edited"
    assert retriever.invoke("refund")[0].metadata == {"tenant": "a"}


def test_a_batch_keeps_each_error_to_its_input(help_index):
    good, bad = HybridRetriever(index=help_index).batch(["refund", None], return_exceptions=True)
    assert (good[0].id, type(bad)) == ("returns", TypeError)


def test_tool_and_compression(help_index):
    retriever = HybridRetriever(index=help_index, k=2)
    assert HELP["err-4012"] in create_retriever_tool(retriever, "help", "Help").invoke("ERR-4012")
    wrapped = ContextualCompressionRetriever(base_compressor=Shortest(), base_retriever=retriever)
    assert ids(wrapped.invoke("ERR-4012 or ERR-4021")) == ["err-4021"]
    staged = HybridRetriever(index=help_index, stages=[Rerank(Shortest(), 2, overrule=True)], k=1)
    assert ids(staged.invoke("ERR-4012 or ERR-4021")) == ["err-4021"]


def test_an_llm_paraphrases(help_index):
    llm = FakeListChatModel(
        responses=["Here you go:\n1. shipping time of my order\n2. delivery of a parcel"]
    )
    [found] = HybridRetriever(index=help_index, k=1, stages=[Expand(paraphrase=llm)]).invoke(
        "shipping time"
    )
    assert (found.id, 'lexical for "delivery of a parcel"' in found.votes) == ("delivery", True)


def test_the_indexing_api(tmp_path):
    retriever = HybridRetriever.from_texts([], WordEmbedder(), persist_directory=tmp_path)
    manager, options = InMemoryRecordManager("kb"), {"cleanup": "full", "key_encoder": "sha256"}
    run_indexing([Document("red kettle"), Document("blue sofa")], manager, retriever, **options)
    done = run_indexing(
        [Document("red kettle"), Document("green lamp")], manager, retriever, **options
    )
    assert (done["num_added"], done["num_skipped"], done["num_deleted"]) == (1, 1, 1)
    assert {d.text for d in HybridIndex(tmp_path, WordEmbedder()).get()} == {
        "red kettle",
        "green lamp",
    }


def test_a_scoped_retriever_cannot_touch_other_tenants():
    retriever = HybridRetriever.from_documents(TENANT_DOCS, WordEmbedder(), filter={"tenant": "a"})
    assert retriever.get(["b/returns"]) == []
    assert retriever.delete(["a/returns", "b/returns"])["succeeded"] == ["a/returns"]
    for id_, tenant in (("b/returns", "a"), ("new", "b")):
        with pytest.raises(ValueError, match="outside this retriever's filter"):
            retriever.add_texts(["text"], [{"tenant": tenant}], [id_])
    assert retriever.index.get(["b/returns"])[0].text == HELP["returns"]


def test_bm25_takes_the_stock_arguments():
    texts = ["Card declined", "card accepted", "parcel lost"]
    retriever = BM25Retriever.from_texts(texts, bm25_params={"k1": 1.2}, preprocess_func=str.split)
    assert retriever.invoke("card") == [Document("card accepted")]
    built_in = pickle.loads(pickle.dumps(BM25Retriever.from_documents(DOCS)))
    assert built_in.invoke("refunds") == DOCS[:1]
    assert built_in.vectorizer.get_scores(built_in.preprocess_func("refunds")).argmax() == 0
    with pytest.raises(ValueError, match="epsilon"):
        BM25Retriever.from_texts(texts, bm25_params={"epsilon": 0.1})
    own = BM25Plus([text.split() for text in texts])
    [found] = BM25Retriever(vectorizer=own, docs=list(map(Document, texts))).invoke("lost")
    assert found.votes["lexical"].score == pytest.approx(own.get_scores(["lost"])[2])


@pytest.mark.parametrize("space", ["l2", "cosine", "ip"])
def test_attaching_to_langchain_chroma(chroma, space):
    store = store_of(chroma, DOCS, space)
    retriever = HybridRetriever.from_vectorstore(store, search_kwargs={"k": 1})
    assert retriever.invoke(PARAPHRASE) == DOCS[:1]
    added = Document("Our shop in Leeds opens at nine.", id="shop", metadata={"page": "shop"})
    retriever.add_documents([added])
    assert store.similarity_search("opening hours", 1) == [added]
    store.delete(["shop"])
    assert "shop" not in ids(retriever.invoke("shop in Leeds"))


def test_stock_children_abstain_and_stay_as_they_were(stock):
    ensemble = Ensemble(retrievers=stock, weights=[0.5, 0.5], c=60)
    first = ensemble.invoke("repayment")[0]
    assert (first, list(first.votes)) == (DOCS[0], ["VectorStoreRetriever"])
    assert "BM25Retriever" in ensemble.search("repayment").abstained
    assert ensemble.invoke("session expired with err4012")[0].id == "err-4012"
    assert ensemble.invoke(OFF_TOPIC) == []
    assert len(ensemble.invoke("refund", abstain=False)) == 8
    assert (stock[0].k, stock[1].search_kwargs) == (4, {})
    reranked = ContextualCompressionRetriever(base_compressor=Shortest(), base_retriever=ensemble)
    assert ids(reranked.invoke("refund", abstain=False)) == ["password"]


def test_a_store_that_scores_by_similarity():
    child = InMemoryVectorStore.from_documents(DOCS, MiniLM()).as_retriever(search_kwargs={"k": 1})
    found = Ensemble(retrievers=[child], k=3).invoke(PARAPHRASE)
    assert (found[0].id, len(found)) == ("returns", 3)


def test_our_legs_in_an_ensemble_equal_the_hybrid(help_index):
    ensemble = Ensemble(
        retrievers=[BM25Retriever(index=help_index), ChromaRetriever(index=help_index)], k=4
    )
    for query in ("card refund", OFF_TOPIC, "ERR-4013", "summarize this"):
        assert ids(ensemble.invoke(query)) == ids(help_index.search(query))
    assert "MMR" in ensemble.search("card refund days", stages=[MMR()]).explain()


def test_how_hits_merge():
    def merged(*lists, **options):
        children = [
            Fixed(found=[Document(t, id=i, metadata={"key": k}) for i, t, k in some])
            for some in lists
        ]
        return sorted(
            (d.id or "", len(d.votes)) for d in Ensemble(retrievers=children, **options).invoke("q")
        )

    assert merged([("1", "x", 0), ("2", "x", 1)], [("2", "x", 1), ("3", "x", 2)]) == [
        ("1", 1),
        ("2", 2),
        ("3", 1),
    ]
    assert merged([("1", "x", 0)], [("1", "y", 0)]) == [("1", 1), ("1", 1)]
    assert merged([(None, "x", 0)], [("uuid", "x", 0)]) == [("", 2)]
    assert merged([("1", "x", 0), ("2", "x", 1)], [("uuid", "x", 1)]) == [("1", 1), ("2", 2)]
    assert merged([("1", "x", 7)], [("2", "y", 7)], id_key="key") == [("1", 2)]


async def test_children_run_concurrently():
    together = threading.Barrier(3, timeout=20)
    children = [Fixed(found=[document], before=together.wait) for document in DOCS[:3]]
    assert Ensemble(retrievers=children, concurrent=True).invoke("q") == DOCS[:3]
    assert await Ensemble(retrievers=children).ainvoke("q") == DOCS[:3]


def test_a_failing_child_raises_unless_skipped():
    broken, fine = Fixed(before=lambda: 1 / 0), Fixed(found=DOCS[:1])
    for children, skip in (([broken, fine], False), ([broken], True)):
        with pytest.raises(ZeroDivisionError):
            Ensemble(retrievers=children, skip_failures=skip).invoke("q")
    result = Ensemble(retrievers=[broken, fine], skip_failures=True).search("q")
    assert (ids(result), "ZeroDivisionError" in result.abstained["Fixed 1"]) == (["returns"], True)


def test_a_childs_own_rules_are_never_bypassed(chroma):
    class Guarded(VectorStoreRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return []

    store = store_of(chroma, TENANT_DOCS)
    assert Ensemble(retrievers=[Guarded(vectorstore=store)]).invoke("refund") == []
    scoped = Ensemble(retrievers=[store.as_retriever(search_kwargs={"filter": {"tenant": "a"}})])
    assert {d.metadata["tenant"] for d in scoped.invoke("refund")} == {"a"}
    assert scoped.invoke("refund", filter={"tenant": "b"}) == []


def test_a_configurable_child_gets_its_configuration(tenant_index):
    child = HybridRetriever(index=tenant_index).configurable_fields(
        filter=ConfigurableField("scope")
    )
    found = Ensemble(retrievers=[child], k=1).invoke(
        "refund", {"configurable": {"scope": {"tenant": "b"}}}
    )
    assert ids(found) == ["b/returns"]


async def test_callbacks_see_each_child(stock, help_index):
    ensemble = Ensemble(retrievers=[*stock, HybridRetriever(index=help_index), Fixed()])
    names = ["BM25Retriever", "Fixed", "HybridRetriever", "VectorStoreRetriever"]
    sync, not_sync = Runs(), Runs()
    ensemble.invoke("refund", {"callbacks": [sync]})
    await ensemble.ainvoke("refund", {"callbacks": [not_sync]})
    for runs in (sync, not_sync):
        assert sorted(runs.started) == [("AbstainingEnsembleRetriever", False)] + [
            (n, True) for n in names
        ]
        assert runs.ended == 5


async def test_an_async_only_child():
    async def find(query):
        return DOCS[:1]

    assert await Ensemble(retrievers=[RunnableLambda(find)]).ainvoke("q") == DOCS[:1]
