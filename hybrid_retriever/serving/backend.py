"""The interface between the tools and what they search, and the notices that a client gets."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from hybrid_retriever.filters import Filter
from hybrid_retriever.stages import Stage
from hybrid_retriever.support import background
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.errors import ModelError
from hybrid_retriever.types.explain import printable
from hybrid_retriever.types.results import Result

log = logging.getLogger("hybrid_retriever.serving")

PATIENCE_SECONDS = 1.5
"""How long a search waits for work in the background before it answers provisionally."""
RETRY_SECONDS = 60.0


class Answer(NamedTuple):
    """A search's result, with notices that tell the client of its limits."""

    result: Result
    notices: Sequence[str] = ()
    is_partial: bool = False
    """Whether some files were not searched, so that nothing can be said to be absent."""


class Backend(Protocol):
    """What the tools search: files that are being watched, or an index folder."""

    def start(self) -> None:
        """Begins the work in the background."""

    def search(self, query: str, k: int, where: Filter | None, stages: Sequence[Stage]) -> Answer:
        """Searches as well as it can now, and says in the notices what it could not do."""

    def get(self, where: Filter | None, limit: int | None = None) -> list[Document]:
        """Returns the stored chunks that pass the filter."""


def run_in_background(work: Callable[[], None]) -> None:
    """Starts work that handles its expected failures itself. Any other is logged."""

    def logged() -> None:
        try:
            work()
        except Exception:
            log.exception("Work in the background has stopped.")

    background.start(logged)


def provisional(why: str) -> str:
    """Returns the notice for an answer that will get better."""
    return (
        f"This answer is provisional: {why}, so it matches keywords only. "
        "Use words that the text would have, or search again later."
    )


def failed(what: str, error: BaseException) -> str:
    """Logs a failure, and returns a notice without the error's message, which may hold paths."""
    log.error(printable(f"{what}: {error}"))
    log.debug("The failure's traceback:", exc_info=error)
    cause = getattr(error, "strerror", None) or type(error).__name__
    if isinstance(error, ModelError):
        cause = "the embedding model could not be downloaded or run"
    return f"{what} ({cause}). Tell the user; the server's log has the details."
