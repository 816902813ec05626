"""One of a framework's retrievers, as an ensemble asks it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from inspect import isroutine
from typing import Any

from hybrid_retriever.adapting.adapter import Adapter
from hybrid_retriever.search.ensemble.hits import Hits
from hybrid_retriever.search.ensemble.keyword_child import KeywordChild
from hybrid_retriever.search.ensemble.own_child import OwnChild
from hybrid_retriever.search.ensemble.results import ChildResult, from_hits
from hybrid_retriever.search.ensemble.vector_child import VectorChild
from hybrid_retriever.search.request import Request
from hybrid_retriever.types.documents import Document


class Child(ABC):
    """A retriever in one search of an ensemble.

    Where that is known to be safe, it is *read*: a long list with real scores is taken from what
    lies behind it. Any other retriever is *called*, as the framework's own ensemble would call it.
    To be read, a retriever of ours needs a `request()` that returns its settings, and an `index`.
    """

    def __init__(self, retriever: Any, name: str) -> None:
        self.retriever, self.name = retriever, name

    # A framework supplies these.

    @staticmethod
    @abstractmethod
    def convert(original: Any, /) -> Document:
        """Make our document from the framework's object."""

    @abstractmethod
    def call(self, query: str, request: Request) -> Hits:
        """Call the retriever, for its usual number of hits."""

    @abstractmethod
    def recognise(self) -> KeywordChild | VectorChild | None:
        """Return a way to read the retriever, if it is a stock class that is known."""

    @abstractmethod
    def reporting(self, query: str) -> AbstractContextManager[Callable[[Hits], object]]:
        """Tell the framework's callbacks of a read, as a call would have. Yield what ends it."""

    def vector(self, query: str) -> Any:
        """Return the query's vector, if the caller has given one to a retriever of ours."""
        return None

    def needs_call(self, hits: Hits | None = None) -> bool:
        """Whether the framework does more than a read can, for this retriever or for these hits."""
        return False

    # The rest is the same in all frameworks.

    def _reader(self) -> OwnChild | KeywordChild | VectorChild | None:
        own: Any = self.retriever
        if self.needs_call():
            return None
        if not isinstance(self.retriever, Adapter):
            return self.recognise()
        if own._overridden or (source := own.source) is None:
            return None
        if (settings := own.request()).goes_beyond_fusion:
            return None
        return OwnChild(source, settings, self.vector, own._originals, self.convert)

    def search(self, query: str, request: Request) -> ChildResult:
        """Read the retriever if that is safe, and otherwise call it."""
        if reader := self._reader():
            with self.reporting(query) as report:
                result = reader.search(query, request)
                is_enough = not self.needs_call(result.hits)
                report(result.hits)
            if is_enough:
                return result
        return from_hits(self.call(query, request).passing(request.where), is_deep=False)

    def calibrate(self) -> None:
        """Do now what the retriever's first searches would."""
        own: Any = self.retriever
        if isinstance(self.retriever, Adapter):
            if own.source is not None and own.request().mode != "lexical":
                own.index.calibrate()
        elif not self.needs_call() and (reader := self.recognise()):
            reader.calibrate()

    @staticmethod
    def stock_class(value: object, known: Collection[str], methods: tuple[str, ...]) -> str | None:
        """Return which of another library's classes a value behaves as, without importing any.

        known: names of the form "package.Class".
        methods: parts of methods' names. If the value overrides such a method, the result is None.
        """
        own, classes = getattr(value, "__dict__", {}), type(value).__mro__
        for at, cls in enumerate(classes):
            if (name := f"{cls.__module__.partition('.')[0]}.{cls.__name__}") in known:
                added = [a for a, member in own.items() if callable(member) and isroutine(member)]
                added += (a for subclass in classes[:at] for a in vars(subclass))
                replaced = any(part in a and hasattr(cls, a) for a in added for part in methods)
                return None if replaced else name
        return None
