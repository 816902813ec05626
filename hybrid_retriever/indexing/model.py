"""Ties an index to its model: which one it is, whether it fits the vectors, and its calibration."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from hybrid_retriever.dense import calibration
from hybrid_retriever.dense.calibration import Calibration, sample_of
from hybrid_retriever.dense.probe_vectors import ProbeVectors
from hybrid_retriever.models import catalogue, identity
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.models.identity import ModelIdentity
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.background import BackgroundTask, CallBudget
from hybrid_retriever.support.locks import Lock
from hybrid_retriever.types.documents import Document, Row
from hybrid_retriever.types.errors import MismatchError, ServerError

_VERIFIED_ROWS = 5


class IndexModel:
    """An index's embedder, which is checked against the stored vectors, and its calibration.

    `given` is the user's embedder: None if they named none, and False if there is to be none.
    `default` names the model for an empty index. Without it, the first texts decide.
    """

    def __init__(
        self, store: Store, given: Model | bool | None, default: str | None = None
    ) -> None:
        self._store, self.given, self._default = store, given, default
        self._lock = Lock()
        self._verified: ModelIdentity | None = None
        """The manifest's model, once our embedder has been checked against it."""
        self._chosen = False
        self._wrap: Callable[[Model], Model] = lambda model: model
        self._model = (
            None if given is False else given if isinstance(given, Model) else Model(default)
        )
        self.calibration: Calibration | None = None
        """The last calibration that was completed."""
        self._task = BackgroundTask()
        self._probe_vectors: ProbeVectors | None = None
        self._verify()

    @property
    def embedder(self) -> Model | None:
        """The model, or None if the user supplies every vector."""
        if self._verified is None:  # Another handle or process may have written first.
            self._verify()
        return self._model

    @property
    def has_embedder(self) -> bool:
        """Whether there is a model, as far as is known without reading the store."""
        return self._model is not None

    def _verify(self) -> None:
        with self._lock.held:
            stored = self._store.manifest.model
            if stored is None or not stored.name:
                stored = self._adopt(stored)
            elif self.given is None:
                self._model = identity.stored_model(stored)
            elif self._model:
                identity.check_same(self._model, stored)
            self._verified = stored

    def _adopt(self, stored: ModelIdentity | None) -> ModelIdentity | None:
        """Find out whether our model made vectors whose model is not on record, and record it."""
        if stored and self.given is None:
            self._model = None
        if (stored and self._model is None) or not self._store.size:
            return stored
        sample = self._store.read(None, partial(sample_of, size=4 * _VERIFIED_ROWS))
        # Long texts are left out, since runtimes cut them at different lengths.
        sample.sort(key=lambda document: (not document.text.strip(), len(document.text) > 500))
        if not sample:
            return stored
        rows = self._store.rows([document.id for document in sample[:_VERIFIED_ROWS]])
        documents, vectors = _texts_and_vectors(rows)
        if self.given is None and (maker := self._default_that_made(documents, vectors)):
            self._model = maker
        elif self._model:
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

        self._store.update_manifest(change)
        return self._store.manifest.model or ours

    def offer(self, embedder: object) -> None:
        """Use this model from now on, if it is the one that made the vectors."""
        before = self.given, self._model
        self.given = self._model = Model(embedder)
        try:
            self._verify()
        except BaseException:
            self.given, self._model = before
            raise

    def inherit(self, source: IndexModel) -> None:
        """Take on the model of an index whose vectors are being copied in, or refuse it."""
        if (theirs := source._verified) is None:
            return
        if self.embedder is not None and self._verified is None and self.given is None:
            self._model = source.embedder
            self.given = self._model or False
        if self._model and theirs.name:
            identity.check_same(self._model, theirs)
        elif self._verified and self._verified.name != theirs.name:
            raise MismatchError("These two indexes hold vectors of different models.")

    def admit(self, rows: Sequence[Row], embedded_here: bool) -> None:
        """Check vectors that are about to be written. The first write settles the model."""
        documents, vectors = _texts_and_vectors(rows[:_VERIFIED_ROWS])
        if self.embedder is not None and self._verified is None:
            with self._lock.held:
                if self.given is None and not embedded_here:
                    self._model = self._default_that_made(documents, vectors)
        if self._verified is None:
            self._verified = self._record(vectors.shape[1])
        self.checked(vectors)

    def _default_that_made(self, documents: Sequence[Document], vectors: Array) -> Model | None:
        """Return the default model that made these vectors. Chroma's, MiniLM, is tried first."""
        ours = catalogue.default_for(self._store.manifest.language, [d.text for d in documents])
        names = (catalogue.MINILM, ours) if vectors.shape[1] == catalogue.DIMENSION else ()
        return next((m for m in map(Model, names) if identity.made(m, documents, vectors)), None)

    @property
    def is_to_be_chosen(self) -> bool:
        """Whether the first texts will decide which default model this index gets."""
        is_open = self.embedder is not None and self.given is None and self._default is None
        return is_open and self._verified is None and not self._chosen

    def choose(self, texts: Sequence[str]) -> None:
        """Before the first write, take the default model that suits these texts."""
        if self.is_to_be_chosen:
            with self._lock.held:
                if self._verified is None and not self._chosen:
                    name = catalogue.default_for(self._store.manifest.language, texts)
                    self._model, self._chosen = self._wrap(Model(name)), True

    def wrap(self, wrapper: Callable[[Model], Model]) -> None:
        """Before the first write, put something such as a cache around whichever model is used."""
        self._wrap, self._model = wrapper, self._model and wrapper(self._model)

    def uses_windows(self, vectors_are_given: bool) -> bool:
        """Whether long texts are embedded in windows. By default only a local model does it."""
        asked, model = self._store.manifest.windows, self._model
        if model is None or not self._store.keeps_windows:
            return False
        return model.is_local and not vectors_are_given if asked is None else asked

    def checked(self, vectors: Array) -> Array:
        """Return the vectors, or refuse them if their dimension is not the index's."""
        if known := self._verified or self._store.manifest.model:
            _check_dimension(vectors.shape[-1], known)
        return vectors

    def needed(self, instead: str) -> Model:
        """Return the embedder, or raise an error that says what to pass `instead`."""
        if self.embedder is None:
            raise MismatchError(
                f"This index holds vectors that you supplied, and has no embedder. Pass {instead}, "
                "or open it with the embedder= that made them."
            )
        return self.embedder

    def queries(self, texts: Sequence[str]) -> Array:
        """Embed the texts as queries."""
        return self.checked(self.needed("vector= or mode='lexical'").queries(texts))

    def calibrate(self) -> Calibration | None:
        """Return the calibration, and make it first if it is missing or the corpus has drifted."""
        if self.embedder is not None:
            self._task.finish(self._measure)
        return self.calibration

    def keep_calibrated(self) -> None:
        """Calibrate before a search, if that is due. A hosted model gets only a few calls."""
        if (model := self.embedder) is None or self._is_calibrated():
            return
        if model.is_local:
            with suppress(ServerError):  # The legs meet the same error, and may tolerate it.
                self.calibrate()
        else:
            self._task.push(self._measure)

    def _is_calibrated(self) -> bool:
        size, writes = self._store.size, self._store.write_count
        return not size or bool(self.calibration and self.calibration.suits(size, writes))

    def _measure(self, budget: CallBudget) -> None:
        """Load the stored calibration, or measure and store a new one if the corpus has drifted."""
        store, made_by = self._store, str(self._store.manifest.model)
        stamp = f"{made_by} {calibration.STAMP}"
        if self.calibration is None and (stored := store.cache.load("calibration", stamp)):
            found = Calibration.from_arrays(stored)
            self.calibration = found if store.read(None, found.is_of) else None
        if self._model is None or self._is_calibrated():
            return
        probes = self._probe_vectors or ProbeVectors(
            self._model, store.cache.load("probes", made_by)
        )
        self._probe_vectors, embed = probes, partial(probes.vectors, budget=budget)
        try:
            made = calibration.measure(partial(store.read, None), embed, store.write_count)
        finally:
            if probes.has_news:
                store.cache.save("probes", made_by, probes.to_arrays())
        if made:
            self.calibration = made
            store.cache.save("calibration", stamp, made.to_arrays())


def _texts_and_vectors(rows: Sequence[Row]) -> tuple[list[Document], Array]:
    """Return each row's text and vector. A long document's first window stands for it."""
    documents = [
        Document("", row.document.text[slice(*row.windows[0])]) if row.windows else row.document
        for row in rows
    ]
    return documents, np.array([row.vectors[1 if row.windows else 0] for row in rows])


def _check_dimension(dimension: int, known: ModelIdentity) -> None:
    if dimension != known.dimension:
        raise ValueError(
            f"Got a vector of size {dimension}, but this index's vectors have {known.dimension} "
            f"dimensions. Make them with {known.name or 'the same model'}."
        )
