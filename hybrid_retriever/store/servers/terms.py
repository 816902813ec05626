"""The lexical leg's postings in OpenSearch.

Each shard's own BM25 picks the candidates. They are then rescored with the
embedded leg's formula, because Lucene rounds lengths, counts deleted documents and ignores the
filter in its statistics.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.opensearch import any_of, is_exact, to_opensearch
from hybrid_retriever.fusion import constants
from hybrid_retriever.lexical import proximity
from hybrid_retriever.lexical.postings import is_searched_inside
from hybrid_retriever.lexical.term_index import EXAMINED, Matches, Requirement, Scoring, idfs
from hybrid_retriever.store.servers.cluster import Cluster, Json
from hybrid_retriever.support.arrays import Array, best_first, hash_text, tiebreak
from hybrid_retriever.text import languages
from hybrid_retriever.text.terms import STOP, language_term
from hybrid_retriever.types.evidence import WordMatches

DEEPEST = 10_000  # This is OpenSearch's default limit on a page of hits.
# A filter that passes at most this many is measured at each search, and scanned exactly.
SMALL_SCOPE = 256
_ONLY_IDS = {"stored_fields": "_none_", "docvalue_fields": ["id"]}
# Lucene's scores are near ours, so this many candidates for each hit are enough.
_CANDIDATES = 3
_MOST_TERMS = 256  # The rarest are kept, as OpenSearch limits a query to 1,024 clauses.
_MOST_FOUND_INSIDE = 500
# So much of a token is enough to tell a query's terms from the others of a few documents.
_SHORT_TOKEN = slice(8)
_FORMULA = """
double norm = params.k1 * (1 - params.b + params.b * doc['length'].value / params.average);
double score = 0;
for (def term : params.terms) {
  double tf = termFreq(term.field, term.token);
  if (tf > 0) {
    double lead = termFreq('marks', '^' + term.token) > 0 ? params.lead : 0;
    score += term.weight * (tf * (params.k1 + 1) / (tf + norm) + lead);
    if (term.pair != '' && termFreq('marks', term.pair) > 0) {
      score += term.pair_weight * (params.k1 + 1) / (1 + norm);
    }
  }
}
return score;
"""

type Passing = Callable[[list[str], Filter | None], list[str]]


def _token(term: str) -> str:
    """Hash a term, so that OpenSearch sees no spaces, no syntax and no overlong token."""
    return f"{hash_text(term):016x}"


def _field(term: str) -> str:
    return "stops" if term[:1] == STOP else "words"


def _pair(first: str, second: str) -> str:
    return _token(f"{first}\0{second}")


def tokens(terms: Sequence[str]) -> Json:
    """Return the searchable fields of a document that has these terms."""
    words = [term for term in terms if term[:1] != STOP]
    hashed = list(map(_token, words))
    stop_pairs = [(a, b) for a, b in pairwise(terms) if a[:1] == b[:1] == STOP]
    marks = {_pair(*pair) for pair in (*pairwise(words), *stop_pairs)}
    marks.update("^" + token for token in hashed[: constants.LEAD_TERMS])
    return {
        "words": " ".join(hashed),
        # The features need the words' places, and analysing the best hits again is slow.
        "word_order": " ".join(token[_SHORT_TOKEN] for token in hashed),
        "stops": " ".join(_token(term) for term in terms if term[:1] == STOP),
        "marks": " ".join(sorted(marks)),
        "vocabulary": sorted(filter(is_searched_inside, set(words))),
        "language": [code for code in languages.known() if [language_term(code)] == terms[-1:]],
        "length": len(words),
    }


def within(where: Filter | None, *more: Json) -> Json:
    """Return a query for the documents in a filter. Our metadata entries have no id or terms."""
    pushed = [] if where is None else [to_opensearch(where)]
    return {"bool": {"filter": [*pushed, *(more or [{"exists": {"field": "id"}}])]}}


class Statistics(NamedTuple):
    """The statistics of the documents inside one filter."""

    size: int
    average_length: float
    languages: dict[str, int]
    shards: int
    writes: int
    """An estimate of the number of writes, from the shards' sequence numbers."""
    sample: list[str]
    """Under a filter, the first `SMALL_SCOPE` ids in the order of `sampling`."""
    common: dict[tuple[str, str], int]
    """The counts of the common terms met so far, which cost the most and change the least."""


def sampling(where: Filter | None, size: int) -> Json:
    """Return a search for a sample of ids, in an order that depends only on the ids."""
    return {"query": within(where), "size": min(size, DEEPEST), "sort": ["tie"], **_ONLY_IDS}


def ids_in(reply: Json) -> list[str]:
    """Return the ids of a reply's hits."""
    return [hit["fields"]["id"][0] for hit in reply["hits"]["hits"]]


def measure(cluster: Cluster, where: Filter | None) -> Statistics:
    """Get the statistics of the documents inside a filter, in one request."""
    aggregations = {
        "length": {"avg": {"field": "length"}},
        "languages": {"terms": {"field": "language", "size": len(languages.known())}},
        "last": {"max": {"field": "_seq_no"}},
    }
    body = sampling(where, 0 if where is None else SMALL_SCOPE)
    reply = cluster.search(
        body | {"track_total_hits": True, "aggs": aggregations}, request_cache=True
    )
    counts = {b["key"]: b["doc_count"] for b in reply["aggregations"]["languages"]["buckets"]}
    return Statistics(
        reply["hits"]["total"]["value"],
        reply["aggregations"]["length"]["value"] or 0.0,
        {"en": 0} | counts if counts.keys() - {"en"} else {},
        shards := reply["_shards"]["total"],
        int((reply["aggregations"]["last"]["value"] or 0) * shards),
        ids_in(reply),
        {},
    )


class OpenSearchTerms:
    """The `TermIndex` of one filter.

    `passing` keeps the ids whose documents in Chroma pass a filter, and `word_orders` returns
    documents' words as short tokens.
    """

    def __init__(
        self,
        cluster: Cluster,
        where: Filter | None,
        statistics: Statistics,
        passing: Passing,
        word_orders: Callable[[Sequence[str]], list[list[str]]],
    ) -> None:
        self.cluster, self.where, self.passing = cluster, where, passing
        self.statistics, self.word_orders = statistics, word_orders
        self.size, self.languages = statistics.size, statistics.languages
        self._counts: dict[tuple[str, str], int] = {}
        """The document frequencies that this search has asked for."""

    def look_up(self, terms: Sequence[str], followers: Mapping[int, int]) -> _Lookup:
        return _Lookup(self, terms, followers)

    def doc_freqs(self, terms: Sequence[str]) -> list[int]:
        return self.counts([(_field(term), _token(term)) for term in terms])

    def counts(self, wanted: Sequence[tuple[str, str]]) -> list[int]:
        common, own = self.statistics.common, self._counts
        new = [token for token in dict.fromkeys(wanted) if token not in common and token not in own]
        own.update(zip(new, self._counted(new), strict=True))
        common.update((token, own[token]) for token in new if own[token] > SMALL_SCOPE)
        return [own[token] if token in own else common[token] for token in wanted]

    def _counted(self, wanted: Sequence[tuple[str, str]]) -> list[int]:
        if not (wanted and self.statistics.average_length):
            return [0] * len(wanted)
        fields = {field: [t for f, t in wanted if f == field] for field in dict(wanted)}
        body = {
            "query": within(self.where, any_of([{"terms": {f: t}} for f, t in fields.items()])),
            "size": 0,
            "aggs": {"each": {"filters": {"filters": [{"term": {f: t}} for f, t in wanted]}}},
        }
        buckets = self.cluster.search(body)["aggregations"]["each"]["buckets"]
        return [bucket["doc_count"] for bucket in buckets]

    def holders(self, terms: Sequence[str]) -> list[list[str]]:
        ones = [1.0] * len(terms)
        found = self.look_up(terms, {}).best(Scoring(ones, ones), EXAMINED, [])
        return [[found.ids[row] for row in column.nonzero()[0]] for column in found.held.T]

    def containing(self, fragment: str) -> list[str]:
        if not fragment.isalnum():  # Other characters could be read as regular expression syntax.
            return []
        pattern = f".*{fragment}.*"
        found = {"field": "vocabulary", "include": pattern, "size": _MOST_FOUND_INSIDE}
        body = {
            "query": within(self.where, {"regexp": {"vocabulary": pattern}}),
            "size": 0,
            "aggs": {"found": {"terms": found}},
        }
        return [b["key"] for b in self.cluster.search(body)["aggregations"]["found"]["buckets"]]


class _Lookup:
    def __init__(
        self, index: OpenSearchTerms, terms: Sequence[str], followers: Mapping[int, int]
    ) -> None:
        self._index = index
        self._tokens = [(_field(term), _token(term)) for term in terms]
        self._pairs = {at: _pair(terms[at], terms[after]) for at, after in followers.items()}
        counts = index.counts(self._tokens + [("marks", pair) for pair in self._pairs.values()])
        self.doc_freqs = counts[: len(terms)]
        pair_idfs = idfs(counts[len(terms) :], max(index.size, *counts))
        self._pair_idf = dict(zip(self._pairs, pair_idfs, strict=True))

    def best(self, scoring: Scoring, depth: int, required: Sequence[Requirement]) -> Matches:
        present = [at for at, count in enumerate(self.doc_freqs) if count]
        present = sorted(present, key=lambda at: -scoring.idfs[at])[:_MOST_TERMS]
        hits = self._search(present, scoring, [], depth) if present else {}
        # A list that is not full already has every document with any of the terms.
        for requirement in required if len(hits) >= depth else ():
            if not self._lists_all(requirement, hits):
                hits |= self._search(present, scoring, requirement, depth)
        ids = list(hits)
        scores = np.maximum([hit["_score"] for hit in hits.values()], 1e-9)
        order = best_first(scores, np.array(list(map(tiebreak, ids))), len(ids))
        held = np.zeros((len(ids), len(self._tokens)))
        for row, hit in enumerate(hits.values()):
            held[row, [int(at) for at in hit["matched_queries"]]] = 1
        return Matches(
            [ids[at] for at in order.tolist()],
            scores[order],
            held[order if required else order[:EXAMINED]],
        )

    def matches(self, ids: Sequence[str], shares: Array) -> WordMatches:
        terms = [token[_SHORT_TOKEN] for _, token in self._tokens]
        return proximity.in_texts(self._index.word_orders(ids), terms, shares)

    def _lists_all(self, requirement: Requirement, hits: Mapping[str, Json]) -> bool:
        """Whether, for one of the groups, every document with any of its terms is among these."""
        listed = Counter(int(at) for hit in hits.values() for at in hit["matched_queries"])
        return any(all(listed[at] >= self.doc_freqs[at] for at in group) for group in requirement)

    def _term(self, at: int, **options: str) -> Json:
        field, token = self._tokens[at]
        return {"term": {field: {"value": token, **options}}}

    def _script(self, present: list[int], scoring: Scoring) -> Json:
        """Return the query that rescores candidates with our formula."""
        terms = [
            {
                "field": self._tokens[at][0],
                "token": self._tokens[at][1],
                "weight": scoring.weights[at] * scoring.idfs[at],
                "pair": self._pairs.get(at, ""),
                "pair_weight": scoring.pair_weight * self._pair_idf.get(at, 0.0),
            }
            for at in present
        ]
        parameters = {
            "k1": constants.K1,
            "b": constants.B,
            "average": self._index.statistics.average_length,
            "lead": scoring.lead_weight,
            "terms": terms,
        }
        script = {"source": _FORMULA, "params": parameters}
        return {"script_score": {"query": {"match_all": {}}, "script": script}}

    def _search(
        self, present: list[int], scoring: Scoring, requirement: Requirement, depth: int
    ) -> dict[str, Json]:
        """Return the best hits by id. If OpenSearch cannot express all of the filter, ask for more
        until enough pass it.
        """
        index, size = self._index, depth
        needed = [any_of(list(map(self._term, group))) for group in requirement]
        needed += [] if index.where is None else [to_opensearch(index.where)]
        should = any_of([self._term(at, _name=str(at)) for at in present])
        while True:
            window = max(size, _CANDIDATES * size // index.statistics.shards)
            body = {
                "query": {"bool": {"filter": needed, **should["bool"]}},
                "rescore": {
                    "window_size": min(window, DEEPEST),
                    "query": {"rescore_query": self._script(present, scoring), "query_weight": 0},
                },
                "size": size,
                "track_total_hits": False,
                **_ONLY_IDS,
            }
            reply = index.cluster.search(body)
            hits = dict(zip(ids_in(reply), reply["hits"]["hits"], strict=True))
            if is_exact(index.where):
                return hits
            kept = set(index.passing(list(hits), index.where))
            if len(kept) >= depth or len(hits) < size or size == DEEPEST:
                return {id_: hits[id_] for id_ in [id_ for id_ in hits if id_ in kept][:depth]}
            size = min(4 * size, DEEPEST)
