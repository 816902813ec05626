"""Our documents in LangGraph's checkpoints, and our documents and retrievers in other copies."""

import copy
import logging
import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import TypedDict

import pytest
from langchain_core.documents import Document
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from llama_index.core.schema import TextNode
from pydantic import BaseModel
from rank_bm25 import BM25Plus

from langchain_hybrid_retriever import BM25Retriever, HybridRetriever, ScoredDocument
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from tests.samples import HELP, tenants
from tests.test_strictness import langchain_retriever

EXPECTED = [Document(HELP["returns"], id="returns")]
RELEASED = zipfile.Path(Path(__file__).parent / "formats" / "2-retrievers.zip")


class Plain(TypedDict):
    found: list[Document]


class Validated(BaseModel):
    found: list[Document] = []


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("state", [Plain, Validated])
@pytest.mark.parametrize("name", ["HybridRetriever", "AbstainingEnsembleRetriever"])
def test_a_checkpoint_gives_back_documents(help_index, caplog, name, state, strict):
    retriever, scores = langchain_retriever(name, help_index, k=1), []
    graph = StateGraph(state)
    graph.add_node("find", lambda _: {"found": retriever.invoke("refund")})
    graph.add_node("read", lambda now: scores.append(dict(now)["found"][0].score))
    graph.add_edge(START, "find").add_edge("find", "read")
    serde = JsonPlusSerializer(allowed_msgpack_modules=None if strict else True)
    app, config = graph.compile(InMemorySaver(serde=serde)), {"configurable": {"thread_id": "1"}}
    with caplog.at_level(logging.WARNING):
        app.invoke({"found": []}, config)
        restored = app.get_state(config).values["found"]
    assert (restored, type(restored[0]), caplog.text) == (EXPECTED, Document, "")
    assert scores == [retriever.search("refund")[0].score]


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))]
)
def test_a_copy_keeps_its_scores(help_index, copied):
    [found] = HybridRetriever(index=help_index, k=1).invoke("refund")
    twin = copied(found)
    assert (isinstance(twin, ScoredDocument), [twin], repr([twin])) == (
        True,
        EXPECTED,
        repr(EXPECTED),
    )
    assert (twin.score, twin.votes, twin.hit) == (found.score, found.votes, found.hit)
    twin.page_content = "edited"
    assert ([found], found.hit.id) == (EXPECTED, "returns")


def found_by(retriever, query="full refund."):
    if hasattr(retriever, "invoke"):
        return [(found.id, found.score) for found in retriever.invoke(query)]
    return [(found.node_id, found.score) for found in retriever.retrieve(query)]


@pytest.mark.parametrize("file", list(RELEASED.glob("*/*.pickle")), ids=lambda file: file.at)
def test_a_retriever_that_release_0_2_pickled_works_inside_its_filter(file):
    """Each was made over `tenants()`, with a filter for tenant b."""
    retriever = pickle.loads(file.read_bytes())
    found = found_by(retriever)
    assert "b/returns" in dict(found) and all(id_.startswith("b/") for id_, _ in found)
    if "bm25" in file.name:
        assert found_by(pickle.loads(pickle.dumps(retriever))) == found


@pytest.mark.parametrize("name", ["langchain/bm25-vectorizer", "llamaindex/bm25-tokenizer"])
def test_a_released_pickle_keeps_the_users_own_bm25(name):
    [found] = pickle.loads((RELEASED / f"{name}.pickle").read_bytes()).search("refund.")
    scores = BM25Plus([text.split() for text in tenants()[0]]).get_scores(["refund."])
    assert found.votes["lexical"].score == pytest.approx(scores.max())


def keyword_retrievers():
    texts, nodes = HELP.values(), [TextNode(id_=id_, text=text) for id_, text in HELP.items()]
    own = BM25Plus([text.split() for text in texts])
    yield BM25Retriever.from_texts(texts, language="en", bm25_params={"b": 0.3})
    yield BM25Retriever.from_texts(texts, vectorizer=own)
    yield for_llamaindex.BM25Retriever(nodes, skip_stemming=True)
    yield for_llamaindex.BM25Retriever(nodes, existing_bm25=own, tokenizer=str.split)


def test_a_keyword_retrievers_pickle_holds_no_index():
    for retriever in keyword_retrievers():
        pickled = pickle.dumps(retriever)
        named = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
        assert {n for n in named if n.startswith("hybrid_retriever.")} <= {
            "hybrid_retriever.search.request",
            "hybrid_retriever.text.analyzer",
        }
        assert pickle.loads(pickled).search("full refund.") == retriever.search("full refund.")
        assert copy.copy(retriever).source is retriever.source
