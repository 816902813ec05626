"""Threads, handles, processes, kills and a full disk."""

import asyncio
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks import crashes
from hybrid_retriever import HybridIndex, StoreError
from hybrid_retriever.support.locks import ReadWriteLock
from tests import windows
from tests.conftest import PRELUDE, in_own_mounts
from tests.samples import HELP, WordEmbedder, ids

pytestmark = pytest.mark.usefixtures("windows_rule")


def start(folder, code, *arguments):
    opening = "index = HybridIndex(sys.argv[1], WordEmbedder())\n"
    command = [
        sys.executable,
        "-c",
        PRELUDE + opening + textwrap.dedent(code),
        str(folder),
        *arguments,
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output = process.communicate(timeout=60)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


def rewrite(index, version):
    index.add([f"kettle v{version}"] * 5, list("abcde"), [{"version": version}] * 5)


def check_whole(result):
    assert len(result) == 5
    assert len({(hit.text, hit.metadata["version"]) for hit in result}) == 1
    assert all(set(hit.votes) == {"lexical", "dense"} for hit in result)


def test_searches_during_writes_are_never_torn(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index, ThreadPoolExecutor(16) as pool:
        rewrite(index, 0)
        rounds = threading.Barrier(17, timeout=60)

        def search():
            versions = []
            for _ in range(24):
                rounds.wait()  # each round starts a write and sixteen searches together
                check_whole(result := index.search("kettle", 10, abstain=False))
                versions.append(result[0].metadata["version"])
                rounds.wait()
            return versions

        searches = [pool.submit(search) for _ in range(16)]
        for version in range(1, 25):
            rounds.wait()
            rewrite(index, version)
            rounds.wait()
        for future in searches:
            assert all(seen in (at, at + 1) for at, seen in enumerate(future.result()))


def test_threads_that_share_a_log_in_memory_each_get_their_own_rows(index):
    names = index.add([f"note {n}" for n in range(64)], [f"n{n}" for n in range(64)])

    def read(name):
        return {document.id for _ in range(100) for document in index.get([name])}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, names)) == [{name} for name in names]


async def test_async_searches_leave_the_loop_free():
    released, loop = threading.Event(), asyncio.get_running_loop()

    class Waiting(WordEmbedder):
        def embed_query(self, text):
            if text == "kettle":
                loop.call_soon_threadsafe(released.set)  # only a free loop can run this
                assert released.wait(30)
            return super().embed_query(text)

    with HybridIndex(embedder=Waiting()) as index:
        rewrite(index, 0)
        searches = [index.asearch("kettle", 10, abstain=False) for _ in range(16)]
        _, *results = await asyncio.gather(asyncio.to_thread(rewrite, index, 1), *searches)
    for result in results:
        check_whole(result)


def test_one_folder_opened_twice(tmp_path):
    first, second = HybridIndex(tmp_path, WordEmbedder()), HybridIndex(tmp_path, WordEmbedder())
    first.add(["red kettle"], ["a"])
    assert ids(second.search("kettle")) == ["a"]
    second.add(["blue sofa"], ["a"])
    second.close()
    assert ids(first.search("sofa")) == ["a"]


def test_a_folder_deleted_and_made_again(tmp_path):
    old = HybridIndex(tmp_path / "kb", WordEmbedder())
    old.add(["old"])
    with windows.lifted():
        shutil.rmtree(tmp_path / "kb")
    with HybridIndex(tmp_path / "kb", WordEmbedder()) as new:
        new.add(["new"], ["n"])
        assert ids(new.get()) == ["n"]
        with pytest.raises(StoreError, match="deleted or replaced"):
            old.search("old")


def test_another_processes_write_is_seen(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["red kettle", "green lamp"], ["a", "b"])
        assert index.search("kettle")
        finish(start(tmp_path, "index.add(['blue sofa'], ['a']); index.delete(['b'])"))
        assert ids(index.search("blue sofa", mode="dense")) == ["a"]
        assert not index.search("kettle lamp", mode="lexical")


def test_four_processes_write_and_search_one_folder(tmp_path):
    code = """
        for round in range(6):
            names = [f"{sys.argv[2]}{round}n{n}" for n in range(150)]
            index.add(names, names)
            index.add([f"kettle {names[0]}"] * 5, list("abcde"))
            assert index.search(names[1], mode="lexical")[0].id == names[1]
            for _ in range(20):
                hits = index.search("kettle", 10, mode="lexical")
                assert len(hits) == 5 and len({hit.text for hit in hits}) == 1
    """
    for process in [start(tmp_path, code, name) for name in "wxyz"]:
        finish(process)
    with HybridIndex(tmp_path, embedder := WordEmbedder()) as index:
        copy = index.collection.get(include=["documents", "embeddings"])
        assert len(index) == len(copy["ids"]) == 3605
        expected = np.ravel(embedder.embed_documents(copy["documents"]))
        assert copy["embeddings"].ravel() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("parent", ["writes", "uses plain Chroma", "only reads"])
def test_a_forked_child_searches_and_never_hangs(tmp_path, parent):
    with HybridIndex(tmp_path / "kb") as index:
        index.add(HELP.values(), HELP.keys())
    code = f"""
        index, in_memory = HybridIndex(sys.argv[1] + "/kb"), HybridIndex()
        in_memory.add([HELP["returns"]], ["returns"])
        index.search(PARAPHRASE)
        if {parent!r} == "writes":
            index.add(["kettle"])
        elif {parent!r} != "only reads":
            import chromadb
            chromadb.EphemeralClient().create_collection("plain").add(["a"], [[1.0]])
        if os.fork() == 0:
            for each in (index, in_memory, HybridIndex(sys.argv[1] + "/kb")):
                print(each.search(PARAPHRASE)[0].id)
            try:
                print(len(index.add(["from the child"], ["child"])))
            except StoreError as error:
                print("forked" in str(error))
            sys.exit()
        assert os.wait()[1] == 0
        index.add(["from the parent"])
        print("child" in index)
    """
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), str(tmp_path)]
    output = finish(subprocess.Popen(command, stdout=subprocess.PIPE, text=True)).split()
    assert output == ["returns"] * 3 + (
        ["1", "True"] if parent == "only reads" else ["True", "False"]
    )


def test_a_full_disk_fails_writes_while_searches_go_on(tmp_path):
    code = """
        index = HybridIndex(sys.argv[1] + "/kb", WordEmbedder())
        index.add(["red kettle", "blue sofa"], ["kept", "sofa"])
        for room in (0, 300_000, 1_500_000):
            with open(sys.argv[1] + "/filler", "wb") as filler:
                free = os.statvfs(sys.argv[1])
                os.posix_fallocate(filler.fileno(), 0, free.f_bavail * free.f_frsize - room)
            names = [f"n{n}" for n in range(300)]
            try:
                index.add([name + " sofa" * 500 for name in names], names)
            except StoreError:
                print("refused", index.search("kettle")[0].id)
            try:
                index.delete(["sofa"])
            except StoreError:
                pass
            os.unlink(sys.argv[1] + "/filler")
        index.add(["green lamp"], ["later"])
        print(len(index) == index.collection.count())
        index.close()
        with open(sys.argv[1] + "/filler", "wb") as filler:
            free = os.statvfs(sys.argv[1])
            os.posix_fallocate(filler.fileno(), 0, free.f_bavail * free.f_frsize)
        print(HybridIndex(sys.argv[1] + "/kb", WordEmbedder()).search("lamp")[0].id)
    """
    output = in_own_mounts('mount -t tmpfs -o size=16m tmpfs "$0"', tmp_path, code)
    assert output.split() == ["refused", "kept"] * 3 + ["True", "later"]


def test_an_interrupt_that_leaves_the_lock_held_does_not_block_the_next_write(index, monkeypatch):
    def interrupted(lock):
        raise KeyboardInterrupt

    index.add(["red kettle"])
    with monkeypatch.context() as patch:
        patch.setattr(ReadWriteLock, "leave", interrupted)
        with pytest.raises(KeyboardInterrupt):
            index.search("kettle", mode="lexical")
    index.add(["blue sofa"])
    assert len(index) == 2


def test_kills_lose_no_acknowledged_write(tmp_path):
    writes, moments = crashes.run(tmp_path, kills=8)
    assert writes > 0 and set(moments) == set(crashes.MOMENTS)
