"""Makes every way to search obey a user's subclass of one of our retrievers.

A subclass may enforce a rule, such as a tenant's filter, in any one method. Our shortcuts, such
as batches, would go around it, so they are taken only by classes that override nothing.
"""

import inspect
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any

from hybrid_retriever.types.results import Hit, Result

_OURS = ("langchain_hybrid_retriever.", "llama_index.retrievers.hybrid_retriever.")
_running: ContextVar[tuple[int, ...]] = ContextVar("retrievers inside their override", default=())
_found: ContextVar[list[Result] | None] = ContextVar("results of the search below", default=None)


def adopt(cls: type, methods: Collection[str]) -> frozenset[str]:
    """Which of these methods a new class takes from code that is not ours or the framework's."""
    ours = next(base for base in cls.__mro__ if base.__module__.startswith(_OURS))
    theirs = [base for base in cls.__mro__ if base not in ours.__mro__]
    overridden = frozenset(name for name in methods if any(name in vars(b) for b in theirs))
    for name in overridden - {"search"}:
        setattr(cls, name, _marked(getattr(cls, name)))
    return overridden


def overrides(instance: object, ours: type, method: str) -> bool:
    """Whether a user's subclass of a vector store has its own search, which may hide hits."""
    return getattr(type(instance), method) is not getattr(ours, method)


def _marked(method: Any) -> Any:
    """Lets `search` tell a call from inside the override from one that would go around it."""

    @wraps(method)
    def run(self: object, *arguments: Any, **options: Any) -> Any:
        token = _running.set((*_running.get(), id(self)))
        try:
            return method(self, *arguments, **options)
        finally:
            _running.reset(token)

    @wraps(method)
    async def run_async(self: object, *arguments: Any, **options: Any) -> Any:
        token = _running.set((*_running.get(), id(self)))
        try:
            return await method(self, *arguments, **options)
        finally:
            _running.reset(token)

    return run_async if inspect.iscoroutinefunction(method) else run


def obeying(
    retriever: object, search: Callable[[], Result], retrieve: Callable[[], Iterable[Hit]]
) -> Result:
    """The result for a subclass with a retrieval of its own: `search` below it, else `retrieve`."""
    if id(retriever) in _running.get():
        result = search()
        if (found := _found.get()) is not None:
            found.append(result)
        return result
    below: list[Result] = []
    token = _found.set(below)
    try:
        hits = tuple(retrieve())
    finally:
        _found.reset(token)
    # Reasons from a wider search than the subclass allows would tell of what it hides.
    whole = below and [hit.id for hit in below[-1]] == [hit.id for hit in hits]
    return (
        replace(below[-1], hits=hits) if whole else Result(below[-1].query if below else "", hits)
    )
