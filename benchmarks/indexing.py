"""The rate of `add_files` beside that of the model alone: python -m benchmarks.indexing FOLDER...

It times the calls to the model within each run, and gives their share of the whole. That is
steadier than a separate run of the model, as a machine's speed drifts. Each run fills and closes a
new index. Loading the model is not timed.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.common import Table
from hybrid_retriever import HybridIndex
from hybrid_retriever.models.encoder import Encoder


def add_files(folders, in_memory):
    """Returns the chunks, their rate, and the share of the time that was spent in the model."""
    embed, spent = Encoder.embed, []

    def timed(encoder, texts):
        start = time.perf_counter()
        vectors = embed(encoder, texts)
        spent.append(time.perf_counter() - start)
        return vectors

    start = time.perf_counter()
    with (
        mock.patch.object(Encoder, "embed", timed),
        tempfile.TemporaryDirectory() as home,
        HybridIndex(None if in_memory else home) as index,
    ):
        chunks = index.add_files(folders).chunks
    total = time.perf_counter() - start
    return chunks, chunks / total, sum(spent) / total


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    add_files(__file__, in_memory=False)  # This loads the model and Chroma.
    places = {"in memory": True, "into a folder": False}
    rounds = [
        [add_files(options.folders, in_memory) for in_memory in places.values()]
        for _ in range(options.rounds)
    ]
    table = Table("`add_files`", "chunks", "chunks a second", "of the model's rate")
    for name, (chunks, rate, share) in zip(places, np.median(rounds, axis=0), strict=True):
        table.row(name, round(chunks), round(rate), f"{share:.0%}")


if __name__ == "__main__":
    main()
