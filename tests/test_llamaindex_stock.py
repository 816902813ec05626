"""Programs written for LlamaIndex's stock retrievers: index nodes, and BM25's arguments."""

import pytest
from llama_index.core import StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import IndexNode, TextNode
from llama_index.retrievers.bm25 import BM25Retriever as StockBM25

from llama_index.retrievers.hybrid_retriever import AbstainingEnsembleRetriever as Ensemble
from llama_index.retrievers.hybrid_retriever import (
    BM25Retriever,
    HybridRetriever,
    HybridVectorStore,
)
from tests.test_llamaindex import NODES, TENANT_NODES, Fixed, MiniLM, only, rich_node

PAGE = TextNode(id_="page", text="Descale it monthly.")


def link(obj=None):
    return IndexNode(id_="link", text="The kettle's manual", index_id="manual", obj=obj)


def node_ids(found):
    return [scored.node_id for scored in found]


async def test_index_nodes_lead_to_their_objects():
    manual = Fixed([(PAGE, 0.9)])
    stock = VectorStoreIndex(NODES, objects=[link(manual)], embed_model=MiniLM())
    inserted = HybridRetriever.from_defaults(nodes=NODES, similarity_top_k=1)
    inserted.insert_nodes([given := link(manual)])
    for retriever in (
        stock.as_retriever(similarity_top_k=1),
        HybridRetriever(stock, 1),
        HybridRetriever.from_defaults(nodes=[*NODES, given], similarity_top_k=1),
        HybridRetriever.from_defaults(nodes=[*NODES, link(PAGE)], similarity_top_k=1),
        inserted,
    ):
        assert node_ids(retriever.retrieve("kettle manual")) == ["page"]
        assert node_ids(await retriever.aretrieve("kettle manual")) == ["page"]
    assert given.obj is manual


def test_an_index_node_does_not_hide_the_rest_of_a_store(tmp_path):
    def first(index, query):
        return node_ids(index.as_retriever(similarity_top_k=1).retrieve(query))

    model, objects = MiniLM(), [link(Fixed([(PAGE, 0.9)]))]
    context = StorageContext.from_defaults(vector_store=HybridVectorStore(tmp_path / "kb", model))
    index = VectorStoreIndex(NODES, objects=objects, storage_context=context, embed_model=model)
    assert (first(index, "refund"), first(index, "kettle manual")) == (["returns"], ["page"])

    context.persist(tmp_path / "saved")
    store = HybridVectorStore(tmp_path / "kb", model)
    context = StorageContext.from_defaults(persist_dir=tmp_path / "saved", vector_store=store)
    loaded = load_index_from_storage(context, embed_model=model)
    assert first(loaded, "refund") == ["returns"]
    for restriction in (["delivery"], ["link", "delivery"], ["gone"]):
        found = VectorIndexRetriever(loaded, 9, node_ids=restriction).retrieve("refund days")
        assert set(node_ids(found)) <= set(restriction)
    index.delete_nodes(["link"])
    assert first(index, "refund") == ["returns"]


STOCK_LANGUAGES = (
    "english en english_plus en_plus german de dutch nl french fr spanish es portuguese pt italian "
    "it russian ru swedish sv norwegian no chinese zh turkish tr korean ko danish da"
)


@pytest.mark.parametrize("language", [*STOCK_LANGUAGES.split(), ["courier"]], ids=str)
def test_bm25_takes_each_of_the_stock_languages(language):
    for kind in (StockBM25, BM25Retriever):
        assert kind(NODES, language=language).retrieve("warranty")[0].node_id == "warranty"


def test_bm25_in_chinese_and_with_stop_words():
    nodes = [TextNode(text="退款需要一周时间"), TextNode(text="银行卡被拒绝了")]
    assert BM25Retriever(nodes, language="chinese").retrieve("退款")[0].node == nodes[0]
    assert BM25Retriever(NODES, language=["courier"]).retrieve("courier") == []


def test_bm25s_mask_hides_nodes(tmp_path):
    mask = [int(node.metadata["tenant"] == "b") for node in TENANT_NODES]
    retriever = BM25Retriever(TENANT_NODES, corpus_weight_mask=mask)
    retriever.persist(tmp_path)
    for same in (retriever, Ensemble([retriever]), BM25Retriever.from_persist_dir(tmp_path)):
        assert node_ids(same.retrieve("refund")) == ["b/returns"]
    retriever.corpus_weight_mask = [1 - shown for shown in mask]
    assert node_ids(retriever.retrieve("refund")) == ["a/returns"]
    for wrong, message in ((mask[1:], "one for each node"), ([0.5] * len(mask), "0 and 1")):
        with pytest.raises(ValueError, match=message):
            BM25Retriever(TENANT_NODES, corpus_weight_mask=wrong)


def test_bm25_opens_what_the_stock_class_saved(tmp_path):
    nodes = [*TENANT_NODES, rich_node(tenant="b", note="Müller\u2028Söhne")]
    StockBM25(nodes, similarity_top_k=3, filters=only("tenant", "b")).persist(str(tmp_path))
    loaded = BM25Retriever.from_persist_dir(tmp_path)
    assert (node_ids(loaded.retrieve("refund")), loaded.similarity_top_k) == (["b/returns"], 3)
    assert loaded.retrieve("Leeds")[0].node == nodes[-1]
