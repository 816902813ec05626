"""Reranking as one more vote, so that a reranker without signal changes little."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid_retriever.fusion import constants
from hybrid_retriever.models import catalogue
from hybrid_retriever.stages.base import Corpus, Stage, noted, reordered, vote_of
from hybrid_retriever.stages.scorers import scorer
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.checks import check_count, check_number
from hybrid_retriever.text.languages import is_foreign
from hybrid_retriever.types.errors import ModelError
from hybrid_retriever.types.results import Hit


class Rerank(Stage):
    """Lets a model that reads the query and a hit together vote on the best hits.

    Args:
        model: A cross-encoder or its name, a function `(query, texts) -> scores`, a LangChain
            document compressor, or a LlamaIndex node postprocessor.
        candidates: How many hits the model reads.
        weight: Multiplies the weight of the model's vote.
        overrule: Whether to order by the model alone. Hits that hold the query's identifier stay
            first even so.
    """

    def __init__(
        self,
        model: Any = catalogue.RERANKER,
        candidates: int = 12,
        weight: float = 1.0,
        overrule: bool = False,
    ) -> None:
        self._model, self._score = model, scorer(model)
        self._is_default = isinstance(model, str) and model == catalogue.RERANKER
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
        if self._is_default and not _is_english(query, head):
            return [
                noted(hit, "Rerank: abstained, as its model reads only English") for hit in hits
            ]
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
        sorted_scores = -np.sort(-fused)
        ranks = (-np.sort(scores)[::-1]).searchsorted(-scores) + 1
        moved = [
            noted(
                head[at],
                f"Rerank: its rank {ranks[at]}, score {scores[at]:.3f}; was rank {at + 1}",
                float(sorted_scores[places[at]]),
            )
            for at in np.argsort(places).tolist()
        ]
        return [*reordered(moved), *tail]

    def _combined(self, fused: Array, scores: Array) -> Array:
        """Adds the reranker's vote to the fused one.

        An unknown model's vote weighs more if it agrees with the fused order, or if it splits the
        hits cleanly in two.
        """
        votes = np.array(list(map(vote_of, fused.tolist())))
        # The default model's logits have the same scale for every query.
        if self._is_default:
            return np.asarray(votes / votes.max() + self.weight * constants.LOGIT_WEIGHT * scores)
        standard = _z_scores(scores)
        agreement = max(float(_z_scores(np.log(votes)) @ standard) / len(scores), 0.0)
        separation = float(np.diff(np.sort(scores)).max() / np.ptp(scores))
        say = constants.AGREEING_WEIGHT * agreement**3 + constants.SEPARATING_WEIGHT * separation**4
        return np.asarray(votes / votes.max() + self.weight * say * standard)


def _is_english(query: str, hits: Sequence[Hit]) -> bool:
    return not is_foreign(query, "en") and catalogue.is_english([hit.text for hit in hits])


def _z_scores(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))
