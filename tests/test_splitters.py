"""A user's splitter cuts the text, and its pieces still get their headings and places."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_text_splitters import MarkdownHeaderTextSplitter, RecursiveCharacterTextSplitter
from llama_index.core.node_parser import SentenceSplitter

from hybrid_retriever.files import loading, readers
from hybrid_retriever.files.splitters import as_splitter
from tests import documents
from tests.documents import read

LINES = [
    line
    for n in range(6)
    for line in [f"# Part{n}", "", *(f"  Word{n}x{m}  goes  here." for m in range(9)), "", ""]
]


def chunks_of(text, splitter, kind=".md"):
    return readers.read(loading.File(kind, text.encode()), splitter=as_splitter(splitter))


@pytest.mark.parametrize(
    "splitter",
    [
        RecursiveCharacterTextSplitter(chunk_size=100, chunk_overlap=50),
        MarkdownHeaderTextSplitter([("#", "h1")]),
        SentenceSplitter(chunk_size=60, chunk_overlap=20),
        lambda text: [" ".join(line.split()) for line in text.split("\n")],
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_pieces_get_their_line_and_their_headings(splitter):
    chunks = chunks_of("\n".join(LINES), splitter)
    assert len(chunks) > 5
    for text, about in chunks:
        assert text.split()[:2] == LINES[about["line"] - 1].split()[:2]
        assert about["headings"] == [f"Part{(about['line'] - 1) // 13}"]


@given(st.integers(1, 9), st.integers(0, 8))
def test_overlapping_pieces_are_placed(width, overlap):
    lines, step = [f"line {n}." for n in range(40)], max(width - overlap, 1)
    starts = range(0, 40, step)
    pieces = ["\n".join(lines[at : at + width]) for at in starts]
    chunks = chunks_of("\n".join(lines), lambda text: pieces, ".txt")
    assert chunks == [(piece, {"line": at + 1}) for piece, at in zip(pieces, starts, strict=True)]


def test_repeated_text_is_placed_in_order():
    chunks = chunks_of("Same.\n" * 4, str.splitlines, ".txt")
    assert [about["line"] for _, about in chunks] == [1, 2, 3, 4]


def test_a_rewritten_piece_is_kept_without_a_place():
    chunks = chunks_of("# A\n\nOne.\n\nTwo.", lambda text: ["A summary.", "Two."])
    assert chunks == [("A summary.", {}), ("Two.", {"headings": ["A"], "line": 5})]


def test_pieces_know_their_function_and_their_page(tmp_path):
    code = "class A:\n    def f(s):\n        pass\n\n    def g(s):\n        pass\n"
    chunks = chunks_of(code, lambda text: text.split("\n\n"), ".py")
    assert [about["headings"] for _, about in chunks] == [["A", "f"], ["A", "g"]]
    documents.pdf(tmp_path / "a.pdf", ["One."], ["Two."])
    pages = read(tmp_path / "a.pdf", splitter=str.split)[0]
    assert [about["page"] for _, about in pages] == [1, 2]


@pytest.mark.parametrize("splitter", ["lines", SentenceSplitter, str.strip, lambda text: [1]])
def test_a_bad_splitter_is_refused(splitter):
    with pytest.raises(TypeError, match="splitter must"):
        chunks_of("Hello.", splitter)
