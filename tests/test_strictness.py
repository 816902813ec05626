"""`min_score` means the same on every retriever, however it is given."""

import threading

import pytest
from langchain_core.runnables import ConfigurableField
from llama_index.core import VectorStoreIndex

import langchain_hybrid_retriever as for_langchain
from hybrid_retriever import HybridIndex
from hybrid_retriever.index import IndexOptions
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from llama_index.retrievers.hybrid_retriever.nodes import Embedder
from tests.samples import HELP, WordEmbedder
from tests.test_llamaindex import NODES, MiniLM

CLASSES = ["HybridRetriever", "ChromaRetriever", "BM25Retriever", "AbstainingEnsembleRetriever"]
QUERY = "refund days for my card"


def langchain_retriever(name, index, **options):
    if "Ensemble" in name:
        children = [for_langchain.HybridRetriever(index=index)]
        return for_langchain.AbstainingEnsembleRetriever(retrievers=children, **options)
    return getattr(for_langchain, name)(index=index, **options)


def llamaindex_retriever(name, index, **options):
    source = [for_llamaindex.HybridRetriever(index)] if "Ensemble" in name else index
    return getattr(for_llamaindex, name)(source, similarity_top_k=4, **options)


def split(found):
    """A score that keeps the first hit and drops the last, and the hits that reach it."""
    assert found[0].score > found[-1].score
    least = (found[0].score + found[-1].score) / 2
    return least, [item for item in found if item.score >= least]


@pytest.mark.parametrize("key", ["min_score", "score_threshold"])
@pytest.mark.parametrize("name", CLASSES)
async def test_in_langchain(help_index, name, key):
    def make(**options):
        return langchain_retriever(name, help_index, **options)

    everything = make().invoke(QUERY)
    least, kept = split(everything)
    given, kind = {key: least}, "similarity_score_threshold"
    configurable = make(min_score=1).configurable_fields(**{key: ConfigurableField(key)})
    assert [
        make(**given).invoke(QUERY),
        make(search_type=kind, search_kwargs=given).invoke(QUERY),
        make().invoke(QUERY, **given),
        await make().ainvoke(QUERY, **given),
        *make().batch([QUERY], **given),
        configurable.invoke(QUERY, {"configurable": given}),
    ] == [kept] * 6
    assert make(**given).invoke(QUERY, **{key: 0}) == everything


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_score": 70}, "between 0 and 1"),
        ({"min_score": 0.5, "score_threshold": 0.6}, "give one"),
        ({"search_type": "similarity_score_threshold"}, "needs a score_threshold"),
    ],
)
def test_an_unclear_threshold_is_an_error(help_index, options, message):
    with pytest.raises(ValueError, match=message):
        for_langchain.HybridRetriever(index=help_index, **options)


@pytest.mark.parametrize("name", CLASSES)
async def test_in_llamaindex(help_index, name):
    least, kept = split(llamaindex_retriever(name, help_index).retrieve(QUERY))
    strict = llamaindex_retriever(name, help_index, min_score=least)
    assert strict.retrieve(QUERY) == await strict.aretrieve(QUERY) == kept


def test_in_llamaindexs_vector_store():
    store = for_llamaindex.HybridVectorStore(embed_model=MiniLM(), min_score=1)
    index = VectorStoreIndex.from_vector_store(store, MiniLM())
    index.insert_nodes(NODES)
    store.client.calibrate()  # Otherwise it ends between two searches, and the scores change.

    def found(**options):
        return index.as_retriever(similarity_top_k=4, vector_store_kwargs=options).retrieve(QUERY)

    least, kept = split(found(min_score=0))
    assert (found(), found(min_score=least)) == ([], kept)
    assert for_llamaindex.HybridRetriever(index).retrieve(QUERY) == []


@pytest.mark.parametrize("make", [langchain_retriever, llamaindex_retriever])
def test_an_indexs_own_holds_unless_the_retriever_gives_one(make):
    index = HybridIndex(min_score=1)
    index.add(HELP.values())
    for name in CLASSES[:3]:
        assert not make(name, index).search(QUERY)
        assert make(name, index, min_score=0).search(QUERY)


def test_factories_take_every_option_of_an_index():
    options = dict.fromkeys(IndexOptions.__annotations__) | {"language": "de"}
    for retriever in (
        for_langchain.HybridRetriever.from_texts(["a"], WordEmbedder(), **options),
        for_llamaindex.HybridRetriever.from_defaults(
            nodes=NODES, embed_model=WordEmbedder(), **options
        ),
    ):
        assert retriever.index.language == "de"


async def test_a_llamaindex_model_without_async_methods_stays_off_the_loop():
    threads = []

    class Blocking(MiniLM):
        def _get_text_embedding(self, text):
            threads.append(threading.current_thread())
            return [1.0]

    class Awaiting(MiniLM):
        async def _aget_text_embedding(self, text):
            return [2.0]

    assert await Embedder(Blocking()).aembed_documents(["a"]) == [[1.0]]
    assert await Embedder(Awaiting()).aembed_documents(["a"]) == [[2.0]]
    assert threading.current_thread() not in threads
