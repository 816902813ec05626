"""BM25 (Robertson and Zaragoza 2009) as a `rank_bm25.BM25` on array postings.

score = sum over the query's terms of idf * tf * (k1 + 1) / (tf + k1 * (1 - b + b * len / avgdl))
"""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rank_bm25 import BM25

from hybrid_retriever.lexical.postings import LEAD_MARK, Gathered, Postings, follower_mark
from hybrid_retriever.lexical.query import K1, B, Matches, TermQuery, idf
from hybrid_retriever.support.arrays import Array, Growable, best_first, hash_texts, leaders
from hybrid_retriever.support.checks import check_number
from hybrid_retriever.text.analyzer import Tokenizer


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
    idf: list[float]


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
        counts[known] = self.postings.gather(hashes[known], collection.mask).frequencies
        return list(counts.tolist())

    def match(
        self, query: TermQuery, collection: Collection, depth: int, ids: Sequence[str], ties: Array
    ) -> Matches:
        scores, found, rarity = self._score(query, collection)

        def summed(terms: Container[str]) -> Array:
            chosen = [r * (term in terms) for term, r in zip(query.weights, rarity, strict=True)]
            return np.bincount(found.rows, found.spread(chosen), len(scores))

        order = self._orderable(scores, found)
        exact = None
        if query.identifiers:
            exact = summed({identifier.term for identifier in query.identifiers})
            order = order + exact * 1e9
        rows = leaders(order, depth, above=0.0)
        rows = rows.take(best_first(order.take(rows), ties.take(rows), depth))
        best = [ids[row] for row in rows.tolist()]
        held = {} if exact is None else dict(zip(best, exact[rows].tolist(), strict=True))
        return Matches(
            best,
            scores.take(rows),
            {id_: rarity for id_, rarity in held.items() if rarity},
            found.frequencies,
            collection.size,
            max(summed(query.words).take(rows).tolist(), default=0.0),
        )

    def _orderable(self, scores: Array, found: Gathered) -> Array:
        """Scores that are above zero in just the rows that hold a query term."""
        return scores

    def _saturate(self, counts: Array | float, lengths: Array, average: float) -> Array:
        gains: Array = lengths * np.float64(self.k1 * self.b / average)
        gains += self.k1 * (1 - self.b)
        gains += counts
        np.divide(counts, gains, out=gains)
        gains *= self.k1 + 1
        return gains

    def _idf(self, query: TermQuery, found: Gathered, collection: Collection) -> list[float]:
        return idf(found.frequencies, collection.size)

    def _score(self, query: TermQuery, collection: Collection) -> Scored:
        hashes = hash_texts(query.weights)
        # Documents that hold nothing but stop words are not a corpus.
        average = collection.average_length
        mask = collection.mask if average else np.zeros(self.corpus_size, bool)
        found = self.postings.gather(hashes, mask)
        rarity = self._idf(query, found, collection)
        if not len(found.rows):
            return Scored(np.zeros(self.corpus_size), found, rarity)
        lengths = self.lengths.values.take(found.rows)
        gains = self._saturate(found.counts.astype(np.float64), lengths, average)
        if query.lead_weight:
            gains += (found.marks >= LEAD_MARK) * query.lead_weight
        gains *= found.spread(list(map(operator.mul, rarity, query.weights.values())))
        if query.followers:
            places, terms = _adjacent(query, hashes, found)
            # A pair is one more term, seen once, with an IDF of its own.
            pair_rarity = np.array(idf(np.bincount(terms).tolist(), collection.size))
            once = self._saturate(1.0, lengths.take(places), average)
            gains[places] += query.pair_weight * pair_rarity.take(terms) * once
        return Scored(np.bincount(found.rows, gains, self.corpus_size), found, rarity)


def _adjacent(query: TermQuery, hashes: Array, found: Gathered) -> tuple[Array, Array]:
    """The postings whose term is followed as in the query, and those terms' numbers."""
    place = {term: at for at, term in enumerate(query.weights)}
    steps = [place[query.followers.get(term, term)] - at for term, at in place.items()]
    listed = hashes.tolist()
    marks = [step and follower_mark(listed[at + step]) for at, step in enumerate(steps)]
    marked = ((found.marks & found.spread(marks, np.uint16)) > 0).nonzero()[0]
    # A mark can be another word's, so the follower has to be in the document too.
    keys = np.arange(0, len(found.sizes) << 32, 1 << 32).repeat(found.sizes)
    keys += found.rows
    wanted = keys.take(marked)
    terms = (wanted >> 32) % len(steps)
    wanted += np.array([step << 32 for step in steps]).take(terms)
    present = keys.take(keys.searchsorted(wanted), mode="clip") == wanted
    return marked[present], terms[present]
