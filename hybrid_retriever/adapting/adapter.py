"""What our retrievers and vector stores do alike in every framework.

A user's subclass may enforce a rule, such as a tenant's filter, in any one method. Batches and an
ensemble's deep reads skip those methods, so they are used only for classes that override none.
"""

import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, wraps
from typing import Any, ClassVar

from hybrid_retriever.filters import Where
from hybrid_retriever.index import HybridIndex, IndexOptions, SearchOptions
from hybrid_retriever.models.embedders import as_vectors
from hybrid_retriever.search import driver
from hybrid_retriever.search.refusals import capture, record
from hybrid_retriever.search.request import Request
from hybrid_retriever.support.background import off_the_loop
from hybrid_retriever.support.checks import check_query
from hybrid_retriever.types.results import Hit, Result

_INDEX_ONLY = IndexOptions.__annotations__.keys() - SearchOptions.__annotations__.keys()
# This cannot be an argument, as a user's override need not pass arguments on.
_retrieving: ContextVar[tuple[int, ...]] = ContextVar("retrieving", default=())


class Adapter:
    """A base class for a framework's retriever or vector store. Its methods are not for users."""

    _entry_points: ClassVar[Mapping[str, str]]
    """The framework's methods that retrieve, each with the name of its async form.

    The package that sets this is the adapter's. Any class after its classes is a user's.
    """
    _other_hooks: ClassVar[Sequence[str]] = ()
    """The adapter's own methods that see the hits."""

    @property
    def source(self) -> Any:
        """The `HybridIndex.source` or the `KeywordSearch` that queries go to, if there is one."""
        return None

    @property
    def _originals(self) -> Sequence[Any] | None:
        """The framework's objects, if a fixed list of them is searched. Ids are then positions."""
        return None

    # Searching

    @staticmethod
    def _take_index_options(given: dict[str, Any], *more: str) -> dict[str, Any]:
        """Remove from a factory's arguments those that are for the index, and return them.

        Options that a single search takes too, such as `min_score`, are left for the retriever.
        """
        return {name: given.pop(name) for name in (_INDEX_ONLY | {*more}) & given.keys()}

    def _make_request(
        self, index: HybridIndex | None, k: Any, where: Where | None, **options: Any
    ) -> Request:
        """Check a search's settings. Those that are None are the index's own."""
        make = Request().but if index is None else index.request
        return self._guarded(make(k, where, **options))

    def _guarded(self, request: Request) -> Request:
        """If a subclass may hide hits, return a request that tells nothing of other documents."""
        return replace(request, may_hide_hits=True) if self._overridden else request

    def _search_source(self, query: str, request: Request, vector: Any = None) -> Result:
        """Search for one query. `vector` is the query's, if known."""
        vectors = None if vector is None else as_vectors([vector], 1)
        return record(driver.run(self.source, [check_query(query)], vectors, request)[0])

    def _search_together(self, queries: Sequence[str], request: Request) -> list[Result]:
        """Return a result for each query. The queries are embedded together."""
        return driver.run(self.source, list(map(check_query, queries)), None, request)

    def _list_source(self, query: str, request: Request) -> Result:
        """Return documents that pass the request's filter, unranked, for a query that is blank."""
        return record(driver.listed(self.source, query, request))

    # Obeying a subclass

    @property
    def _overridden(self) -> frozenset[str]:
        """The names of the entry points and hooks that come from a user's class."""
        kind: type = type(self)
        return _overridden(kind)

    def _lacks_async(self, method: str) -> bool:
        """Whether a subclass overrides a method but not its async form, which must then call it."""
        return method in self._overridden and self._entry_points[method] not in self._overridden

    @contextmanager
    def _retrieving(self) -> Iterator[None]:
        """Wrap the framework's entry point in this, so that `_obeying` does not enter it again."""
        with _retrieving.set((*_retrieving.get(), id(self))):
            yield

    def _obeying(
        self, search: Callable[[], Result], retrieve: Callable[[], Iterable[Hit]]
    ) -> Result:
        """Return `search()`, unless that would skip an override. Then use `retrieve()`."""
        if self._overridden.isdisjoint(self._entry_points) or self._is_retrieving():
            return search()
        with capture() as captured, self._retrieving():
            hits = tuple(retrieve())
        return record(captured.result(hits))

    def _is_retrieving(self) -> bool:
        """An override that never calls `super()` passes none of our code, so the stack is read."""
        frame = inspect.currentframe()
        while frame and not (
            frame.f_code.co_name in self._entry_points and frame.f_locals.get("self") is self
        ):
            frame = frame.f_back
        return frame is not None or id(self) in _retrieving.get()


@lru_cache(1024)
def _overridden(cls: type[Adapter]) -> frozenset[str]:
    declaring = next(base for base in cls.__mro__ if "_entry_points" in vars(base))
    package = declaring.__module__.rpartition(".")[0] + "."
    ours = next(base for base in cls.__mro__ if base.__module__.startswith(package))
    theirs = {name for base in cls.__mro__ if base not in ours.__mro__ for name in vars(base)}
    return frozenset(theirs & {*cls._entry_points, *cls._entry_points.values(), *cls._other_hooks})


def awaitable[T](method: Callable[..., T]) -> Callable[..., Coroutine[Any, Any, T]]:
    """Make a method's async form. It obeys an override, and uses the embedder's async methods."""

    @wraps(method)
    async def awaited(self: object, /, *arguments: Any, **options: Any) -> Any:
        return await off_the_loop(getattr(self, method.__name__), *arguments, **options)

    awaited.__doc__ = f"Do what `{method.__name__}` does, without blocking the event loop."
    return awaited
