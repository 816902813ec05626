"""`add_files` keeps an index in step with a folder."""

import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_retriever import HybridIndex
from hybrid_retriever.files import readers
from tests import documents
from tests.samples import FILLER, HELP, WordEmbedder


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "returns.md").write_text(HELP["returns"])
    return folder


def test_the_report(index, folder):
    (folder / "logo.png").write_bytes(b"\x89PNG")
    (folder / "tool").write_bytes(b"\x7fELF\0")
    (folder / "old.doc").write_bytes(b"\xd0\xcf\0")
    (folder / "days.csv").write_text("name,day\nx,01/02/2024\n")
    report = index.add_files(folder)
    assert (report.binaries, list(report.notes)) == (
        [folder / "logo.png", folder / "tool"],
        [folder / "days.csv"],
    )
    assert report.skipped == {folder / "old.doc": ".doc is not read; save it as DOCX"}
    assert str(report).splitlines()[-2:] == [
        "passed over 2 images and other binaries (.png, tool)",
        "2 files, 2 chunks: 2 new, 0 removed.",
    ]


def test_unchanged_files_are_not_parsed_and_keep_their_notes(folder, tmp_path, monkeypatch):
    (folder / "days.csv").write_text("name,day\nx,01/02/2024\n")
    with HybridIndex(tmp_path / "kb", WordEmbedder()) as index:
        notes = index.add_files(folder).notes
    monkeypatch.setattr(readers, "read", lambda *_: pytest.fail("it was parsed"))
    with HybridIndex(tmp_path / "kb", WordEmbedder()) as index:
        report = index.add_files(folder)
    assert (report.unchanged, report.new, report.notes) == (2, 0, notes) and notes


def test_moved_text_gets_its_new_line_without_being_embedded(folder):
    with HybridIndex(embedder=(embedder := WordEmbedder())) as index:
        index.add_files(folder)
        embedder.documents.clear()
        (folder / "returns.md").write_text(f"\n\n{HELP['returns']}")
        index.add_files(folder)
        assert ([d.metadata["line"] for d in index], embedder.documents) == ([3], [])


def test_both_legs_read_the_path_below_the_added_folder(folder):
    (file := folder / "zanzibar" / "pay.py").parent.mkdir()
    file.write_text("def pay():\n    return 1\n")
    with HybridIndex(embedder=(embedder := WordEmbedder())) as index:
        index.add_files(folder)
        [hit] = index.search("zanzibar", mode="lexical")
        assert hit.metadata["relative_path"] == "zanzibar/pay.py"
        assert any("zanzibar/pay.py" in text for text in embedder.documents)
        assert not index.search("docs", mode="lexical")
        index.add_files(file)
        assert index.get([hit.id])[0].metadata["relative_path"] == "zanzibar/pay.py"


def test_files_are_cut_anew_when_the_readers_change(index, folder, monkeypatch):
    index.add_files(folder)
    monkeypatch.setattr(readers, "VERSION", readers.VERSION + 1)
    assert index.add_files(folder).unchanged == 0


def test_the_rest_of_the_index_is_left_alone(index, folder):
    shutil.copytree(folder, neighbour := folder.with_name("docs2"))
    index.add(["Mine."], ["mine"], [{"path": str(folder / "returns.md")}])
    index.add_files([folder, neighbour, folder / "returns.md"])
    shutil.rmtree(folder)
    assert index.add_files(folder, prune=True).removed == 1
    assert {d.metadata.get("source") for d in index} == {None, str(neighbour / "returns.md")}


def test_a_file_that_was_stored_in_part_is_read_again(index, folder):
    (folder / "care.txt").write_text("\n\n".join(FILLER))
    index.add_files(folder)
    index.delete([index.get()[0].id])
    assert index.add_files(folder).new == 1


def test_a_missing_extra_is_named_and_loses_nothing(index, folder, monkeypatch):
    documents.word(folder / "a.docx")
    count = index.add_files(folder).chunks
    documents.word(folder / "a.docx", rows=3)
    monkeypatch.setitem(sys.modules, "anydoc", None)
    assert "hybrid-retriever[files]" in index.add_files(folder).skipped[folder / "a.docx"]
    assert len(index) == count


@pytest.mark.parametrize(
    ("paths", "error"), [("nowhere", FileNotFoundError), ("", TypeError), ([3], TypeError)]
)
def test_a_bad_path_is_refused(index, paths, error):
    with pytest.raises(error):
        index.add_files(paths)


def test_a_late_chunk_is_found_by_its_heading(folder):
    filler = "\n\n".join(FILLER[:25])
    fixes = {"ERR-4012": "To fix it, use another card.", "ERR-4021": "To fix it, sign in again."}
    sections = (f"## {code}\n\n{filler}\n\n{fix}\n\n" for code, fix in fixes.items())
    (folder / "errors.md").write_text("".join(sections))
    with HybridIndex() as index:
        index.add_files(folder)
        for code, fix in fixes.items():
            hit = index.search(f"how do I fix {code}")[0]
            assert hit.text.endswith(fix) and code not in hit.text


EDITS = st.tuples(st.sampled_from(["a.md", "b.txt", "c.csv"]), st.lists(st.integers(0, 2)))


@settings(max_examples=25)
@given(edits=st.lists(EDITS, min_size=1, max_size=6))
def test_after_any_edits_the_index_equals_a_fresh_one(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("docs")
    with HybridIndex(None, WordEmbedder(4)) as index, HybridIndex(None, WordEmbedder(4)) as fresh:
        for name, parts in edits:
            (folder / name).write_text("".join(f"# Part {n}\n\n{FILLER[n]}\n\n" for n in parts))
            if not parts:
                (folder / name).unlink()
            index.add_files(folder, prune=True)
        fresh.add_files(folder)
        assert {d.id: d for d in index} == {d.id: d for d in fresh}
