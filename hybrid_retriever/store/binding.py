"""Ties an index to its model: which one it is, whether it fits the vectors, and its calibration."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace

from hybrid_retriever.dense.calibration import Calibration, Calibrator
from hybrid_retriever.models import identity, minilm
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.models.identity import ModelIdentity
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import MismatchError

_VERIFIED_ROWS = 5


class Binding:
    """`given` is None when the user named no embedder, and False when there is to be none."""

    def __init__(self, store: Store, given: Model | bool | None) -> None:
        self._store, self._given = store, given
        self._lock = threading.Lock()
        self._bound: ModelIdentity | None = None
        self._model = None if given is False else given if isinstance(given, Model) else Model()
        self._calibrator: Calibrator | None = None
        self._bind()

    @property
    def model(self) -> Model | None:
        if self._bound is None:  # another handle or process may have written first
            self._bind()
        return self._model

    def _bind(self) -> None:
        with self._lock:
            stored = self._store.manifest.model
            if stored is None or not stored.name:
                stored = self._adopt(stored)
            elif self._given is None:
                self._model = identity.stored_model(stored)
            elif self._model:
                identity.check_same(self._model, stored)
            self._bound = stored

    def _adopt(self, stored: ModelIdentity | None) -> ModelIdentity | None:
        """For vectors whose model is not on record: see whether ours made them."""
        if stored and self._given is None:
            self._model = None
        if (stored and self._model is None) or not self._store.extent()[0]:
            return stored
        with self._store.reading():
            sample = self._store.sample(4 * _VERIFIED_ROWS)
        # Long texts are left out, since runtimes cut them at different lengths.
        sample.sort(key=lambda document: (not document.text.strip(), len(document.text) > 500))
        if not sample:
            return stored
        documents, vectors = self._store.page([document.id for document in sample[:_VERIFIED_ROWS]])
        if self._model:
            identity.check_made(self._model, documents, vectors)
        return self._record(vectors.shape[1])

    def _record(self, dimension: int) -> ModelIdentity:
        ours = identity.identify(self._model) if self._model else ModelIdentity(dimension)
        _check_dimension(dimension, ours)

        def change(manifest: Manifest) -> Manifest:
            if manifest.model is None or (ours.name and not manifest.model.name):
                return replace(manifest, model=ours)
            if self._model:
                identity.check_same(self._model, manifest.model)
            return manifest

        self._store.amend(change)
        return self._store.manifest.model or ours

    def offer(self, embedder: object) -> None:
        """Use this model from now on, if it is the one that made the vectors."""
        before = self._given, self._model
        self._given = self._model = Model(embedder)
        try:
            self._bind()
        except BaseException:
            self._given, self._model = before
            raise

    def inherit(self, source: Binding) -> None:
        """Take on the model of an index whose vectors are being copied in, or refuse it."""
        if (theirs := source._bound) is None:
            return
        if self.model is not None and self._bound is None and self._given is None:
            self._model = source.model
            self._given = self._model or False
        if self._model and theirs.name:
            identity.check_same(self._model, theirs)
        elif self._bound and self._bound.name != theirs.name:
            raise MismatchError("These two indexes hold vectors of different models.")

    def admit(self, documents: Sequence[Document], vectors: Array, embedded_here: bool) -> None:
        """Check vectors that are about to be written. The first write settles the model."""
        if self.model is not None and self._bound is None:
            with self._lock:
                if self._given is None and not embedded_here:
                    self._model = self._default_if_it_made(documents, vectors)
        if self._bound is None:
            self._bound = self._record(vectors.shape[1])
        self.checked(vectors)

    def _default_if_it_made(self, documents: Sequence[Document], vectors: Array) -> Model | None:
        head = slice(_VERIFIED_ROWS)
        fits = vectors.shape[1] == minilm.DIMENSION
        return (
            self._model if fits and identity.made(Model(), documents[head], vectors[head]) else None
        )

    def checked(self, vectors: Array) -> Array:
        if known := self._bound or self._store.manifest.model:
            _check_dimension(vectors.shape[1], known)
        return vectors

    def _embedder(self, instead: str) -> Model:
        if self.model is None:
            raise MismatchError(
                f"This index holds vectors that you supplied, and has no embedder. Pass {instead}, "
                "or open it with the embedder= that made them."
            )
        return self.model

    def documents(self, texts: Sequence[str]) -> Array:
        return self.checked(self._embedder("vectors=").documents(texts))

    def queries(self, texts: Sequence[str]) -> Array:
        return self.checked(self._embedder("vector= or mode='lexical'").queries(texts))

    def calibration(self) -> Calibration | None:
        if (model := self.model) is None:
            return None
        with self._lock:
            self._calibrator = self._calibrator or Calibrator(self._store, model)
        return self._calibrator.current()


def _check_dimension(dimension: int, known: ModelIdentity) -> None:
    if dimension != known.dimension:
        raise ValueError(
            f"Got a vector of size {dimension}, but this index's vectors have {known.dimension} "
            f"dimensions. Make them with {known.name or 'the same model'}."
        )
