"""Weights a parsed query by the corpus: each term's part in BM25, and each word's in coverage.

A word's *mass* is its IDF, and an unknown word has the highest. A query's *coverage* is the largest
share of its mass that one document holds.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.lexical.term_index import EXAMINED, Requirement, Scoring, TermIndex, idf
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.text.queries import Key, ParsedQuery, Term, Word
from hybrid_retriever.text.terms import STOP, prefix_term
from hybrid_retriever.text.words import is_unspaced
from hybrid_retriever.types.evidence import WordMatches
from hybrid_retriever.types.mentions import Identifier, Mention

# Beyond this many, as in a pasted log, compounds add to the scores but not to the evidence.
_MOST_COMPOUNDS = 200
_VALUES, _REWORDINGS = ("date", "amount"), ("joined", "shortened")


class WeightedQuery:
    """A parsed query with its postings and IDFs. `search` runs BM25, and finds the coverage.

    A word may have several terms, but a document can hold no more of it than its mass.
    """

    def __init__(self, query: ParsedQuery, index: TermIndex) -> None:
        self.query, self._weights = query, _weights(query)
        # Terms in several languages have a form for each, and the forms share their statistics.
        self._forms = list(dict.fromkeys(chain.from_iterable(self._weights)))
        self._place = place = dict(zip(self._forms, range(len(self._forms)), strict=True))
        self._lookup = index.look_up(self._forms, _followers(query, place))
        counts = self._lookup.doc_freqs
        size = max(index.size, *counts, 1)  # Other clients may have written meanwhile.
        self.doc_freq: dict[Term, int] = {}
        self._idf: dict[Term, float] = {}
        for term in self._weights:
            if len(term) == 1:
                count = counts[place[term[0]]]
            else:
                count = min(sum([counts[at] for at in self._places(term)]), size)
            self.doc_freq[term], self._idf[term] = count, idf(count or 1, size)
        self.max_idf = idf(1, size)
        self.known = [any(map(self.doc_freq.get, word.terms)) for word in query.words]
        self.masses = list(map(self._mass, query.words, self.known, strict=True))
        self.mass = sum(self.masses)
        self._held_keys = [key for key in query.keys if self.doc_freq[key.term]]
        self.covered = {at for key in self._held_keys for at in key.covers}
        """The numbers of the words that documents hold as part of a key, such as a date."""

    def _places(self, term: Term) -> set[int]:
        return {self._place[form] for form in term}

    def _mass(self, word: Word, known: bool) -> float:
        if word.role in ("minor", "stop") or (word.role == "symbol" and not known):
            return 0.0
        if not known and len(word.typed) > 1 and is_unspaced(word.typed):
            return constants.UNKNOWN_GRAM * self.max_idf
        if len(word.terms) == 1:
            return self._idf[word.terms[0]]
        if any(map(self.doc_freq.get, word.whole)):
            return self._of_spellings(word.whole)
        if word.identifiers:
            return self.max_idf
        return max(map(self._of_spellings, word.parts), default=self.max_idf)

    def _of_spellings(self, spellings: Iterable[Term]) -> float:
        return min(self._idf[term] for term in spellings)

    def search(self, depth: int) -> None:
        """Sets `matches`, `best_mass` (the most mass that one of them holds) and `coverage`."""
        for key in self._held_keys:
            if key.kind in _REWORDINGS:
                self._weights[key.term] = self._joined_weight(key)
        weights, idfs = [0.0] * len(self._forms), [0.0] * len(self._forms)
        for term, weight in self._weights.items():
            for form in term:
                at = self._place[form]
                if weight >= weights[at]:
                    weights[at], idfs[at] = weight, self._idf[term]
        scoring = Scoring(weights, idfs)
        if self.query.languages:
            pairs = constants.PAIR_WEIGHT if self.mass else constants.STOP_PAIR_WEIGHT
            scoring = Scoring(weights, idfs, constants.LEAD_WEIGHT, pairs)
        self.matches = self._lookup.best(scoring, depth, self._requirements())
        self.best_mass = min(max(self._held_masses().tolist(), default=0.0), self.mass)
        self.coverage = self.best_mass / self.mass if self.mass else float(bool(self.matches.ids))

    def word_matches(self, ids: Sequence[str]) -> WordMatches:
        """Measure how closely and how early these documents hold the query. Call `search` first.

        Words that no document holds lower every share, so that one stray word of a paraphrase does
        not pass for a whole match.
        """
        shares, total = [0.0] * len(self._forms), 0.0
        for term, weight in self._weights.items():
            if self.doc_freq[term] and term[0][0] != STOP:
                total += (share := min(weight, 1.0) * self._idf[term])
                for form in term:
                    shares[self._place[form]] = share
        for key in (key for key in self._held_keys if key.kind == "shortened"):
            for form in key.term:
                shares[self._place[form]] = sum(self.masses[at] for at in key.covers)
        total += sum(mass for mass, known in zip(self.masses, self.known, strict=True) if not known)
        return self._lookup.matches(ids, np.array(shares) / (total or 1.0))

    def _joined_weight(self, key: Key) -> float:
        """A joined form weighs as much as its words if it is the only way to find one of them."""
        known = all(self.known[at] for at in key.covers)
        mass = sum(self.masses[at] for at in key.covers)
        return (constants.JOINED_WEIGHT if known else 1.0) * mass / self._idf[key.term]

    def _requirements(self) -> list[Requirement]:
        """Documents with the query's identifiers or phrases are listed whatever they score."""
        named = [key.term for key in self._held_keys if key.identifier]
        requirements: list[Requirement] = [[[at for t in named for at in self._places(t)]]] * bool(
            named
        )
        for phrase in self.query.phrases:
            if phrase.terms and all(self.doc_freq[term] for term in phrase.terms):
                requirements.append([self._places(term) for term in phrase.terms])
        return requirements

    def _held_masses(self) -> Array:
        """How much of the query's mass each of the best documents holds."""
        held, keys = self.matches.held[:EXAMINED], self._held_keys
        # The first column sums the words with one term. Each other word has a column of its own.
        shares, caps = [[0.0] * len(self._forms)], [self.mass]
        for at, word in enumerate(self.query.words):
            mass = self.masses[at]
            if len(word.terms) == 1 and at not in self.covered:
                for form in set(word.terms[0]):
                    shares[0][self._place[form]] += mass
            elif mass and len(caps) < _MOST_COMPOUNDS:
                whole = [*word.whole, *(key.term for key in keys if at in key.covers)]
                shares.append(self._term_shares(word, whole, mass))
                caps.append(mass)
        if len(caps) == 1:
            return np.asarray(held.dot(shares[0]))
        return np.asarray(np.minimum(np.dot(shares, held.T).T, caps).sum(axis=1))

    def _term_shares(self, word: Word, whole: list[Term], mass: float) -> list[float]:
        """How much of a word's mass each term stands for."""
        shares, idfs = [0.0] * len(self._forms), list(map(self._of_spellings, word.parts))
        scale = mass / max(sum(idfs), mass)
        for spellings, part in zip(word.parts, idfs, strict=True):
            for form in chain.from_iterable(spellings):
                shares[self._place[form]] += part * scale
        for form in chain.from_iterable(whole):
            shares[self._place[form]] = mass
        return shares

    def absent(self) -> list[Key]:
        """The identifiers that no document holds, in this or any other spelling."""
        return [k for k in self.query.keys if k.identifier and self.covered.isdisjoint(k.covers)]

    def unknown(self) -> list[int]:
        """The numbers of the words that no document holds, in this or any other spelling."""
        return [
            at
            for at, word in enumerate(self.query.words)
            if not (self.known[at] and len(word.terms) == 1 and not word.identifiers)
            and word.role == "word"
            and at not in self.covered
            and not self._holds(word)
        ]

    def _holds(self, word: Word) -> bool:
        """The parts of "well-known" stand for it, but those of "SQLite" do not."""
        if any(map(self.doc_freq.get, word.whole)):
            return True
        is_name = word.identifiers or (
            len(word.parts) > 1 and word.typed.isalnum() and not word.typed[0].isdigit()
        )
        return not is_name and all(any(map(self.doc_freq.get, part)) for part in word.parts)

    def mentions(self) -> list[Mention]:
        """The identifiers and phrases that documents hold, and the codes that none holds."""
        if not (self.query.keys or self.query.phrases):
            return []
        absent = self.absent()
        found = {
            key.identifier.term: self._mention(key.identifier, key.covers, [key.term])
            for key in self.query.keys
            if key.identifier
            and (self.doc_freq[key.term] or (key.identifier.kind == "code" and key in absent))
        }
        phrases = [self._mention(p.identifier, p.covers, p.terms) for p in self.query.phrases]
        return [*found.values(), *phrases]

    def _mention(self, identifier: Identifier, covers: Sequence[int], terms: list[Term]) -> Mention:
        ids, held = self.matches.ids, self.matches.held
        holding = np.ones(len(held), bool)
        for term in terms:
            holding &= held.take(list(self._places(term)), axis=1).any(axis=1)
        holders = holding.nonzero()[0].tolist()
        mass = sum(self.masses[at] for at in covers)
        return Mention(
            identifier,
            frozenset(covers),
            mass / self.mass if self.mass else 1.0,
            sum(self._idf[term] for term in terms) or self.max_idf,
            frozenset(ids[at] for at in holders),
        )


def _weights(query: ParsedQuery) -> dict[Term, float]:
    weights: dict[Term, float] = {}
    by_role = {"minor": constants.MINOR_WEIGHT, "corrected": constants.CORRECTION_WEIGHT}
    for word in query.words:
        weight = by_role.get(word.role, 1.0) * (_damping(word) if len(word.terms) > 1 else 1.0)
        for term in word.terms:
            weights[term] = weights.get(term, 0.0) + weight
        for term in word.whole:
            weights.setdefault(term, 0.0)
    if query.languages and query.languages[0] != "en":
        own = (term[0] for word in query.words if word.role == "word" for term in word.terms)
        for prefix in filter(None, map(prefix_term, own)):
            weights[prefix,] = constants.PREFIX_WEIGHT
    for key in query.keys:
        weights.setdefault(key.term, constants.VALUE_WEIGHT if key.kind in _VALUES else 1.0)
    for term in (term for phrase in query.phrases for term in phrase.terms):
        weights.setdefault(term, 0.0)
    return weights


def _damping(word: Word) -> float:
    """The weight of each of a compound's terms. Those of codes and hyphened words count fully."""
    if any(identifier.kind == "code" for identifier in word.identifiers):
        return 1.0
    written = 1 + word.typed.strip("-").count("-")
    return float(min(written / len(word.terms), 1.0) ** constants.COMPOUND_DAMPING)


def _followers(query: ParsedQuery, place: Mapping[str, int]) -> dict[int, int]:
    """For each term, the next one in the query. A stop word pairs only with a stop word."""
    followers = {}
    stream = [term for word in query.words for term in word.terms] if query.languages else []
    for before, after in pairwise(stream):
        if before != after and (before[0][0] == STOP) == (after[0][0] == STOP):
            for at, form in enumerate(before):
                followers[place[form]] = place[after[at % len(after)]]
    return followers
