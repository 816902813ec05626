"""What released versions stored opens whole."""

import json
import os
import pickle
import pickletools
import shutil
import sqlite3
import zipfile
from contextlib import closing
from datetime import date
from pathlib import Path

import chromadb
import pytest

from hybrid_retriever import RRF, HybridIndex, MismatchError, StoreError
from hybrid_retriever.models.embedders import Model
from tests.conftest import QUIET, read_only
from tests.samples import AWKWARD, HELP, PARAPHRASE, WordEmbedder, ids

pytestmark = pytest.mark.usefixtures("windows_rule")

# 1-large.zip holds these, by WordEmbedder(8): enough for Chroma to have saved its vector files.
# Its last 50 are only in Chroma's own log.
NAMES = [f"n{n}" for n in range(1100)]


def unpack(name, folder):
    with zipfile.ZipFile(Path(__file__).parent / "formats" / f"{name}.zip") as archive:
        archive.extractall(folder)


@pytest.mark.parametrize("keep_cache", [True, False])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_format_opens_whole(tmp_path, monkeypatch, version, keep_cache):
    unpack(version, tmp_path)
    monkeypatch.setattr(Model, "documents", lambda *_: pytest.fail("embedded again"))
    if not keep_cache:
        shutil.rmtree(tmp_path / "cache")
    for _ in range(2):
        with HybridIndex(tmp_path) as index:
            assert [d.text for d in index.get(list(HELP))] == list(HELP.values())
            assert index.get(["returns"])[0].metadata == AWKWARD
            assert index.search(PARAPHRASE, where={"day": date(2024, 2, 29)})[0].id == "returns"
            assert index.request().weights == [1.0, 0.5]
            assert index.info()["model"] == "sentence-transformers/all-MiniLM-L6-v2"
            index.add(["Added without an id."], metadatas=[{"day": date(2024, 1, 1), "n": 1}])
            # It was there already, under the same derived id.
            assert len(index) == index.collection.count() == len(HELP) + 1
            assert json.loads(index.collection.metadata["hybrid:manifest"])["format"] == 3


def unpickled(name):
    with zipfile.ZipFile(Path(__file__).parent / "formats" / "2-pickles.zip") as archive:
        return pickle.loads(archive.read(f"{name}.pickle"))


def test_a_released_pickle_of_an_index_in_memory_keeps_its_documents_and_options():
    with unpickled("memory") as index:
        assert {document.id: document.text for document in index} == HELP
        assert index.search(PARAPHRASE)[0].id == "returns"
        request = index.request()
        assert (request.weights, request.fusion, len(request.stages)) == ([1, 0.5], RRF(30), 1)
        index.add(["Added later."])
        assert len(pickle.loads(pickle.dumps(index))) == len(HELP) + 1
    with unpickled("own-vectors") as index:
        assert ids(index.search("Kettle", where={"n": 1}, vector=[1, 0])) == ["a"]


@pytest.mark.skipif(os.name == "nt", reason="the pickle holds a PosixPath")
def test_a_released_pickle_of_a_folder_opens_it(tmp_path, monkeypatch):
    unpack(2, tmp_path / "kb")
    monkeypatch.chdir(tmp_path)
    with unpickled("folder") as index:
        assert index.search(PARAPHRASE)[0].id == "returns"


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_pickle_names_none_of_our_private_classes(tmp_path, in_memory):
    with HybridIndex(None if in_memory else tmp_path, WordEmbedder(), language="en") as index:
        index.label = "mine"
        pickled = pickle.dumps(index)
    named = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert {n for n in named if n.startswith("hybrid_retriever.")} == {"hybrid_retriever.index"}
    with pickle.loads(pickled) as copy:
        assert (copy.label, copy.path, copy.language) == ("mine", index.path, "en")


def check_large(folder):
    """Returns the texts that were embedded again."""
    with HybridIndex(folder, embedder := WordEmbedder(8)) as index:
        assert sorted(ids(index)) == sorted(NAMES)
        copy = index.collection.get(include=["embeddings"])
        for id_, vector in zip(copy["ids"], copy["embeddings"], strict=True):
            own = WordEmbedder(8).embed_query(id_)
            assert vector @ own / (vector @ vector) ** 0.5 == pytest.approx(
                sum(x * x for x in own) ** 0.5, rel=1e-4
            )
        again = list(embedder.documents)  # a search adds calibration's probes
        assert index.search("n7", mode="dense", abstain=False)[0].id == "n7"
    return again


@pytest.mark.parametrize(
    ("torn", "keep_cache"),
    [
        ("index_metadata.pickle", True),
        ("header.bin", False),  # reading this one crashes Chroma
        ("data_level0.bin", False),
        ("length.bin", False),
    ],
)
def test_torn_vector_files_of_format_1_cost_only_the_lost_vectors(tmp_path, torn, keep_cache):
    unpack("1-large", tmp_path)
    [file] = tmp_path.glob(f"*/{torn}")
    os.truncate(file, file.stat().st_size // 2)
    (tmp_path / "hybrid-retriever.busy").touch()
    if not keep_cache:
        shutil.rmtree(tmp_path / "cache")
    again = check_large(tmp_path)
    assert (
        len(again) == 0 if keep_cache else 0 < len(again) <= (1100 if torn == "header.bin" else 600)
    )
    assert check_large(tmp_path) == []


def test_a_format_1_folder_that_one_row_had_made_unopenable(tmp_path):
    unpack("1-large", tmp_path)
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        collection = client.get_collection("hybrid-retriever")
        with pytest.raises(chromadb.errors.InternalError):
            collection.add(["bad"], [[1.0] * 8], [{"list": list(range(6000))}], ["bad"])
    assert check_large(tmp_path) == []


def test_format_1_is_copied_again_if_its_files_change_meanwhile(tmp_path, monkeypatch):
    unpack("1-large", tmp_path)
    journal, copy = tmp_path / "chroma.sqlite3-journal", shutil.copyfile
    journal.touch()

    def while_chroma_ends_a_transaction(*files):
        journal.unlink(missing_ok=True)
        return copy(*files)

    monkeypatch.setattr(shutil, "copyfile", while_chroma_ends_a_transaction)
    assert check_large(tmp_path) == []


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_format_is_searched_on_a_read_only_mount(tmp_path, version):
    unpack(version, tmp_path / "kb")
    code = f"print(HybridIndex(sys.argv[1]).search({PARAPHRASE!r})[0].id)"
    assert read_only(tmp_path / "kb", code) == "returns"


def test_edits_to_a_collection_of_format_2_are_taken_in_after_the_migration(tmp_path):
    unpack(2, tmp_path)
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        client.get_collection("hybrid-retriever").update(["warranty"], metadatas=[{"seen": True}])
    with HybridIndex(tmp_path) as index:
        index.refresh()
        assert ids(index.get(where={"seen": True})) == ["warranty"]


def test_a_newer_format_is_refused(tmp_path):
    HybridIndex(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "log.sqlite3")) as log, log:
        log.execute("UPDATE state SET manifest = ?", [json.dumps({"format": 4, "unknown": 1})])
    with pytest.raises(MismatchError, match=r"format 4.*Upgrade"):
        HybridIndex(tmp_path)


def test_someone_elses_chroma_folder_is_refused_and_left_as_it_was(tmp_path):
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        client.create_collection("theirs")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(StoreError, match="from_chroma"):
        HybridIndex(tmp_path)
    assert sorted(tmp_path.iterdir()) == before
