"""BM25 (Robertson and Zaragoza 2009) as a `rank_bm25.BM25` on array postings.

score = sum over the query's terms of idf * tf * (k1 + 1) / (tf + k1 * (1 - b + b * len / avgdl))
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rank_bm25 import BM25

from hybrid_retriever.arrays import Array, Growable, best_first, hash_texts, leaders
from hybrid_retriever.checks import check_number
from hybrid_retriever.lexical.analyzer import Tokenizer
from hybrid_retriever.lexical.postings import LEAD_MARK, Gathered, Postings, follower_marks
from hybrid_retriever.lexical.query import K1, B, Matches, TermQuery, idf


@dataclass(frozen=True, slots=True)
class Collection:
    """The rows that take part in a search. All statistics are theirs alone."""

    mask: Array | None
    size: int
    average_length: float


class Scored(NamedTuple):
    scores: Array
    """One for each row."""
    found: Gathered
    frequencies: Array
    idf: Array


class PostingsBM25(BM25):  # type: ignore[misc]
    """Like `BM25Okapi`, with an IDF that is always positive, and with `add` and `remove`."""

    def __init__(
        self,
        corpus: Iterable[Sequence[str]] = (),
        tokenizer: Tokenizer | None = None,
        k1: float = K1,
        b: float = B,
    ) -> None:
        # The base constructor builds a dict for each document, which is what this class replaces.
        self.tokenizer = tokenizer
        self.k1, self.b = check_number(k1, "k1"), check_number(b, "b", high=1)
        self.restore(Postings(), np.zeros(0, np.float32), np.zeros(0, bool))
        self.add([list(tokenizer(str(text))) for text in corpus] if tokenizer else list(corpus))

    def restore(self, postings: Postings, lengths: Array, alive: Array) -> None:
        self.postings, self.lengths, self.alive = postings, Growable(lengths), Growable(alive)
        self._living = int(alive.sum())
        self._total_length = int(lengths[alive].sum(dtype=np.float64))

    @property
    def corpus_size(self) -> int:
        """The number of rows. A removed row keeps its place, and scores zero, until `compact`."""
        return len(self.alive.values)

    @property
    def avgdl(self) -> float:
        return self._total_length / max(self._living, 1)

    @property
    def doc_len(self) -> list[int]:
        return list(map(int, self.lengths.values))

    def add(self, documents: Sequence[Sequence[str]]) -> None:
        lengths = self.postings.add(documents)
        self.lengths.extend(lengths)
        self.alive.extend(np.ones(len(lengths), bool))
        self._living += len(lengths)
        self._total_length += int(lengths.sum())

    def remove(self, rows: Iterable[int]) -> None:
        living = [row for row in set(rows) if self.alive.values[row]]
        self.alive.values[living] = False
        self._living -= len(living)
        self._total_length -= int(self.lengths.values[living].sum(dtype=np.float64))

    def compact(self) -> None:
        alive = self.alive.values
        self.restore(self.postings.compacted(alive), self.lengths.values[alive], alive[alive])

    def collection(self, mask: Array | None = None) -> Collection:
        if mask is None:
            whole = self._living == self.corpus_size
            return Collection(None if whole else self.alive.values, self._living, self.avgdl)
        mask = mask & self.alive.values
        size = int(np.count_nonzero(mask))
        total = float(np.einsum("i,i", self.lengths.values, mask, dtype=np.float64))
        return Collection(mask, size, total / max(size, 1))

    def get_scores(self, query: Sequence[str]) -> Array:
        weights: dict[str, float] = {}
        for term in query:
            weights[term] = weights.get(term, 0.0) + 1.0
        return self._score(TermQuery(weights), self.collection()).scores

    def get_batch_scores(self, query: Sequence[str], doc_ids: Sequence[int]) -> list[float]:
        return list(self.get_scores(query)[list(doc_ids)].tolist())

    def frequencies(self, terms: Sequence[str], collection: Collection) -> list[int]:
        hashes = hash_texts(terms)
        known = self.postings.holds(hashes)
        counts = np.zeros(len(terms), np.int64)
        counts[known] = self.postings.gather(hashes[known], collection.mask).sizes.sum(axis=0)
        return list(counts.tolist())

    def match(
        self, query: TermQuery, collection: Collection, depth: int, ids: Sequence[str], ties: Array
    ) -> Matches:
        scores, found, frequencies, rarity = self._score(query, collection)

        def summed(terms: Iterable[str]) -> Array:
            chosen = rarity * [term in terms for term in query.weights]
            return np.bincount(found.rows, _spread(chosen, found), len(scores))

        order = self._orderable(scores, found)
        exact = None
        if query.identifiers:
            exact = summed({identifier.term for identifier in query.identifiers})
            order = order + exact * 1e9
        rows = leaders(order, depth, above=0.0)
        rows = rows[best_first(order[rows], ties[rows], depth)]
        best = [ids[row] for row in rows.tolist()]
        held = {} if exact is None else dict(zip(best, exact[rows].tolist(), strict=True))
        return Matches(
            best,
            scores[rows],
            {id_: rarity for id_, rarity in held.items() if rarity},
            frequencies.tolist(),
            collection.size,
            float(summed(query.words)[rows].max()) if best else 0.0,
        )

    def _orderable(self, scores: Array, found: Gathered) -> Array:
        """Scores that are above zero in just the rows that hold a query term."""
        return scores

    def _saturate(self, counts: Array, relative_lengths: Array) -> Array:
        k1, b = self.k1, self.b
        return np.asarray(counts * (k1 + 1) / (counts + (k1 * (1 - b) + k1 * b * relative_lengths)))

    def _idf(self, query: TermQuery, frequencies: Array, collection: Collection) -> Array:
        return idf(frequencies, collection.size)

    def _score(self, query: TermQuery, collection: Collection) -> Scored:
        hashes = hash_texts(query.weights)
        # Documents that hold nothing but stop words are not a corpus.
        mask = collection.mask if collection.average_length else np.zeros(self.corpus_size, bool)
        found = self.postings.gather(hashes, mask)
        frequencies = found.sizes.sum(axis=0)
        rarity = self._idf(query, frequencies, collection)
        lengths = self.lengths.values[found.rows] / np.float64(collection.average_length or 1)
        gains = self._saturate(found.counts.astype(np.float64), lengths)
        if query.lead_weight:
            gains += (found.marks >= LEAD_MARK) * query.lead_weight
        gains *= _spread(rarity * list(query.weights.values()), found)
        if query.followers and len(gains):
            self._reward_pairs(query, hashes, found, gains, lengths, collection.size)
        scores = np.bincount(found.rows, gains, self.corpus_size).astype(np.float64, copy=False)
        return Scored(scores, found, frequencies, rarity)

    def _reward_pairs(
        self,
        query: TermQuery,
        hashes: Array,
        found: Gathered,
        gains: Array,
        lengths: Array,
        size: int,
    ) -> None:
        """Add each adjacent pair as one more term, seen once, with the IDF of the pair."""
        place = {term: at for at, term in enumerate(query.weights)}
        following = np.array([place[query.followers.get(term, term)] for term in place])
        steps = following - np.arange(len(place))
        marks = follower_marks(hashes[following]) * (steps != 0)
        marked = (found.marks & _spread(marks, found)).nonzero()[0]
        # A mark can be another word's, so the follower has to be in the document too.
        slots = np.arange(found.sizes.size).repeat(found.sizes.ravel())
        keys = (slots << 32) + found.rows
        terms = slots[marked] % len(place)
        wanted = keys[marked] + (steps << 32)[terms]
        present = keys.take(keys.searchsorted(wanted), mode="clip") == wanted
        marked, terms = marked[present], terms[present]
        rarity = query.pair_weight * idf(np.bincount(terms), size)
        gains[marked] += rarity[terms] * self._saturate(np.ones(1), lengths[marked])


def _spread(by_term: Array, found: Gathered) -> Array:
    """One value for each term, repeated for each of its postings."""
    segments = len(found.sizes)
    return (by_term if segments == 1 else np.tile(by_term, segments)).repeat(found.sizes.ravel())
