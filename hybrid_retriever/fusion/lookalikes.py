"""When no document holds the code that was asked for, its neighbours are not the answer."""

from __future__ import annotations

from collections.abc import Sequence

from hybrid_retriever.text import identifiers
from hybrid_retriever.types.results import Hit, Ranking


class MissingCodes:
    """Judges hits, best first, for a query whose codes the corpus lacks."""

    def __init__(self, query: str, rankings: Sequence[Ranking]) -> None:
        own = [ranking for ranking in rankings if not ranking.variant]
        self.codes = list({code.term: code for r in own for code in r.missing}.values())
        self._convincing = {r.name: r.convincing for r in own if r.convincing is not None}
        self._bare = not identifiers.other_words(query, self.codes)
        # A product described in words may well be listed under a variant of its SKU.
        self._described = identifiers.describes(query, self.codes)
        self._lexical = {ranking.name for ranking in own if ranking.missing}
        self._neighbour_seen = False

    @property
    def reason(self) -> str:
        return f"no document holds {' or '.join(code.typed for code in self.codes)}"

    def admits(self, hit: Hit) -> bool:
        if hit.exact:
            return True
        pairs = [(c, other) for other in identifiers.held(hit.text).values() for c in self.codes]
        if any(identifiers.may_mean(*pair) for pair in pairs):
            return True
        if any(
            identifiers.renumbers(*pair) or (not self._described and identifiers.resembles(*pair))
            for pair in pairs
        ):
            self._neighbour_seen = True
            return False
        # Unless the query says more in words, nearness to a code's embedding means nothing.
        if self._bare or not (self._described or self._lexical & hit.votes.keys()):
            return False
        # Whatever made the query look answerable was the neighbour, so the rest must stand alone.
        if self._neighbour_seen and self._convincing:
            return any(
                (hit.votes[leg].score or 0.0) >= enough
                for leg, enough in self._convincing.items()
                if leg in hit.votes
            )
        return True
