"""Reranking as one more vote, so that a reranker without signal changes little."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from hybrid_retriever.models.embedders import loading, watch_torch
from hybrid_retriever.stages.base import Corpus, Stage, noted, reordered
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_count, check_number
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.errors import ModelError, require
from hybrid_retriever.types.results import Hit

DEFAULT_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
Scorer = Callable[[str, Sequence[Hit]], Any]

_WINDOW = 256
# A reranker shows signal by agreeing broadly with the fused order, as one that cannot read the
# corpus does not, or by splitting the candidates cleanly in two. Its say is a share of the best
# fused vote, for each standard deviation of its scores.
_AGREEING_SAY, _SEPARATING_SAY = 0.08, 0.3


class Rerank(Stage):
    """
    model: a cross-encoder or its name, a function `(query, texts) -> scores`, a LangChain
        document compressor, or a LlamaIndex node postprocessor.
    weight: multiplies the reranker's say.
    overrule: order by the reranker alone. Holders of an identifier stay first even so.
    """

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        candidates: int = 20,
        weight: float = 1.0,
        overrule: bool = False,
    ) -> None:
        self._model, self._score = model, _scorer(model)
        self._candidates = check_count(candidates, "candidates")
        self.weight, self.overrule = check_number(weight, "weight"), overrule

    def __reduce__(self) -> tuple[type[Rerank], tuple[Any, ...]]:
        return type(self), (self._model, self._candidates, self.weight, self.overrule)

    def candidates(self, k: int) -> int:
        return max(self._candidates, k)

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        head, tail = hits[: self.candidates(k)], hits[self.candidates(k) :]
        if len(head) < 2:
            return hits
        scores = np.asarray(self._score(query, head), np.float64)
        if scores.shape != (len(head),) or not np.isfinite(scores).all():
            raise ModelError(
                f"The reranker must return one finite score for each of {len(head)} texts."
            )
        fused = np.array([hit.score for hit in head])
        if not np.ptp(scores):
            return [noted(hit, "Rerank: abstained, as it scores every hit alike") for hit in hits]
        merit = scores if self.overrule else self._combined(fused, scores)
        # The hits trade places, and each takes the score of its new place.
        places = np.argsort(np.argsort(-merit, kind="stable"))
        ladder = -np.sort(-fused)
        ranks = (-np.sort(scores)[::-1]).searchsorted(-scores) + 1
        moved = [
            noted(
                head[at],
                f"Rerank: its rank {ranks[at]}, score {scores[at]:.3f}; was rank {at + 1}",
                float(ladder[places[at]]),
            )
            for at in np.argsort(places).tolist()
        ]
        return [*reordered(moved), *tail]

    def _combined(self, fused: Array, scores: Array) -> Array:
        votes = fused / np.maximum(1 - fused, 1e-3)
        standard = _standard(scores)
        agreement = max(float(_standard(np.log(votes)) @ standard) / len(scores), 0.0)
        separation = float(np.diff(np.sort(scores)).max() / np.ptp(scores))
        say = _AGREEING_SAY * agreement**3 + _SEPARATING_SAY * separation**4
        return np.asarray(votes / votes.max() + self.weight * say * standard)


def _standard(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))


def _scorer(model: Any) -> Scorer:
    if isinstance(model, str):
        return lambda query, hits: loading(model, lambda: _cross_encoder(model))(query, hits)
    if hasattr(model, "compress_documents"):
        return lambda query, hits: _by_compressor(model, query, hits)
    if hasattr(model, "postprocess_nodes"):
        return lambda query, hits: _by_postprocessor(model, query, hits)
    if hasattr(model, "predict"):
        return _by_predicting(model)
    if callable(model):
        return lambda query, hits: model(query, [hit.text for hit in hits])
    raise TypeError(
        "Rerank takes a cross-encoder or its name, a function (query, texts) -> scores, a "
        f"document compressor or a node postprocessor, not {type(model).__name__}."
    )


@cache
def _cross_encoder(name: str) -> Scorer:
    library = require("sentence_transformers", "sentence-transformers")
    identity = require("torch", "sentence-transformers").nn.Identity()
    model = library.CrossEncoder(name, activation_fn=identity)
    if name == DEFAULT_MODEL:
        model.max_seq_length = _WINDOW
    # Small batches pad less, which on a CPU matters more than their number.
    return _by_predicting(
        model, batch_size=4 if model.device.type == "cpu" else 32, show_progress_bar=False
    )


def _by_predicting(model: Any, **options: Any) -> Scorer:
    watch_torch()
    lock = Lock()  # its tokenizer cannot serve two threads at once

    def score(query: str, hits: Sequence[Hit]) -> Any:
        with lock.held:
            return model.predict([(query, hit.text) for hit in hits], **options)

    return score


def _by_order(hits: Sequence[Hit], kept: Sequence[str]) -> list[float]:
    """Reciprocal ranks for the texts that a framework's reranker kept, and zero for the rest."""
    ranks = {text: rank for rank, text in reversed(list(enumerate(kept, 2)))}
    if kept and not any(hit.text in ranks for hit in hits):
        raise ModelError("Rerank needs a component that reorders texts; this one rewrote them.")
    return [1 / ranks[hit.text] if hit.text in ranks else 0.0 for hit in hits]


def _by_compressor(compressor: Any, query: str, hits: Sequence[Hit]) -> list[float]:
    document = require("langchain_core.documents", "langchain").Document
    given = [document(hit.text, id=hit.id, metadata=dict(hit.metadata)) for hit in hits]
    return _by_order(hits, [d.page_content for d in compressor.compress_documents(given, query)])


def _by_postprocessor(postprocessor: Any, query: str, hits: Sequence[Hit]) -> list[float]:
    schema = require("llama_index.core.schema", "llamaindex")
    nodes = (schema.TextNode(id_=h.id, text=h.text, metadata=dict(h.metadata)) for h in hits)
    given = [schema.NodeWithScore(node=n, score=h.score) for n, h in zip(nodes, hits, strict=True)]
    kept = postprocessor.postprocess_nodes(given, query_str=query)
    return _by_order(hits, [scored.node.get_content() for scored in kept])
