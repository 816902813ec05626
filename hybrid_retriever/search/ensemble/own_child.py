"""Reads a retriever of ours as its legs, before they are fused."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.search.ensemble.hits import Convert, Hits
from hybrid_retriever.search.ensemble.results import BLANK, ChildResult
from hybrid_retriever.search.request import Request
from hybrid_retriever.search.source import Documents, Source
from hybrid_retriever.types.evidence import WordMatches
from hybrid_retriever.types.legs import Variant
from hybrid_retriever.types.results import Ranking


@dataclass
class OwnChild:
    """An index or a keyword search of ours, with its retriever's settings."""

    source: Source
    settings: Request
    vector_of: Callable[[str], Any]
    """Returns a query's vector, if the caller has given one."""
    originals: Sequence[Any] | None
    """The framework's objects, if the source is a fixed list of them. Ids are then positions."""
    convert: Convert

    def search(self, query: str, outer: Request) -> ChildResult:
        """Run the legs, inside both the retriever's filter and the ensemble's."""
        source, own, vector = self.source, self.settings, self.vector_of(query)
        if not query.strip() and vector is None:
            return BLANK
        request = own.but(outer.depth, outer.where, abstain=own.abstain and outer.abstain)
        request = replace(request, may_hide_hits=True)  # The ensemble may drop any of these.
        given = None if vector is None else as_vectors([vector], 1)[0]
        [variants] = source.prepare([[Variant(query, vector=given)]], request)

        def search(documents: Documents) -> ChildResult:
            legs = source.retrieve(documents, variants, request)
            ids = _distinct(ranking.ids for ranking in legs.rankings)
            if not request.abstain and len(ids) < request.k:
                ids = _distinct([ids, documents.ids(request.k)])
            found = documents.fetch(ids)
            kept = [id_ for id_ in ids if id_ in found and found[id_].passes(request.where)]
            best = _distinct(ranking.ids[: 2 * constants.CANDIDATES] for ranking in legs.rankings)
            return ChildResult(
                [_with_stored_matches(ranking, best) for ranking in legs.rankings],
                self._hits(kept, found),
                legs.weights,
                source=source,
                subjectless=legs.subjectless,
                notes=legs.notes,
                missing=legs.missing,
            )

        return source.read(request.where, search)

    def _hits(self, ids: Sequence[str], documents: Mapping[str, Any]) -> Hits:
        if self.originals is None:
            return Hits({id_: id_ for id_ in ids}, (), lambda _: documents)
        originals = {at: self.originals[int(at)] for at in ids}
        own_ids = {at: self.convert(original).id for at, original in originals.items()}
        return Hits(own_ids, (), lambda refs: {at: originals[at] for at in refs}, self.convert)


def _distinct(lists: Iterable[Sequence[str]]) -> list[str]:
    return list({id_: None for ids in lists for id_ in ids})


@dataclass(frozen=True)
class StoredMatches:
    """A `LexicalEvidence.matches` that needs no index. Documents outside `rows` match no word."""

    rows: Mapping[str, int]
    known: WordMatches

    def __call__(self, ids: Sequence[str]) -> WordMatches:
        nearby, opening, length = self.known
        usual = np.median(length) if len(length) else 0.0
        at = [self.rows.get(id_, -1) for id_ in ids]
        padded = ([*nearby, 0.0], [*opening, 0.0], [*length, usual])
        return WordMatches(*(np.take(values, at) for values in padded))


def _with_stored_matches(ranking: Ranking, ids: Sequence[str]) -> Ranking:
    """Work out these documents' word matches now, as the index may change before fusion."""
    if not (evidence := ranking.lexical) or not evidence.matches:
        return ranking
    stored = StoredMatches({id_: row for row, id_ in enumerate(ids)}, evidence.matches(ids))
    return replace(ranking, lexical=evidence._replace(matches=stored))
