"""The ranking model's features, its scores and its rules, with the default model."""

import logging
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_retriever import EvidenceRRF, Expand, HybridIndex, Ranking, fuse
from hybrid_retriever.lexical import proximity
from langchain_hybrid_retriever import HybridRetriever
from tests.samples import FILLER, GERMAN, HELP, ids

FILMS = {
    "film": "Salt Harbour\nSalt Harbour is a 1961 drama film directed by Ines Vardalos.",
    "director": "Ines Vardalos\nShe was born in Patras, and worked as a welder before the war.",
    **{
        f"other{n}": f"{title}\n{title} is a drama film whose director was born in {town}."
        for n, (title, town) in enumerate(
            zip(
                ["Winter Quay", "Red Orchard", "Long Fuse", "Tin Crown", "Low Tide", "Old Wire"],
                ["Ghent", "Turku", "Porto", "Leeds", "Split", "Graz"],
                strict=True,
            )
        )
    },
}
HOP = "where was the director of Salt Harbour born"


def indexed(texts, metadatas=None):
    index = HybridIndex()
    named = texts if isinstance(texts, dict) else {str(n): text for n, text in enumerate(texts)}
    index.add(named.values(), named.keys(), metadatas)
    return index


@pytest.fixture(scope="module")
def shop():
    with indexed(HELP | {f"filler{n}": text for n, text in enumerate(FILLER)}) as index:
        yield index


@pytest.fixture(scope="module")
def films():
    with indexed(FILMS, [{"public": id_ != "director"} for id_ in FILMS]) as index:
        yield index


WORDS = st.sampled_from(" ".join([*HELP.values(), *FILLER[::7], "ERR-4013 Zanzibar"]).split())


@settings(max_examples=60)
@given(st.lists(WORDS, min_size=1, max_size=16).map(" ".join), st.integers(1, 40))
def test_scores_never_rise_and_pages_follow_one_ranking(shop, query, k):
    whole = shop.search(query, 58)
    scores = [hit.score for hit in whole]
    assert scores == sorted(scores, reverse=True) and all(0 < score <= 1 for score in scores)
    assert len(set(ids(whole))) == len(whole)
    assert [*shop.search(query, k), *shop.search(query, 18, offset=k)] == list(whole[: k + 18])


@pytest.mark.parametrize("query", ["how long is the guarantee", "ERR-4012", "kettle colours"])
def test_a_hits_parts_add_up_to_its_score_and_are_explained(shop, query):
    result = shop.search(query, 40, abstain=False)
    for hit in (hit for hit in result if hit.score > 1e-6):
        assert 1 / (1 + math.exp(-sum(hit.parts.values()))) == pytest.approx(hit.score)
    assert "log odds: fused vote +" in result.explain()


@given(st.lists(st.lists(st.sampled_from("abcdef"), max_size=200), min_size=1, max_size=4))
def test_the_share_that_lies_close_is_that_of_the_best_two_blocks(texts):
    found = proximity.in_texts(texts, ["a", "b", "z"], np.array([0.5, 0.3, 0.2]))
    for text, nearby, opening in zip(texts, found.nearby, found.opening, strict=True):

        def share(words):
            return 0.5 * ("a" in words) + 0.3 * ("b" in words)

        assert nearby == pytest.approx(max(share(text[at : at + 32]) for at in range(0, 200, 16)))
        assert opening == pytest.approx(share(text[:10]))


def test_a_reference_is_followed_and_named(films):
    film, director = films.search(HOP, 2)
    assert (film.id, director.id) == ("film", "director")
    assert director.notes == ('film names it: "Ines Vardalos"',)


def test_a_reference_is_not_followed_out_of_the_filter_or_past_a_subclass(films):
    class Public(HybridRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            found = super()._get_relevant_documents(query, run_manager=run_manager)
            return [document for document in found if document.id != "film"]

    assert "director" not in ids(films.search(HOP, 8, {"public": True}))
    result = Public(index=films, k=8).search(f"{HOP} near Zanzibar")
    assert result and "names it" not in result.explain() and not result.missing


def test_chunks_vouch_for_their_file_but_not_for_unrelated_rows():
    by_thing = [{"source": f"{n % 10}.md"} for n in range(50)]
    by_chance = [{"source": f"{n * 7 % 3}.csv"} for n in range(50)]
    more = [f"{text} Checked in week {n}." for n in range(3) for text in FILLER]
    with indexed(more, by_thing * 3) as files, indexed(more, by_chance * 3) as rows:
        query = "looking after a tent"
        assert "votes in its source" in files.search(query)[0].parts
        assert abs(rows.search(query)[0].parts.get("votes in its source", 0)) < 0.05


def test_a_pasted_report_is_ranked_by_its_evidence():
    pages = {
        "answer": "If the socket times out while uploading a large file, raise the write timeout.",
        "notes": "Release 4.17.2 renames config_loader.py and drops HTTP-2047 warnings.",
    }
    report = (
        "Uploading a large file fails\nOn 4.17.2 the socket times out about half way through the "
        'upload.\n  File "config_loader.py", line 12\nRaising the read timeout did not help.'
    )
    with indexed(pages | HELP) as index:
        assert index.search(report)[0].id == "answer"


@pytest.mark.parametrize(
    ("query", "page"),
    [
        ("What was the revenue of Alder Paper in FY2021?", "ALDER 2021 10K Revenue rose to $4m."),
        (
            "What was the revenue of Alder Paper in FY2021?",
            "Alder Paper's revenue passed FY2020's.",
        ),
        ("what is HMRC-2468 for", "FORM 2468 is for reporting a change of address."),
    ],
)
def test_a_hit_that_does_not_rest_on_a_look_alike_stays(query, page):
    with indexed({"page": page} | HELP) as index:
        assert index.search(query)[0].id == "page"


def test_a_missing_subject_is_named_and_lowers_the_score(shop):
    held, absent = (shop.search(f"How do I store the {thing}?") for thing in ("Blender", "Vitamix"))
    assert (held.missing, absent.missing) == ((), ("Vitamix",))
    assert held[0].score > 0.5 > max((hit.score for hit in absent), default=0)
    assert "no document holds Vitamix" in absent.explain()


def test_missing_is_judged_inside_the_filter(films):
    assert films.search("films about Patras").missing == ()
    assert films.search("films about Patras", where={"public": True}).missing == ("Patras",)


@pytest.mark.parametrize(
    ("query", "answer", "decoy"),
    [
        ("what is our MTU", "The maximum transmission unit is 1,400 bytes.", "Our unit is small."),
        ("disaster recovery plan", "The DRP is rehearsed each May.", "Plan your week."),
        ("Henrike Dahlmann", "Dahlmann, H. (2020). Peat bogs.", "Dahlmann, R. (2020). Moss."),
        ("Dahlmann, R.", "A study by Rainer Dahlmann.", "A study by Henrike Dahlmann."),
        ("pay the bill without a card", "Pay your bill by cheque.", "Pay the bill with a card."),
        ("pay the bill without a card", "With no card, pay the bill in cash.", "Pay by card."),
    ],
)
def test_questions_as_people_type_them(query, answer, decoy):
    with indexed([answer, decoy, *FILLER[::5]]) as index:
        assert index.search(query)[0].text == answer


def test_a_question_in_a_language_that_the_model_lacks_says_so(shop):
    refusal = shop.search("Wie lange habe ich Zeit, um etwas zu beanstanden?").refusal
    assert "German" in refusal and "multilingual" in refusal


def test_a_paraphrase_of_the_end_of_a_long_text_is_found():
    texts = {id_: "\n\n".join([" ".join(FILLER[:25]), HELP[id_]]) for id_ in list(HELP)[1:]}
    with indexed(texts) as index:
        assert index.search("is a faulty product repaired for free")[0].id == "warranty"


@pytest.mark.parametrize(
    "message",
    ["is a card trick hard to learn", "teach me a card game", "how do I reset a tripped fuse"],
)
def test_a_stray_word_gives_no_likely_hit_in_a_tiny_corpus(help_index, message):
    assert all(hit.score < 0.5 for hit in help_index.search(message))


def test_a_subclass_of_the_default_fusion_scores_alike(shop):
    class Same(EvidenceRRF):
        pass

    assert shop.search("refund", fusion=Same()) == shop.search("refund")


def test_negative_scores_keep_their_order():
    assert ids(fuse([Ranking("logits", list("abc"), [-1, -4, -9])])) == list("abc")


def test_feedback_adds_no_stop_word_of_the_corpus():
    with indexed([*GERMAN, "Die Altstadt und die Häuser sind nach dem Krieg verfallen."]) as index:
        result = index.search("Altstadt", stages=[Expand(feedback=2)])
    [added] = {leg.split('"')[1] for leg in result[0].votes if '"' in leg}
    assert "krieg" in added and not {"die", "nach", "dem"} & set(added.split())


def test_a_search_is_logged_without_any_documents_text(shop, caplog):
    with caplog.at_level(logging.DEBUG, "hybrid_retriever.search"):
        shop.search("ERR-4013")
        shop.search("refund", stages=[Expand(feedback=2)])
    assert "0 hit(s) in" in caplog.text and "no document holds ERR-4013" in caplog.text
    assert "policy" not in caplog.text
