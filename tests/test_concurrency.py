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
from tests.samples import WordEmbedder, ids

PRELUDE = """
import os, sys
from hybrid_retriever import *
from tests.samples import *
index = HybridIndex(sys.argv[1], WordEmbedder())
"""


def start(folder, code, *arguments):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), str(folder), *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output = process.communicate(timeout=120)[0]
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
        done = threading.Event()

        def search():
            versions = set()
            while not done.is_set():
                check_whole(result := index.search("kettle", 10, abstain=False))
                versions.add(result[0].text)
            return versions

        searches = [pool.submit(search) for _ in range(16)]
        try:
            for version in range(1, 25):
                rewrite(index, version)
        finally:
            done.set()
        assert len(set().union(*(future.result() for future in searches))) > 5


async def test_async_searches_leave_the_loop_free():
    released = threading.Event()

    class Waiting(WordEmbedder):
        def embed_query(self, text):
            assert text != "kettle" or released.wait(30)
            return super().embed_query(text)

    with HybridIndex(embedder=Waiting()) as index:
        rewrite(index, 0)
        asyncio.get_running_loop().call_later(0.05, released.set)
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


def test_writing_processes_lose_no_vectors(tmp_path):
    code = """
        for round in range(6):
            names = [f"{sys.argv[2]}{round}n{n}" for n in range(200)]
            index.add(names, names)
            assert index.search(names[0], mode="lexical")[0].id == names[0]
    """
    for process in [start(tmp_path, code, name) for name in "xyz"]:
        finish(process)
    shutil.rmtree(tmp_path / "cache")
    with HybridIndex(tmp_path, embedder := WordEmbedder()) as index:
        names = ids(index.get())
        assert len(names) == 3600
        documents, vectors = index.store.page(names)
        assert vectors.ravel() == pytest.approx(
            np.ravel(embedder.embed_documents(ids(documents))), abs=1e-5
        )


def test_a_forked_child_fails_clearly(tmp_path):
    code = """
        index.add(["kettle"])
        if os.fork() == 0:
            for attempt in (lambda: index.search("kettle"), lambda: HybridIndex(sys.argv[1])):
                try:
                    attempt()
                except StoreError as error:
                    print("forked" in str(error), flush=True)
            sys.exit()
        os.wait()
        print(len(index.search("kettle")))
    """
    assert finish(start(tmp_path, code)).split() == ["True", "True", "1"]


def test_a_full_disk_leaves_the_index_usable(tmp_path):
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        index.add(["red kettle"], ["kept"])
        names = [f"n{n}" for n in range(300)]
        for room in (10, 400_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
            try:
                index.add([name + " sofa" * 500 for name in names], names)
            except StoreError:
                print("refused", index.search("kettle")[0].id)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        index.add(["green lamp"], ["later"])
        print(len(index) == index.store.record.count())
    """
    assert finish(start(tmp_path, code)).split() == ["refused", "kept", "refused", "kept", "True"]
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        assert ids(index.search("kettle lamp", 2, mode="lexical")) in (
            ["kept", "later"],
            ["later", "kept"],
        )


@pytest.mark.parametrize("torn", ["index_metadata.pickle", "header.bin", "data_level0.bin"])
def test_a_kill_while_chroma_saves_its_vectors_loses_none(tmp_path, torn):
    code = """
        import glob
        names = [f"n{n}" for n in range(2040)]
        for part in (names[:1990], names[1990:2000], names[2000:]):
            index.add(part, part)
        with index.store._writing():
            os.truncate(glob.glob(f"{sys.argv[1]}/*/{sys.argv[2]}")[0], 50)
            os._exit(0)
    """
    finish(start(tmp_path, code, torn))
    for _ in range(2):  # the second time from Chroma alone
        with HybridIndex(tmp_path, WordEmbedder()) as index:
            assert len(index) == 2040
            for name in ("n7", "n1995", "n2039"):
                hit = index.search(name, mode="dense", abstain=False)[0]
                assert (hit.id, hit.votes["dense"].score) == (name, pytest.approx(1))
        shutil.rmtree(tmp_path / "cache")


def test_kills_lose_no_acknowledged_write(tmp_path):
    assert crashes.run(tmp_path, kills=5) > 0
