"""The core interface, its embedders, and bad input."""

import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from chromadb import EmbeddingFunction

from hybrid_retriever import RRF, HybridIndex, MismatchError, ModelError, StoreError
from hybrid_retriever.dense.vectors import Vectors, unit
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.support import checks
from hybrid_retriever.types.documents import Document, Row
from tests.samples import HELP, PARAPHRASE, WordEmbedder, ids


def test_add_get_replace_delete(index):
    assert index.add(["one", "two"], ["a", "b"], [{"x": 1, "y": 2}, None]) == ["a", "b"]
    index.add(["uno"], ["a"], [{"x": 5}])
    got = [(d.id, d.text, d.metadata) for d in index.get(["b", "missing", "a"])]
    assert got == [("b", "two", {}), ("a", "uno", {"x": 5})]
    assert not index.search("one", mode="lexical")
    assert index.delete(["a", "a", "missing"]) == 1
    assert index.delete([]) == 0
    assert len(index) == 1


def test_delete_by_filter_and_ids_needs_both_to_hold(index):
    index.add(["x", "y", "z"], ["a", "b", "c"], [{"t": 1}, {"t": 1}, {"t": 2}])
    assert index.delete(["a", "c"], where={"t": 1}) == 1
    assert ids(index.get()) == ["b", "c"]


def test_derived_ids_make_adding_twice_harmless(index):
    first = index.add(
        ["same", "same", "same"], metadatas=[{"a": 1, "b": 2}, {"b": 2, "a": 1}, None]
    )
    assert first[0] == first[1] != first[2]
    assert index.add(["same"]) == first[2:]
    assert len(index) == 2


def test_equal_texts_with_their_own_ids_are_two_hits(tenant_index):
    hits = tenant_index.search("refund", 2, mode="lexical")
    assert {(h.id, h.metadata["tenant"]) for h in hits} == {("a/returns", "a"), ("b/returns", "b")}


def test_only_changed_text_is_embedded():
    embedder = WordEmbedder()
    with HybridIndex(embedder=embedder) as index:
        index.add(["one", "two"], ["a", "b"])
        index.add(["one", "two", "three"], ["a", "b", "c"], [None, {"new": True}, None])
        assert embedder.documents == ["one", "two", "three"]
        assert ids(index.search("two", where={"new": True})) == ["b"]


def test_editing_a_hit_changes_nothing(index):
    index.add(["refund"], metadatas=[{"tags": ["a"], "nested": {"x": 1}}])
    first = index.search("refund")
    assert index.search("refund") == first
    first[0].metadata["tags"].append("b")
    assert index.search("refund")[0].metadata == {"tags": ["a"], "nested": {"x": 1}}


def test_votes_and_explanation(help_index):
    result = help_index.search("card declined")
    votes = result[0].votes
    assert (votes["lexical"].rank, votes["dense"].rank) == (1, 1)
    assert votes["lexical"].share + votes["dense"].share == pytest.approx(1)
    assert f"dense: rank 1, score {votes['dense'].score:.3f}" in result.explain()


def test_text_stays_text_in_an_explanation(index):
    index.add(["refund <script>alert(1)</script> \x1b[2J"], ["<b>\x07"])
    result = index.search("refund <i>")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(result._repr_html_())
    assert "&lt;script&gt;" in result._repr_html_()
    assert set(tags) == {"div", "p", "table", "tr", "th", "td"}
    assert not {"\x1b", "\x07"} & set(result.explain())


async def test_the_other_ways_to_search_agree(help_index):
    queries = [PARAPHRASE, "", "ERR-4021"]
    expected = [ids(help_index.search(query)) for query in queries]
    assert list(map(ids, help_index.search_many(queries))) == expected
    assert [ids(await help_index.asearch(query)) for query in queries] == expected


def test_blank_queries_and_empty_indexes_give_empty_results(help_index, index):
    assert help_index.search(" \n").abstained["dense"] == "the query is blank"
    assert index.search("refund").abstained["dense"] == "the index is empty"


def test_settings_on_the_index_are_defaults():
    with HybridIndex(embedder=WordEmbedder(), weights=[1, 0], fusion=RRF()) as index:
        index.add(["refund policy"])
        assert index.search("refund")[0].score == 1
        assert "dense" in index.search("refund", weights=[1, 1])[0].votes


def nested(depth):
    where = {"a": 1}
    for _ in range(depth):
        where = {"$not": where}
    return where


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda i: i.search(None), "query must be a str"),
        (lambda i: i.search("x" * (checks.MAX_QUERY_CHARACTERS + 1)), "the limit is"),
        (lambda i: i.search("x", k=0), "k must be between"),
        (lambda i: i.search("x", k=10**9), "k must be between"),
        (lambda i: i.search("x", k=2.5), "whole number"),
        (lambda i: i.search("x", filters={"a": 1}), "'filters'.*where="),
        (lambda i: i.search("x", wher={"a": 1}), "'wher'"),
        (lambda i: i.search("x", mode="sparse"), "mode must be"),
        (lambda i: i.search("x", fusion="rrf"), "fusion must be"),
        (lambda i: i.search("x", stages=[len]), "stages takes"),
        (lambda i: i.search("x", vector=[1, 2]), "size 2.*32"),
        (lambda i: i.search("x", where={"a": {"$like": 1}}), r"Unknown filter operator '\$like'"),
        (lambda i: i.search("x", where=nested(5000)), "nested more than"),
        (lambda i: i.search_many("x"), "must be a list"),
        (lambda i: i.add("text"), "must be a list"),
        (lambda i: i.add(["a", 5]), "document number 1.*must be a str"),
        (lambda i: i.add(["a", "b"], ["x"]), "1 ids for 2 texts"),
        (lambda i: i.add(["a", "b"], metadatas=[{}]), "1 metadatas for 2 texts"),
        (lambda i: i.add(["a", "b"], ["x", "x"]), "'x' is repeated"),
        (lambda i: i.add(["a"], [""]), "must not be empty"),
        (lambda i: i.add(["a", "b\ud800"]), "lone surrogate"),
        (lambda i: i.add(["a", "b"], metadatas=[{}, {"k": "\ud800"}]), "'k' holds a lone"),
        (lambda i: i.add(["a", "b"], metadatas=[{}, {"k": object()}]), "'k' holds a object"),
        (lambda i: i.add(["a"], metadatas=[{1: 2}]), "key 1 must be a str"),
        (lambda i: i.add(["a"], metadatas=[{"hybrid:exact": 2}]), "reserved"),
        (lambda i: i.add(["a"], metadatas=[{"k": nested(5000)}]), "'k' is nested"),
        (lambda i: i.add(["a" * (checks.MAX_DOCUMENT_CHARACTERS + 1)]), "the limit is"),
        (lambda i: i.add(["a"], vectors=[[1, 2]]), "size 2.*32"),
        (lambda i: i.add(["a"], vectors=[[np.nan] * 32]), "NaN"),
        (lambda i: i.add(["a", "b"], vectors=[[1] * 32]), "1 vectors for 2"),
        (lambda i: i.delete(), "needs ids= or"),
        (lambda i: i.delete(where={}), "needs ids= or"),
        (lambda i: i.delete("kept"), "must be a list"),
        (lambda i: HybridIndex(embeder="x"), "'embeder'"),
        (lambda i: HybridIndex(embedder=5), "embedder must be"),
    ],
)
def test_bad_input_is_refused_before_any_write(index, call, message):
    index.add(["kept"], ["kept"])
    with pytest.raises((TypeError, ValueError), match=message):
        call(index)
    assert ids(index.get()) == ["kept"]


def test_a_first_vector_must_fit_the_named_embedder(index):
    with pytest.raises(ValueError, match=r"size 2.*32"):
        index.add(["a"], vectors=[[1, 2]])
    assert len(index.add(["a"])) == 1


def test_own_vectors_are_never_searched_with_the_default_model():
    with HybridIndex() as index:
        index.add(["refund"], vectors=np.random.default_rng(0).normal(size=(1, 384)))
        with pytest.raises(MismatchError, match="vector="):
            index.search("refund")
        assert index.search("refund", mode="lexical")


def test_a_model_by_name_gets_its_prefixes():
    from sentence_transformers import SentenceTransformer

    name = "intfloat/e5-small-v2"
    expected = SentenceTransformer(name).encode(["query: refund", "passage: refund"])
    for model in (Model(name), Model(SentenceTransformer(name))):
        assert np.vstack([model.queries(["refund"]), model.documents(["refund"])]) == pytest.approx(
            expected, abs=1e-5
        )
    with HybridIndex(embedder=name) as index:
        index.add(HELP.values(), HELP.keys())
        assert index.search("can I get my money back")[0].id == "returns"
        assert not index.search("who won the world cup in 1998")


def test_a_chroma_embedding_function_fits():
    class Function(EmbeddingFunction):
        def __init__(self):
            pass

        def __call__(self, input):
            return WordEmbedder().embed_documents(input)

    with HybridIndex(embedder=Function()) as index:
        index.add(["red kettle", "blue sofa"], ["kettle", "sofa"])
        assert index.search("blue sofa", mode="dense")[0].id == "sofa"


def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    with HybridIndex(embedder=str(tmp_path)) as index:
        with pytest.raises(ModelError, match="Could not load or download"):
            index.add(["text"])
        assert len(index) == 0


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ImportError, match=r"hybrid-retriever\[sentence-transformers\]"):
        HybridIndex(embedder="some/model").add(["text"])


def test_a_closed_index_says_so(index):
    index.close()
    with pytest.raises(StoreError, match="closed"):
        index.search("x")


def test_importing_loads_no_framework():
    heavy = "{'torch', 'langchain_core', 'llama_index', 'chromadb', 'pandas'}"
    code = f"import sys, hybrid_retriever; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("shift", [2, 30])  # at 30, any two have a cosine of 0.999
@pytest.mark.parametrize("share", [1, 0.9, 0.1, 0.001])
def test_the_vector_scan_finds_the_exact_neighbours(share, shift):
    generator = np.random.default_rng(0)
    units = unit((generator.normal(size=(8000, 96)) + shift).astype(np.float32))
    mask = generator.random(8000) < share
    vectors = Vectors()
    vectors.extend([Row(Document("", ""), vector[None]) for vector in units])
    for query in units[:20]:
        rows, _ = vectors.nearest(query, mask, 10, np.arange(8000))
        best = np.sort((units @ query)[mask])[::-1][:10]
        assert mask[rows].all() and units[rows] @ query == pytest.approx(best, abs=1e-6)
