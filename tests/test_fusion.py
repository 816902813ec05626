import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid_retriever import RRF, EvidenceRRF, HybridIndex, PostingsBM25, Ranking, fuse
from tests.samples import ids

TEXTS = {
    "policy": "returns policy refunds within thirty days",
    "4012": "err-4012 card declined",
    "4021": "err-4021 session expired",
    "delivery": "delivery takes five days",
}
# Topics: money back, errors, shipping. The toy model is confidently wrong about the code.
TOPICS = np.array([[1, 0, 0.2], [0.2, 1, 0], [0, 1, 0], [0.1, 0, 1]])
QUERIES = [
    ("can i get my money back", [1, 0, 0], "policy"),
    ("err-4012", [0, 1, 0], "4012"),
    ("shipping", [0, 0, 1], "delivery"),
]


def ranked(name, scores):
    order = np.argsort(-np.asarray(scores), kind="stable")
    return Ranking(name, [list(TEXTS)[at] for at in order], [scores[at] for at in order])


def test_the_four_document_trap():
    bm25 = PostingsBM25(TEXTS.values(), tokenizer=str.split)
    right = dict.fromkeys(["lexical", "dense", "plain", "drop zeros", "default"], 0)
    for query, vector, answer in QUERIES:
        lexical = ranked("lexical", bm25.get_scores(query.split()))
        dense = ranked("dense", TOPICS @ vector / np.linalg.norm(TOPICS, axis=1))
        firsts = [lexical.ids[0], dense.ids[0]]
        firsts += [fuse([lexical, dense], f)[0].id for f in (RRF(abstain=False), RRF(), None)]
        for name, first in zip(right, firsts, strict=True):
            right[name] += first == answer
    assert list(right.values()) == [2, 2, 2, 3, 3]


def test_the_trap_through_an_index_with_the_users_own_vectors():
    with HybridIndex() as index:
        index.add(TEXTS.values(), TEXTS.keys(), vectors=TOPICS)
        for query, vector, answer in QUERIES:
            assert index.search(query, vector=vector)[0].id == answer


def test_rrf_follows_its_formula():
    result = fuse([Ranking("x", ["a", "b"]), Ranking("y", ["b", "c"])], RRF(k=10), weights=[1, 2])
    raw = {"b": 1 / 12 + 2 / 11, "c": 2 / 12, "a": 1 / 11}
    assert ids(result) == list(raw)
    assert [hit.score for hit in result] == pytest.approx([v / (3 / 11) for v in raw.values()])


def test_weights_of_one_and_zero_give_each_legs_order(help_index):
    query = "card refund days"
    for leg, weights in (("lexical", [1, 0]), ("dense", {"lexical": 0})):
        alone = help_index.search(query, 8, mode=leg)
        assert ids(help_index.search(query, 8, weights=weights)) == ids(alone)
        assert [hit.votes[leg].rank for hit in alone] == list(range(1, len(alone) + 1))


def test_a_near_tie_is_not_confidence():
    clear = Ranking("clear", list("dcba"), [0.9, 0.1, 0.1, 0.1])
    tie = Ranking("tie", list("abcd"), [0.801, 0.8, 0.8, 0.8])
    first = fuse([tie, clear])[0]
    assert first.id == "d"
    assert first.votes["clear"].share > 0.9


def test_a_single_match_beats_a_flat_leg():
    result = fuse([Ranking("flat", list("abc"), [0.5] * 3), Ranking("one", ["c"], [2.0])])
    assert result[0].id == "c"


def test_a_leg_without_signal_says_why():
    result = fuse([Ranking("zeros", ["a", "b"], [0, 0]), Ranking("other", ["b"], [1])])
    assert ids(result) == ["b"]
    assert result.abstained == {"zeros": "no hit has any signal"}


@st.composite
def rankings(draw):
    made = []
    for name in "xyz"[: draw(st.integers(1, 3))]:
        listed = draw(st.lists(st.sampled_from("abcdefg"), unique=True))
        numbers = st.lists(st.floats(-1e6, 1e6), min_size=len(listed), max_size=len(listed))
        scores = draw(st.none() | numbers.map(lambda values: sorted(values, reverse=True)))
        made.append(Ranking(name, listed, scores))
    return made


@given(rankings(), st.sampled_from([EvidenceRRF(), RRF(), RRF(abstain=False)]))
def test_scores_lie_in_the_unit_interval_and_never_rise(given_rankings, fusion):
    before = [(list(r.ids), r.scores and list(r.scores)) for r in given_rankings]
    result = fuse(given_rankings, fusion)
    scores = [hit.score for hit in result]
    assert all(0 < score <= 1 for score in scores)
    assert scores == sorted(scores, reverse=True)
    assert len(set(ids(result))) == len(result)
    assert all(math.isclose(sum(v.share for v in hit.votes.values()), 1) for hit in result)
    assert [(r.ids, r.scores) for r in given_rankings] == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rankings": [Ranking("x", ["a", "b"], [1, 2])]}, "best first"),
        ({"rankings": [Ranking("x", ["a"], [math.nan])]}, "NaN"),
        ({"rankings": [Ranking("x", ["a", "a"])]}, "twice"),
        ({"rankings": [Ranking("x"), Ranking("x")]}, "name of its own"),
        ({"rankings": [Ranking("x")], "weights": [0]}, "above zero"),
        ({"rankings": [Ranking("x")], "weights": [1, 2]}, "2 weights for 1"),
        ({"rankings": [Ranking("x")], "weights": {"y": 1}}, "the legs are x"),
    ],
)
def test_bad_rankings_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fuse(**arguments)
