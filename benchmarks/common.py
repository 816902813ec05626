"""What the benchmarks share: a vector cache outside the repository, and Markdown tables."""

import atexit
import os
from functools import cache
from pathlib import Path

import numpy as np

from hybrid_retriever import HybridIndex
from hybrid_retriever.evaluation.metrics import per_query
from hybrid_retriever.models import catalogue
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.support.arrays import hash_text

CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "hybrid-retriever"


class CachedEmbedder:
    """Embeds each text once, ever, so that every system under test gets the same vectors."""

    def __init__(self, name=catalogue.ENGLISH):
        self.model_name = name
        self._model = Model(name)
        self._path = CACHE / f"{name.replace('/', '--')}.vectors.npz"
        self._vectors = {}
        if self._path.exists():
            with np.load(self._path) as stored:
                self._vectors = dict(zip(stored["keys"].tolist(), stored["vectors"], strict=True))
        self._saved = len(self._vectors)
        atexit.register(self.save)

    def _embed(self, kind, texts, embed):
        keys = [hash_text(kind + text) for text in texts]
        if new := {k: text for k, text in zip(keys, texts, strict=True) if k not in self._vectors}:
            self._vectors.update(zip(new, embed(list(new.values())), strict=True))
        return np.array([self._vectors[key] for key in keys])

    def embed_documents(self, texts):
        return self._embed("d", texts, self._model.documents)

    def embed_queries(self, texts):
        return self._embed("q", texts, self._model.queries)

    def embed_query(self, text):
        return self.embed_queries([text])[0]

    def save(self):
        if len(self._vectors) > self._saved:
            CACHE.mkdir(parents=True, exist_ok=True)
            keys = np.array(list(self._vectors), np.uint64)
            np.savez(self._path, keys=keys, vectors=np.array(list(self._vectors.values())))
            self._saved = len(keys)


@cache
def cached(name):
    return CachedEmbedder(name)


def embedder_for(documents, name=None):
    """The named model, or the one that an index would choose."""
    return cached(name or catalogue.default_for(None, [document.text for document in documents]))


def build_index(documents, embedder, path=None):
    """With the windows that a model gets when it is given by name."""
    index = HybridIndex(path, embedder, windows=True)
    index.add_documents(documents)
    index.calibrate()
    embedder.save()
    return index


def ndcg(labels, rankings):
    """nDCG@10 of each query, from one list of ids for each."""
    return per_query(labels, dict(zip(labels.queries, rankings, strict=True)))["nDCG"]


def ids_of(results):
    return [[hit.id for hit in result] for result in results]


def share(flags):
    return f"{np.mean(flags):.2%}" if len(flags) else ""


class Table:
    """Prints each row as it comes, since a run takes minutes."""

    def __init__(self, *header):
        self.rows = []
        print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)

    def row(self, name, *values, digits=3):
        self.rows.append(values)
        cells = [
            f"{value:.{digits}f}" if isinstance(value, float) else str(value) for value in values
        ]
        print("| " + " | ".join([name, *cells]) + " |", flush=True)

    def mean(self):
        self.row("**mean**", *np.mean(self.rows, axis=0).tolist(), digits=4)
