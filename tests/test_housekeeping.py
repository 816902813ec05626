"""Copying, restoring, syncing and damaging a folder lose nothing and leak nothing."""

import os
import random
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath
from urllib.parse import unquote, urlsplit

import chromadb
import numpy as np
import pytest

from hybrid_retriever import HybridIndex, StoreError
from hybrid_retriever.models import catalogue, encoder
from hybrid_retriever.store.sqlite import address
from tests.conftest import PRELUDE, QUIET
from tests.samples import FILLER, HELP, WordEmbedder, ids
from tests.test_concurrency import finish, start

pytestmark = pytest.mark.usefixtures("windows_rule")
KILL = "os.kill(os.getpid(), 9)"


def opened(folder):
    return HybridIndex(folder, WordEmbedder())


def fill(index, count, word="note", first=0):
    names = [f"n{n}" for n in range(first, first + count)]
    index.add([f"{word} {name}" for name in names], names)


def killed(folder, code):
    with start(folder, code) as process:
        assert process.wait(60) == -signal.SIGKILL


def check_vectors(index):
    """In the log and in the collection, each is that of its text."""
    rows, copy = index.store.rows(ids(index)), index.collection.get(include=["embeddings"])
    copied = dict(zip(copy["ids"], copy["embeddings"], strict=True))
    assert len(copied) == len(rows)
    for row in rows:
        expected = WordEmbedder().embed_query(row.document.text)
        assert np.allclose([row.vectors[0], copied[row.document.id]], expected, atol=1e-4)


def test_the_simulated_rule_refuses_an_open_file(tmp_path):
    with (tmp_path / "a").open("w"), pytest.raises(PermissionError):
        shutil.rmtree(tmp_path)


def test_writes_outlive_locks_that_a_copy_of_the_folder_dropped(tmp_path):
    code = f"""
        import shutil, subprocess
        index.add(["first"], ["first"])
        shutil.copytree(sys.argv[1], sys.argv[1] + "-copy")
        def visit(work):
            code = {PRELUDE!r} + "with HybridIndex(sys.argv[1], WordEmbedder()) as index: " + work
            subprocess.run([sys.executable, "-c", code, sys.argv[1]], check=True)
        visit("pass")
        index.add(["second"], ["second"])
        visit("index.add(['third'], ['third'])")
        assert "third" in index
        index.add(["fourth"], ["fourth"])
        {KILL}
    """
    killed(tmp_path / "kb", code)
    with opened(tmp_path / "kb") as index, opened(tmp_path / "kb-copy") as copy:
        assert (ids(index), ids(copy)) == (["first", "second", "third", "fourth"], ["first"])


def test_a_closed_folder_has_its_log_in_one_file(tmp_path):
    with opened(tmp_path) as index, opened(tmp_path) as other:
        fill(index, 3)
        assert len(other) == 3
    assert [file.name for file in tmp_path.glob("log*")] == ["log.sqlite3"]


@pytest.mark.parametrize("meanwhile", ["replace", "add"])
def test_a_stale_chroma_client_gives_its_rows_and_none_of_its_old_vectors(tmp_path, meanwhile):
    with opened(tmp_path) as index:
        fill(index, 3000)
        with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
            stale = client.get_collection("hybrid-retriever")
            stale.query([[1.0] * 32], n_results=1)
            fill(index, 1200, "changed", first=0 if meanwhile == "replace" else 3000)
            theirs = [f"theirs t{n}" for n in range(1000)]
            stale.add(theirs, WordEmbedder().embed_documents(theirs), documents=theirs)
        index.refresh()
        assert len(index) == (4000 if meanwhile == "replace" else 5200)
        check_vectors(index)


@pytest.mark.parametrize("then", ["refresh", "churn"])
def test_flipped_bits_in_chromas_vectors_never_enter_the_log(tmp_path, then):
    with opened(tmp_path) as index:
        fill(index, 1100)
    [file] = tmp_path.glob("*/data_level0.bin")
    data = bytearray(file.read_bytes())
    for row in range(500):  # each has 132 bytes of links, 128 of vector and 8 of label
        data[row * 268 + 134] ^= 0x40
    file.write_bytes(data)
    with opened(tmp_path) as index:
        if then == "refresh":
            index.refresh()
        else:
            index.delete(index.add([f"passing {n}" for n in range(1500)]))
        check_vectors(index)


@pytest.mark.parametrize("made_by", ["copy_to", "copytree"])
@pytest.mark.parametrize("wal", ["empty", "in use"])
def test_a_backup_over_a_folder_whose_writer_was_killed(tmp_path, made_by, wal):
    folder, backup = tmp_path / "kb", tmp_path / "backup"
    with opened(folder) as index:
        fill(index, 300)
        if made_by == "copy_to":
            index.copy_to(backup)
    if made_by == "copytree":
        shutil.copytree(folder, backup)
    code = f"""
        import sqlite3
        index.add(["one more"])
        if {wal == "in use"}:  # a reader keeps the next write in the WAL
            reader = sqlite3.connect(sys.argv[1] + "/log.sqlite3")
            reader.executescript("BEGIN; SELECT * FROM state;")
        index.add([f"later {{n}}" for n in range(299)])
        {KILL}
    """
    killed(folder, code)
    shutil.copytree(folder, tmp_path / "as it was left")
    with opened(tmp_path / "as it was left") as index:
        assert len(index) == 600
    shutil.copytree(backup, folder, dirs_exist_ok=True)
    if wal == "in use":
        with pytest.raises(StoreError, match=r"log.sqlite3-wal is stale"):
            opened(folder)
        (folder / "log.sqlite3-wal").unlink()
    with opened(folder) as index:
        assert len(index) == 300
        check_vectors(index)


def test_a_journal_that_a_killed_writer_left_does_not_spoil_a_restored_backup(tmp_path):
    folder, backup = tmp_path / "kb", tmp_path / "backup"
    with opened(folder) as index:
        fill(index, 300)
        index.copy_to(backup)
        expected = index.get()
        fill(index, 200, "later", first=200)
    code = f"""
        import sqlite3  # as Chroma does, in the middle of a large write
        chroma = sqlite3.connect(sys.argv[1] + "/chroma.sqlite3")
        chroma.executescript("PRAGMA cache_size = 1; BEGIN; DELETE FROM embedding_metadata;")
        {KILL}
    """
    killed(folder, code)
    assert (folder / "chroma.sqlite3-journal").exists()
    shutil.copytree(backup, folder, dirs_exist_ok=True)
    with opened(folder) as index:
        assert index.collection.get()["documents"] == [document.text for document in expected]
        index.refresh()
        assert index.get() == expected


def test_a_flipped_bit_in_one_of_chromas_texts_is_not_taken_for_an_edit(tmp_path):
    with opened(tmp_path / "kb") as index:
        index.add([*FILLER, text := "The valve opens at nine bar."], [*FILLER, "valve"])
    data = (tmp_path / "kb" / "chroma.sqlite3").read_bytes()
    places = [found.start() for found in re.finditer(b"nine bar", data)]
    assert len(places) > 1  # Chroma keeps a text several times
    for at in places:
        folder = shutil.copytree(tmp_path / "kb", tmp_path / str(at))
        (folder / "chroma.sqlite3").write_bytes(data[:at] + b"o" + data[at + 1 :])
        with opened(folder) as index:
            index.refresh()
            assert index.get(["valve"])[0].text == text


@pytest.mark.parametrize("swapped", ["cache", "everything but the log"])
def test_files_of_a_copy_that_went_its_own_way_are_rebuilt(tmp_path, swapped):
    with opened(tmp_path / "a") as index:
        index.add(["shared page"], ["shared"], [{"tenant": "c"}])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for tenant in "ab":
        with opened(tmp_path / tenant) as index:
            index.add([f"salary of {tenant}"], ["x"], [{"tenant": tenant}])
    part = "cache" if swapped == "cache" else ""
    logs = shutil.ignore_patterns("log.*")
    shutil.copytree(tmp_path / "a" / part, tmp_path / "b" / part, ignore=logs, dirs_exist_ok=True)
    with opened(tmp_path / "b") as index:
        index.refresh()
        assert not index.search("salary", where={"tenant": "a"})
        assert index.delete(where={"tenant": "a"}) == 0
        assert index.collection.get(["x"])["documents"] == ["salary of b"]


def test_another_corpus_calibration_is_not_used(tmp_path):
    for name, texts in {"a": FILLER[:8], "b": HELP.values()}.items():
        with opened(tmp_path / name) as index:
            index.add(texts)
            own = index.calibrate()
    shutil.copytree(tmp_path / "a" / "cache", tmp_path / "b" / "cache", dirs_exist_ok=True)
    with opened(tmp_path / "b") as index:
        assert index.calibrate().levels.chance == own.levels.chance


def test_a_tenant_whose_documents_are_replaced_is_judged_as_in_a_fresh_index():
    def write(index, texts):
        index.add(texts, [f"a{n}" for n in range(8)], [{"tenant": "a"}] * 8)
        return [index.search(query, where={"tenant": "a"}) for query in HELP]

    with opened(None) as index, opened(None) as fresh:
        for each in (index, fresh):
            fill(each, 200)
        write(index, FILLER[:8])
        write(fresh, HELP.values())
        # The trust in the model is index-wide, and may lag by a tenth of the index.
        object.__setattr__(index.model.calibration, "recognition", fresh.calibrate().recognition)
        assert write(index, HELP.values()) == write(fresh, HELP.values())


@pytest.mark.parametrize("how", ["deleted", "shortened"])
def test_a_few_long_texts_do_not_bloat_the_folder(tmp_path, how):
    def size(folder):
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())

    generator, names = random.Random(0), [f"long{n}" for n in range(10)]
    texts = [generator.randbytes(33_000).hex(" ", 4) for _ in names]
    with HybridIndex(tmp_path / "kb", False) as index:
        index.add([f"note {n}" for n in range(300)], vectors=np.ones((300, 8)))
        index.add(texts, names, vectors=np.ones((10, 8)))
        for name in names:
            index.delete([name]) if how == "deleted" else index.add(["x"], [name], None, [[1] * 8])
        index.copy_to(tmp_path / "fresh")
        assert size(tmp_path / "kb") < 3 * size(tmp_path / "fresh")


def test_many_indexes_are_written_to_under_a_low_limit_on_open_files(tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        indexes = [HybridIndex(f"{sys.argv[1]}/t{n}", WordEmbedder()) for n in range(40)]
        for word in ("kettle", "sofa"):
            for each in indexes:
                each.add([word], [word])
        print({(each.search("sofa")[0].id, each.collection.count()) for each in indexes})
    """
    assert finish(start(tmp_path, code)) == "{('sofa', 2)}"


def test_a_backup_copied_over_a_folder_that_is_being_searched_kills_nobody(tmp_path):
    with opened(tmp_path / "kb") as index:
        fill(index, 2000)
        index.search("note")
    shutil.copytree(tmp_path / "kb", tmp_path / "backup")
    code = """
        index.add(["after the backup"], ["after"])
        print(flush=True)
        while not os.path.exists(sys.argv[1] + "/done"):
            try:
                index.search("note n7")
            except StoreError:
                pass
        print(index.search("note n7")[0].id, "after" in index)
    """
    reader = start(tmp_path / "kb", code)
    reader.stdout.readline()
    for _ in range(30):
        shutil.copytree(tmp_path / "backup", tmp_path / "kb", dirs_exist_ok=True)
    (tmp_path / "kb" / "done").touch()
    assert finish(reader) == "n7 False"


@pytest.mark.parametrize("file", ["*int8.onnx", "words.npy", "tokenizer.json"])
def test_a_built_model_that_is_cut_short_is_built_again(tmp_path, monkeypatch, file):
    whole = encoder.load(catalogue.MINILM)
    copy = tmp_path / "models" / whole._folder.name
    shutil.copytree(whole._folder, copy)
    for cut in copy.glob(file):
        os.truncate(cut, 1000)
    monkeypatch.setattr(encoder.platformdirs, "user_cache_path", lambda name: tmp_path)
    assert (encoder.Encoder(catalogue.MINILM).embed(["a"]) @ whole.embed(["a"]).T) > 0.999
    assert all(rebuilt.stat().st_size > 1000 for rebuilt in copy.glob(file))


def test_any_path_can_hold_an_index(tmp_path):
    share = urlsplit(address(PureWindowsPath(r"\\server\share\kb")))
    assert (share.netloc, unquote(share.path)) == ("", r"\\server\share\kb")
    for _ in range(2):
        with opened(tmp_path / "50% of [a]?b#c é") as index:
            index.delete(index.add(["passing"]))
            index.compact()
            assert index.add(["kettle"]) == ids(index.search("kettle"))


def overwrite(log, old, new):
    log.write_bytes(log.read_bytes().replace(old, new))


def drop_a_row(log):
    with closing(sqlite3.connect(log)) as database, database:
        database.execute("DELETE FROM documents WHERE id = 'n7'")


def zero_the_last_rows(log):
    data = bytearray(log.read_bytes())
    at = data.rindex(b"note n299")
    data[at - 40 : at + 900] = bytes(940)
    log.write_bytes(data)


DAMAGE = {
    "missing": os.unlink,
    "empty": lambda log: os.truncate(log, 0),
    "cut short": lambda log: os.truncate(log, log.stat().st_size // 2),
    "cut in its last page": lambda log: os.truncate(log, log.stat().st_size - 5000),
    "a zeroed sector": zero_the_last_rows,
    "garbled settings": lambda log: overwrite(log, b'"analyzer"', b'"analyxer"'),
    "no database": lambda log: overwrite(log, b"SQLite format", b"Something new"),
    "a flipped bit": lambda log: overwrite(log, b"note n77", b"nove n77"),
    "no longer text": lambda log: overwrite(log, b"note n77", b"no\xffe n77"),
    "a lost row": drop_a_row,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_log_is_an_error_that_says_what_can_be_saved(tmp_path, damage):
    folder = tmp_path / "kb"
    with opened(folder) as index:
        fill(index, 300)
    DAMAGE[damage](folder / "log.sqlite3")
    with (
        pytest.raises(StoreError, match=r"log.sqlite3, is damaged.*from_"),
        opened(folder) as index,
    ):
        index.compact()  # a cache can hide damage until the whole log is read
    shutil.rmtree(folder / "cache")
    with pytest.raises(StoreError, match="is damaged"):
        opened(folder)
    with chromadb.PersistentClient(folder, QUIET.model_copy()) as client:
        collection = client.get_collection("hybrid-retriever")
        assert HybridIndex.from_chroma(collection, WordEmbedder()).copy_to(tmp_path / "new") == 300
    with opened(tmp_path / "new") as saved:
        assert saved.search("note n77")[0].text == "note n77"


def test_a_row_that_the_log_has_lost_is_not_deleted_from_the_backup(tmp_path):
    with opened(tmp_path / "kb") as index:
        fill(index, 20)
        index.copy_to(tmp_path / "backup")
    drop_a_row(tmp_path / "kb" / "log.sqlite3")
    with opened(tmp_path / "kb") as index:
        for read in (index.get, lambda: index.copy_to(tmp_path / "backup")):
            with pytest.raises(StoreError, match="documents are missing"):
                read()
    with opened(tmp_path / "backup") as backup:
        assert "n7" in backup
