"""History, paging, packing and prompts through LangChain and LlamaIndex."""

import pickle
from datetime import datetime

import pytest
from langchain_classic.chains import create_retrieval_chain
from langchain_classic.retrievers import TimeWeightedVectorStoreRetriever
from langchain_community.retrievers import BM25Retriever as StockBM25
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import Document as SourceDocument
from llama_index.core import VectorStoreIndex
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import MockLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, SimpleVectorStore

import langchain_hybrid_retriever as chain
from hybrid_retriever import HybridIndex, Pack
from llama_index.retrievers import hybrid_retriever as llama
from llama_index.retrievers.hybrid_retriever import HybridQueryBundle
from tests.samples import WordEmbedder
from tests.test_llamaindex import MiniLM

pytestmark = pytest.mark.filterwarnings("ignore:This API is in beta")
PRICES = {"kayak": 30, "tandem": 25, "tent": 18, "canoe": 40, "surfboard": 22, "snowshoe": 9}
PAGES = {name: f"Hiring a {name} costs {price} euros a day." for name, price in PRICES.items()}
FOLLOW_UP = "How much does it cost?"
RULES = [f"Rule {n}: paddlers must carry {thing} at all times." for n, thing in enumerate("ABCDEF")]
EVERYTHING = [Pack(1000, len)]


def asking_for(name):
    return f"Do you have a {name}?"


@pytest.fixture(scope="module")
def shop():
    with HybridIndex() as index:
        index.add(PAGES.values(), PAGES.keys())
        yield index


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("club")
    text = "\n\n".join(["# Safety", *RULES, "A whistle is lent free of charge."])
    (folder / "rules.md").write_text(text)
    with HybridIndex() as index:
        index.add_files(folder, chunk_size=110, metadata={"acl": "members"})
        yield index


def in_langchain(kind, index, **options):
    documents = [Document(d.text, id=d.id, metadata=d.metadata) for d in index]
    match kind:
        case "hybrid":
            return chain.HybridRetriever(index=index, **options)
        case "keywords":
            return chain.BM25Retriever.from_documents(documents, **options)
        case "ensemble":
            children = [
                StockBM25.from_documents(documents, k=1),
                chain.ChromaRetriever(index=index, k=1),
            ]
            return chain.AbstainingEnsembleRetriever(retrievers=children, **options)
    return chain.HybridVectorStore(index=index).as_retriever(search_kwargs=options)


def in_llamaindex(kind, index, **options):
    if kind == "hybrid":
        return llama.HybridRetriever(index, **options)
    nodes = [TextNode(id_=d.id, text=d.text, metadata=d.metadata) for d in index]
    if kind == "keywords":
        return llama.BM25Retriever(nodes, **options)
    dense = llama.ChromaRetriever(index)
    return llama.AbstainingEnsembleRetriever([llama.BM25Retriever(nodes), dense], **options)


LLAMAINDEX = pytest.mark.parametrize("kind", ["hybrid", "keywords", "ensemble"])
LANGCHAIN = pytest.mark.parametrize("kind", ["hybrid", "keywords", "ensemble", "store"])


@LANGCHAIN
async def test_langchain_follows_a_chat(shop, kind):
    retriever, names = in_langchain(kind, shop), ["tent", "canoe"]
    turns = [
        {"input": FOLLOW_UP, "chat_history": [HumanMessage(asking_for(name)), AIMessage("Yes.")]}
        for name in names
    ]
    rag = create_retrieval_chain(
        retriever.with_history(), RunnableLambda(lambda x: x["context"][0].id)
    )
    assert [reply["answer"] for reply in rag.batch(turns)] == names
    assert [reply["answer"] for reply in await rag.abatch(turns)] == names
    assert rag.invoke({"input": "kayak"})["answer"] == "kayak"
    assert retriever.batch([FOLLOW_UP], history=[asking_for("tandem")])[0][0].id == "tandem"
    with pytest.raises(TypeError, match="a dict with the key 'input'"):
        retriever.with_history().invoke(FOLLOW_UP)


@LANGCHAIN
async def test_langchain_pages(shop, kind):
    retriever = in_langchain(kind, shop)
    page = retriever.invoke("Hiring", k=5)[2:4]
    assert len(page) == 2
    assert retriever.invoke("Hiring", k=2, offset=2) == page
    assert await retriever.abatch(["Hiring"], k=2, offset=2) == [page]


@LANGCHAIN
async def test_langchain_packs(shop, rules, kind):
    retriever = in_langchain(kind, shop, stages=EVERYTHING)
    assert len(retriever.invoke("Hiring")) == len(await retriever.ainvoke("Hiring")) == 6
    assert len(retriever.invoke("Hiring", k=4)) == 4
    assert len(in_langchain(kind, shop, stages=EVERYTHING, k=4).invoke("Hiring")) == 4
    [found] = in_langchain(kind, rules, stages=[Pack(40, len)]).invoke("whistle")
    assert (found.page_content, found.metadata["line"]) == ("A whistle is lent free of charge.", 15)
    with pytest.raises(ValueError, match="offset"):
        retriever.invoke("Hiring", offset=1)


def test_a_default_k_stays_one_when_a_retriever_is_rebuilt(shop, tmp_path):
    retriever = in_langchain("hybrid", shop).configurable_fields(stages=ConfigurableField("stages"))
    assert len(retriever.invoke("Hiring", {"configurable": {"stages": EVERYTHING}})) == 6
    copy = pickle.loads(pickle.dumps(in_langchain("hybrid", shop, stages=EVERYTHING)))
    assert (copy.k, len(copy.invoke("Hiring"))) == (4, 6)
    in_llamaindex("keywords", shop).persist(tmp_path)
    reopened = llama.BM25Retriever.from_persist_dir(tmp_path, stages=EVERYTHING)
    assert len(reopened.retrieve("Hiring")) == 6


def test_a_listing_is_paged_and_packed(shop):
    store, everything = chain.HybridVectorStore(index=shop), {"acl": {"$exists": False}}
    listed = store.similarity_search("", 6, query_filter=everything)
    assert store.similarity_search("", 2, query_filter=everything, offset=2) == listed[2:4]
    assert len(store.similarity_search("", query_filter=everything, stages=[Pack(80, len)])) == 2


def test_no_neighbour_is_read_for_those_who_may_hide_hits(rules):
    class Retriever(chain.HybridRetriever):
        def _get_relevant_documents(self, query, *, run_manager, **kwargs):
            return super()._get_relevant_documents(query, run_manager=run_manager, **kwargs)

    class Store(chain.HybridVectorStore):
        def similarity_search(self, query, k=4, **kwargs):
            return super().similarity_search(query, k, **kwargs)

    def shown(retriever):
        return retriever.invoke("whistle", stages=EVERYTHING)[0].page_content

    [hit] = rules.search("whistle", mode="lexical")
    assert len(shown(chain.BM25Retriever(index=rules))) > len(hit.text)
    assert shown(Retriever(index=rules, mode="lexical")) == hit.text
    assert shown(Store(index=rules, mode="lexical").as_retriever()) == hit.text
    children = [chain.BM25Retriever(index=rules)]
    assert shown(chain.AbstainingEnsembleRetriever(retrievers=children)) == hit.text


@LANGCHAIN
async def test_langchains_tool_gives_the_context_and_the_documents(rules, kind):
    retriever = in_langchain(kind, rules, k=1)
    tool = retriever.as_tool(name="rules", description="The club's rules")
    call = {
        "type": "tool_call",
        "id": "1",
        "name": "rules",
        "args": dict.fromkeys(tool.args, "whistle"),
    }
    for message in (tool.invoke(call), await tool.ainvoke(call)):
        assert message.content == rules.search("whistle", 1).as_context()
        assert message.artifact == retriever.invoke("whistle")


def test_both_tools_name_what_is_missing(shop):
    query, start = "Does hiring a kayak include Garmin maps?", "No document mentions Garmin.\n\n[1]"
    assert in_langchain("hybrid", shop).as_tool().invoke(query).startswith(start)
    assert in_llamaindex("hybrid", shop).as_tool().call(query).content.startswith(start)


@LLAMAINDEX
async def test_llamaindex_follows_a_chat(shop, kind):
    memory = ChatMemoryBuffer.from_defaults()
    retriever = in_llamaindex(kind, shop, history=memory)
    stock = ContextChatEngine.from_defaults(retriever, memory=memory, llm=MockLLM(5))
    ours = in_llamaindex(kind, shop).as_chat_engine(
        MockLLM(5), memory=ChatMemoryBuffer.from_defaults()
    )
    for engine in (stock, ours):
        engine.chat(asking_for("canoe"))
        assert engine.chat(FOLLOW_UP).source_nodes[0].node_id == "canoe"
        engine.reset()
        await engine.achat(asking_for("tent"))
        assert (await engine.achat(FOLLOW_UP)).source_nodes[0].node_id == "tent"


@LLAMAINDEX
async def test_llamaindex_takes_history_and_offset_for_one_call(shop, kind):
    retriever = in_llamaindex(kind, shop, history=[asking_for("tent")])
    assert retriever.retrieve(FOLLOW_UP)[0].node_id == "tent"
    bundle = HybridQueryBundle(FOLLOW_UP, history=[asking_for("canoe")])
    assert (await retriever.aretrieve(bundle))[0].node_id == "canoe"
    whole = [
        found.node_id for found in in_llamaindex(kind, shop, similarity_top_k=5).retrieve("Hiring")
    ]
    by_call = in_llamaindex(kind, shop).retrieve(HybridQueryBundle("Hiring", offset=2))
    by_setting = in_llamaindex(kind, shop, offset=2).retrieve("Hiring")
    assert [f.node_id for f in by_call] == [f.node_id for f in by_setting] == whole[2:4]
    with pytest.raises(TypeError, match="history must be a list"):
        in_llamaindex(kind, shop, history="hello")


def test_an_ensembles_offset_does_not_reach_a_child_that_is_asked_whole(shop):
    child = llama.BM25Retriever(shop, similarity_top_k=6, min_score=1e-9)
    page = llama.AbstainingEnsembleRetriever([child]).retrieve(
        HybridQueryBundle("Hiring", offset=2)
    )
    assert [found.node_id for found in page] == [
        found.node_id for found in child.retrieve("Hiring")[2:4]
    ]


def test_llamaindexs_batches_and_store_take_history(shop):
    history = [asking_for("tandem")]
    [found] = llama.HybridRetriever(shop, history=history).retrieve_many([FOLLOW_UP])
    assert found[0].node_id == "tandem"
    index = VectorStoreIndex.from_vector_store(llama.HybridVectorStore(shop), MiniLM())
    options = {"history": ChatMemoryBuffer.from_defaults(), "offset": 1}
    first = index.as_retriever(vector_store_query_mode="sparse").retrieve("Hiring")
    later = index.as_retriever(vector_store_query_mode="sparse", vector_store_kwargs=options)
    assert later.retrieve("Hiring")[0].node_id == first[1].node_id


@LLAMAINDEX
def test_llamaindex_packs(shop, rules, kind):
    assert len(in_llamaindex(kind, shop, stages=EVERYTHING).retrieve("Hiring")) == 6
    capped = in_llamaindex(kind, shop, stages=EVERYTHING, similarity_top_k=2)
    assert len(capped.retrieve("Hiring")) == 2
    [found] = in_llamaindex(kind, rules, stages=[Pack(40, len)]).retrieve("whistle")
    assert (found.text, found.metadata["line"]) == ("A whistle is lent free of charge.", 15)


def test_llamaindexs_store_lets_the_budget_decide_without_a_top_k(shop):
    index = VectorStoreIndex.from_vector_store(llama.HybridVectorStore(shop), MiniLM())
    options = {"vector_store_query_mode": "hybrid", "vector_store_kwargs": {"stages": EVERYTHING}}
    for top_k, count in ((None, 6), (2, 2)):
        assert (
            len(index.as_retriever(similarity_top_k=top_k, **options).retrieve("Hiring")) == count
        )


def test_a_packed_node_knows_where_it_lies_in_its_document():
    whole = " ".join(RULES)
    splitter = SentenceSplitter(chunk_size=30, chunk_overlap=0)
    nodes = splitter.get_nodes_from_documents([SourceDocument(text=whole)])
    retriever = llama.HybridRetriever.from_defaults(nodes=nodes, stages=EVERYTHING)
    [found] = retriever.retrieve("paddlers")
    assert len(nodes) > 1 and found.text == whole
    retriever.stages = [Pack(50, len)]
    [found] = retriever.retrieve("rule 3")
    assert whole[found.node.start_char_idx : found.node.end_char_idx] == found.text == RULES[3]


async def test_llamaindexs_prompts_have_no_bookkeeping(rules):
    retriever = llama.HybridRetriever(rules, 1)
    prompt = str(retriever.as_query_engine(MockLLM()).query("whistle"))
    [found] = retriever.retrieve("whistle")
    shown = {key for key in found.metadata if f"\n{key}: " in prompt}
    assert shown == {"relative_path", "headings", "line"} and "acl" in found.metadata
    tool, context = retriever.as_tool(), rules.search("whistle", 1).as_context()
    assert tool.call("whistle").content == (await tool.acall("whistle")).content == context


def test_langchains_calibration_stays_inside_a_childs_filter(monkeypatch):
    filters = []

    class SyncOnly:
        embed_documents, embed_query = WordEmbedder().embed_documents, WordEmbedder().embed_query

    store = InMemoryVectorStore(SyncOnly())
    store.add_texts(PAGES.values(), [{"tenant": at % 2} for at in range(6)])
    search = InMemoryVectorStore._similarity_search_with_score_by_vector

    def recording(self, embedding, k, filter=None):
        filters.append(filter)
        return search(self, embedding, k, filter)

    monkeypatch.setattr(InMemoryVectorStore, "_similarity_search_with_score_by_vector", recording)
    for tenant in (0, 1):
        only = {"filter": lambda document, own=tenant: document.metadata["tenant"] == own}
        ensemble = chain.AbstainingEnsembleRetriever(
            retrievers=[store.as_retriever(search_kwargs=only)]
        )
        filters.clear()
        ensemble.calibrate()
        assert {d.metadata["tenant"] for d in ensemble.invoke("Hiring", abstain=False)} == {tenant}
        assert len(filters) > 2 and set(filters) == {only["filter"]}


def test_llamaindexs_calibration_stays_inside_a_childs_filter(monkeypatch):
    nodes = [TextNode(text=text, metadata={"item": name}) for name, text in PAGES.items()]
    own, seen = MetadataFilters(filters=[MetadataFilter(key="item", value="tent")]), []
    child = VectorStoreIndex(nodes, embed_model=MiniLM()).as_retriever(filters=own)
    query = SimpleVectorStore.query
    monkeypatch.setattr(
        SimpleVectorStore, "query", lambda s, q: seen.append(q.filters) or query(s, q)
    )
    llama.AbstainingEnsembleRetriever([child]).calibrate()
    assert len(seen) > 2 and all(filters == own for filters in seen)


async def test_the_store_takes_what_the_time_weighted_retriever_passes():
    retriever = TimeWeightedVectorStoreRetriever(vectorstore=chain.HybridVectorStore(), k=1)
    retriever.add_documents([Document(PAGES["tent"])], current_time=datetime.now())
    await retriever.aadd_documents([Document(PAGES["canoe"])], current_time=datetime.now())
    assert retriever.invoke("canoe")[0].page_content == PAGES["canoe"]
