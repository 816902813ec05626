"""Serves an index folder as it stands. Whatever another process writes to it shows at once."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence

from hybrid_retriever.files import credentials, stamps
from hybrid_retriever.files.stamps import PATH
from hybrid_retriever.filters import Filter, narrow
from hybrid_retriever.filters.tree import Not, Or, Satisfies
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.serving import backend
from hybrid_retriever.serving.backend import Answer
from hybrid_retriever.stages import Stage
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.places import STAMP

_NO_MODEL = "This index has no embedding model, so it matches keywords only."


class StoredIndex:
    """The backend for an index folder. It hides files of credentials."""

    def __init__(self, index: HybridIndex) -> None:
        self._index, self._shown = index, _without_credentials(index)
        self._is_loaded = threading.Event()
        self._failure: str | None = None

    def start(self) -> None:
        """Loads the model in the background, as that may take a download."""
        backend.run_in_background(self._load)

    def _load(self) -> None:
        while not self._is_loaded.is_set():
            try:
                if len(self._index) and (model := self._index.model.embedder):
                    model.sample()
                    self._index.calibrate()
                self._is_loaded.set()
            except Exception as error:
                self._failure = backend.failed("Loading the model failed", error)
                time.sleep(backend.RETRY_SECONDS)

    def search(self, query: str, k: int, where: Filter | None, stages: Sequence[Stage]) -> Answer:
        """Searches by keywords and meaning if the model is loaded, or else by keywords."""
        notices = []
        if not self._is_loaded.wait(0 if self._failure else backend.PATIENCE_SECONDS):
            notices = [backend.provisional("the model is not loaded yet"), self._failure]
        elif self._index.model.embedder is None:
            notices = [_NO_MODEL]
        result = self._index.search(
            query,
            k,
            narrow(self._shown, where),
            mode="lexical" if notices else None,
            stages=stages,
        )
        return Answer(result, list(filter(None, notices)))

    def get(self, where: Filter | None, limit: int | None = None) -> list[Document]:
        """Returns the stored chunks that pass the filter."""
        return self._index.get(where=narrow(self._shown, where), limit=limit)


def _without_credentials(index: HybridIndex) -> Filter:
    """Returns a filter that hides files of credentials.

    `add_files` stores such a file if it is named, and older releases stored every one.
    """
    old: defaultdict[str, list[Document]] = defaultdict(list)
    for chunk in index.get(where=Satisfies(STAMP, lambda stamp, _: stamps.lacks_marks(stamp))):
        old[str(chunk.metadata.get(PATH))].append(chunk)
    with_keys = {path for path, chunks in old.items() if stamps.hold_unmasked_key(chunks)}

    def is_secret(path: object, _: object) -> bool:
        return str(path) in with_keys or bool(credentials.by_name(os.path.basename(str(path))))

    named = Satisfies(STAMP, lambda stamp, _: stamps.CREDENTIALS in str(stamp).partition("/")[0])
    return Not(Or((named, Satisfies(PATH, is_secret))))
