"""Embeds chunks into an index in memory, in the background."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from hybrid_retriever.files.ingestion import embedded_text
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.serving import backend
from hybrid_retriever.types.documents import Document

_BATCH = 64
_SAVE_SECONDS = 30.0


class EmbeddingQueue:
    """The changes that the index does not have yet. `save` stores the vectors made so far."""

    def __init__(self, index: HybridIndex, save: Callable[[], None]) -> None:
        self.index, self._save = index, save
        self._changed = threading.Condition()
        self._waiting: dict[str, Document | None] = {}
        """The chunks to write, by id. None stands for a deletion."""
        self._is_paused, self._is_current, self._was_current = True, False, False
        self._next_save = 0.0
        self.failure: str | None = None
        self.save_failure: str | None = None

    def put(self, chunks: Sequence[Document], gone: Iterable[str]) -> None:
        """Queues new or changed chunks, and the ids of those to delete."""
        with self._changed:
            self._waiting |= dict.fromkeys(gone) | {chunk.id: chunk for chunk in chunks}
            self._is_current &= not self._waiting

    def pause(self, is_paused: bool) -> None:
        """Pauses or resumes embedding, which would slow down the reading of files."""
        with self._changed:
            self._is_paused = is_paused
            self._changed.notify_all()

    def is_current(self, patience: float = 0.0) -> bool:
        """Whether the index has every change. If few are left, waits up to `patience` seconds."""
        with self._changed:
            is_near = self._was_current and len(self._waiting) <= 4 * _BATCH and not self.failure
            return self._changed.wait_for(lambda: self._is_current, patience * is_near)

    @property
    def progress(self) -> float:
        """The share of the chunks that are embedded."""
        done = self.index.store.size
        return done / max(done + len(self._waiting), 1)

    def run(self) -> None:
        """Embeds queued changes for ever, and tries again after a failure."""
        while True:
            with self._changed:
                is_due = self._changed.wait_for(
                    lambda: not (self._is_paused or self._is_current), _SAVE_SECONDS
                )
            try:
                if is_due:
                    self._step()
                    self.failure = None
            except Exception as error:
                self.failure = backend.failed("Embedding failed", error)
                time.sleep(backend.RETRY_SECONDS)
            self._save_if_due()

    def _step(self) -> None:
        """Write one batch of the queue to the index or, if the queue is empty, calibrate."""
        with self._changed:
            batch = dict(islice(self._waiting.items(), _BATCH))
        if self.index.model.is_to_be_chosen and any(batch.values()):
            with self._changed:
                texts = [chunk.text for chunk in self._waiting.values() if chunk]
            self.index.model.choose(texts)
        chunks = [chunk for chunk in batch.values() if chunk]
        self.index.add_documents(chunks, embedded_texts=list(map(embedded_text, chunks)))
        if gone := [id_ for id_, chunk in batch.items() if chunk is None]:
            self.index.delete(gone)
        if not batch:
            self.index.calibrate()
        with self._changed:
            for id_, chunk in batch.items():
                # A chunk that was queued again meanwhile stays in the queue.
                if self._waiting[id_] is chunk:
                    del self._waiting[id_]
            if not (batch or self._waiting):
                if not self._was_current:
                    backend.log.info(f"{len(self.index):,} chunks are embedded.")
                    self._next_save = 0.0
                self._is_current = self._was_current = True
                self._changed.notify_all()

    def _save_if_due(self) -> None:
        """Saves the vectors now and then, so that a server that is killed loses little."""
        if time.monotonic() >= self._next_save:
            self._next_save = time.monotonic() + _SAVE_SECONDS
            try:
                self._save()
                self.save_failure = None
            except OSError as error:
                what = "The vectors could not be saved, so the next start will embed them again"
                self.save_failure = self.save_failure or backend.failed(what, error)
