"""Decides which of the children's hits are the same document."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hybrid_retriever.search.ensemble.answers import Answer, StoredMatches
from hybrid_retriever.support.arrays import Array, hash_texts, unit
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Ranking

_WORD_BUCKETS = 4096


@dataclass
class Entry:
    key: str
    """The document's id, made distinct if it has none or another child's hit has it too."""
    document: Document
    sources: dict[int, tuple[Answer, str]] = field(default_factory=dict)
    """Child -> its answer, and the id that the document has there."""


class Pool:
    """Hits merge when id and text agree, or by `id_key`. Where two children share no ids, as when
    each made up its own, equal texts merge. Two ids from one child never do.
    """

    def __init__(self, id_key: str | None) -> None:
        self._id_key, self.indexer = id_key, Indexer(Analyzer())
        self.entries: dict[str, Entry] = {}
        self._by_content: defaultdict[Hashable, list[Entry]] = defaultdict(list)
        self._ids: defaultdict[int, set[str]] = defaultdict(set)

    def add(self, child: int, answer: Answer) -> list[Ranking]:
        """The answer's rankings, with the pool's keys for ids."""
        listed = {id_: answer.documents[id_] for id_ in answer.listed()}
        self._ids[child].update(document.id for document in listed.values() if document.id)
        kin = {other for other, ids in self._ids.items() if ids & self._ids[child]}
        found: dict[str, Entry] = {}
        taken: set[int] = set()
        # Sure matches go first, so that a guess cannot take their place.
        for id_, document in listed.items():
            for entry in self._by_content[self._content(document)]:
                if self._id_key or (document.id and entry.document.id == document.id):
                    found[id_] = entry
                    taken.add(id(entry))
        for id_, document in listed.items():
            if id_ not in found:
                found[id_] = self._by_text(document, kin, taken) or self._enter(document)
                taken.add(id(found[id_]))
            found[id_].sources.setdefault(child, (answer, id_))
        keys = {id_: entry.key for id_, entry in found.items()}
        return [_rekeyed(ranking, keys) for ranking in answer.rankings]

    def _content(self, document: Document) -> Hashable:
        if self._id_key is None:
            return document.text
        if self._id_key not in document.metadata:
            raise ValueError(f"id_key is {self._id_key!r}, but a hit has no such metadata key.")
        return repr(document.metadata[self._id_key])

    def _by_text(self, document: Document, kin: set[int], taken: set[int]) -> Entry | None:
        same = self._by_content[self._content(document)]
        if self._id_key or not same:
            return next(iter(same), None)
        free = [
            entry
            for entry in same
            if id(entry) not in taken
            and not (document.id and entry.document.id and kin & entry.sources.keys())
        ]
        return min(
            free, key=lambda e: repr(e.document.metadata) != repr(document.metadata), default=None
        )

    def _enter(self, document: Document) -> Entry:
        key = document.id
        while not key or key in self.entries:
            key += f"#{len(self.entries) + 1}"
        entry = self.entries[key] = Entry(key, document)
        self._by_content[self._content(document)].append(entry)
        return entry

    def fetch(self, keys: Sequence[str]) -> dict[str, Document]:
        return {key: self.entries[key].document for key in keys}

    def ids(self, sample: int | None = None) -> list[str]:
        return list(self.entries)[:sample]

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        return {}

    def sources(self, ids: Sequence[str]) -> None:
        """How large a source is cannot be told from the hits."""

    def titled(self, names: Sequence[str]) -> dict[str, list[str]]:
        """A child may hide documents, so no reference is followed."""
        return {}

    def units(self, keys: Sequence[str]) -> dict[str, Array]:
        """The vectors of one index of ours, if it found them all. Otherwise, of their words."""
        spaces: defaultdict[int, dict[str, tuple[Answer, str]]] = defaultdict(dict)
        for key in keys:
            for answer, id_ in self.entries[key].sources.values():
                spaces[id(answer.space)][key] = answer, id_
        for held in spaces.values():
            [(answer, _), *_], ids = held.values(), [id_ for _, id_ in held.values()]
            if answer.vectors and len(held) == len(keys) and (stored := answer.vectors(ids)):
                return {key: stored[id_] for key, (_, id_) in held.items() if id_ in stored}
        counts = np.zeros((len(keys), _WORD_BUCKETS), np.float32)
        for row, key in zip(counts, keys, strict=True):
            row[hash_texts(self.indexer.analyzer(self.entries[key].document.text)) % len(row)] = 1
        return dict(zip(keys, unit(counts), strict=True))

    def original(self, key: str) -> Any:
        """The framework's object for a key, or None if only an index of ours found it."""
        sources = self.entries[key].sources.values()
        answer, id_ = next(iter(sources))
        return answer.original(id_) if answer.original else None


def _rekeyed(ranking: Ranking, keys: dict[str, str]) -> Ranking:
    first: dict[str, int] = {}
    for at, id_ in enumerate(ranking.ids):
        if id_ in keys:
            first.setdefault(keys[id_], at)
    scores = (
        None if ranking.scores is None else [float(ranking.scores[at]) for at in first.values()]
    )

    def keyed(ids: frozenset[str]) -> frozenset[str]:
        return frozenset(keys[id_] for id_ in ids if id_ in keys)

    mentions = [m._replace(holders=keyed(m.holders)) for m in ranking.mentions]
    if (wording := ranking.lexical) and isinstance(stored := wording.matches, StoredMatches):
        places = {keys[id_]: at for id_, at in stored.places.items() if id_ in keys}
        wording = wording._replace(matches=replace(stored, places=places))
    return replace(ranking, ids=list(first), scores=scores, mentions=mentions, lexical=wording)
