"""Keyword search reads titles, headings and files' paths."""

from pathlib import Path

import pytest
from llama_index.core.schema import TextNode

from hybrid_retriever import Document, Group, HybridIndex
from hybrid_retriever.text.fields import searched_text
from langchain_hybrid_retriever import BM25Retriever
from llama_index.retrievers.hybrid_retriever import HybridRetriever
from tests.samples import FILLER, WordEmbedder, ids

SECTIONS = ["Ask the customer for another card.", "Have the customer sign in again."]
TITLES = [{"Header 2": "ERR-4012"}, {"Header 2": "ERR-4021"}]


@pytest.mark.parametrize(
    "metadata",
    [
        {"title": "Zanzibar"},
        {"Header 3": "Zanzibar"},
        {"h2": "Zanzibar"},
        {"header_path": "/Trips/Zanzibar/"},
        {"headings": ["Trips", "Zanzibar"]},
        {"source": "trips/zanzibar.md"},
        {"source": Path("trips/zanzibar_2019.pdf")},
        {"file_name": "Zanzibar.docx"},
        {"source": "zanzibar/2019/spring/week 1/plan.md"},
        {"file_path": r"C:\Users\ann\Zanzibar\plan.md"},
        {"source": "https://example.org/zanzibar/plan"},
    ],
)
def test_what_loaders_and_splitters_write_is_searched(index, metadata):
    index.add(
        ["Pack light.", "Pack warm."], ["a", "b"], [metadata, {"source": "/home/zanzibar/b.md"}]
    )
    assert ids(index.search("zanzibar", mode="lexical")) == ["a"]


@pytest.mark.parametrize(
    ("source", "searched"),
    [
        ("/home/ann/Documents/trips/a.md", "trips a.md"),
        ("/tmp/tmp8x/a.md", "a.md"),
        ("/srv/data/trips/2019/may/a.md", "trips/2019/may a.md"),
        ("../trips/a.md", "trips a.md"),
        ("https://example.org/", "example.org"),
    ],
)
def test_a_machines_own_folders_are_not_searched(source, searched):
    assert searched_text(Document("a", "", {"source": source})).split() == searched.split()


def test_a_code_in_a_heading_counts_as_one_in_the_text(chroma):
    collection = chroma.create_collection("theirs")
    collection.add(["a", "b"], WordEmbedder().embed_documents(SECTIONS), TITLES, SECTIONS)
    attached = HybridIndex.from_chroma(collection, WordEmbedder())
    for searcher in (attached, BM25Retriever.from_texts(SECTIONS, TITLES)):
        assert searcher.search("what is ERR-4012")[0].text == SECTIONS[0]
        assert not searcher.search("what should the customer do on ERR-4013")


def test_chosen_fields_are_remembered_and_can_be_changed_without_embedding(tmp_path):
    def found(**options):
        with HybridIndex(tmp_path, embedder, **options) as index:
            return [bool(index.search(word, mode="lexical")) for word in ("zanzibar", "kettle")]

    with HybridIndex(tmp_path, embedder := WordEmbedder()) as index:
        index.add(["text"], metadatas=[{"title": "Zanzibar", "product": "kettle"}])
    assert found() == [True, False]
    assert found(fields=["product"]) == found() == [False, True]
    assert found(fields=[]) == [False, False]
    assert embedder.documents == ["text"]
    with pytest.raises(TypeError, match="fields must be a list"):
        HybridIndex(fields="title")


def test_a_nodes_excluded_keys_are_not_searched(index):
    hidden = TextNode(
        text="a", metadata={"title": "secret"}, excluded_embed_metadata_keys=["title"]
    )
    HybridRetriever(index).insert_nodes(
        [hidden, TextNode(id_="b", text="b", metadata=hidden.metadata)]
    )
    assert ids(index.search("secret", mode="lexical")) == ["b"]


@pytest.mark.parametrize("size", [1, 2])
def test_group_keeps_the_best_of_each_source(index, size):
    texts = [f"kettle {text}" for text in FILLER]
    index.add(texts, metadatas=[{"source": str(n % 2)} if n > 1 else None for n in range(50)])
    plain, grouped = (index.search("kettle", 50, stages=s) for s in ([], [Group("source", size)]))
    sources = [hit.metadata.get("source") for hit in plain]
    kept = [
        h.id
        for at, h in enumerate(plain)
        if not sources[at] or sources[:at].count(sources[at]) < size
    ]
    assert ids(grouped) == kept
    assert len(kept) == 2 + 2 * size
