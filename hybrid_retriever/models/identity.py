"""Makes sure that queries are embedded by the model that embedded the documents."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hybrid_retriever.models.embedders import Model
from hybrid_retriever.support.arrays import Array, unit
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import MismatchError

_FINGERPRINT_SIZE = 64
# Runtimes and precisions of one model have a far higher cosine, and related models a far lower.
_SAME = 0.9


@dataclass(frozen=True)
class ModelIdentity:
    """What an index's manifest stores about its model."""

    dimension: int
    name: str = ""
    """The model's name. It is empty if the user supplied the vectors, with no embedder."""
    by_name: bool = False
    """Whether the model can be loaded again from its name alone."""
    fingerprint: list[float] = field(default_factory=list)
    """A shortened vector of a fixed sentence, which recognises the model under any name."""


def identify(model: Model) -> ModelIdentity:
    """Returns the identity of a model, which embeds one sentence."""
    vector = unit(model.sample()[None])[0]
    groups = np.array_split(vector, min(len(vector), _FINGERPRINT_SIZE))
    fingerprint = [round(float(group.sum()), 4) for group in groups]
    return ModelIdentity(len(vector), model.name, model.by_name, fingerprint)


def stored_model(stored: ModelIdentity) -> Model | None:
    """Returns the model that an index was built with, for when the user names none."""
    if not stored.name:
        return None
    if stored.by_name and (model := Model(stored.name)).by_name:
        return model
    raise MismatchError(
        f"This index was built with the embedder {stored.name}, which cannot be rebuilt from its "
        "name. Pass the same one as embedder=."
    )


def check_same(model: Model, stored: ModelIdentity) -> None:
    """Raises MismatchError unless this is the model that the index was built with."""
    if model.by_name and stored.by_name and model.name == stored.name:
        return
    given = identify(model)
    if given.dimension == stored.dimension:
        first, second = unit(np.array([given.fingerprint, stored.fingerprint]))
        blank = not first.any() and not second.any()
        if first @ second > _SAME or (blank and given.name == stored.name):
            return
    raise MismatchError(
        f"This index was built with the model {stored.name} ({stored.dimension} dimensions), and "
        f"{given.name} ({given.dimension} dimensions) gives different vectors. Open it with the "
        "first, or build a new index."
    )


def made(model: Model, documents: Sequence[Document], vectors: Array) -> bool:
    """Whether embedding these documents with the model reproduces most of these vectors."""
    pairs = [(at, text) for at, document in enumerate(documents) for text in _embedded(document)]
    if not pairs:
        return False
    owners, texts = zip(*pairs, strict=True)
    again = model.documents(texts)
    if again.shape[1] != vectors.shape[1]:
        return False
    distances = np.linalg.norm(unit(again) - unit(vectors)[list(owners)], axis=1)
    agreeing = {
        owner for owner, gap in zip(owners, distances, strict=True) if gap**2 < 2 - 2 * _SAME
    }
    return 2 * len(agreeing) > len(set(owners))


def check_made(model: Model, documents: Sequence[Document], vectors: Array) -> None:
    """Raises MismatchError unless the model reproduces the documents' stored vectors."""
    if any(map(_embedded, documents)) and not made(model, documents, vectors):
        raise MismatchError(
            f"The embedder {model.name} did not make the stored vectors ({vectors.shape[1]} "
            "dimensions): embedding stored documents again gave different ones. Pass the model "
            "that made them, or embedder=False to search with vector= only."
        )


def _embedded(document: Document) -> list[str]:
    """Returns the forms of a document that may have been embedded, except blank ones."""
    return list(filter(str.strip, dict.fromkeys([document.embedded_text, document.text])))
