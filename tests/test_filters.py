from datetime import date, datetime
from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_retriever import HybridIndex
from hybrid_retriever.filters import parse
from hybrid_retriever.filters.chroma import to_chroma
from tests import strategies
from tests.samples import HELP, WordEmbedder, ids


def filled(values):
    metadatas = strategies.corpus(values)
    index = HybridIndex(embedder=WordEmbedder())
    index.add(["word"] * len(metadatas), map(str, range(len(metadatas))), metadatas)
    return index


@pytest.fixture(scope="module")
def plain():
    with filled(strategies.SCALARS + strategies.LISTS) as index:
        yield index


@pytest.fixture(scope="module")
def varied():
    with filled(strategies.SCALARS + strategies.LISTS + strategies.DATES + strategies.ODD) as index:
        yield index


@settings(max_examples=300)
@given(strategies.chroma_filters)
def test_filters_mean_what_chromas_do(plain, where):
    expected = set(plain.collection.get(where=where)["ids"])
    for mode in ("lexical", "dense"):
        assert set(ids(plain.search("word", 100, where, mode=mode))) == expected


@settings(max_examples=400)
@given(strategies.our_filters)
def test_columns_documents_and_the_translation_agree(varied, where):
    parsed = parse(where)
    expected = {document.id for document in varied.get() if document.passes(parsed)}
    assert set(varied.store.read(parsed, lambda view: view.ids())) == expected
    assert set(varied.collection.get(where=to_chroma(parsed, times=True))["ids"]) >= expected


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"tenant": "a", "year": 2024}, "1"),
        ({"year": {"$gte": 2023, "$lt": 2025}}, "12"),
        ({"year": {"$gt": 2023.5}}, "13"),
        ({"$not": {"tenant": "a"}}, "23"),
        ({"tenant": {"$exists": False}}, "3"),
        ({"tenant": {"$in": []}}, ""),
        ({"day": {"$gte": "2024-06-30"}}, "123"),
        ({"day": {"$lte": date(2024, 6, 30)}}, "12"),
        ({"day": date(2024, 6, 30)}, "12"),
        ({"day": {"$gt": datetime(2024, 6, 30, 12)}}, "23"),
        ({"day": {"$lt": "2024-07-01T03:00:00+02:00"}}, "12"),
    ],
)
def test_what_chroma_lacks(index, where, expected):
    metadatas = [
        {"tenant": "a", "year": 2024, "day": date(2024, 6, 30)},
        {"tenant": "b", "year": 2023, "day": datetime(2024, 6, 30, 15)},
        {"year": 2025, "day": "2024-06-30T23:30:00-02:00"},
    ]
    index.add(["word"] * 3, list("123"), metadatas)
    assert "".join(sorted(ids(index.search("word", where=where)))) == expected


@pytest.mark.parametrize(
    "where",
    [
        "tenant = a",
        {"a": None},
        {"a": ["x"]},
        {"a": {}},
        {"a": {"$gt": "01/02/2024"}},
        {"a": {"$in": "xy"}},
        {"a": {"eq": 1}},
        {"$or": []},
        {"$or": [{}]},
        {"$nor": [{"a": 1}]},
        {"a": float("nan")},
    ],
)
def test_a_bad_filter_is_an_error_even_on_an_empty_index(index, where):
    with pytest.raises((TypeError, ValueError)):
        index.search("word", where=where)


def test_a_rare_filter_applies_before_the_cut(index):
    metadatas = [{"rare": n % 1000 == 7} for n in range(3000)]
    index.add(
        [("refund " if n % 1000 == 7 else "refund refund ") + f"n{n % 9}" for n in range(3000)],
        map(str, range(3000)),
        metadatas,
    )
    for mode in ("hybrid", "lexical", "dense"):
        assert set(ids(index.search("refund", where={"rare": True}, mode=mode))) == {
            "7",
            "1007",
            "2007",
        }


def test_a_filtered_search_shows_nothing_of_the_rest(tenant_index):
    with HybridIndex() as alone:
        alone.add(HELP.values(), [f"a/{id_}" for id_ in HELP], [{"tenant": "a"}] * len(HELP))
        for query in ("card declined ERR-4012", "best pizza in Naples", "ERR-4013"):
            assert (
                tenant_index.search(query, where={"tenant": "a"}).explain()
                == alone.search(query).explain()
            )


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(["**", "*", "a", "*.md", "?", "[!a]*"]), min_size=1, max_size=4),
    st.lists(st.sampled_from(["a", "b", "a.md", ".hidden", ".."]), min_size=1, max_size=4),
)
def test_a_glob_means_what_pathlibs_does(pattern, path):
    pattern, path = "/".join(pattern), PurePosixPath(*path)
    assert parse({"k": {"$glob": pattern}}).test(str(path)) == path.full_match(pattern)


@pytest.mark.parametrize(
    ("pattern", "value", "expected"),
    [
        ("docs/**/*.{md,txt}", "docs\\a\\b.txt", True),
        ("docs\\{a,b}\\*.md", "docs/a/x.md", True),
        ("**/*.md", "/srv/a.md", True),
        ("./docs/*", "docs/a.md", True),
        ("*", 7, False),
        ("*", ["a"], False),
        ("*a" * 40 + "*b", "a" * 200, False),
    ],
)
def test_globs(pattern, value, expected):
    assert parse({"k": {"$glob": pattern}}).test(value) is expected


@pytest.mark.parametrize("pattern", ["", ["*.md"], "{1..9999999}"])
def test_a_bad_glob_is_refused(pattern):
    with pytest.raises(ValueError, match="pattern"):
        parse({"k": {"$glob": pattern}})
