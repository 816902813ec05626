"""Gets the vectors for one batch of a write, and pays the model for each text only once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np

from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.support.arrays import Array, unit
from hybrid_retriever.text.windows import windows_of
from hybrid_retriever.types.documents import Row

# The most vectors that an embedder keeps from writes that failed.
_MOST_UNSTORED = 8192


class Batch:
    """Rows on their way into a store, with the vectors that are known for them so far.

    `stored` are the rows that they replace. A text or window that those share keeps its vector.
    """

    def __init__(self, model: IndexModel, rows: Sequence[Row], stored: Iterable[Row]) -> None:
        self.vectors: dict[str, Array] = {}
        """The known vectors, by the text that the model read."""
        unchanged: dict[tuple[str, str], Row] = {}
        for old in stored:
            if old.vectors.any():  # Zeros stand for a vector that was lost.
                unchanged[model_input(old), old.document.text] = old
                vectors = old.vectors[1:] if old.windows else old.vectors
                self.vectors.update(zip(model_inputs(old), vectors, strict=True))
        self._rows = []
        for row in rows:
            is_given, text, read = len(row.vectors) > 0, row.document.text, model_input(row)
            if not is_given and (same := unchanged.get((read, text))):
                row = row._replace(vectors=same.vectors, windows=same.windows)
            # Windows are cut from the text, so they cannot stand for a different embedded text.
            elif model.uses_windows(is_given) and text.strip() in read:
                row = row._replace(windows=windows_of(text))
            self._rows.append(row)

    def missing_texts(self) -> list[str]:
        """Return the distinct texts that the model still has to embed."""
        texts = (text for row in filter(_lacks_vectors, self._rows) for text in model_inputs(row))
        return [text for text in dict.fromkeys(texts) if text not in self.vectors]

    def complete_rows(self) -> list[Row]:
        """Return the rows whose vectors are all known, with those vectors."""
        return [
            self._with_vectors(row) if _lacks_vectors(row) else row
            for row in self._rows
            if not _lacks_vectors(row) or all(text in self.vectors for text in model_inputs(row))
        ]

    def _with_vectors(self, row: Row) -> Row:
        """A document with windows gets their mean as its own vector, unless the user gave one."""
        vectors = np.array([self.vectors[text] for text in model_inputs(row)])
        if row.windows:
            own = row.vectors if len(row.vectors) else unit(unit(vectors).mean(0, keepdims=True))
            vectors = np.vstack([own, vectors])
        return row._replace(vectors=vectors)


def embed(
    model: IndexModel, texts: Sequence[str], batch_size: int | None
) -> Iterator[dict[str, Array]]:
    """Yield the texts' vectors, one call to the model at a time.

    The embedder keeps each vector until `release`, so a write that fails can be repeated for free.
    """
    if not texts:
        return
    embedder = model.needed("vectors=")
    unstored, size = embedder.unstored, batch_size or embedder.batch_size
    yield (kept := {t: vector for t in texts if (vector := unstored.get(t)) is not None})
    for text in list(unstored)[:-_MOST_UNSTORED]:
        unstored.pop(text, None)
    new = [text for text in texts if text not in kept]
    if embedder.is_local:
        new.sort(key=lambda text: (len(text), text))  # Texts of like length need less padding.
    for part in batched(new, size):
        vectors = dict(zip(part, model.checked(embedder.documents(part, size)), strict=True))
        unstored.update(vectors)
        yield vectors


def release(model: IndexModel, stored: Iterable[str]) -> None:
    """Let the embedder forget the vectors of texts that are now stored."""
    if (embedder := model.embedder) and embedder.unstored:
        for text in stored:
            embedder.unstored.pop(text, None)


def model_input(row: Row) -> str:
    """Return the text that the model reads for the whole row."""
    return row.document.embedded_text if row.embedded is None else row.embedded


def model_inputs(row: Row) -> list[str]:
    """Return the texts of the row's windows or, if it has none, that of the whole row."""
    return [row.document.text[start:end] for start, end in row.windows] or [model_input(row)]


def _lacks_vectors(row: Row) -> bool:
    return len(row.vectors) <= len(row.windows)
