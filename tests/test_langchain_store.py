"""LangChain's `HybridVectorStore`, under the stock classes that need a vector store."""

import json
from datetime import date

import pytest
from langchain_classic.retrievers import (
    MultiVectorRetriever,
    ParentDocumentRetriever,
    SelfQueryRetriever,
)
from langchain_core.documents import Document
from langchain_core.example_selectors import (
    MaxMarginalRelevanceExampleSelector,
    SemanticSimilarityExampleSelector,
)
from langchain_core.indexing import InMemoryRecordManager, aindex
from langchain_core.indexing import index as run_indexing
from langchain_core.language_models import FakeListLLM
from langchain_core.runnables import ConfigurableField
from langchain_core.stores import InMemoryStore
from langchain_core.vectorstores import VectorStoreRetriever
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from langchain_text_splitters import RecursiveCharacterTextSplitter

from langchain_hybrid_retriever import (
    AbstainingEnsembleRetriever,
    HybridRetriever,
    HybridTranslator,
    HybridVectorStore,
)
from tests.samples import FILLER, HELP, OFF_TOPIC, PARAPHRASE, WordEmbedder, ids
from tests.test_langchain import TENANT_DOCS, MiniLM
from tests.test_strictness import QUERY, split

A, B = {"tenant": "a"}, {"tenant": "b"}


class TestVectorStoreSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return HybridVectorStore(self.get_embeddings())


def test_its_retriever_is_the_hybrid_and_its_own_search_fills_k(help_index):
    store, hybrid = HybridVectorStore(index=help_index), HybridRetriever(index=help_index)
    strict = HybridVectorStore(index=help_index, abstain=True)
    assert isinstance(store.as_retriever(), VectorStoreRetriever)
    for query in (PARAPHRASE, "err4021", "ERR-4013", OFF_TOPIC):
        expected = hybrid.invoke(query)
        assert store.as_retriever().invoke(query) == strict.similarity_search(query) == expected
        assert store.similarity_search(query, abstain=True) == expected
        assert len(found := store.similarity_search(query)) == 4
        assert found[: len(expected[:1])] == expected[:1]
    assert len(HybridVectorStore(index=help_index, abstain=False).as_retriever().invoke("x")) == 4


async def test_scores_and_thresholds(help_index):
    store = HybridVectorStore(index=help_index, abstain=True)
    least, kept = split(everything := store.similarity_search(QUERY))
    assert store.similarity_search_with_score(QUERY) == [(d, d.score) for d in everything]
    strict, given = HybridVectorStore(index=help_index, min_score=least), {"score_threshold": least}
    retriever = store.as_retriever(search_type="similarity_score_threshold", search_kwargs=given)
    assert [
        retriever.invoke(QUERY),
        await retriever.ainvoke(QUERY),
        strict.as_retriever().invoke(QUERY),
        store.as_retriever().invoke(QUERY, min_score=least),
        store.search(QUERY, "similarity_score_threshold", **given),
    ] == [kept] * 5
    assert strict.as_retriever().invoke(QUERY, score_threshold=0) == everything


async def test_vectors_and_mmr():
    texts = [HELP["returns"], HELP["returns"] + " Really.", "A refund takes a week.", *FILLER[:5]]
    store = await HybridVectorStore.afrom_texts(texts, MiniLM(), ids=list("abcdefgh"))
    vector, options = store.embeddings.embed_query(texts[0]), {"k": 2, "lambda_mult": 0.3}
    assert set(ids(await store.asimilarity_search_by_vector(vector, 2))) == {"a", "b"}
    for found in (
        store.as_retriever(search_type="mmr", search_kwargs=options).invoke(
            "returns policy refund"
        ),
        await store.amax_marginal_relevance_search_by_vector(vector, **options),
    ):
        assert (len(found), len({"a", "b"} & set(ids(found)))) == (2, 1)


async def test_a_filter_is_a_scope(tenant_index):
    store = HybridVectorStore(index=tenant_index)
    retriever = store.as_retriever(search_kwargs={"filter": A, "k": 1})
    assert retriever.invoke("refund", filter=B) == await retriever.ainvoke("refund", filter=B) == []
    configurable = retriever.configurable_fields(search_kwargs=ConfigurableField("search"))
    found = configurable.invoke("refund", {"configurable": {"search": {"k": 9}}})
    assert {d.metadata["tenant"] for d in found} == {"a"}
    assert configurable.invoke("refund", {"configurable": {"search": {"filter": B}}}) == []
    retriever.search_kwargs["filter"] = B
    assert ids(retriever.invoke("refund")) == ["b/returns"]
    retriever.search_kwargs = {"filter": A, "k": 1}
    assert ids(AbstainingEnsembleRetriever(retrievers=[retriever]).invoke("refund")) == [
        "a/returns"
    ]

    scoped = HybridVectorStore.from_documents(TENANT_DOCS, WordEmbedder(), filter=A)
    assert scoped.similarity_search("refund", filter=B) == scoped.get_by_ids(["b/returns"]) == []
    with pytest.raises(ValueError, match="outside this retriever's filter"):
        scoped.add_texts(["text"], [B])
    scoped.delete(["a/returns", "b/returns"])
    assert ids(scoped.index.get(["a/returns", "b/returns"])) == ["b/returns"]


async def test_a_subclass_is_obeyed_by_every_search(tenant_index):
    class Scoped(HybridVectorStore):
        def similarity_search(self, query, k=4, **kwargs):
            return super().similarity_search(query, k, **kwargs | {"filter": A})

    store, vector = Scoped(index=tenant_index), MiniLM().embed_query("refund")
    kinds = VectorStoreRetriever.allowed_search_types
    results = [
        *(store.search("refund", kind) for kind in kinds),
        *[await store.asearch("refund", kind) for kind in kinds],
        store.similarity_search_by_vector(vector),
        store.max_marginal_relevance_search_by_vector(vector),
        await store.as_retriever().ainvoke("refund"),
    ]
    assert [{d.metadata["tenant"] for d in found} for found in results] == [{"a"}] * 9


def test_what_cannot_be_honoured_is_an_error(help_index, tmp_path):
    store = HybridVectorStore(index=help_index)
    for call, error in (
        (lambda: store.similarity_search("refund", where=A), TypeError),
        (lambda: store.as_retriever(filter=A), ValueError),
        (lambda: store.delete(), ValueError),
        (lambda: HybridVectorStore(WordEmbedder(), filters=A), ValueError),
        (lambda: HybridVectorStore(WordEmbedder(), index=help_index), ValueError),
        (lambda: HybridVectorStore(None, tmp_path / "typo", create=False), FileNotFoundError),
    ):
        with pytest.raises(error):
            call()


async def test_parent_and_multi_vector_retrievers():
    pages = [Document("\n\n".join([*FILLER[:3], text]), id=id_) for id_, text in HELP.items()]
    store, parents = HybridVectorStore(abstain=True), InMemoryStore()
    splitter = RecursiveCharacterTextSplitter(chunk_size=90, chunk_overlap=0)
    retriever = ParentDocumentRetriever(
        vectorstore=store, docstore=parents, child_splitter=splitter
    )
    await retriever.aadd_documents(pages, ids=list(HELP))
    size = len(store.index)
    retriever.add_documents(pages, ids=list(HELP))
    assert len(store.index) == size
    assert (retriever.invoke("err4021")[0].id, retriever.invoke(OFF_TOPIC)) == ("err-4021", [])
    store.add_texts(["How do I recover a forgotten login?"], [{"doc_id": "password"}])
    for kind in VectorStoreRetriever.allowed_search_types:
        multi = MultiVectorRetriever(vectorstore=store, docstore=parents, search_type=kind)
        assert (await multi.ainvoke("forgotten login"))[0].id == "password"


async def test_the_indexing_api():
    store, manager = HybridVectorStore(WordEmbedder()), InMemoryRecordManager("kb")
    options = {"cleanup": "full", "key_encoder": "sha256"}
    run_indexing([Document("red kettle"), Document("blue sofa")], manager, store, **options)
    done = await aindex([Document("red kettle"), Document("green lamp")], manager, store, **options)
    assert (done["num_added"], done["num_skipped"], done["num_deleted"]) == (1, 1, 1)
    assert {document.text for document in store.index} == {"red kettle", "green lamp"}


@pytest.mark.parametrize(
    "selector", [SemanticSimilarityExampleSelector, MaxMarginalRelevanceExampleSelector]
)
def test_an_example_selector_always_gets_k_examples(selector):
    examples = [{"word": w, "opposite": o} for w, o in (("happy", "sad"), ("tall", "short"))]
    chooser = selector.from_examples(examples, MiniLM(), HybridVectorStore, k=1)
    assert chooser.select_examples({"word": "joyful"}) == examples[:1]
    assert len(chooser.select_examples({"word": OFF_TOPIC})) == 1


@pytest.fixture(scope="module")
def catalogue():
    rows = {
        "old": {"price": 10, "day": date(2020, 1, 1), "tags": ["red"], "name": "Tea Pot", **A},
        "new": {"price": 30, "day": date(2024, 6, 30), "tags": ["blue"], "name": "Urn", **A},
        "theirs": {"price": 20, "day": date(2024, 6, 30), "tags": ["red"], "name": "Pot", **B},
    }
    texts = [f"the {id_} kettle" for id_ in rows]
    return HybridVectorStore.from_texts(texts, WordEmbedder(), rows.values(), ids=rows.keys())


@pytest.mark.parametrize("query", ["kettle", ""])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('gte("price", 20)', {"new"}),
        ('and(gt("price", 5), lt("price", 30), ne("name", "Urn"))', {"old"}),
        ('lte("day", "2023-12-31")', {"old"}),
        ('eq("day", "2024-06-30")', {"new"}),
        ('gt("day", "2024-01-01T00:00:00Z")', {"new"}),
        ('in("price", [10, 20])', {"old"}),
        ('nin("name", "Urn")', {"old"}),
        ('contain("tags", "red")', {"old"}),
        ('contain("name", "pot")', {"old"}),
        ('not(eq("price", 10))', {"new"}),
        ('eq("tenant", "b")', set()),
        ('or(eq("tenant", "b"), eq("price", 10))', {"old"}),
    ],
)
async def test_a_self_query_only_narrows_the_tenants_filter(catalogue, query, written, expected):
    llm = FakeListLLM(responses=[json.dumps({"query": query, "filter": written})])
    retriever = SelfQueryRetriever.from_llm(
        llm, catalogue, "Products", [], HybridTranslator(), search_kwargs={"filter": A}
    )
    assert set(ids(retriever.invoke("q"))) == set(ids(await retriever.ainvoke("q"))) == expected
