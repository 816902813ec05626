"""The lexical leg's postings in OpenSearch.

Its own BM25, with cluster-wide statistics, picks the candidates. They are then rescored with the
embedded leg's formula, because Lucene rounds lengths, counts deleted documents and ignores the
filter in its statistics.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hybrid_retriever.filters import Filter
from hybrid_retriever.filters.opensearch import any_of, is_exact, to_opensearch
from hybrid_retriever.lexical.query import K1, LEAD_TERMS, STOP, B, Matches, TermQuery, idf
from hybrid_retriever.store.base import Scope
from hybrid_retriever.store.servers.cluster import Cluster, Json
from hybrid_retriever.support.arrays import best_first, hash_text, tiebreak
from hybrid_retriever.types.errors import ServerError

DEEPEST = 10_000  # OpenSearch's default limit on a page of hits
_MOST_TERMS = 256  # the rarest; a query may have 1,024 clauses
_FORMULA = """
double norm = params.k1 * (1 - params.b + params.b * doc['length'].value / params.average);
double score = 0;
for (def term : params.terms) {
  double tf = termFreq(term.field, term.token);
  if (tf > 0) {
    double lead = termFreq('marks', '^' + term.token) > 0 ? params.lead : 0;
    score += term.weight * (tf * (params.k1 + 1) / (tf + norm) + lead) + term.pin;
    if (term.pair != '' && termFreq('marks', term.pair) > 0) {
      score += term.pair_weight * (params.k1 + 1) / (1 + norm);
    }
  }
}
return score;
"""


@dataclass(frozen=True)
class ServerScope(Scope):
    average_length: float = 0.0
    failure: ServerError | None = None
    """Why OpenSearch could not measure the scope. `size` is then the whole corpus's."""


def _token(term: str) -> str:
    """A hash has no spaces, no syntax and a fixed length, whatever the analyzer produced."""
    return f"{hash_text(term):016x}"


def _field(term: str) -> str:
    return "stops" if term[:1] == STOP else "words"


def _pair(first: str, second: str) -> str:
    return _token(f"{first}\0{second}")


def tokens(terms: Sequence[str]) -> Json:
    """A document's searchable fields."""
    words = [term for term in terms if term[:1] != STOP]
    stop_pairs = [(a, b) for a, b in pairwise(terms) if a[:1] == b[:1] == STOP]
    marks = {_pair(*pair) for pair in (*pairwise(words), *stop_pairs)}
    marks.update("^" + _token(term) for term in words[:LEAD_TERMS])
    return {
        "words": " ".join(map(_token, words)),
        "stops": " ".join(_token(term) for term in terms if term[:1] == STOP),
        "marks": " ".join(sorted(marks)),
        "length": len(words),
    }


def within(where: Filter | None, *more: Json) -> Json:
    """Documents only: the index also holds a note or two, which have no id."""
    pushed = [] if where is None else [to_opensearch(where)]
    return {"bool": {"filter": [{"exists": {"field": "id"}}, *pushed, *more]}}


class OpenSearchTerms:
    """`passing` gives those of some ids that pass a filter, by the record."""

    def __init__(self, cluster: Cluster, passing: Callable[[list[str], Any], list[str]]) -> None:
        self._cluster, self._passing = cluster, passing

    def scope(self, where: Filter | None) -> ServerScope:
        aggregations = {"length": {"avg": {"field": "length"}}}
        body = {"query": within(where), "size": 0, "track_total_hits": True, "aggs": aggregations}
        reply = self._cluster.search(body)
        average = reply["aggregations"]["length"]["value"] or 0.0
        return ServerScope(
            where, repr(where), reply["hits"]["total"]["value"], average > 0, average
        )

    def frequencies(self, terms: Sequence[str], scope: ServerScope) -> list[int]:
        return self._counts([(_field(term), _token(term)) for term in terms], scope)

    def _counts(self, wanted: Sequence[tuple[str, str]], scope: ServerScope) -> list[int]:
        if scope.failure:
            raise scope.failure
        if not scope.average_length:
            return [0] * len(wanted)
        fields = {field: [t for f, t in wanted if f == field] for field, _ in wanted[::-1]}
        body = {
            "query": within(scope.where, any_of([{"terms": {f: t}} for f, t in fields.items()])),
            "size": 0,
            "aggs": {"each": {"filters": {"filters": [{"term": {f: t}} for f, t in wanted]}}},
        }
        buckets = self._cluster.search(body)["aggregations"]["each"]["buckets"]
        return [bucket["doc_count"] for bucket in buckets]

    def match(self, query: TermQuery, scope: ServerScope, depth: int) -> Matches:
        terms = list(query.weights)
        pairs = {
            a: _pair(a, b) for a, b in query.followers.items() if a != b and a in query.weights
        }
        wanted = [(_field(term), _token(term)) for term in terms]
        counts = self._counts(wanted + [("marks", pair) for pair in pairs.values()], scope)
        # Other clients may have written since the scope was measured.
        size = max(scope.size, *counts)
        rarities = idf(counts, size)
        rarity = dict(zip(terms, rarities, strict=False))
        pair_rarity = dict(zip(pairs, rarities[len(terms) :], strict=True))
        present = [term for term, count in zip(terms, counts, strict=False) if count]
        present = sorted(present, key=lambda term: -rarity[term])[:_MOST_TERMS]
        named = {identifier.term for identifier in query.identifiers}
        # Enough to lift a holder of an identifier over any score, and small enough for a float.
        pin = (K1 + 3) * sum(query.weights[term] * rarity[term] for term in present)
        parts: list[Json] = [
            {
                "field": _field(term),
                "token": _token(term),
                "weight": query.weights[term] * rarity[term],
                "pin": pin * (1 + rarity[term]) * (term in named),
                "pair": pairs.get(term, ""),
                "pair_weight": query.pair_weight * pair_rarity.get(term, 0.0),
            }
            for term in present
        ]
        hits = self._best(parts, query, scope, depth) if parts else []
        ids = [hit["fields"]["id"][0] for hit in hits]
        held = [[int(at) for at in hit["matched_queries"]] for hit in hits]
        pins = np.array([sum(parts[at]["pin"] for at in some) for some in held])
        scores = np.maximum(np.array([hit["_score"] for hit in hits]) - pins, 1e-9)
        exact = np.array(
            [sum(rarity[present[at]] for at in s if present[at] in named) for s in held]
        )
        order = best_first(scores + exact * 1e9, np.array(list(map(tiebreak, ids))), depth).tolist()
        masses = [
            sum(rarity[present[i]] for i in held[at] if present[i] in query.words) for at in order
        ]
        return Matches(
            [ids[at] for at in order],
            scores[order],
            {ids[at]: float(exact[at]) for at in order if exact[at]},
            counts[: len(terms)],
            size,
            max(masses, default=0.0),
        )

    def _best(
        self, parts: list[Json], query: TermQuery, scope: ServerScope, depth: int
    ) -> list[Json]:
        should: list[Json] = []
        for at, part in enumerate(parts):
            term = {"term": {part["field"]: {"value": part["token"], "_name": str(at)}}}
            should.append(
                {"constant_score": {"filter": term, "boost": part["pin"]}} if part["pin"] else term
            )
        parameters = {"k1": K1, "b": B, "average": scope.average_length, "lead": query.lead_weight}
        script = {"source": _FORMULA, "params": {**parameters, "terms": parts}}
        rescore = {"script_score": {"query": {"match_all": {}}, "script": script}}
        size = depth
        while True:
            body = {
                "query": {"bool": {**within(scope.where)["bool"], **any_of(should)["bool"]}},
                "rescore": {
                    "window_size": min(3 * size, DEEPEST),
                    "query": {"rescore_query": rescore, "query_weight": 0},
                },
                "size": size,
                "track_total_hits": False,
                "stored_fields": "_none_",
                "docvalue_fields": ["id"],
            }
            hits: list[Json] = self._cluster.search(body, search_type="dfs_query_then_fetch")[
                "hits"
            ]["hits"]
            if is_exact(scope.where):
                return hits
            kept = set(self._passing([hit["fields"]["id"][0] for hit in hits], scope.where))
            if len(kept) >= depth or len(hits) < size or size == DEEPEST:
                return [hit for hit in hits if hit["fields"]["id"][0] in kept]
            size = min(4 * size, DEEPEST)
