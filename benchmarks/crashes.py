"""Kills a writing process at seeded moments, and checks the folder after each kill."""

import argparse
import random
import subprocess
import sys
import tempfile
import time

import numpy as np

from hybrid_retriever import HybridIndex

DIMENSION, IDS = 16, 3000


def step(number):
    """The number-th write: ids, and whether they are deleted. Some are large enough to make Chroma
    save its vector index and us our cache.
    """
    generator = random.Random(number)
    size = generator.choice([1, 1, 1, 5, 40, 400])
    return [str(n) for n in generator.sample(range(IDS), size)], generator.random() < 0.25


def vector(id_, number):
    return np.random.default_rng([int(id_), number]).normal(size=DIMENSION)


def write_for_ever(folder, first):
    print("ready", flush=True)
    index = HybridIndex(folder, False, language="en")
    for number in range(first, sys.maxsize):
        ids, deleting = step(number)
        if deleting:
            index.delete(ids)
        else:
            texts = [f"note id{id_} step{number}" for id_ in ids]
            index.add(texts, ids, [{"step": number}] * len(ids), [vector(i, number) for i in ids])
        print(number, flush=True)


def applied(state, number):
    ids, deleting = step(number)
    kept = (
        {id_: value for id_, value in state.items() if id_ not in set(ids)} if deleting else state
    )
    return kept if deleting else {**state, **dict.fromkeys(ids, number)}


def verify(folder, acknowledged, in_flight):
    """Each document is as last acknowledged, or as the interrupted write would leave it."""
    with HybridIndex(folder, False) as index:
        documents = index.get()
        found = {document.id: document.metadata["step"] for document in documents}
        assert len(found) == len(index) == index.store.record.count()
        for id_ in acknowledged.keys() | found.keys():
            assert found.get(id_) in (acknowledged.get(id_), in_flight.get(id_)), id_
        assert all(d.text == f"note id{d.id} step{found[d.id]}" for d in documents)
        assert not index.store._differences(), "the legs and the record disagree"
        assert {hit.id for hit in index.search("note", IDS, mode="lexical")} == found.keys()
        units = index.store.unit_vectors(list(found))
        for id_, number in found.items():
            expected = vector(id_, number)
            assert np.allclose(units[id_], expected / np.linalg.norm(expected), atol=1e-5), id_
    return found


def run(folder, kills, seed=0):
    """Returns how many writes were acknowledged."""
    generator, state, first, total = random.Random(seed), {}, 0, 0
    for _ in range(kills):
        command = [sys.executable, "-m", "benchmarks.crashes", "--writer", str(folder), str(first)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            assert writer.stdout.readline() == "ready\n"
            # Most kills land among the writes; the rest while the folder is being opened.
            lines = [writer.stdout.readline()] if generator.random() < 0.9 else []
            time.sleep(generator.uniform(0, 0.6))
            assert writer.poll() is None, "the writer died by itself"
            writer.kill()
            done = [int(line) for line in [*lines, *writer.stdout]]
        for number in done:
            state = applied(state, number)
        first, total = first + len(done) + 1, total + len(done)
        state = verify(folder, state, applied(state, first - 1))
    return total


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
        writes = run(scratch, options.kills, options.seed)
    print(f"{options.kills} kills, {writes} acknowledged writes, none lost.")
