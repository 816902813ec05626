"""Labelled sets as trials: a corpus, a model, and queries that it does and does not answer."""

import json
import random
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import folders
from benchmarks.common import build_index, cached, embedder_for
from hybrid_retriever import Document
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue
from hybrid_retriever.support.arrays import hash_text

SUBJECTS = json.loads(Path(__file__).with_name("subjects.json").read_text())
SUBJECT_OF = {name: subject for subject, names in SUBJECTS.items() for name in names}
PARAPHRASES = "paraphrases"
FRAMES = ("what is {}", "tell me about {}", "anything on {}?", "where is {} mentioned")
# Models other than a set's default are tried on sets of up to so many characters.
MOST_CHARACTERS = {"MiniLM": 1_500_000, "weak": 1_500_000, "other default": 600_000}


class Weakened:
    """A model cut to its first dimensions. With none left, each text gets a random vector."""

    def __init__(self, embedder, dimensions):
        self._embedder, self._dimensions = embedder, dimensions
        self.save = embedder.save

    def _embed(self, texts, embed):
        if self._dimensions:
            return embed(texts)[:, : self._dimensions]
        return np.array([np.random.default_rng(hash_text(t)).normal(size=32) for t in texts])

    def embed_documents(self, texts):
        return self._embed(texts, self._embedder.embed_documents)

    def embed_queries(self, texts):
        return self._embed(texts, self._embedder.embed_queries)

    def embed_query(self, text):
        return self.embed_queries([text])[0]


@dataclass
class Trial:
    name: str
    """The set's."""
    documents: list
    embedder: object
    own: list
    """Each query, with the grade of each id that is relevant to it."""
    near_misses: list
    """Queries on the corpus's subject that it does not answer."""
    messages: list
    strangers: list
    """Queries from sets on other subjects."""
    variant: str = ""
    """How it differs from the set as it is, with its default model."""
    folder: Path | None = None
    """Where its documents are the chunks of files."""

    @cached_property
    def index(self):
        if self.folder is None:
            return build_index(self.documents, self.embedder)
        return folders.folder_index(self.folder, self.embedder)

    @property
    def is_english(self):
        return catalogue.is_english([document.text for document in self.documents])

    def with_other_models(self):
        size = sum(len(document.text) for document in self.documents)
        other = catalogue.MULTILINGUAL if self.is_english else catalogue.ENGLISH
        models = {"other default": cached(other)}
        if self.is_english:
            minilm = cached(catalogue.MINILM)
            models |= {"MiniLM": minilm, "weak": Weakened(minilm, 32)}
            models |= {"random": Weakened(minilm, 0)} if size < 600_000 else {}
        fitting = (name for name in models if size < MOST_CHARACTERS.get(name, size + 1))
        return [replace(self, embedder=models[name], variant=name) for name in fitting]

    def as_rows(self):
        """As if unrelated documents were stored in a few files, as a table's rows are."""
        chance, files = random.Random(0), max(len(self.documents) // 30, 3)
        sources = (f"{int(chance.random() ** 2 * files)}.csv" for _ in self.documents)
        pairs = zip(self.documents, sources, strict=True)
        rows = [replace(document, metadata={"source": source}) for document, source in pairs]
        return replace(self, documents=rows, variant="rows")

    def cut(self, size):
        """A few of the documents. The queries whose answers were left out become near misses."""
        wanted = sorted({id_ for _, ids in self.own for id_ in ids})
        kept = set(random.Random(size).sample(wanted, min(size, (len(wanted) + 1) // 2)))
        return replace(
            self,
            documents=[document for document in self.documents if document.id in kept],
            own=[(query, ids) for query, ids in self.own if ids.keys() & kept],
            near_misses=[query for query, ids in self.own if kept.isdisjoint(ids)][:30],
            messages=self.messages[size % 3 :: 3],
            strangers=self.strangers[size % 5 :: 5],
            variant=f"{self.variant} cut to {size}",
        )

    def renamed(self):
        """Its queries, asked of a made-up thing in place of the one that they name."""
        chance, named = random.Random(0), re.compile(r"(?<=[a-z,] )[A-Z]\w+(?: [A-Z]\w+)*")
        syllables = ("vor", "lan", "zek", "miro", "tash", "quin", "dova", "brek")
        asked = [query for query, _ in self.own if len(query) < 200 and named.search(query)][:40]
        return [named.sub("".join(chance.sample(syllables, 3)).title(), query) for query in asked]

    def mentions(self):
        """Short questions about one word of a document, of which the sets have few."""
        chance, asked = random.Random(0), []
        for document in chance.sample(self.documents, min(40, len(self.documents))):
            if words := re.findall(r"\b[a-z]{7,}\b", document.text):
                asked.append((chance.choice(FRAMES).format(chance.choice(words)), {document.id: 1}))
        return asked if self.is_english else []


def off_topic_queries(name, labels):
    """25 from each set on another subject. A general corpus takes queries and lends none."""
    if name not in SUBJECT_OF:
        return []
    lenders = [
        o for o in labels if SUBJECT_OF.get(o, "general") not in (SUBJECT_OF[name], "general")
    ]
    return [query for other in lenders for query in labels[other].sample(25).queries.values()]


def beir_trials(paths, messages, queries, model=None):
    labels = {path.name: read_beir_labels(path).sample(queries) for path in paths}
    for path in paths:
        own, documents = labels[path.name], read_beir_corpus(path)
        judged = [
            (query, {id_: grade for id_, grade in own.relevant[key].items() if grade > 0})
            for key, query in own.queries.items()
        ]
        listed = path / "unanswerable.txt"
        near_misses = listed.read_text().splitlines()[:queries] if listed.exists() else []
        strangers, embedder = off_topic_queries(path.name, labels), embedder_for(documents, model)
        yield Trial(path.name, documents, embedder, judged, near_misses, messages, strangers)


def paraphrase_trials(messages):
    """The small corpora of paraphrases.json, whole and cut down."""
    corpora = json.loads(Path(__file__).with_name("paraphrases.json").read_text())["corpora"]
    for number, (name, answers) in enumerate(corpora.items()):
        others = [q for o in corpora if o != name for asked in corpora[o].values() for q in asked]
        for size in (1, 3, len(answers)):
            kept = random.Random(size).sample(sorted(answers), size)
            own = [(query, {text: 1}) for text in kept for query in answers[text]]
            rest = [query for text in answers if text not in kept for query in answers[text]]
            documents, start = [Document(text, text) for text in kept], (number + size) % 5
            unanswered = rest, messages[start::5], others[start::5]
            for model in (catalogue.ENGLISH, catalogue.MINILM, catalogue.MULTILINGUAL):
                yield Trial(name, documents, cached(model), own, *unanswered, PARAPHRASES)


def folder_trial(path, corpus, messages):
    """Its questions name files, and in them lines or answers."""
    trial = Trial(path.name, [], cached(catalogue.ENGLISH), [], [], messages, [], folder=corpus)
    trial.documents = list(trial.index)
    for question in folders.questions(path):
        if grades := folders.grades(question, trial.documents):
            trial.own.append((question["query"], grades))
    return trial
