"""Our documents in LangGraph's checkpoints, and in other copies."""

import copy
import logging
import pickle
from typing import TypedDict

import pytest
from langchain_core.documents import Document
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from langchain_hybrid_retriever import HybridRetriever, ScoredDocument
from tests.samples import HELP
from tests.test_strictness import langchain_retriever

EXPECTED = [Document(HELP["returns"], id="returns")]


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
