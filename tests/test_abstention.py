"""With the real model, at 1, 4 and 50 documents, alone and as all that a filter leaves."""

import pytest

from hybrid_retriever import HybridIndex
from hybrid_retriever.dense.calibration import SNIPPETS
from hybrid_retriever.dense.probes import OFF_TOPIC as PROBES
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
    "query", ["summarize this", "what is this about?", "tl;dr", "Give me the key takeaways"]
)
def test_questions_about_the_corpus_are_not_off_topic(search, query):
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


@pytest.mark.parametrize("filler", [0, 50])
def test_one_stray_word_does_not_beat_a_clear_paraphrase(filler):
    # Granite itself takes "back up" for nearly as close, so to it the paraphrase is not clear.
    with HybridIndex(embedder="all-MiniLM-L6-v2") as index:
        index.add(
            ["Refunds are issued within 30 days of purchase.", "Back up your photos weekly."],
            ["refund", "stray"],
        )
        index.add([HELP["delivery"], HELP["password"], *FILLER[:filler]])
        assert index.search("can I have my money back")[0].id == "refund"


def test_a_similarity_floor_replaces_calibration():
    embedder = WordEmbedder(256)
    with HybridIndex(embedder=embedder, min_similarity=0.6) as index:
        index.add(["red kettle", "red sofa with three cushions"], ["kettle", "sofa"])
        embedder.queries.clear()
        assert ids(index.search("red kettle", mode="dense")) == ["kettle"]
        assert "min_similarity=0.6" in index.search("zebra").abstained["dense"]
        assert embedder.queries == ["red kettle", "zebra"]


def test_calibration_is_bounded_stored_and_redone(tmp_path):
    embedder = WordEmbedder()
    with HybridIndex(tmp_path, embedder) as index:
        index.add(FILLER * 2, map(str, range(100)))
        embedder.queries.clear()
        first = index.calibrate()
        assert len(embedder.queries) <= len(PROBES) + len(ABOUT_THE_CORPUS) + SNIPPETS == 86
    with HybridIndex(tmp_path, embedder) as index:
        embedder.queries.clear()
        assert index.calibrate().levels == first.levels
        assert embedder.queries == []
        index.add([f"{text} Really." for text in FILLER])
        assert index.calibrate().size == 150
        assert not set(embedder.queries) & set(PROBES)


def test_calibration_does_not_depend_on_the_order_of_writes():
    figures = []
    for texts in (FILLER, FILLER[::-1]):
        with HybridIndex(embedder=WordEmbedder()) as index:
            index.add(texts)
            figures.append((index.calibrate().levels, index.calibrate().recognition))
    assert figures[0] == figures[1]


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


@pytest.mark.parametrize("query", ["postage", "helpdesk", "Wie lange gilt die Garantie?"])
def test_a_lone_word_or_another_language_needs_less_similarity(query):
    with HybridIndex() as index:
        index.add([*HELP.values(), *FILLER])
        assert index.search(query)
