"""Guards ranking quality on a small help centre. Its texts and labels are model-written."""

import json
from pathlib import Path

import pytest

from hybrid_retriever import HybridIndex, evaluate

SET = json.loads(Path(__file__).with_name("help_centre.json").read_text())
ANSWERABLE = {query: [id_] for query, id_ in SET["queries"].items() if id_}


@pytest.fixture(scope="module")
def centre():
    with HybridIndex() as index:
        index.add(SET["documents"].values(), SET["documents"].keys())
        yield index


def scores(index, remark=""):
    labels = {f"{query} {remark}": relevant for query, relevant in ANSWERABLE.items()}
    return evaluate(index, labels).to_dataframe()["nDCG@10"]


def test_the_hybrid_keeps_up_with_its_better_leg_where_plain_rrf_does_not(centre):
    ndcg = scores(centre)
    assert ndcg["hybrid"] >= max(0.95, ndcg["lexical"], ndcg["dense"] - 0.025)
    assert ndcg["hybrid"] > ndcg["plain RRF"] + 0.05


@pytest.mark.parametrize("remark", ["I'm on macOS.", "My file is scan_v3.pdf.", "Ref ZX-90817."])
def test_a_remark_buries_no_answers(centre, remark):
    ndcg = scores(centre, remark)
    # The page on macOS comes first for six queries, which costs 0.05 beside the dense leg.
    assert ndcg["hybrid"] > ndcg["dense"] - 0.06 > 0.7


def test_what_it_does_not_cover_returns_nothing(centre):
    unanswerable = [query for query, id_ in SET["queries"].items() if not id_]
    assert [result.query for result in centre.search_many(unanswerable) if result] == []
