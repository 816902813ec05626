"""Tells how much of a query the documents of another library's keyword search hold.

Its own scores cannot: they count stop words and punctuation, and say nothing of what is missing.
"""

from collections.abc import Callable, Sequence

from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.background import BackgroundTask, CallBudget
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.evidence import LEADERS, LexicalEvidence
from hybrid_retriever.types.legs import Variant


class Witness:
    """Indexes the documents with our analyzer when first asked. Until then it has no opinion."""

    def __init__(self, documents: Callable[[], Sequence[Document]]) -> None:
        self._documents, self._task = documents, BackgroundTask()
        self._keywords: KeywordSearch | None = None

    def calibrate(self) -> None:
        self._task.finish(self._build)

    def _build(self, budget: CallBudget) -> None:
        self._keywords = self._keywords or KeywordSearch(self._documents())

    def testimony(self, query: str, request: Request) -> tuple[LexicalEvidence, set[str]] | None:
        if self._keywords is None:
            self._task.push(self._build)
        if (keywords := self._keywords) is None:
            return None
        results = keywords.read(
            request.where, lambda v: keywords.retrieve(v, [Variant(query)], request)
        )
        [ranking] = results.rankings
        texts = {keywords.documents[id_].text for id_ in ranking.ids[:LEADERS]}
        return ranking.lexical and (ranking.lexical._replace(matches=None), texts)
