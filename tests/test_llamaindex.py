import asyncio
import functools
import threading
import uuid
from datetime import date

import numpy as np
import pytest
from llama_index.core import Document, Settings, VectorStoreIndex
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.llms import MockLLM
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import (
    IndexNode,
    MetadataMode,
    NodeRelationship,
    NodeWithScore,
    QueryBundle,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn
from llama_index.vector_stores.chroma import ChromaVectorStore
from rank_bm25 import BM25L

from hybrid_retriever import Rerank
from hybrid_retriever.models.embedders import Model
from llama_index.retrievers.hybrid_retriever import AbstainingEnsembleRetriever as Ensemble
from llama_index.retrievers.hybrid_retriever import (
    BM25Retriever,
    ChromaRetriever,
    HybridRetriever,
    HybridVectorStore,
)
from tests.samples import HELP, OFF_TOPIC, PARAPHRASE, WordEmbedder, ids, tenants

NODES = [TextNode(id_=id_, text=text) for id_, text in HELP.items()]
TENANT_NODES = [TextNode(text=t, id_=i, metadata=m) for t, i, m in zip(*tenants(), strict=True)]


class MiniLM(BaseEmbedding):
    def _get_text_embedding(self, text):
        return Model().documents([text])[0].tolist()

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


class Fixed(BaseRetriever):
    def __init__(self, scored, before=None):
        super().__init__()
        self._scored, self._before = scored, before

    def _retrieve(self, query_bundle):
        if self._before:
            self._before()
        return [NodeWithScore(node=node, score=score) for node, score in self._scored]


def only(key, value, operator="=="):
    return MetadataFilters(filters=[MetadataFilter(key=key, value=value, operator=operator)])


@pytest.fixture(autouse=True)
def no_default_model_is_resolved():
    yield
    assert (Settings._embed_model, Settings._llm) == (None, None)


def test_a_query_engine_sees_the_text_and_no_scores():
    retriever = HybridRetriever.from_defaults(nodes=NODES, similarity_top_k=3)
    cutoff = SimilarityPostprocessor(similarity_cutoff=0.15)
    engine = RetrieverQueryEngine.from_args(retriever, MockLLM(), node_postprocessors=[cutoff])
    response = engine.query(PARAPHRASE)  # this LLM answers with its prompt
    assert HELP["returns"] in str(response)
    assert "dense" not in str(response)
    assert (response.source_nodes[0].node, response.source_nodes[0].votes["dense"].rank) == (
        NODES[0],
        1,
    )
    assert str(engine.query(OFF_TOPIC)) == "Empty Response"


def test_a_chat_engine(help_index):
    engine = ContextChatEngine.from_defaults(HybridRetriever(help_index, 1), llm=MockLLM())
    assert HELP["err-4021"] in str(engine.chat("ERR-4021"))


@pytest.fixture(params=["hybrid", "chroma", "bm25", "bm25 on an index", "ensemble"])
def make(request, tenant_index):
    if request.param == "bm25":
        return lambda **options: BM25Retriever.from_defaults(nodes=TENANT_NODES, **options)
    if request.param == "ensemble":
        dense = VectorStoreIndex(TENANT_NODES, embed_model=MiniLM()).as_retriever()
        children = [dense, BM25Retriever(TENANT_NODES), Fixed([(TENANT_NODES[0], None)])]
        return lambda **options: Ensemble(children, **options)
    kind = {"hybrid": HybridRetriever, "chroma": ChromaRetriever}.get(request.param, BM25Retriever)
    return lambda **options: kind.from_defaults(index=tenant_index, **options)


async def test_top_k_filters_and_copies(make):
    retriever = make(similarity_top_k=1, filters=only("tenant", "b"))
    retriever.retrieve("refund")[0].node.metadata["tenant"] = "edited"
    for [found] in (retriever.retrieve("refund"), await retriever.aretrieve("refund")):
        assert (found.node_id, found.metadata) == ("b/returns", {"tenant": "b"})
    with pytest.raises(TypeError, match="filter"):
        make(filter={"tenant": "a"})
    with pytest.raises(ValueError, match="similarity_top_k"):
        make(similarity_top_k=0)


METADATAS = [
    {"name": "Alpha one", "size": 1, "tags": ["x", "y"]},
    {"name": "beta", "size": 2.5, "tags": ["y"]},
    {"name": "", "size": 3, "tags": []},
    {"name": None, "tags": "xyz"},
    {},
]
CONDITIONS = [
    *(("size", 2.5, op) for op in ("==", "!=", ">", ">=", "<", "<=")),
    *(("name", "beta", op) for op in ("==", "!=", ">", ">=", "<", "<=")),
    *(("size", [1, 3], op) for op in ("in", "nin")),
    *(("tags", ["x", "y"], op) for op in ("any", "all")),
    *(("name", "alpha", op) for op in ("text_match", "text_match_insensitive")),
    *((key, None, "is_empty") for key in ("name", "tags")),
    ("tags", "x", "contains"),
    ("name", "one", "contains"),
]


@pytest.fixture(scope="module")
def filterable():
    nodes = [TextNode(id_=str(at), text="kettle", metadata=m) for at, m in enumerate(METADATAS)]
    return HybridRetriever.from_defaults(nodes=nodes, embed_model=WordEmbedder()).index


@pytest.mark.parametrize(("key", "value", "operator"), CONDITIONS)
def test_every_operator_and_condition_means_what_cores_does(filterable, key, value, operator):
    first = MetadataFilter(key=key, value=value, operator=operator)
    for parts in ([first], [first, MetadataFilter(key="size", value=1)]):
        for condition in ("and", "or", "not"):
            filters = MetadataFilters(filters=parts, condition=condition)
            passes = build_metadata_filter_fn(lambda id_: METADATAS[int(id_)], filters)
            for given in (filters, MetadataFilters(filters=[filters])):
                found = HybridRetriever(filterable, 10, given, abstain=False).retrieve("kettle")
                assert {n.node_id for n in found} == set(filter(passes, "01234"))


def test_a_bundles_embedding_is_used(help_index):
    retriever = ChromaRetriever(help_index, 1)
    vector = MiniLM().get_query_embedding("courier")
    for bundle in (
        QueryBundle("refund", embedding=vector),
        QueryBundle("refund", custom_embedding_strs=["courier"]),
    ):
        assert retriever.retrieve(bundle)[0].node_id == "delivery"
    assert [found[0].node_id for found in retriever.retrieve_many(["refund", "courier"])] == [
        "returns",
        "delivery",
    ]


def rich_node(**metadata):
    return TextNode(
        id_="rich",
        text="The shop in Leeds opens at nine.",
        metadata={"z": "last", "doc_id": "mine", "nothing": None, "secret": "s", **metadata},
        excluded_llm_metadata_keys=["secret"],
        start_char_idx=3,
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id="parent")},
    )


def test_nodes_come_back_whole_after_a_restart(tmp_path):
    node = rich_node(day=date(2024, 1, 1), tags=["a", 1], count=np.int64(3))
    link = IndexNode(id_="link", text="pointer to the manual", index_id="manual")
    HybridRetriever.from_defaults(nodes=[node, link], persist_dir=tmp_path).index.close()
    retriever = HybridRetriever.from_defaults(persist_dir=tmp_path, similarity_top_k=1)
    found = retriever.retrieve("Leeds")[0].node
    assert (found, found.hash) == (node, node.hash)
    assert retriever.retrieve("manual")[0].node == link
    assert retriever.delete_ref_doc("parent") == 1


@pytest.mark.parametrize("space", ["l2", "cosine", "ip"])
def test_attaching_to_chroma_vector_store(chroma, space):
    collection = chroma.create_collection(str(uuid.uuid4()), metadata={"hnsw:space": space})
    store = ChromaVectorStore(chroma_collection=collection)
    theirs = VectorStoreIndex.from_vector_store(store, MiniLM())
    theirs.insert_nodes([rich_node(), *TENANT_NODES[:3]])
    ours = HybridRetriever.from_defaults(index=theirs, similarity_top_k=1)
    assert ours.retrieve("Leeds")[0].node == rich_node()
    assert (
        HybridRetriever.from_defaults(vector_store=store).retrieve("ERR-4012")[0].node
        == TENANT_NODES[1]
    )
    added = TextNode(id_="added", text="Parking is free.", metadata={"tenant": "c"})
    ours.insert_nodes([added])
    assert theirs.as_retriever(filters=only("tenant", "c")).retrieve("car park")[0].node == added
    theirs.delete_ref_doc("parent")
    assert "rich" not in [found.node_id for found in ours.retrieve("Leeds")]


def test_an_in_memory_index_is_followed():
    source = VectorStoreIndex(NODES, embed_model=MiniLM())
    retriever = HybridRetriever(source, 1)
    assert retriever.retrieve(PARAPHRASE)[0].node_id == "returns"
    source.insert_nodes([rich_node()])
    assert retriever.retrieve("Leeds")[0].node_id == "rich"
    source.delete_ref_doc("parent")
    assert not any("Leeds" in found.text for found in retriever.retrieve("shop in Leeds opens"))


async def test_the_vector_store(tmp_path):
    store = HybridVectorStore(tmp_path, MiniLM())
    pipeline = IngestionPipeline(
        transformations=[SentenceSplitter(), MiniLM()],
        vector_store=store,
        docstore=SimpleDocumentStore(),
    )
    pipeline.run(documents=[Document(id_=id_, text=text) for id_, text in HELP.items()])
    await pipeline.arun(documents=[Document(id_="err-4012", text="ERR-4012: the bank said no.")])
    assert len(store.get_nodes()) == len(HELP)

    index = VectorStoreIndex.from_vector_store(store, MiniLM())
    engine = index.as_query_engine(MockLLM(), vector_store_query_mode="hybrid")
    response = await engine.aquery("ERR-4012")
    assert "the bank said no" in str(response)
    first = response.source_nodes[0].node
    assert set(first.metadata["hybrid_votes"]) == {"lexical", "dense"}
    assert {first.get_content(mode) for mode in (MetadataMode.LLM, MetadataMode.EMBED)} == {
        first.text
    }
    store.client.calibrate()  # A search waits only so long for this, and refuses nothing meanwhile.
    assert not engine.query(OFF_TOPIC).source_nodes

    def found(query, **options):
        return [scored.node.ref_doc_id for scored in index.as_retriever(**options).retrieve(query)]

    assert found(PARAPHRASE)[0] == found(PARAPHRASE, vector_store_query_mode="mmr")[0] == "returns"
    assert found(PARAPHRASE, vector_store_query_mode="sparse") == []
    assert found(PARAPHRASE, vector_store_query_mode="hybrid", alpha=0.0) == []
    assert found("days", vector_store_query_mode="hybrid", doc_ids=["delivery"]) == ["delivery"]
    with pytest.raises(ValueError, match="query mode"):
        found("x", vector_store_query_mode="svm")
    index.delete_ref_doc("returns")
    assert "returns" not in found(PARAPHRASE)
    store.clear()
    assert store.get_nodes() == []


def test_a_vector_store_without_a_model():
    index = VectorStoreIndex.from_vector_store(HybridVectorStore(), MiniLM())
    index.insert_nodes(NODES)
    assert (
        index.as_retriever(vector_store_query_mode="hybrid").retrieve(PARAPHRASE)[0].node_id
        == "returns"
    )
    assert HybridRetriever(index).retrieve(OFF_TOPIC) == []


def test_bm25_takes_the_stock_arguments(tmp_path):
    assert BM25Retriever.from_defaults(nodes=NODES).retrieve("refunds")[0].node == NODES[0]
    unstemmed = BM25Retriever.from_defaults(
        nodes=[*NODES, rich_node()], skip_stemming=True, language="english"
    )
    unstemmed.persist(tmp_path)
    loaded = BM25Retriever.from_persist_dir(tmp_path)
    assert (loaded.retrieve("refunds"), loaded.retrieve("leeds")[0].node) == ([], rich_node())
    own = BM25L([node.text.split() for node in NODES])
    [found] = BM25Retriever(NODES, existing_bm25=own, tokenizer=str.split).retrieve("courier")
    assert found.votes["lexical"].score == pytest.approx(own.get_scores(["courier"])[3])


def test_the_ensemble_reads_deeper_without_changing_its_children():
    dense = VectorStoreIndex(NODES, embed_model=MiniLM()).as_retriever(similarity_top_k=1)
    zeros = Fixed([(node, 0.0) for node in NODES[::-1]])
    ensemble = Ensemble(
        [zeros, dense], 3, retriever_weights=[0.9, 0.1], mode="reciprocal_rerank", num_queries=1
    )
    bundle = QueryBundle(PARAPHRASE)
    found = ensemble.retrieve(bundle)
    assert (found[0].node_id, len(found), list(found[0].votes)) == (
        "returns",
        3,
        ["VectorIndexRetriever"],
    )
    assert (dense.similarity_top_k, bundle.embedding) == (1, None)
    assert ensemble.search(PARAPHRASE).abstained == {"Fixed": "every hit scores zero"}
    keep = SimilarityPostprocessor(similarity_cutoff=0.01)
    engine = RetrieverQueryEngine.from_args(ensemble, MockLLM(), node_postprocessors=[keep])
    assert len(engine.query(PARAPHRASE).source_nodes) == 3


def test_the_stock_bm25_retriever_as_a_child():
    from llama_index.retrievers.bm25 import BM25Retriever as Stock

    ensemble = Ensemble([Stock.from_defaults(nodes=TENANT_NODES, filters=only("tenant", "b"))], 10)
    assert [found.node_id for found in ensemble.retrieve("refund")] == ["b/returns"]
    assert ensemble.retrieve("zebra") == []


def test_paraphrases_need_an_llm_and_other_modes_are_refused(help_index):
    child = HybridRetriever(help_index)
    for options, message in (({"num_queries": 2}, "llm="), ({"mode": "simple"}, "not supported")):
        with pytest.raises(ValueError, match=message):
            Ensemble([child], **options)
    ensemble = Ensemble(
        [child], 1, num_queries=2, llm=MockLLM(), query_gen_prompt="{query} by courier"
    )
    assert 'for "shipping by courier"' in ensemble.search("shipping").explain()


async def test_children_run_together():
    class Awaited(Fixed):
        async def _aretrieve(self, query_bundle):
            await asyncio.wait_for(tasks.wait(), 20)
            return self._retrieve(query_bundle)

    tasks, threads = asyncio.Barrier(2), threading.Barrier(2, timeout=20)
    found = await Ensemble([Awaited([(node, 1.0)]) for node in NODES[:2]]).aretrieve("q")
    assert [scored.node for scored in found] == NODES[:2]
    children = [Fixed([(node, 1.0)], threads.wait) for node in NODES[:2]]
    assert [s.node for s in Ensemble(children, concurrent=True).retrieve("q")] == NODES[:2]


def test_callbacks_see_each_child_and_failures_raise(help_index):
    handler = LlamaDebugHandler(print_trace_on_end=False)
    children = [HybridRetriever(help_index), Fixed([])]
    ensemble = Ensemble(children)
    for retriever in (ensemble, *children):
        retriever.callback_manager = CallbackManager([handler])
    ensemble.retrieve("refund")
    assert len(handler.get_event_pairs(CBEventType.RETRIEVE)) == 3
    children = [children[0], Fixed([], lambda: 1 / 0)]
    with pytest.raises(ZeroDivisionError):
        Ensemble(children).retrieve("refund")
    assert Ensemble(children, skip_failures=True).retrieve("refund")[0].node_id == "returns"


@pytest.mark.parametrize("listener", ["event_handlers", "span_handlers", "wrapper"])
def test_each_kind_of_tracer_hears_of_a_retrieval(help_index, monkeypatch, listener):
    heard, retrieve = [], BaseRetriever.retrieve

    class Events(BaseEventHandler):
        def handle(self, event, **kwargs):
            heard.append(event.class_name())

    class Spans(SimpleSpanHandler):
        def new_span(self, id_, *arguments, **options):
            heard.append(id_.partition("-")[0])

    @functools.wraps(retrieve)
    def wrapper(self, query):
        heard.append(query)
        return retrieve(self, query)

    retriever = HybridRetriever(help_index)
    untraced = retriever.retrieve("refund")
    if listener == "wrapper":
        monkeypatch.setattr(BaseRetriever, "retrieve", wrapper)
    else:
        handler = Events() if listener == "event_handlers" else Spans()
        monkeypatch.setattr(get_dispatcher(), listener, [handler])
    assert retriever.retrieve("refund") == untraced
    assert (
        heard
        == {
            "event_handlers": ["RetrievalStartEvent", "RetrievalEndEvent"],
            "span_handlers": ["HybridRetriever.retrieve", "HybridRetriever._retrieve"],
            "wrapper": ["refund"],
        }[listener]
    )


def test_a_postprocessor_as_a_reranker(help_index):
    class Reverse(BaseNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            return nodes[::-1]

    plain = ids(help_index.search("card refund days", 3))
    retriever = HybridRetriever(help_index, 3, stages=[Rerank(Reverse(), 3, overrule=True)])
    assert [found.node_id for found in retriever.retrieve("card refund days")] == plain[::-1]
