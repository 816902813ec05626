"""Decides which of the children's hits are the same document, and gives each document a *key*.

Hits merge when their ids and texts agree, or their `id_key`. Where two children share no ids, as
when each made up its own, equal texts merge. Two ids from one child never do.

Reading every hit's text from a store costs more than all the rest of a search. So a pool first
trusts ids and remembered hashes, and checks them for the few documents that are fetched. If a check
fails, the search is repeated in an exact pool, for which every text is read.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.search.ensemble.hits import Hits
from hybrid_retriever.search.ensemble.results import ChildResult
from hybrid_retriever.support.arrays import Array, hash_texts, unit
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.types.documents import Document

_WORD_BUCKETS = 4096
_INDEXER = Indexer(Analyzer())


class WrongMerge(Exception):
    """A fetched document does not have the text that the pool took it to have."""


class _Origin(NamedTuple):
    """A place to read documents from, with the ref that each key has there."""

    hits: Hits
    refs: dict[str, str]
    source: Any = None


@dataclass(eq=False)
class _Entry:
    """A document of a pool that merges by content, as its first child gave it."""

    key: str
    hits: Hits
    ref: str
    children: set[int]

    @property
    def id(self) -> str:
        return self.hits.ids[self.ref]


class Pool:
    """The hits of one search. To the driver they are the corpus, as children show no more."""

    indexer = _INDEXER

    def __init__(self, id_key: str | None, where: Filter | None, is_exact: bool) -> None:
        self.is_exact, self._id_key, self._where = is_exact, id_key, where
        self._merges_by_id: bool | None = False if is_exact else None
        self._origins: list[_Origin] = []
        self._keys: dict[str, None] = {}
        self._text_hashes: dict[str, int] = {}
        self._entries: defaultdict[Hashable, list[_Entry]] = defaultdict(list)
        self._ids_of_child: defaultdict[int, set[str]] = defaultdict(set)

    def add(self, results: Sequence[tuple[int, ChildResult]]) -> list[Mapping[str, str]]:
        """Merge results, each given with its child's number. Return each one's keys, by ref."""
        if self._merges_by_id is None:
            self._merges_by_id = _share_ids([result.hits for _, result in results])
        found = []
        for child, result in results:
            keys = result.hits.ids if self._merges_by_id else self._merged(child, result.hits)
            # Where two of a child's hits have one key, the better one stands for it.
            refs = dict(zip(reversed([*keys.values()]), reversed([*keys]), strict=True))
            self._origins.append(_Origin(result.hits, refs, result.source))
            self._keys.update(dict.fromkeys(keys.values()))
            found.append(keys)
        return found

    def _merged(self, child: int, hits: Hits) -> dict[str, str]:
        """Match a child's hits to the pool's entries by content, and return their keys by ref."""
        hashes, own_ids = hits.text_hashes(), self._ids_of_child[child]
        contents = self._values_of_id_key(hits) if self._id_key else hashes
        own_ids.update(filter(None, hits.ids.values()))
        sharing = {other for other, ids in self._ids_of_child.items() if ids & own_ids}
        # Matches by id go first, so that a match by text alone cannot take their place.
        sure = {
            ref: entry
            for ref, content in contents.items()
            for entry in self._entries.get(content, ())
            if entry.id == hits.ids[ref] != ""
        }
        taken, keys = set(sure.values()), {}
        for ref, content in contents.items():
            alike = self._entries[content]
            entry = sure.get(ref)
            if entry is None and alike:
                entry = alike[0] if self._id_key else _best_match(hits, ref, alike, taken, sharing)
            if entry is None:
                alike.append(entry := _Entry(self._new_key(hits.ids[ref]), hits, ref, set()))
                self._text_hashes[entry.key] = hashes[ref]
            entry.children.add(child)
            taken.add(entry)
            keys[ref] = entry.key
        return keys

    def _values_of_id_key(self, hits: Hits) -> Mapping[str, Hashable]:
        documents, key = hits.documents(hits.ids), self._id_key or ""
        if any(key not in document.metadata for document in documents.values()):
            raise ValueError(f"id_key is {key!r}, but a hit has no such metadata key.")
        return {ref: repr(document.metadata[key]) for ref, document in documents.items()}

    def _new_key(self, id_: str) -> str:
        """Return the id, made distinct if it is empty or another child's hit has it too."""
        while not id_ or id_ in self._text_hashes:
            id_ += f"#{len(self._text_hashes) + 1}"
        return id_

    def locate(
        self, corpus: Hits, by_id: Mapping[str, str], by_text_hash: Mapping[int, str]
    ) -> dict[str, str]:
        """Find the pool's documents in a child's whole corpus. Return their refs there, by key."""
        if self._merges_by_id:
            refs = {key: by_id[key] for key in self._keys if key in by_id}
            self._origins.append(_Origin(corpus, refs))  # `fetch` will check these matches too.
            return refs
        hashes = self._text_hashes.items()
        return {key: by_text_hash[own] for key, own in hashes if own in by_text_hash}

    def origin(self, key: str) -> tuple[str, Any]:
        """Return a fetched key's own id, and its framework's object unless it is from our index."""
        hits, ref = next(
            (h, refs[key]) for h, refs, _ in self._origins if refs.get(key) in h.loaded
        )
        return hits.loaded[ref].id, hits.originals.get(ref)

    # The driver's `Documents` protocol follows.

    def fetch(self, keys: Sequence[str]) -> dict[str, Document]:
        """Return each key's document as its first child has it."""
        found: dict[str, Document] = {}
        for hits, refs, _ in self._origins:
            wanted = {refs[key]: key for key in keys if key in refs}
            for ref, document in hits.documents(wanted).items():
                found.setdefault(key := wanted[ref], document)
                own = hash(document.text)
                if not self.is_exact and self._text_hashes.setdefault(key, own) != own:
                    raise WrongMerge
        return {key: found[key] for key in keys if key in found}

    def ids(self, sample: int | None = None) -> list[str]:
        return list(self._keys)[:sample]

    def windows(self, documents: Mapping[str, Document]) -> dict[str, tuple[Array, Array]]:
        return {}

    def sources(self, ids: Sequence[str]) -> None:
        """The hits cannot tell how large a source is."""

    def titled(self, names: Sequence[str]) -> dict[str, list[str]]:
        """A child may hide documents, so no reference is followed."""
        return {}

    def unit_vectors(self, keys: Sequence[str]) -> dict[str, Array]:
        """Return the vectors of one index of ours if it found every key, and else bags of words."""
        by_source: defaultdict[Any, dict[str, str]] = defaultdict(dict)
        for _, refs, source in self._origins:
            by_source[source] |= {key: refs[key] for key in keys if key in refs}
        for source, refs in by_source.items():
            if source and len(refs) == len(keys):
                ids = list(refs.values())
                if stored := source.read(self._where, methodcaller("unit_vectors", ids)):
                    return {key: stored[ref] for key, ref in refs.items() if ref in stored}
        documents = self.fetch(keys)
        counts = np.zeros((len(documents), _WORD_BUCKETS), np.float32)
        for row, document in zip(counts, documents.values(), strict=True):
            row[hash_texts(self.indexer.analyzer(document.text)) % len(row)] = 1
        return dict(zip(documents, unit(counts), strict=True))


def _share_ids(lists: Sequence[Hits]) -> bool:
    """Whether every hit has an id of its own, and every two lists have one in common."""
    sets = [set(hits.ids.values()) for hits in lists]
    if any("" in ids or len(ids) < len(hits.ids) for ids, hits in zip(sets, lists, strict=True)):
        return False
    return not any(one.isdisjoint(other) for one, other in combinations(filter(None, sets), 2))


def _best_match(
    hits: Hits, ref: str, alike: Sequence[_Entry], taken: set[_Entry], sharing: set[int]
) -> _Entry | None:
    """Choose among entries with a hit's text. `sharing` are the children that use the same ids."""
    free = [
        entry
        for entry in alike
        if entry not in taken and not (hits.ids[ref] and entry.id and sharing & entry.children)
    ]
    if len(free) < 2:
        return free[0] if free else None
    own = _metadata(hits, ref)
    return min(free, key=lambda entry: _metadata(entry.hits, entry.ref) != own)


def _metadata(hits: Hits, ref: str) -> str:
    return repr([document.metadata for document in hits.documents([ref]).values()])
