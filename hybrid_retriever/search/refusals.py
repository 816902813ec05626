"""Carries a search's reasons past a framework, which hands on only a list of hits.

A tool or a wrapper cannot pass an argument down to the search, as any framework code may lie
between them. So it opens a `capture`, and each search records its result there.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from hybrid_retriever.types.results import Hit, Result


@dataclass
class Capture:
    """Holds the result of the last search that ended inside a `capture` block."""

    last: Result | None = None

    def result(self, hits: Iterable[Hit] = ()) -> Result:
        """Return a result with the hits that reached the caller.

        It has the search's reasons only if no hit was dropped or changed on the way. Otherwise they
        could tell of documents that the code in between means to hide.
        """
        shown, last = tuple(hits), self.last or Result()
        if self.last is not None and _contents(shown) == _contents(self.last):
            return replace(self.last, hits=shown)
        return Result(last.query, shown)


def _contents(hits: Iterable[Hit]) -> list[tuple[str, str]]:
    return [(hit.id, hit.text) for hit in hits]


_capture: ContextVar[Capture | None] = ContextVar("capture", default=None)


@contextmanager
def capture() -> Iterator[Capture]:
    """Catch the results of the searches that run inside the block, in this context."""
    token = _capture.set(captured := Capture())
    try:
        yield captured
    finally:
        _capture.reset(token)


def record(result: Result) -> Result:
    """Hand a result to the innermost open `capture`, if there is one, and return it."""
    if captured := _capture.get():
        captured.last = result
    return result
