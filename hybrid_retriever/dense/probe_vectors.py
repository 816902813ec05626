"""Embeds the calibration's texts, each once, in as few calls as the model allows."""

from collections.abc import Callable, Mapping, Sequence
from itertools import batched

import numpy as np

from hybrid_retriever.dense.probes import OFF_TOPIC
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.support.arrays import Array, hash_text, unit
from hybrid_retriever.support.background import CallBudget

_TRIAL = OFF_TOPIC[0]
_AS_A_DOCUMENT = hash_text(f"\0{_TRIAL}")
# Two calls for one text agree better than this. A query's and a passage's vectors do not.
_SAME = 0.998


class ProbeVectors:
    """Embeds the calibration's texts, each only once.

    `kept` is what `to_arrays` gave in an earlier process.
    """

    def __init__(self, model: Model, kept: Mapping[str, Array] | None = None) -> None:
        self._model = model
        self._known = dict(zip(kept["keys"].tolist(), kept["vectors"], strict=True)) if kept else {}
        self.has_news = False

    def to_arrays(self) -> dict[str, Array]:
        self.has_news = False
        keys = np.array(list(self._known), np.uint64)
        return {"keys": keys, "vectors": np.array(list(self._known.values()))}

    def vectors(self, texts: Sequence[str], budget: CallBudget) -> Array:
        """The unit vectors of these texts as queries. The vectors of other texts are dropped."""
        if self._lacking(texts):
            embed, size = self._cheapest(len(texts), budget)
            for batch in batched(self._lacking(texts), size):
                self._learn(list(map(hash_text, batch)), embed, batch, budget)
        wanted = {_AS_A_DOCUMENT, *map(hash_text, texts)}
        self._known = {key: vector for key, vector in self._known.items() if key in wanted}
        return np.array([self._known[hash_text(text)] for text in texts])

    def _lacking(self, texts: Sequence[str]) -> list[str]:
        return [text for text in dict.fromkeys(texts) if hash_text(text) not in self._known]

    def _cheapest(
        self, count: int, budget: CallBudget
    ) -> tuple[Callable[[Sequence[str]], Array], int]:
        """A way to embed queries, and its batch size. Most embedders can batch only documents,
        but embed them just as they do queries.
        """
        model = self._model
        if model.is_local:
            return model.queries, count
        ways = {hash_text(_TRIAL): model.queries, _AS_A_DOCUMENT: model.documents}
        for key, embed in ways.items():
            if key not in self._known:
                self._learn([key], embed, [_TRIAL], budget)
        as_query, as_document = (self._known[key] for key in ways)
        alike = as_query @ as_document > _SAME
        return (model.documents, model.batch_size) if alike else (model.queries, 1)

    def _learn(
        self,
        keys: list[int],
        embed: Callable[[Sequence[str]], Array],
        texts: Sequence[str],
        budget: CallBudget,
    ) -> None:
        budget.spend()
        self._known.update(zip(keys, unit(embed(texts)), strict=True))
        self.has_news = True
