"""Finds out what a user's subclass has overridden, so that no shortcut of ours goes around it.

A subclass may enforce a rule, such as a tenant's filter, in any one method. Batches and an
ensemble's deep reads skip those methods, so they are used only for classes that override none.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from inspect import isroutine

from hybrid_retriever.search.refusals import capture, record
from hybrid_retriever.search.request import Request
from hybrid_retriever.types.results import Hit, Result

# This cannot be an argument, as a user's override need not pass arguments on.
_retrieving: ContextVar[tuple[int, ...]] = ContextVar("retrieving", default=())


class Hooks:
    """The methods through which a framework retrieves, any of which a subclass may override.

    package: the adapter's package. Its classes and their bases are not the user's.
    blocking: the framework's synchronous methods, which `search` has to go through.
    others: their async forms, and the adapter's own methods that see the hits.
    """

    def __init__(
        self, package: str, blocking: Collection[str], others: Collection[str] = ()
    ) -> None:
        self._package, self._blocking = f"{package}.", frozenset(blocking)
        self._methods = self._blocking.union(others)

    def overridden(self, retriever: object) -> frozenset[str]:
        """Return the names of the methods that the retriever takes from a user's class."""
        kind: type = type(retriever)
        return _overridden(kind, self._package, self._methods)

    def lacks_async(self, retriever: object, blocking: str, awaited: str) -> bool:
        """Whether a subclass overrides a method but not its async form, which must then call it."""
        overridden = self.overridden(retriever)
        return blocking in overridden and awaited not in overridden

    def restrict(self, retriever: object, request: Request) -> Request:
        """If a subclass may hide hits, return a request that tells nothing of other documents."""
        return replace(request, discreet=True) if self.overridden(retriever) else request

    @contextmanager
    def retrieving(self, retriever: object) -> Iterator[None]:
        """Wrap the framework's entry point in this, so that `search` does not enter it again."""
        token = _retrieving.set((*_retrieving.get(), id(retriever)))
        try:
            yield
        finally:
            _retrieving.reset(token)

    def search(
        self, retriever: object, search: Callable[[], Result], retrieve: Callable[[], Iterable[Hit]]
    ) -> Result:
        """Return `search()`, unless that would skip an override. Then use `retrieve()`."""
        if (
            self._blocking.isdisjoint(self.overridden(retriever))
            or id(retriever) in _retrieving.get()
        ):
            return search()
        with capture() as captured, self.retrieving(retriever):
            hits = tuple(retrieve())
        return record(captured.result(hits))


@lru_cache(1024)
def _overridden(cls: type, package: str, methods: frozenset[str]) -> frozenset[str]:
    ours = next(base for base in cls.__mro__ if base.__module__.startswith(package))
    theirs = [base for base in cls.__mro__ if base not in ours.__mro__]
    return frozenset(name for name in methods if any(name in vars(base) for base in theirs))


def stock_class(value: object, known: Collection[str], methods: Collection[str]) -> str | None:
    """Return which of another library's classes a value behaves as, without importing any.

    known: names of the form "package.Class".
    methods: parts of methods' names. If the value overrides such a method, the result is None.
    """
    own = getattr(value, "__dict__", {})
    classes = type(value).__mro__
    for at, cls in enumerate(classes):
        if (name := f"{cls.__module__.partition('.')[0]}.{cls.__name__}") in known:
            added = [a for a, member in own.items() if callable(member) and isroutine(member)]
            added += (a for subclass in classes[:at] for a in vars(subclass))
            replaced = any(part in a and hasattr(cls, a) for a in added for part in methods)
            return None if replaced else name
    return None
