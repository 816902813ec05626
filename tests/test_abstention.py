"""With the real model, at 1, 4 and 50 documents, alone and as all that a filter leaves."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_retriever import MMR, HybridIndex
from hybrid_retriever.dense import probes
from hybrid_retriever.models import catalogue
from hybrid_retriever.search import driver
from tests.samples import FILLER, HELP, OFF_TOPIC, PARAPHRASE, WordEmbedder, ids

CORPUS = [*HELP.items(), *((f"filler-{at}", text) for at, text in enumerate(FILLER))]
OUTSIDE = [
    f"The best pizza in Naples is baked at oven {n}. ERR-4013 means it is cold." for n in range(30)
]


@pytest.fixture(scope="module", params=[(n, f) for n in (1, 4, 50) for f in (False, True)], ids=str)
def search(request):
    size, filtered = request.param
    with HybridIndex() as index:
        names, texts = zip(*CORPUS[:size], strict=True)
        index.add(texts, names, [{"shop": True}] * size)
        index.add(OUTSIDE * filtered)
        yield lambda query, **options: index.search(
            query, where={"shop": True} if filtered else None, **options
        )


def whole_shop(embedder):
    with HybridIndex(embedder=embedder) as index:
        index.add(dict(CORPUS).values(), dict(CORPUS).keys())
        yield index


@pytest.fixture(scope="module")
def shop():
    yield from whole_shop(None)


@pytest.fixture(scope="module")
def multilingual():
    yield from whole_shop(catalogue.MULTILINGUAL)


@pytest.mark.parametrize(
    "query",
    [PARAPHRASE, "can I get my money back", "repayment", "refund", "refnud polcy", "retruns"],
)
def test_answerable_queries_are_answered(search, query):
    assert ids(search(query))[:1] == ["returns"]


@pytest.mark.parametrize(
    "query", [OFF_TOPIC, "who won the world cup in 1998", "quantum chromodynamics explained"]
)
def test_off_topic_queries_return_nothing_and_say_why(search, query):
    result = search(query)
    assert not result
    assert set(result.abstained) == {"lexical", "dense"}
    assert "unrelated queries reach" in result.explain()


@pytest.mark.parametrize(
    "query",
    ["can you summarise it?", "what's all this about", "tldr please", "list the main ideas"],
)
def test_questions_about_the_corpus_are_not_off_topic(search, query):
    assert query not in probes.FIXED
    assert search(query)


@pytest.mark.parametrize(
    "query", ["ERR-4013", "err 4013", "what does error ERR-4013 mean?", "What does ERR-4013 mean?"]
)
def test_an_absent_code_returns_no_neighbour_and_is_named(search, query):
    result = search(query)
    assert not result
    assert all("4013" in reason for reason in result.abstained.values())


def test_abstain_false_fills_k(help_index):
    for mode in ("hybrid", "lexical", "dense"):
        for query in (OFF_TOPIC, "ERR-4013"):
            assert len(help_index.search(query, 5, mode=mode, abstain=False)) == 5
    assert len(help_index.search("refund", 100, abstain=False)) == len(HELP)


def test_weak_hits_are_dropped_with_a_note(help_index):
    result = help_index.search("when will my parcel arrive", 8)
    assert result[0].id == "delivery"
    assert len(result) < len(HELP)
    assert "cast no vote" in result.explain()


def test_a_silent_leg_casts_no_vote(help_index):
    result = help_index.search(PARAPHRASE)
    assert list(result[0].votes) == ["dense"]
    assert result.abstained == {"lexical": "no document holds a word of the query"}


STRAYS = {
    "my laptop won't turn on": (
        "If the notebook computer does not power up, hold its start button for ten seconds.",
        "Turn left at the church to reach our car park.",
    ),
    "how do I close my account for good": (
        "To permanently delete your profile, open Settings and choose Remove membership.",
        "The canteen's soup is good on Tuesdays.",
    ),
    "is there somewhere to leave my car": (
        "Visitors can park in the underground garage at no charge.",
        "Parental leave lasts sixteen weeks.",
    ),
    "who do I call when I am ill": (
        "Report sickness to your manager by phone before nine.",
        "A function call is pushed onto the stack.",
    ),
    "how long does the battery last": (
        "A full charge gives about twelve hours of use.",
        "The last train departs at midnight.",
    ),
    "can I bring my dog to work": (
        "Pets are welcome in the office on Fridays.",
        "Bring the water to a boil before adding pasta.",
    ),
}


@pytest.mark.parametrize("filler", [0, 50])
def test_one_stray_word_does_not_beat_a_clear_paraphrase(filler):
    with HybridIndex() as index:
        index.add([HELP["delivery"], HELP["password"], *FILLER[:filler]])
        for query, pair in STRAYS.items():
            index.add(pair, ["paraphrase", "stray"])
            found = [hit.id for hit in index.search(query, k=10)]
            assert "stray" not in found[: found.index("paraphrase")], query


def test_a_model_that_cannot_read_the_corpus_is_silenced():
    class Blind(WordEmbedder):
        def _vector(self, text):
            return super()._vector(str(sum(map(ord, text))))

    with HybridIndex(embedder=Blind()) as index:
        index.add(
            [f"{text} Item number {at} in the autumn list." for at, text in enumerate(FILLER * 4)]
        )
        result = index.search("spare parts kettle")
        assert "Spare parts for the kettle" in result[0].text
        assert "dense" in result.abstained


def test_copies_of_one_text_do_not_cost_the_model_its_trust():
    with HybridIndex() as index:
        index.add([HELP["returns"], HELP["delivery"]] * 100, map(str, range(200)))
        assert index.calibrate().trust == 1


def test_a_multilingual_model_answers_other_languages():
    with HybridIndex(
        embedder="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    ) as index:
        index.add(HELP.values(), HELP.keys())
        assert index.calibrate().trust > 0.9
        assert index.search("Wie bekomme ich mein Geld zurück?")[0].id == "returns"
        assert index.search("包裹什么时候送到")[0].id == "delivery"
        assert index.search("Fasse diesen Text zusammen")
        assert not index.search(OFF_TOPIC)


@pytest.mark.parametrize(
    ("query", "answer"),
    [("postage", "delivery"), ("helpdesk", "support"), ("guarantee", "warranty")],
)
def test_a_lone_word_needs_less_similarity(shop, query, answer):
    assert shop.search(query)[0].id == answer


@pytest.mark.parametrize(
    "message",
    [
        "how many vacation days do I have left",
        "can you set a timer for ten minutes",
        "what do you think about cats",
        "I need a table for two at eight",
        "hello",
    ],
)
def test_stray_words_do_not_carry_an_everyday_message(shop, message):
    assert not shop.search(message)


@pytest.mark.parametrize(
    "turn",
    [
        "say more about that",
        "a shorter version please",
        "in French please",
        "can you explain that differently?",
    ],
)
def test_a_follow_up_is_not_off_topic(shop, turn):
    assert turn not in probes.FIXED
    result = shop.search(turn)
    assert len(result) == 4
    assert "names no subject" in result.explain()


@pytest.mark.parametrize(
    "query", ["pdf", "book", "paper", "write file", "tell me more about volcanoes"]
)
def test_a_noun_is_a_subject(shop, query):
    assert "names no subject" not in shop.search(query).explain()


def test_follow_ups_in_any_language_that_the_model_reads(multilingual):
    turns = [
        "Erzähl mir mehr",
        "plus court, s'il te plaît",
        "もっと詳しく教えて",
        "resume esto",
        "peux-tu développer ?",
        "explique-moi ça autrement",
        "spiegalo meglio",
        "можно подробнее",
    ]
    # The second lies at the threshold, on a side that depends on the processor's rounding.
    refused = {turn for turn in turns if not multilingual.search(turn)}
    assert refused <= {turns[1]}


@pytest.mark.parametrize(
    "query", ["Wer hat die Weltmeisterschaft 1998 gewonnen?", "面白い冗談を言って"]
)
def test_other_subjects_in_other_languages(multilingual, query):
    assert not multilingual.search(query)


QUERIES = st.lists(st.sampled_from(" ".join([*HELP.values(), OFF_TOPIC]).split()), max_size=4)


@settings(max_examples=40)
@given(QUERIES.map(" ".join), st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_a_stricter_setting_only_removes_hits(shop, query, one, other, diverse):
    stages = [MMR()] * diverse

    def found(min_score=0.0, min_similarity=None):
        request = replace(shop.request(stages=stages), min_score=min_score)
        request = replace(request, min_similarity=min_similarity)
        return [(hit.id, hit.score) for hit in driver.run(shop.source, [query], None, request)[0]]

    for name in ("min_score", "min_similarity"):
        lenient, strict = (found(**{name: value}) for value in sorted([one, other]))
        assert strict == [hit for hit in lenient if hit in strict]
        assert lenient == [hit for hit in found() if hit in lenient]


def test_a_similarity_floor_cuts_what_only_the_model_found():
    with HybridIndex(min_similarity=0.9) as index:
        index.add(HELP.values(), HELP.keys())
        assert ids(index.search("refund")) == ["returns"]
        assert "min_similarity=0.9" in index.search(PARAPHRASE).refusal
        assert not index.search(OFF_TOPIC)


def test_a_doubtful_answer_scores_less_than_a_sure_one(shop):
    assert (
        shop.search("postage")[0].score < 0.5 < shop.search("how do I reset my password")[0].score
    )


def test_a_refusal_gives_each_reason_once(shop):
    refusal = shop.search("what does ERR-4013 mean").refusal
    assert refusal == "The documents do not cover that (no document holds ERR-4013)."
