from datetime import date, datetime

import pytest

from hybrid_retriever import (
    MMR,
    AsOf,
    Boost,
    Expand,
    HybridIndex,
    Latest,
    ModelError,
    Recency,
    Rerank,
)
from tests.samples import FILLER, GERMAN, HELP, OFF_TOPIC, WordEmbedder, ids


def prefers(word):
    return lambda query, texts: [float(word in text) for text in texts]


def test_a_reranker_decides_close_calls(index):
    index.add(
        ["kettle red", "kettle blue", "kettle green", "kettle sofa lamp tent drill"], list("rbgx")
    )
    for colour in ("red", "blue", "green"):
        result = index.search("kettle", mode="lexical", stages=[Rerank(prefers(colour))])
        assert result[0].id == colour[0]
        assert "Rerank: its rank 1" in result.explain()


def test_a_reranker_votes_unless_told_to_overrule(help_index):
    def contrary(query, texts):
        return range(len(texts))

    query = "how long does delivery by courier take"
    assert help_index.search(query, stages=[Rerank(contrary)], abstain=False)[0].id == "delivery"
    assert (
        help_index.search(query, stages=[Rerank(contrary, overrule=True)], abstain=False)[0].id
        != "delivery"
    )


def test_a_reranker_without_signal_abstains(help_index):
    result = help_index.search("card refund", stages=[Rerank(prefers("zebra"))])
    assert ids(result) == ids(help_index.search("card refund"))
    assert "Rerank: abstained" in result.explain()
    with pytest.raises(ModelError, match="one finite score"):
        help_index.search("card refund", stages=[Rerank(lambda query, texts: [1])])


def test_the_real_cross_encoder(help_index):
    result = help_index.search("my gadget broke, is it covered?", 2, stages=[Rerank()])
    assert (result[0].id, len(result)) == ("warranty", 2)


@pytest.mark.parametrize(
    "stage", [Rerank(prefers("4021"), overrule=True), MMR(1), Boost("tenant", {"a": 0.001})]
)
def test_exact_identifiers_stay_first_and_scores_fall(tenant_index, stage):
    result = tenant_index.search("ERR-4012", 6, stages=[stage])
    assert set(ids(result[:2])) == {"a/err-4012", "b/err-4012"}
    scores = [hit.score for hit in result]
    assert scores == sorted(scores, reverse=True)
    assert 0 < scores[-1] <= scores[0] <= 1


def test_mmr_clears_near_duplicates():
    with HybridIndex() as index:
        index.add([f"{HELP['returns']} (Page {n})" for n in range(6)])
        index.add(
            [
                "Refunds reach your bank within a week.",
                "To return an item, print the label.",
                *FILLER,
            ],
            ["bank", "label", *FILLER],
        )
        query = "return an item for a refund"
        assert sum("Page" in hit.text for hit in index.search(query, 3)) >= 2
        result = index.search(query, 3, stages=[MMR()])
        assert {"bank", "label"} < set(ids(result))
        assert "MMR: rank" in result.explain()


def test_mmr_embeds_nothing():
    with HybridIndex(embedder=(embedder := WordEmbedder())) as index:
        index.add(FILLER)
        index.calibrate()
        embedder.documents, embedder.queries = [], []
        assert len(index.search("kettle", stages=[MMR()])) == 4
        assert (embedder.documents, embedder.queries) == ([], ["kettle"])


def test_synonyms_work_both_ways_and_on_whole_words(index):
    index.add(["paid time off rules", "RMA form", *FILLER], ["leave", "rma", *FILLER])
    expand = Expand({"PTO": ["paid time off"], "rma": "send back"})
    assert not index.search("pto", mode="lexical")
    assert index.search("pto", stages=[expand])[0].id == "leave"
    assert index.search("Send Back", stages=[expand])[0].id == "rma"
    assert not index.search("laptop", mode="lexical", stages=[expand])


@pytest.mark.parametrize(
    "useless", ["how do volcanoes form", "reset the account password", "what is ERR-4021"]
)
def test_a_useless_paraphrase_abstains(help_index, useless):
    query = "when does the courier come"
    result = help_index.search(query, stages=[Expand(paraphrase=lambda query: [useless])])
    assert result.hits == help_index.search(query).hits
    assert f'dense for "{useless}"' in result.abstained


def test_feedback_reaches_documents_like_the_best_hits(index):
    index.add(
        ["zebra stripes savanna", "zebra savanna herd", "savanna grassland", *FILLER],
        [*"abc", *FILLER],
    )
    assert ids(index.search("zebra", mode="lexical", stages=[Expand(feedback=2)]))[2] == "c"


def test_feedback_does_not_revive_an_off_topic_query(help_index):
    assert not help_index.search(OFF_TOPIC, stages=[Expand(feedback=3)])


@pytest.mark.parametrize(
    ("old", "new"),
    [(9, 10), ("v2.9", "v2.10"), ("2.0-rc1", "2.0"), ("2023-12-31", date(2024, 1, 1))],
)
def test_the_latest_version_wins_even_when_the_old_one_matches_better(index, old, new):
    metadatas = [{"source": "policy", "version": v} for v in (old, new)] + [None]
    index.add(
        ["refund within 30 days", "fourteen days to change your mind", "refund form and notes"],
        ["old", "new", "other"],
        metadatas,
    )
    result = index.search("refund within 30", mode="lexical", stages=[Latest()])
    assert ids(result) == ["new", "other"]
    assert "replaces old" in result.explain()


def test_validity_and_the_latest_valid_version(index):
    metadatas = [
        {"source": "p", "version": 1, "valid_to": "2023-12-31"},
        {"source": "p", "version": 2, "valid_from": date(2024, 1, 1), "valid_to": None},
        {"source": "p", "version": 3, "valid_from": "2999-01-01"},
    ]
    index.add(["refund"] * 3, list("123"), metadatas)
    assert ids(index.search("refund", stages=[AsOf(datetime(2023, 12, 31, 18))])) == ["1"]
    result = index.search("refund", stages=[AsOf(), Latest()])
    assert (ids(result), "AsOf" in result.explain()) == (["2"], True)


def test_recency_and_boost(index):
    metadatas = [
        {"date": "2022-01-01", "kind": "manual", "rating": 1},
        {"date": date(2023, 1, 1), "kind": "forum", "rating": 3},
    ]
    index.add(["refund"] * 2, ["old", "new"], metadatas)
    result = index.search("refund", stages=[Recency(half_life_days=365, now="2023-01-01")])
    assert (ids(result), result[1].notes[:1]) == (
        ["new", "old"],
        ("Recency: x0.5 for date = 2022-01-01",),
    )
    assert ids(index.search("refund", stages=[Boost("kind", {"manual": 2})])) == ["old", "new"]
    assert ids(index.search("refund", stages=[Boost("rating")])) == ["new", "old"]
    with pytest.raises(ValueError, match="'kind' field must be a date"):
        index.search("refund", stages=[Recency("kind")])


def test_the_default_reranker_abstains_where_it_cannot_read(index):
    index.add([f"{text} Das ist alles." for text in GERMAN])
    result = index.search("das ist alles", stages=[Rerank()])
    assert [hit.notes for hit in result] == [
        ("Rerank: abstained, as its model reads only English",)
    ] * 2
