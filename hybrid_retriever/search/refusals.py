"""Carries a result's reasons past frameworks, which hand on only a list of hits."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from hybrid_retriever.types import explain
from hybrid_retriever.types.results import Hit, Result

SENTENCE = explain.refusal(Result())


@dataclass
class Listener:
    """Knows the last search to end inside a `listening` block."""

    last: Result = field(default_factory=Result)

    def context(self, hits: Iterable[Hit] = ()) -> str:
        """`as_context()` of what has reached the caller, which without hits is the refusal.

        If something else has dropped or changed hits, the search's reasons are not given.
        """
        shown = tuple(hits)
        is_whole = [hit.text for hit in shown] == [hit.text for hit in self.last]
        return replace(self.last if is_whole else Result(), hits=shown).as_context()


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def announced(result: Result) -> Result:
    """The result, which whoever is `listening` has now heard."""
    if listener := _listener.get():
        listener.last = result
    return result


@contextmanager
def listening() -> Iterator[Listener]:
    token = _listener.set(listener := Listener())
    try:
        yield listener
    finally:
        _listener.reset(token)
