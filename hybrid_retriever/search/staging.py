"""Applies a search's stages to its hits, and lends them the documents behind it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybrid_retriever.filters import Where, narrow
from hybrid_retriever.search.request import DefaultK, Request
from hybrid_retriever.search.selection import best_of
from hybrid_retriever.search.source import Source
from hybrid_retriever.stages.base import descending
from hybrid_retriever.stages.packing import Pack
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import MAX_K
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Hit, Result


def apply_stages(result: Result, request: Request, k: int, corpus: StageCorpus) -> Result:
    """The result after each stage in turn, cut to `k` hits unless a budget decides."""
    most = MAX_K if request.packs and isinstance(request.k, DefaultK) else k
    hits: Sequence[Hit] = result.hits
    notes = list(result.notes)
    for stage in request.stages:
        if not hits and isinstance(stage, Pack):
            continue  # Its note would blame the budget for the refusal.
        if hits:
            wanted = most if isinstance(stage, Pack) else k
            hits = descending(stage.apply(result.query, hits, wanted, corpus))
        if note := stage.describe():
            notes.append(note)
    best = best_of(hits, request, most)
    return replace(result, hits=best, notes=tuple(notes))


@dataclass(frozen=True)
class StageCorpus:
    """What stages may ask of the documents behind one search."""

    run: Callable[[Source, Sequence[str], Array | None, Request], list[Result]]
    source: Source
    request: Request
    vector: Array | None

    def unit_vectors(self, ids: Sequence[str]) -> Mapping[str, Array]:
        return self.source.read(self.request.where, lambda documents: documents.unit_vectors(ids))  # type: ignore[no-any-return]

    def vectors(self, hits: Sequence[Hit]) -> Array:
        if not (found := self.unit_vectors([hit.id for hit in hits])):
            raise LookupError(
                "This stage needs stored vectors, and these hits have none. "
                "Use it with a HybridIndex, or a retriever over one."
            )
        blank = np.zeros_like(next(iter(found.values())))  # A hit may have just been deleted.
        return np.array([found.get(hit.id, blank) for hit in hits])

    def documents(self, where: Where) -> list[Document]:
        chosen = narrow(self.request.where, where)
        found = self.source.read(chosen, lambda documents: documents.fetch(documents.ids()))
        return [document for document in found.values() if document.passes(chosen)]

    def neighbours(self, where: Where) -> list[Document]:
        return [] if self.request.may_hide_hits else self.documents(where)

    def search(
        self, query: str, k: int, where: Where | None = None, abstain: bool = True
    ) -> list[Hit]:
        request = self.request.but(k, where, abstain=abstain, stages=())
        # These settings apply to the outer search's final hits.
        request = replace(request, min_score=0.0, min_similarity=None, history=(), offset=0)
        vectors = None if self.vector is None else np.array([self.vector])
        return list(self.run(self.source, [query], vectors, request)[0])
