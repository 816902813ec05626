"""Tells how much of a query the documents of another library's keyword search hold.

Its own scores cannot: they count stop words and punctuation, and say nothing of what is missing.
"""

from collections.abc import Callable, Sequence

from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.errands import Allowance, Errand
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.evidence import LEADERS, Wording
from hybrid_retriever.types.legs import Variant


class Witness:
    """Indexes the documents with our analyzer when first asked. Until then it has no opinion."""

    def __init__(self, documents: Callable[[], Sequence[Document]]) -> None:
        self._documents, self._errand = documents, Errand()
        self._keywords: KeywordSearch | None = None

    def calibrate(self) -> None:
        self._errand.finish(self._build)

    def _build(self, allowance: Allowance) -> None:
        self._keywords = self._keywords or KeywordSearch(self._documents())

    def testimony(self, query: str, request: Request) -> tuple[Wording, set[str]] | None:
        if self._keywords is None:
            self._errand.push(self._build)
        if (keywords := self._keywords) is None:
            return None
        poll = keywords.read(request.where, lambda v: keywords.poll(v, [Variant(query)], request))
        [ranking] = poll.rankings
        texts = {keywords.documents[id_].text for id_ in ranking.ids[:LEADERS]}
        return ranking.wording and (ranking.wording._replace(matches=None), texts)
