import pytest

from hybrid_retriever import HybridIndex
from hybrid_retriever.text import identifiers
from tests.samples import FILLER, ids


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
