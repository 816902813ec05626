"""An index's Chroma collection follows the log, and is rebuilt from it."""

import os
import shutil
from datetime import date

import chromadb
import pytest

from hybrid_retriever import HybridIndex
from tests import windows
from tests.conftest import QUIET
from tests.samples import FILLER, WordEmbedder, ids

pytestmark = pytest.mark.usefixtures("windows_rule")


def as_others_see_it(folder):
    with chromadb.PersistentClient(folder, QUIET.model_copy()) as client:
        found = client.get_collection("hybrid-retriever").get(include=["documents", "embeddings"])
    return dict(zip(found["ids"], found["documents"], strict=True))


def test_a_write_is_in_the_collection_when_it_returns(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["red kettle", "blue sofa"], ["a", "b"])
        index.delete(["b"])
        assert as_others_see_it(tmp_path) == {"a": "red kettle"}


def test_other_tools_read_plain_values_and_refresh_takes_in_their_edits(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["word", "gone"], ["a", "b"], [{"tenant": "a", "day": date(2024, 1, 1)}, None])
        with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
            collection = client.get_collection("hybrid-retriever")
            [row] = collection.get(["a"])["metadatas"]
            assert row.items() >= {"tenant": "a", "day": "2024-01-01"}.items()
            collection.update(["a"], metadatas=[{"day": "2025-05-05", "tenant": "b"}])
            collection.delete(["b"])
            collection.add(["c"], WordEmbedder().embed_documents(["lamp"]), documents=["lamp"])
        index.refresh()
        assert not index.search("word", where={"tenant": "a"})
        assert index.search("word", where={"tenant": "b"})[0].metadata["day"] == "2025-05-05"
        assert (ids(index.search("lamp", 1, mode="dense")), "b" in index) == (["c"], False)


@pytest.mark.parametrize("in_memory", [True, False])
def test_the_handle_outlives_a_refresh(tmp_path, in_memory):
    with HybridIndex(None if in_memory else tmp_path, WordEmbedder()) as index:
        index.add(["red kettle"], ["a"])
        collection = index.collection
        assert isinstance(collection, chromadb.Collection)
        collection.update(["a"], metadatas=[{"seen": True}])
        index.refresh()
        index.add(["blue sofa"], ["b"])
        assert (collection.count(), ids(index.get(where={"seen": True}))) == (2, ["a"])


@pytest.mark.parametrize(
    "damage", ["pickle", "vectors", "lengths", "database", "no database", "older copy"]
)
def test_damage_to_chromas_files_deletes_and_embeds_nothing(tmp_path, damage):
    folder, names = tmp_path / "kb", [f"n{n}" for n in range(1100)]
    with HybridIndex(folder, WordEmbedder(8)) as index:
        index.add(names[:1050], names[:1050])
        shutil.copytree(folder, tmp_path / "older")
        index.add(names, names)
    if damage == "older copy":
        shutil.copytree(
            tmp_path / "older", folder, ignore=shutil.ignore_patterns("log.*"), dirs_exist_ok=True
        )
    elif damage == "no database":
        with windows.lifted():
            (folder / "chroma.sqlite3").unlink()
    else:
        pattern = {
            "pickle": "*/*.pickle",
            "lengths": "*/length.bin",
            "vectors": "*/data_level0.bin",
            "database": "chroma.*",
        }
        os.truncate(next(folder.glob(pattern[damage])), 50)
    with HybridIndex(folder, embedder := WordEmbedder(8)) as index:
        assert embedder.documents == []
        assert ids(index.search("n7", 1)) == ["n7"]
        embedder.documents.clear()  # calibration's probes
        index.refresh()
        assert (len(index), embedder.documents) == (1100, [])
    assert len(as_others_see_it(folder)) == 1100


@pytest.mark.parametrize(
    "metadata",
    [
        {"input_ids": list(range(8192))},
        {f"key{n}": n for n in range(6000)},
        {f"day{n}": date(2024, 1, 1) for n in range(3000)},
    ],
    ids=["list", "keys", "dates"],
)
def test_more_metadata_than_chroma_can_apply(tmp_path, chroma, metadata):
    attached = HybridIndex.from_chroma(chroma.create_collection("theirs"), WordEmbedder())
    for index in (HybridIndex(tmp_path / "kb", WordEmbedder()), attached):
        with index:
            for version in (1, 2):
                index.add(["word"], ["a"], [{**metadata, "version": version}])
            index.refresh()
            assert index.search("word", where={"version": 2})[0].metadata == metadata | {
                "version": 2
            }
    assert as_others_see_it(tmp_path / "kb") == {"a": "word"}


def test_under_churn_a_folder_stays_within_three_times_its_fresh_size(tmp_path):
    def size():
        return sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())

    def write(round_):
        names = [f"n{round_ * 100 + n}" for n in range(100)]
        index.add([f"{name} {FILLER[n % 50]} " * 8 for n, name in enumerate(names)], names)

    with HybridIndex(tmp_path, WordEmbedder()) as index:
        for round_ in range(4):
            write(round_)
        fresh = size()
        for round_ in range(4, 40):
            write(round_)
            index.delete([f"n{(round_ - 4) * 100 + n}" for n in range(100)])
            assert size() < 3 * fresh


def test_a_rebuild_spares_others_collections_and_reads_only_the_log(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["kept"], ["kept"])
        with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
            client.create_collection("theirs").add(["x"], [[1.0]])
        index.collection.update(["kept"], metadatas=[{"edited": True}])
        first = index.collection.id
        index.delete(index.add([f"passing {n}" for n in range(400)]))
        assert index.collection.id != first
        assert index.get()[0].metadata == {}
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        assert client.get_collection("theirs").count() == 1


def test_a_reader_that_missed_forgotten_deletions_catches_up(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as writer:
        writer.add(["first", "kept"], ["first", "kept"])
        with HybridIndex(tmp_path, WordEmbedder()) as reader:
            writer.delete(["first"])
            for round_ in range(3):
                writer.delete(writer.add([f"passing {round_} {n}" for n in range(150)]))
            assert (ids(reader), len(reader)) == (["kept"], 1)
