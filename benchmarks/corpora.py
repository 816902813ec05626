"""Corpora of any size, from real text, for the timing benchmarks."""

import random
import re

import numpy as np

from hybrid_retriever import Document
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.support.arrays import unit


def real(folders):
    """The sets' documents and their distinct queries, each shuffled."""
    texts = sorted({d.text for folder in folders for d in read_beir_corpus(folder) if d.text})
    queries = sorted({q for folder in folders for q in read_beir_labels(folder).queries.values()})
    random.Random(0).shuffle(texts)
    random.Random(0).shuffle(queries)
    return texts, queries


def shortened(texts, words):
    """Each text's first words, as titles or product names are."""
    return list(dict.fromkeys(" ".join(text.split()[:words]) for text in texts))


def pasted(texts, count, words=500):
    """Long queries, as when an issue or a page is pasted in."""
    generator, long = random.Random(0), [text for text in texts if len(text.split()) > words // 5]
    return [" ".join(" ".join(generator.sample(long, 5)).split()[:words]) for _ in range(count)]


def numbered(texts):
    """`bucket` lets a filter pass any share of the documents, in thousandths."""
    return [Document(f"doc-{at}", text, {"bucket": at % 1000}) for at, text in enumerate(texts)]


def blends(texts, size, seed=0):
    """Made-up chunks: a real text with a sentence of another after it. Yields the first's place."""
    generator = random.Random(seed)
    for at in range(size):
        first, other = generator.randrange(len(texts)), generator.choice(texts)
        yield (
            first,
            f"{texts[first]} {generator.choice(re.split(r'(?<=[.?!]) ', other))[:200]} #{at}",
        )


class Grown:
    """An embedder for a corpus grown past the real texts. A made-up chunk's vector lies near its
    real text's, so the vectors cluster as real ones do.
    """

    def __init__(self, texts, size, embedder):
        self._embedder, self.texts, self._vectors = embedder, texts[:size], {}
        if size > len(texts):
            sources, made = zip(*blends(texts, size - len(texts)), strict=True)
            centres = embedder.embed_documents(texts)[list(sources)]
            noise = np.random.default_rng(0).standard_normal(centres.shape, np.float32)
            self._vectors = dict(zip(made, unit(centres + 0.6 * unit(noise)), strict=True))
            self.texts = [*texts, *made]

    def embed_documents(self, texts):
        known = self._vectors
        return np.array(
            [known[t] if t in known else self._embedder.embed_documents([t])[0] for t in texts]
        )

    def embed_query(self, text):
        return self._embedder.embed_query(text)
