"""The options of `add_files`, and what a sync keeps when it cannot see everything."""

import os
import shutil
from dataclasses import replace
from datetime import date

import pytest
from langchain_text_splitters import RecursiveCharacterTextSplitter

from hybrid_retriever import HybridIndex
from hybrid_retriever.files import loading, sync
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models import catalogue
from tests.samples import FILLER, GERMAN, WordEmbedder

ALL = {"a.md", "b.txt", "sub/c.md", "sub/deep/d.py"}


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs/sub/deep").mkdir(parents=True)
    for name in ALL:
        (tmp_path / "docs" / name).write_text(f"about {name}")
    return tmp_path / "docs"


def values(index, key):
    return {d.metadata["relative_path"]: d.metadata.get(key) for d in index}


def names(index):
    return set(values(index, "line"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": "*.md"}, {"a.md", "sub/c.md"}),
        ({"include": ["./*.{md,txt}"]}, {"a.md", "b.txt"}),
        ({"include": "sub", "exclude": "*.py"}, {"sub/c.md"}),
        ({"include": "sub/**/*.py"}, {"sub/deep/d.py"}),
        ({"exclude": ["deep/", "*.md", "!a.md"]}, {"a.md", "b.txt"}),
    ],
)
def test_patterns_are_remembered_until_cleared(index, docs, options, expected):
    index.add_files(docs)
    for path, given in [(docs, options), (docs, {}), (docs / "sub/deep", {})]:
        index.add_files(path, **given)
        assert names(index) == expected
    index.add_files(docs, include=[], exclude="")
    assert names(index) == ALL


def test_metadata_lasts_and_the_deepest_path_wins(docs, tmp_path):
    with HybridIndex(tmp_path / "kb", WordEmbedder()) as index:
        index.add_files(docs, metadata={"acl": "all", "day": date(2024, 1, 31)})
        index.add_files(docs / "sub", metadata={"acl": "hr"})
        index.copy_to(tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy/cache", ignore_errors=True)
    (docs / "sub/new.md").write_text("---\nacl: public\n---\nnew")
    with HybridIndex(tmp_path / "copy", embedder := WordEmbedder()) as index:
        assert index.add_files(docs).unchanged == 4
        assert {n for n, acl in values(index, "acl").items() if acl == "all"} == {"a.md", "b.txt"}
        assert values(index, "acl")["sub/new.md"] == "hr"
        assert set(values(index, "day").values()) == {date(2024, 1, 31)}
        embedder.documents.clear()
        index.add_files([docs, docs / "sub"], metadata={})
        assert (set(values(index, "acl").values()), embedder.documents) == ({None, "public"}, [])


def test_options_last_in_an_attached_collection(chroma, docs):
    collection = chroma.create_collection("files")
    HybridIndex.from_chroma(collection, WordEmbedder()).add_files(docs, metadata={"acl": "hr"})
    (docs / "new.md").write_text("new")
    (index := HybridIndex.from_chroma(collection, WordEmbedder())).add_files(docs)
    assert len(index.get(where={"acl": "hr", "relative_path": {"$glob": "**/*.md"}})) == 3


def test_keys_that_the_user_added_last_and_the_files_own_do_not(index, docs):
    (file := docs / "a.md").write_text("---\ndraft: true\n---\n# One\n\nfirst\n\n# Two\n\nsecond")
    index.add_files(file, metadata={"acl": "all"})
    for at, chunk in enumerate(index.get()):
        added = {"acl": "hr", "owner": "ann", "seen": at}
        index.add_documents([replace(chunk, metadata=chunk.metadata | added)])
    for word in ("third", "fourth"):
        file.write_text(f"# One\n\nfirst\n\n# Two\n\n{word}")
        index.add_files(file)
        found = [[d.metadata.get(k) for k in ("acl", "owner", "draft", "seen")] for d in index]
        assert sorted(found, key=str) == [["hr", "ann", None, 0], ["hr", "ann", None, None]]
    index.add_files(file, metadata={"acl": "board"})
    assert values(index, "acl") == {"a.md": "board"}


def test_chunk_size_is_remembered(index, docs):
    (docs / "a.md").write_text(" ".join(FILLER))
    small = index.add_files(docs, chunk_size=200).chunks
    assert max(len(document.text) for document in index) <= 200
    assert index.add_files(docs).chunks == small > index.add_files(docs, chunk_size=0).chunks


def test_a_splitter_must_be_passed_again(index, docs):
    def splitter(size):
        return RecursiveCharacterTextSplitter(chunk_size=size, chunk_overlap=0)

    index.add_files(docs / "sub", splitter=splitter(8))
    before = index.get()
    (docs / "sub/c.md").unlink()
    for path in (docs / "sub", docs):
        assert "splitter=" in index.add_files(path).skipped[docs / "sub"]
        assert index.get([document.id for document in before]) == before
    assert index.add_files(docs, splitter=splitter(8)).files == 3
    assert index.add_files(docs, splitter=splitter(8)).unchanged == 3
    assert names(index) == ALL - {"sub/c.md"}
    assert index.add_files(docs / "sub", splitter=splitter(99)).chunks == 1
    index.add_files([docs, docs / "sub"], splitter=False)
    assert index.add_files(docs).unchanged == 3


def test_a_splitter_that_fails_costs_one_file(index, docs):
    report = index.add_files(docs, splitter=lambda text: [text] if "a.md" not in text else 1 / 0)
    assert (report.files, report.skipped) == (3, {docs / "a.md": "division by zero"})


@pytest.mark.parametrize(
    "options",
    [
        {"include": [3]},
        {"metadata": ["acl"]},
        {"metadata": {"path": "x"}},
        {"metadata": {"acl": {"hr"}}},
        {"chunk_size": 3},
        {"splitter": 3},
        {"prune": "no"},
    ],
)
def test_a_bad_option_is_named_and_changes_nothing(index, docs, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        index.add_files(docs, **options)
    assert (len(index), index.store.manifest.paths) == (0, {})


def test_a_part_of_an_added_folder_keeps_its_relative_paths(index, docs):
    index.add_files(docs)
    (docs / "sub/deep/e.md").write_text("new")
    assert index.add_files([docs / "sub/deep/e.md", docs / "sub"]).unchanged == 2
    assert names(index) == ALL | {"sub/deep/e.md"}


@pytest.mark.parametrize("is_empty", [False, True])
def test_a_missing_or_empty_folder_is_dropped_only_with_prune(index, docs, is_empty):
    index.add_files(docs, prune=True)
    shutil.rmtree(docs)
    if is_empty:
        docs.mkdir()
    assert "prune=True" in index.add_files(docs).skipped[docs]
    assert "prune=True" in str(index.add_files(docs / "sub/c.md"))
    assert names(index) == ALL
    assert index.add_files(docs, prune=True).removed == 4


@pytest.mark.parametrize("damage", ["half a line", "too large", "refused"])
def test_what_cannot_be_read_keeps_its_chunks(index, docs, monkeypatch, damage):
    def refusing(path, scandir=os.scandir):
        if path == docs / "sub":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    (log := docs / "sub/log.jsonl").write_text(lines := '{"text": "kettle"}\n' * 50)
    index.add_files(docs)
    log.write_text(lines + '{"text": "ket')
    if damage == "too large":
        monkeypatch.setattr(loading, "MAX_FILE_BYTES", 100)
    elif damage == "refused":
        monkeypatch.setattr(os, "scandir", refusing)
    report = index.add_files(docs, metadata={"acl": "hr"}, prune=True)
    assert (len(report.skipped), report.removed) == (1, 0)
    assert len(index.get(where={"acl": "hr"})) == 54


def test_an_emptied_file_is_dropped_and_no_edit_is_missed(index, docs):
    index.add_files(docs)
    (docs / "a.md").write_text("")
    before = (file := docs / "b.txt").stat()
    file.write_text(file.read_text().upper())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    report = index.add_files(docs)
    assert (report.new, report.removed) == (1, 2)


@pytest.mark.parametrize("is_also_named", [False, True])
@pytest.mark.parametrize("part_first", [False, True])
def test_a_repointed_link_brings_only_its_new_target(index, docs, is_also_named, part_first):
    shutil.copytree(docs, new := docs.with_name("new"))
    (link := docs.with_name("current")).symlink_to(docs)
    index.add_files([link, *[docs] * is_also_named], metadata={"acl": "all"})
    index.add_files(link / "sub", metadata={"acl": "hr"})
    link.unlink()
    link.symlink_to(new)
    for path in (*[link / "sub"] * part_first, link, link):
        index.add_files(path)
    current = index.get(where={"path": {"$glob": "**/new/**"}})
    assert len(index) == 4 + 4 * is_also_named
    assert values(current, "acl") == {n: "hr" if "/" in n else "all" for n in ALL}


def test_batches_are_bounded_and_an_interrupt_wastes_nothing(tmp_path, monkeypatch):
    class Interrupted(WordEmbedder):
        def embed_documents(self, texts):
            if stops and len(self.documents) > 25:
                raise stops.pop()
            return super().embed_documents(texts)

    stops = [KeyboardInterrupt]
    monkeypatch.setattr(sync, "BATCH", 10)
    for at, text in enumerate(FILLER):
        (tmp_path / f"{at}.txt").write_text(text)
    with HybridIndex(embedder=(embedder := Interrupted())) as index:
        with pytest.raises(KeyboardInterrupt):
            index.add_files(tmp_path)
        assert index.add_files(tmp_path).unchanged == 30
    assert len(embedder.documents) == len(set(embedder.documents)) == 50


def test_the_model_is_chosen_from_the_whole_walk(tmp_path, monkeypatch):
    def choose(self, texts):
        raise LookupError(catalogue.default_for(None, texts))

    monkeypatch.setattr(sync, "BATCH", 10)
    monkeypatch.setattr(IndexModel, "choose", choose)
    for at, text in enumerate([*FILLER[:20], *GERMAN * 20]):
        (tmp_path / f"{at:02}.txt").write_text(text)
    with HybridIndex() as index, pytest.raises(LookupError, match=catalogue.MULTILINGUAL):
        index.add_files(tmp_path)


def test_a_file_that_is_sampled_for_the_model_is_cut_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "BATCH", 10)
    for at, text in enumerate(FILLER[:25]):
        (tmp_path / f"{at:02}.txt").write_text(text)
    cut = []
    with HybridIndex() as index:
        index.add_files(tmp_path, splitter=lambda text: cut.append(text) or [text])
        assert sorted(cut) == sorted(chunk.text for chunk in index) == sorted(FILLER[:25])
