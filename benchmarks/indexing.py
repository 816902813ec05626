"""The rate of `add_files` beside that of the model alone: python -m benchmarks.indexing FOLDER...

The model alone gets the very texts that `add_files` embeds, already in memory. They take turns,
and `add_files` fills and closes a new index each time. Loading the model is not timed.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import Table
from benchmarks.timing import seconds
from hybrid_retriever import HybridIndex
from hybrid_retriever.files import ingestion
from hybrid_retriever.models import catalogue
from hybrid_retriever.models.embedders import Model


def chunks_of(folders):
    """The chunks that `add_files` makes, without the cost of a real model."""
    with HybridIndex(embedder=lambda texts: [[1.0]] * len(texts)) as index:
        index.add_files(folders)
        return index.get()


def add_files(folders, in_memory):
    with tempfile.TemporaryDirectory() as home, HybridIndex(None if in_memory else home) as index:
        index.add_files(folders)


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chunks = chunks_of(options.folders)
    texts = list(dict.fromkeys(map(ingestion.embedded_text, chunks)))
    model = Model(catalogue.default_for(None, [chunk.text for chunk in chunks]))
    model.documents(texts[:64])
    systems = {
        "the model alone": partial(model.documents, texts, len(texts)),
        "`add_files`, in memory": partial(add_files, options.folders, True),
        "`add_files`, into a folder": partial(add_files, options.folders, False),
    }
    rounds = [[seconds(work) for work in systems.values()] for _ in range(options.rounds)]
    times = [statistics.median(own) for own in zip(*rounds, strict=True)]
    table = Table(f"{len(chunks):,} chunks", "seconds", "chunks a second", "of the model's rate")
    for name, time in zip(systems, times, strict=True):
        table.row(name, time, round(len(chunks) / time), f"{times[0] / time:.0%}", digits=2)


if __name__ == "__main__":
    main()
