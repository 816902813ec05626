"""Kills a writing process at seeded moments, and checks the folder after each kill.

The kills take turns: among writes, while Chroma saves its vector files, during a rebuild of the
collection, and during a migration from format 1. After each, the cache is deleted and the file
times are reset, as a `git clone` would.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from hybrid_retriever import HybridIndex

DIMENSION, IDS = 16, 3000
MOMENTS = ("writes", "flush", "rebuild", "migration")


def step(number):
    """The number-th write: ids, and whether they are deleted. Some are large enough to make Chroma
    save its vector index and us our cache.
    """
    generator = random.Random(number)
    size = generator.choice([1, 1, 1, 5, 40, 400])
    return [str(n) for n in generator.sample(range(IDS), size)], generator.random() < 0.25


def vector(id_, number):
    return np.random.default_rng([int(id_), number]).normal(size=DIMENSION)


def write(index, number):
    ids, deleting = step(number)
    if deleting:
        index.delete(ids)
    else:
        texts = [f"note id{id_} step{number}" for id_ in ids]
        index.add(texts, ids, [{"step": number}] * len(ids), [vector(i, number) for i in ids])


def write_for_ever(folder, first):
    print("ready", flush=True)
    index = HybridIndex(folder, False, language="en")
    for number in range(first, sys.maxsize):
        write(index, number)
        print(number, flush=True)


def applied(state, number):
    ids, deleting = step(number)
    kept = (
        {id_: value for id_, value in state.items() if id_ not in set(ids)} if deleting else state
    )
    return kept if deleting else {**state, **dict.fromkeys(ids, number)}


def verify(folder, acknowledged, in_flight):
    """The index is as last acknowledged, or as the interrupted write would leave it."""
    with HybridIndex(folder, False) as index:
        documents = index.get()
        found = {document.id: document.metadata["step"] for document in documents}
        assert found in (acknowledged, in_flight)
        assert all(d.text == f"note id{d.id} step{found[d.id]}" for d in documents)
        assert {hit.id for hit in index.search("note", IDS, mode="lexical")} == found.keys()
        units = index.store.read(None, lambda view: view.unit_vectors(list(found)))
        copy = index.collection.get(include=["metadatas", "embeddings"])
        assert (
            dict(zip(copy["ids"], (row["step"] for row in copy["metadatas"]), strict=True)) == found
        )
        for id_, copied in zip(copy["ids"], copy["embeddings"], strict=True):
            expected = vector(id_, found[id_])
            assert np.allclose(copied, expected, atol=1e-4), id_
            assert np.allclose(units[id_], expected / np.linalg.norm(expected), atol=1e-4), id_
    return found


def as_format_1(folder):
    """The collection alone, with the manifest that format 1 kept in it."""
    with HybridIndex(folder, False) as index:
        manifest = json.loads(index.collection.metadata["hybrid:manifest"])
        old = {key: manifest[key] for key in ("model", "analyzer", "analyzer_stamp", "tuned")}
        old |= {"format": 1, "language": "en", "language_given": True, "language_age": 0}
        notes = {"hybrid:manifest": json.dumps(old | {"shadowed": True}), "hybrid:revision": "0:0"}
        index.collection.modify(metadata=notes)
    for file in folder.glob("log.sqlite3*"):
        file.unlink()


def prepare(folder, moment):
    if moment == "rebuild":
        os.truncate(folder / "chroma.sqlite3", 0)
    elif moment == "migration":
        as_format_1(folder)


def await_moment(folder, moment, writer, generator):
    """Returns the lines that it had to read meanwhile."""

    def saved():
        try:
            return {f: f.stat().st_mtime_ns for f in folder.glob("*-*-*-*-*/data_level0.bin")}
        except OSError:
            return {}

    def until(condition):
        patience = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < patience and writer.poll() is None, f"no {moment} came"

    if moment == "writes":  # a few land while the folder is being opened
        lines = [writer.stdout.readline()] if generator.random() < 0.9 else []
        time.sleep(generator.uniform(0, 0.6))
        return lines
    if moment == "flush":
        lines, before = [writer.stdout.readline()], saved()
        until(lambda: any(before.setdefault(file, at) != at for file, at in saved().items()))
        time.sleep(generator.uniform(0, 0.002))
        return lines
    if moment == "rebuild":
        until(lambda: (folder / "chroma.sqlite3").stat().st_size)
        time.sleep(generator.uniform(0, 0.4))
    elif generator.random() < 0.3:
        time.sleep(generator.uniform(0, 1.0))
    else:
        until(lambda: any(folder.glob("log.*")))
        time.sleep(generator.uniform(0, 0.25))
    return []


def run(folder, kills, seed=0):
    """Returns how many writes were acknowledged, and how many kills came at each moment."""
    folder, generator, state, moments = Path(folder), random.Random(seed), {}, Counter()
    with HybridIndex(folder, False, language="en") as index:
        for number in range(first := 20):
            write(index, number)
            state = applied(state, number)
    total = 0
    for kill in range(kills):
        prepare(folder, moment := MOMENTS[kill % len(MOMENTS)])
        command = [sys.executable, "-m", "benchmarks.crashes", "--writer", str(folder), str(first)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            try:
                assert writer.stdout.readline() == "ready\n"
                lines = await_moment(folder, moment, writer, generator)
                assert writer.poll() is None, "the writer died by itself"
            finally:
                writer.kill()
            done = [int(line) for line in [*lines, *writer.stdout]]
        shutil.rmtree(folder / "cache", ignore_errors=True)
        for path in folder.rglob("*"):
            os.utime(path, (0, 0))
        for number in done:
            state = applied(state, number)
        first, total = first + len(done) + 1, total + len(done)
        state = verify(folder, state, applied(state, first - 1))
        moments[moment] += 1
    return total, moments


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--writer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.writer:
        import chromadb  # noqa: F401  (so that its import is not where the kills land)

        write_for_ever(options.writer[0], int(options.writer[1]))
    with tempfile.TemporaryDirectory() as scratch:
        writes, moments = run(scratch, options.kills, options.seed)
    print(f"{options.kills} kills {dict(moments)}, {writes} acknowledged writes, none lost.")
