"""Carries the reason for an empty result past frameworks, which hand on only a list of hits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hybrid_retriever.types import explain
from hybrid_retriever.types.results import Result

SENTENCE = explain.refusal(Result())
_heard: ContextVar[list[Result] | None] = ContextVar("results inside a listener", default=None)


def announced(result: Result) -> Result:
    """The result, which whoever is `listening` has now heard."""
    if (heard := _heard.get()) is not None:
        heard.append(result)
    return result


@contextmanager
def listening() -> Iterator[Callable[[], str]]:
    """Gives a function that words the refusal of the last search to end inside the block.

    If that search had hits, something else has dropped them, and no reason is given.
    """
    heard: list[Result] = []
    token = _heard.set(heard)
    try:
        yield lambda: (heard[-1].refusal if heard else None) or SENTENCE
    finally:
        _heard.reset(token)
