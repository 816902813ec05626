"""`copy_to` keeps a backup exact, and `compact` erases."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import chromadb
import pytest

from hybrid_retriever import RRF, HybridIndex, StoreError
from hybrid_retriever.cli.main import main
from hybrid_retriever.indexing import copying
from hybrid_retriever.store import database
from hybrid_retriever.store.collection_cache import CACHE_VARIABLE
from tests.conftest import QUIET
from tests.samples import WordEmbedder, ids
from tests.test_formats import unpack
from tests.test_housekeeping import fill, opened

pytestmark = pytest.mark.usefixtures("windows_rule")
SECRETS = ("zqxjkv", "wvqzpk", "jxqvzm", "kzvqxw")


def contents(folder):
    with opened(folder) as index:
        return {document.id: document.text for document in index}


def holders(folder):
    """The files that hold a secret, or enough of one for Chroma's index of three letters."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    found = [f.name for f in files if any(word.encode() in f.read_bytes() for word in SECRETS)]
    for file in folder.glob("chroma.sqlite3"):
        with closing(sqlite3.connect(file)) as chroma:
            blocks = chroma.execute("SELECT block FROM embedding_fulltext_search_data")
            found += ["full text"] * any(b"zqx" in block for (block,) in blocks)
    return found


def add_and_drop_secrets(index):
    fill(index, 200)
    index.add([f"about {SECRETS[0]}"], [SECRETS[1]], [{"tags": [SECRETS[2]]}])
    index.add([f"{SECRETS[3]} for now"], ["replaced"])
    index.search(SECRETS[0])
    index.delete([SECRETS[1]])
    index.add(["harmless"], ["replaced"])


@pytest.mark.parametrize("kind", ["folder", "memory", "attached"])
def test_a_repeated_backup_is_an_exact_copy(tmp_path, chroma, kind):
    backup = tmp_path / "backup"
    if kind == "attached":
        index = HybridIndex.from_chroma(chroma.create_collection("theirs"), WordEmbedder())
    else:
        index = opened(tmp_path / "kb" if kind == "folder" else None)
    with index:
        fill(index, 5)
        index.store_tuning([1, 0.5], RRF())
        assert index.copy_to(backup) == 5
        with opened(backup) as copy:  # none of this changes it
            copy.search("note")
            copy.compact()
        index.delete(["n0", "n1"])
        fill(index, 2, "changed", first=4)
        index.store_tuning(None, None)
        index.store.update_manifest(
            lambda manifest: replace(manifest, paths={"/a": {"chunk_size": 9}})
        )
        assert index.copy_to(backup) == 4
        with opened(backup) as copy:
            assert (copy.get(), copy.store.manifest) == (index.get(), index.store.manifest)
            assert copy.collection.count() == 4


@pytest.mark.parametrize("target", ["changed", "another's", "an open index"])
def test_any_other_index_is_added_to(tmp_path, target):
    with opened(None) as index, opened(None) as other:
        fill(index, 2)
        fill(other, 2)
        (other if target == "another's" else index).copy_to(tmp_path)
        index.delete(["n0"])
        with opened(tmp_path) as copy:
            if target == "changed":
                copy.add(["its own"], ["n1"])
            for _ in range(2):
                index.copy_to(copy if target == "an open index" else tmp_path)
    assert contents(tmp_path) == {"n0": "note n0", "n1": "note n1"}


def test_a_backup_stays_one_when_the_model_of_its_vectors_becomes_known(tmp_path):
    texts, backup = ["red kettle", "blue sofa"], tmp_path / "backup"
    with HybridIndex(tmp_path / "kb", False) as index:
        index.add(texts, ["a", "b"], vectors=WordEmbedder().embed_documents(texts))
        index.copy_to(backup)
    with opened(tmp_path / "kb") as index:
        index.delete(["a"])
        index.copy_to(backup)
    assert contents(backup) == {"b": "blue sofa"}


def test_an_interrupted_backup_leaves_the_last_one_whole(tmp_path, monkeypatch):
    pages = copying._pages

    def interrupted(store):
        yield next(pages(store))
        raise KeyboardInterrupt

    with opened(None) as index:
        fill(index, 6)
        index.copy_to(tmp_path)
        before = contents(tmp_path)
        fill(index, 6, "changed")
        index.delete(["n5"])
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(copying, "BATCH", 2)
            patch.setattr(copying, "_pages", interrupted)
            index.copy_to(tmp_path)
        assert contents(tmp_path) == before
        index.copy_to(tmp_path)
    assert contents(tmp_path) == {f"n{n}": f"changed n{n}" for n in range(5)}


def test_a_restored_folder_goes_on_with_the_same_backup(tmp_path):
    with opened(None) as index:
        fill(index, 2)
        index.copy_to(tmp_path / "backup")
    shutil.copytree(tmp_path / "backup", tmp_path / "kb")
    with opened(tmp_path / "kb") as index:
        index.delete(["n0"])
        index.copy_to(tmp_path / "backup")
    assert contents(tmp_path / "backup") == {"n1": "note n1"}


@pytest.mark.parametrize("beside", ["nothing", "a user's collection", "a set-aside copy"])
def test_compact_erases_deleted_and_replaced_text(tmp_path, beside):
    with opened(tmp_path) as index:
        add_and_drop_secrets(index)
    if beside == "a user's collection":
        with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
            client.create_collection("theirs").add(["x"], [[1.0]], [{"tags": ["a"]}], ["own words"])
        # Chroma fills a new collection's file with whatever the process had in unused memory.
        for file in tmp_path.glob("*/data_level0.bin"):
            file.write_bytes(SECRETS[0].encode().ljust(file.stat().st_size))
    elif beside == "a set-aside copy":
        with (tmp_path / "chroma.sqlite3").open("r+b") as file:
            file.write(b"damage")
    with opened(tmp_path) as index, opened(tmp_path) as idle:
        index.delete(index.add([SECRETS[0]]))
        assert len(idle) == 201 and holders(tmp_path)
        assert bool(list(tmp_path.glob("unreadable-*"))) == (beside == "a set-aside copy")
        before = index.search("note n7 harmless", 20)
        index.compact()
        assert holders(tmp_path) == []
        assert ids(index.search("note n7 harmless", 20)) == ids(before)
        assert index.collection.count() == 201
    assert holders(tmp_path) == []  # the idle handle did not save what it still had
    if beside == "a user's collection":
        with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
            theirs = client.get_collection("theirs")
            found = theirs.query([[1.0]], where_document={"$contains": "words"})
            assert found["metadatas"] == [[{"tags": ["a"]}]]


@pytest.mark.parametrize("rows", [9, 10, 25])
def test_compact_keeps_a_users_vectors_whether_or_not_chroma_has_saved_them(tmp_path, rows):
    with opened(tmp_path) as index:
        fill(index, 3)
    vectors = [[float(n), 1.0] for n in range(rows)]
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        theirs = client.create_collection("theirs", configuration={"hnsw": {"sync_threshold": 10}})
        for n, vector in enumerate(vectors):
            theirs.add([f"{n:02}"], [vector])
    with opened(tmp_path) as index:
        index.compact()
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        found = client.get_collection("theirs").get(include=["embeddings"])
        assert found["embeddings"].tolist() == vectors


def test_chromas_new_vector_files_hold_nothing_from_our_memory(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder(384)) as index:
        index.delete(index.add([f"{SECRETS[0]} " * 100 + str(n) for n in range(100)]))
        index.add(["harmless"])
        index.compact()
        assert holders(tmp_path) == []
        index.refresh()
        assert index.collection.query([[1.0] * 384])["documents"] == [["harmless"]]
        assert not any(next(tmp_path.glob("*/data_level0.bin")).read_bytes())


def test_compact_erases_from_a_folder_of_an_older_format(tmp_path, capsys):
    unpack(1, tmp_path)
    with HybridIndex(tmp_path) as index:
        index.delete(["vouchers"])
    assert main(["compact", str(tmp_path)]) == 0
    assert "erased" in capsys.readouterr().out
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"voucher" in f.read_bytes()]


def test_compact_names_what_it_cannot_erase(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.1)
    with opened(tmp_path) as index:
        add_and_drop_secrets(index)
        with (
            (tmp_path / "cache" / "mirror.arrays").open(),
            closing(sqlite3.connect(tmp_path / "log.sqlite3")) as reader,
        ):
            reader.executescript("BEGIN; SELECT * FROM state;")
            with pytest.raises(StoreError, match=r"log.sqlite3-wal.*mirror.arrays"):
                index.compact()
        index.compact()
        assert holders(tmp_path) == []


def test_compact_in_memory_and_on_an_attached_collection(chroma, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "collections"))
    attached = HybridIndex.from_chroma(chroma.create_collection("theirs"), WordEmbedder())
    for index in (in_memory := opened(None), attached):
        add_and_drop_secrets(index)
        index.compact()
        assert not list((tmp_path / "collections").rglob("*.arrays"))
        assert (len(index), ids(index.search("harmless", 1))) == (201, ["replaced"])
    assert not any(word.encode() in in_memory.store.image() for word in SECRETS)
