import pytest
from langchain_community.retrievers import BM25Retriever as StockBM25Retriever

from hybrid_retriever import HybridIndex, Latest
from hybrid_retriever.text import identifiers, lookalikes
from langchain_hybrid_retriever import AbstainingEnsembleRetriever, BM25Retriever, ChromaRetriever
from tests.samples import FILLER, GERMAN, HELP, ids


@pytest.mark.parametrize(
    "query",
    [
        "ERR-4012",
        "err-4012",
        "ERR-4012?",
        "(ERR-4012)",
        "ERR 4012",
        "ERR4012",
        "ERR\u20134012",
        "err_4012",
        "4012",
        "my session expired before checkout with ERR-4012",
    ],
)
def test_a_code_however_typed_comes_first(help_index, query):
    assert help_index.search(query)[0].id == "err-4012"


@pytest.mark.parametrize(
    ("typed", "exact", "alike"),
    [
        ("ERR-4012", "ERR 4012", "ERR 4021"),
        ("ERR-4012", "logs/ERR-4012-fix.md", "WARN-4012"),
        ("E12", "E12", "E21"),
        ("sku ab1234x", "AB-1234-X", "AB-1234-Y"),
        ("v2.10.1", "2.10.1", "v2.1.10"),
        ("10.0.0.12", "10.0.0.12:8080", "10.0.0.21"),
        ("0X8007000E", "0x8007000e", "0x8007000d"),
        ("4111 1111 1111 1234", "4111-1111-1111-1234", "4111-1111-1111-1243"),
        ("5551234567", "555-123-4567", "555-123-4576"),
        ("ops@example.com", "Ops@Example.com", "ops@example.org"),
        ("get_user_id", "getUserId()", "getUserIds()"),
        ("KeyError", "KeyError", "TypeError"),
    ],
)
def test_a_look_alike_never_outranks_the_exact_identifier(typed, exact, alike):
    with HybridIndex() as index:
        holders = [f"{text} See {exact} for more." for text in FILLER]
        index.add([f"How to fix a failed payment at checkout with {alike}"], ["alike"])
        index.add(holders)
        result = index.search(f"how to fix a failed payment at checkout with {typed}", 51)
        assert sorted(hit.text for hit in result[:50]) == sorted(holders)


def test_holders_beyond_the_legs_depth_still_come_first(index):
    index.add([f"payment failed at checkout ERR-{n}" for n in range(5000, 5300)])
    index.add(["A long note on other matters altogether. " * 30 + "ERR-4012"], ["holder"])
    assert index.search("payment failed at checkout ERR-4012")[0].id == "holder"


def test_every_tenants_copy_and_rarity_inside_the_filter(tenant_index):
    assert set(ids(tenant_index.search("ERR-4012", 2))) == {"a/err-4012", "b/err-4012"}
    assert tenant_index.search("ERR-4012", where={"tenant": "b"})[0].id == "b/err-4012"


@pytest.mark.parametrize(
    "text", ["16GB", "1080p", "30-day", "2024", "10000", "2024-01-12", "1920x1080", "in 1970"]
)
def test_quantities_and_dates_are_no_identifiers(text):
    assert identifiers.asked(text) == []


def test_an_absent_code_does_not_hide_the_rest_of_the_query(help_index):
    result = help_index.search("ERR-4013 how long does delivery by courier take")
    assert result[0].id == "delivery"
    assert not {"err-4012", "err-4021"} & set(ids(result))
    assert "no document holds ERR-4013" in result.explain()


def test_a_code_under_another_label_is_not_taken_for_absent():
    with HybridIndex() as index:
        index.add(
            ["Code 4012 means that the card was declined.", "Code 4021: session expired."],
            ["b", "c"],
        )
        assert ids(index.search("ERR-4012")) == ["b"]


MANUAL = [
    "To remove rows from a table, use the DELETE command with a WHERE clause.",
    *(f"{text} PostgreSQL on macOS reads myfile.txt from GitHub." for text in FILLER),
]


@pytest.fixture(scope="module")
def manual():
    with HybridIndex() as index:
        index.add(MANUAL)
        yield index


@pytest.mark.parametrize(
    "remark",
    [
        "in PostgreSQL?",
        "on macOS",
        "of myfile.txt",
        "? My file is report_v2.csv.",
        "? See INC-48213",
    ],
)
def test_a_passing_mention_does_not_bury_the_answer(manual, remark):
    query = f"How do I delete rows from a table {remark}"
    keywords = BM25Retriever.from_texts(MANUAL)
    stock = StockBM25Retriever.from_texts(MANUAL)
    ensemble = AbstainingEnsembleRetriever(retrievers=[stock, ChromaRetriever(index=manual)])
    for searcher in (manual, keywords, ensemble):
        assert searcher.search(query)[0].text == MANUAL[0]


def test_a_compound_weighs_far_less_than_its_terms():
    texts = ["report_v2.csv", "kettle sofa lamp drill tent blender router"]
    first, second = BM25Retriever.from_texts(texts).invoke(" ".join(texts))
    assert first.page_content == texts[1]
    assert second.votes["lexical"].score < first.votes["lexical"].score / 2


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("B2B discount", "Business customers get a lower price on wholesale orders."),
        ("CO2 footprint", "We publish the carbon emissions of every delivery."),
        ("k8s", "Kubernetes runs our containers."),
    ],
)
def test_an_absent_name_is_left_to_the_model(query, answer):
    with HybridIndex() as index:
        index.add([answer, *HELP.values()])
        assert index.search(query)[0].text == answer


def test_the_same_number_under_another_label_is_a_look_alike():
    with HybridIndex() as index:
        index.add(["WARN-4013: the disk is nearly full.", *FILLER])
        for searcher in (
            index,
            AbstainingEnsembleRetriever(retrievers=[ChromaRetriever(index=index)]),
        ):
            result = searcher.search("ERR-4013")
            assert not result
            assert set(result.abstained.values()) == {"no document holds ERR-4013"}


def test_an_absent_code_is_judged_alike_in_any_language():
    with HybridIndex() as index:
        index.add(["Das ist der Fehler ERR-4012, die Karte wurde abgelehnt.", *GERMAN])
        assert not index.search("Was ist das ERR-4013?")
        assert "ERR-4012" in index.search("Was ist das ERR-4012?")[0].text


def test_a_code_cut_short_by_one_digit_is_another_code(help_index):
    assert not help_index.search("ERR-401")


def test_absent_codes_are_not_compared_with_every_identifier(monkeypatch):
    compared = []
    real = lookalikes.relation
    monkeypatch.setattr(lookalikes, "relation", lambda *pair: compared.append(1) or real(*pair))
    log = "\n".join(f"request REQ-{n} failed at node{n}x" for n in range(70_000, 70_020))
    text = "request failed " + " ".join(f"REQ-{n}" for n in range(10_000, 11_000))
    BM25Retriever.from_texts([text]).invoke(log)
    assert 0 < len(compared) < 10_000


def test_a_newer_version_without_the_identifier_goes_behind_its_holders(index):
    index.add(
        [
            "ERR-4012 ERR-4012 card declined",
            "card declined",
            "a long note that names ERR-4012 once",
        ],
        ["old", "new", "note"],
        [{"source": "a", "version": 1}, {"source": "a", "version": 2}, None],
    )
    assert ids(index.search("ERR-4012", stages=[Latest()])) == ["note", "new"]
