"""A refusal reaches the agent or the user in words."""

import asyncio

import pytest
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_core.messages import AIMessage
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import create_retriever_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from llama_index.core import VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.tools import RetrieverTool

import langchain_hybrid_retriever as for_langchain
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from tests.samples import HELP, OFF_TOPIC, ids
from tests.test_langchain import Fixed, Runs, Shortest
from tests.test_llamaindex import MiniLM
from tests.test_strictness import CLASSES, langchain_retriever, llamaindex_retriever

pytestmark = pytest.mark.filterwarnings("ignore:This API is in beta")
SENTENCE = "The documents do not cover that."
ABSENT = "ERR-4013"
READING_CODES = [name for name in CLASSES if name != "ChromaRetriever"]


def gives_the_reason(text):
    return SENTENCE[:-1] in str(text) and ABSENT in str(text)


@pytest.mark.parametrize("name", [*READING_CODES, "a vector store's"])
async def test_langchains_tools(help_index, name):
    if name in CLASSES:
        retriever = langchain_retriever(name, help_index)
    else:
        retriever = for_langchain.HybridVectorStore(index=help_index).as_retriever()
    explaining = for_langchain.ExplainingRetriever(retriever=retriever)
    for tool in (retriever.as_tool(), create_retriever_tool(explaining, "help", "Help")):
        assert gives_the_reason(tool.invoke(ABSENT))
        assert gives_the_reason(await tool.ainvoke(ABSENT))
        assert HELP["err-4012"] in str(tool.invoke("ERR-4012"))
    assert retriever.as_tool().name == retriever.get_name()
    assert retriever.invoke(ABSENT) == []


def test_a_langgraph_agent_reads_the_reason(help_index):
    tool = for_langchain.HybridRetriever(index=help_index).as_tool(name="help", description="Help")
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([tool])).add_edge(START, "tools")
    [argument] = tool.args
    call = AIMessage("", tool_calls=[{"name": "help", "args": {argument: ABSENT}, "id": "1"}])
    assert gives_the_reason(graph.compile().invoke({"messages": [call]})["messages"][-1].content)


def test_the_reason_costs_no_second_search(help_index):
    calls, runs = [], Runs()
    children = [
        for_langchain.BM25Retriever(index=help_index),
        Fixed(before=lambda: calls.append(1)),
    ]
    tool = for_langchain.AbstainingEnsembleRetriever(retrievers=children).as_tool()
    assert gives_the_reason(tool.invoke(ABSENT, {"callbacks": [runs]}))
    assert (calls, runs.ended) == ([1], 3)


async def test_concurrent_calls_each_get_their_own_reason(help_index):
    explaining = for_langchain.ExplainingRetriever(
        retriever=for_langchain.HybridRetriever(index=help_index)
    )
    codes = [f"ERR-40{number}" for number in range(13, 20)]
    awaited = await asyncio.gather(*map(explaining.ainvoke, codes))
    for code, [one], [other] in zip(codes, awaited, explaining.batch(codes), strict=True):
        assert (code in one.page_content, one) == (True, other)


def test_a_wrapped_retriever_keeps_its_configuration_and_its_secrets(tenant_index):
    retriever = for_langchain.HybridRetriever(index=tenant_index, k=1)
    explaining = for_langchain.ExplainingRetriever(
        retriever=retriever.configurable_fields(filter=ConfigurableField("scope")),
        refusal_metadata={"tenant": "none"},
    )
    config = {"configurable": {"scope": {"tenant": "b"}}}
    assert ids(explaining.invoke("refund", config)) == ["b/returns"]
    prompt = PromptTemplate.from_template("{tenant}: {page_content}")
    tool = create_retriever_tool(explaining, "help", "Help", document_prompt=prompt)
    assert tool.invoke("refund", config) == f"b: {HELP['returns']}"
    assert tool.invoke(ABSENT, config).startswith("none: The documents")

    class Hiding(Shortest):
        def compress_documents(self, documents, query, callbacks=None):
            return []

    hidden = ContextualCompressionRetriever(base_compressor=Hiding(), base_retriever=retriever)
    [notice] = for_langchain.ExplainingRetriever(retriever=hidden).invoke("refund")
    assert (notice.id, notice.page_content) == ("refusal", SENTENCE)


@pytest.mark.parametrize("name", READING_CODES)
async def test_llamaindexs_tools(help_index, name):
    retriever = llamaindex_retriever(name, help_index)
    stock = RetrieverTool.from_defaults(
        for_llamaindex.ExplainingRetriever(retriever),
        [SimilarityPostprocessor(similarity_cutoff=0.1)],
    )
    for tool in (retriever.as_tool("help", "Help"), stock):
        assert gives_the_reason(tool.call(input=ABSENT).content)
        assert gives_the_reason((await tool.acall(input=ABSENT)).content)
        assert HELP["err-4012"] in tool.call("ERR-4012").content
    assert retriever.as_tool().call(input="refund").raw_input["input"].strip() == "refund"


def test_llamaindexs_vector_store_gives_its_reason(help_index):
    store = for_llamaindex.HybridVectorStore(help_index)
    index = VectorStoreIndex.from_vector_store(store, MiniLM())
    retriever = index.as_retriever(vector_store_query_mode="hybrid")
    [notice] = for_llamaindex.ExplainingRetriever(retriever).retrieve(ABSENT)
    assert gives_the_reason(notice.text)


@pytest.mark.parametrize("name", ["HybridRetriever", "AbstainingEnsembleRetriever"])
async def test_llamaindexs_engines(help_index, name):
    retriever = llamaindex_retriever(name, help_index)
    chat = retriever.as_chat_engine(MockLLM(), memory=ChatMemoryBuffer.from_defaults())
    engine = retriever.as_query_engine(MockLLM())
    streaming = retriever.as_query_engine(MockLLM(), streaming=True)
    assert HELP["err-4021"] in str(chat.chat("ERR-4021"))  # this LLM answers with its prompt
    assert HELP["err-4021"] in str(engine.query("ERR-4021"))
    answers = [
        chat.chat(OFF_TOPIC),
        await chat.achat(OFF_TOPIC),
        "".join(chat.stream_chat(OFF_TOPIC).response_gen),
        engine.query(OFF_TOPIC),
        await engine.aquery(OFF_TOPIC),
        streaming.query(OFF_TOPIC),
    ]
    assert list(map(str, answers)) == [SENTENCE] * 6
