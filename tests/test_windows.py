"""Long texts are read whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core.schema import TextNode

from hybrid_retriever import HybridIndex, Rerank
from hybrid_retriever.dense.vectors import Vectors
from hybrid_retriever.support.arrays import unit
from hybrid_retriever.text.windows import windows_of
from hybrid_retriever.types.documents import Document, Row
from langchain_hybrid_retriever import BM25Retriever
from llama_index.retrievers.hybrid_retriever import HybridRetriever
from tests.samples import FILLER, HELP, MANUALS, PARAPHRASE, WordEmbedder, ids


def passage(hit):
    return hit.text[slice(*hit.passage)]


def check_manuals(index):
    """For any store that holds MANUALS."""
    result = index.search(PARAPHRASE, mode="dense", abstain=False)
    assert (result[0].id, result[0].text) == ("returns", MANUALS["returns"])
    assert len(set(ids(result))) == len(result) == 3
    assert HELP["returns"] in passage(result[0]) and len(passage(result[0])) < 700
    assert "ERR-4021" in passage(index.search("ERR-4021")[0])


def test_the_end_of_a_long_text_is_found_by_meaning(tmp_path):
    with HybridIndex(tmp_path) as index:
        index.add(MANUALS.values(), MANUALS.keys())
        check_manuals(index)
        assert index.collection.get(include=["embeddings"])["embeddings"].shape == (3, 384)
        index.refresh()
        index.copy_to(copy := HybridIndex())
    for other in (HybridIndex(tmp_path), copy):
        check_manuals(other)


def test_nodes_get_windows_too():
    nodes = [TextNode(id_=id_, text=text, metadata={"by": "us"}) for id_, text in MANUALS.items()]
    check_manuals(HybridRetriever.from_defaults(nodes=nodes).index)


def test_the_reranker_reads_the_passage():
    read = []

    class Encoder:
        def predict(self, pairs):
            read.extend(text for _, text in pairs)
            return range(len(pairs))

    with HybridIndex() as index:
        index.add(MANUALS.values(), MANUALS.keys())
        index.search(PARAPHRASE, stages=[Rerank(Encoder())], abstain=False)
    assert HELP["returns"] in read[0] and max(map(len, read)) < 700


def test_a_passage_is_found_by_words_where_there_are_no_vectors():
    [found] = BM25Retriever.from_texts(MANUALS.values()).invoke("courier")
    assert "courier" in passage(found.hit) and len(passage(found.hit)) < 700
    assert BM25Retriever.from_texts(["short"]).invoke("short")[0].hit.passage == (0, 5)


@pytest.mark.parametrize("windows", [None, True])
@pytest.mark.parametrize("vectors", [None, [[1.0] * 32]])
def test_an_embedder_that_may_cost_money_gets_windows_only_when_asked(windows, vectors):
    with HybridIndex(embedder=(embedder := WordEmbedder()), windows=windows) as index:
        index.add([MANUALS["returns"]], vectors=vectors)
    whole = [] if vectors else [MANUALS["returns"]]
    assert len(embedder.documents) > 3 if windows else embedder.documents == whole


def test_an_edit_embeds_only_the_windows_that_it_changed(tmp_path):
    HybridIndex(tmp_path, embedder := WordEmbedder(), windows=True).add([MANUALS["returns"]], ["a"])
    embedder.documents.clear()
    HybridIndex(tmp_path, embedder).add([MANUALS["returns"] + " And so on."], ["a"])
    assert len(embedder.documents) == 1


@given(st.lists(st.sampled_from([*FILLER[:3], "\n\n", "字" * 90, "x" * 700, " "]), max_size=60))
def test_windows_cover_a_long_text_in_order(parts):
    text = " ".join(parts)
    pieces = [text[start:end] for start, end in windows_of(text)]
    assert all(len(piece) <= 625 for piece in pieces)
    assert not pieces or "".join("".join(pieces).split()) == "".join(text.split())


@pytest.mark.parametrize("share", [1, 0.5, 0.1])
def test_a_document_scores_the_mean_of_its_best_and_its_average_window(share):
    generator, rows = np.random.default_rng(0), []
    for size in generator.choice([0, 2, 7], 1500):
        vectors = generator.normal(size=(size + 1, 24)).astype("f")
        rows.append(Row(Document("", ""), vectors, None, ((0, 1),) * size))
    alive, stored = generator.random(1500) < 0.8, Vectors()
    stored.extend(rows)
    stored, rows = stored.compacted(alive), [row for row, a in zip(rows, alive, strict=True) if a]
    mask, query = generator.random(len(rows)) < share, unit(rows[0].vectors)[0]
    each = [unit(row.vectors[1:] if row.windows else row.vectors) @ query for row in rows]
    expected = np.sort(np.array([(s.max() + s.mean()) / 2 for s in each])[mask])[::-1]
    _, scores = stored.nearest(query, mask, 10, np.arange(len(rows)))
    assert scores == pytest.approx(expected[:10], abs=2e-5)


@pytest.mark.parametrize("gap", [" ", " " * 9000, ".\n\n"])
def test_windows_cover_a_text_that_is_split_in_stretches(gap):
    text = gap.join(" ".join(f"word{n}x{at}" for at in range(900)) for n in range(4))
    assert " ".join(text[start:end] for start, end in windows_of(text)).split() == text.split()
