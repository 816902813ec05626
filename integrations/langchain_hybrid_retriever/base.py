"""What our LangChain retrievers share: their settings, and how a call's arguments join them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig, RunnableSerializable
from langchain_core.runnables.config import get_config_list
from pydantic import ConfigDict, Field, StrictInt, WrapValidator, model_validator

from hybrid_retriever import Result
from hybrid_retriever.adapting import (
    DEFAULT_K,
    DefaultK,
    Request,
    Source,
    checks,
    driver,
    narrow,
    off_the_loop,
    refusals,
    subclasses,
)
from hybrid_retriever.adapting.ensemble import Answer
from langchain_hybrid_retriever.documents import from_hit, to_hit
from langchain_hybrid_retriever.runnables import ChatRetriever

_SYNC_HOOK, _ASYNC_HOOK = "_get_relevant_documents", "_aget_relevant_documents"
_RETRIEVAL = ("invoke", "ainvoke", _SYNC_HOOK, _ASYNC_HOOK, "search", "documents")
_PER_CALL = (
    "k",
    "filter",
    "abstain",
    "weights",
    "fusion",
    "stages",
    "min_score",
    "history",
    "offset",
)


def with_min_score(given: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments, with LangChain's `score_threshold` under our name for it."""
    named = dict(given)
    if (threshold := named.pop("score_threshold", None)) is not None:
        if named.get("min_score") is not None:
            raise ValueError("min_score and score_threshold are the same thing; give one.")
        named["min_score"] = threshold
    return named


def _keeping_default(k: object, validate: Callable[[object], int]) -> int:
    """`configurable_fields` rebuilds from fields, which must not make the default a choice."""
    return k if isinstance(k, DefaultK) else validate(k)


class Configured(ChatRetriever):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    filter: Any = None
    """A scope: a filter given per call or through `configurable_fields` only narrows it."""
    abstain: bool = True
    fusion: Any = None
    stages: Any = None
    min_score: Any = None
    """From 0 to 1: hits that score less are left out. `score_threshold` is another name for it."""
    scope: Any = Field(default=None, exclude=True, repr=False)
    """The first filter, kept as a field because `configurable_fields` rebuilds from fields."""

    overridden: ClassVar[frozenset[str]] = frozenset()
    """The ways to retrieve that a user's subclass has replaced."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls.overridden = subclasses.adopt(cls, _RETRIEVAL)
        super().__init_subclass__(**kwargs)

    @model_validator(mode="before")
    @classmethod
    def _read_stock_arguments(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Those of a vector store's `as_retriever`."""
        fields = dict(fields)
        given = dict(fields.pop("search_kwargs", None) or {})
        kind = fields.pop("search_type", "similarity")
        if kind not in ("similarity", "similarity_score_threshold"):
            raise ValueError(f"search_type={kind!r} is not supported. For MMR use stages=[MMR()].")
        if twice := given.keys() & fields.keys():
            raise ValueError(f"{min(twice)} is given both directly and in search_kwargs.")
        fields = with_min_score(fields | given)
        if kind != "similarity" and fields.get("min_score") is None:
            raise ValueError(f"search_type={kind!r} needs a score_threshold.")
        return fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scope is None:
            self.scope = (narrow(self.filter),)
        self.request()
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "filter":  # the owner's assignment sets a new scope
            self.scope = (narrow(value),)
        super().__setattr__(name, value)

    def configurable_fields(self, **kwargs: Any) -> RunnableSerializable[str, list[Document]]:
        return super().configurable_fields(**with_min_score(kwargs))

    @abstractmethod
    def _defaults(self) -> Request: ...

    def request(self, **call: Any) -> Request:
        """This retriever's settings, with one call's arguments over them."""
        call = with_min_score(call)
        call.pop("verbose", None)  # LangChain's own, forwarded with the rest
        if unknown := call.keys() - _PER_CALL:
            raise TypeError(
                f"Unexpected keyword argument {min(unknown)!r}. Use {', '.join(_PER_CALL)}."
            )
        own = {name: getattr(self, name) for name in ("abstain", "fusion", "stages", "min_score")}
        given = {name: value for name, value in call.items() if value is not None}
        first, current = self.scope[0], narrow(self.filter)
        where = narrow(first, None if current == first else current, given.pop("filter", None))
        request = self._defaults().but(where=where, **own | given)
        return replace(request, discreet=True) if self.overridden else request

    def _obeying(self, search: Callable[[], Result], query: str, **call: Any) -> Result:
        if self.overridden.isdisjoint(("invoke", _SYNC_HOOK)):
            return search()
        return subclasses.obeying(self, search, lambda: map(to_hit, self.invoke(query, **call)))

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """If a subclass has replaced only `invoke`, that runs in a thread."""
        if self.overridden & {"invoke", "ainvoke"} == {"invoke"}:
            return await off_the_loop(self.invoke, input, config, **kwargs)
        return await super().ainvoke(input, config, **kwargs)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        if self.overridden & {_SYNC_HOOK, _ASYNC_HOOK} == {_SYNC_HOOK}:
            manager = run_manager.get_sync()
            return await off_the_loop(
                self._get_relevant_documents, query, run_manager=manager, **kwargs
            )
        return await self._aretrieve(query, run_manager, kwargs)

    @abstractmethod
    async def _aretrieve(
        self, query: str, manager: AsyncCallbackManagerForRetrieverRun, kwargs: dict[str, Any]
    ) -> list[Document]: ...


class SourceRetriever(Configured):
    """A retriever over an index or a keyword search of ours."""

    k: Annotated[StrictInt, WrapValidator(_keeping_default)] = DEFAULT_K
    """4 by default. With `Pack`, the budget decides unless `k` is given."""

    @property
    @abstractmethod
    def source(self) -> Source:
        """What is searched."""

    def search(self, query: str, **kwargs: Any) -> Result:
        """What `invoke` finds, with the reasons: `retriever.search(query).explain()`."""
        result = self._obeying(lambda: self._search_many([query], kwargs)[0], query, **kwargs)
        return refusals.announced(result)

    def _search_many(self, queries: Sequence[str], kwargs: dict[str, Any]) -> list[Result]:
        texts = [checks.check_query(query) for query in queries]
        return driver.run(self.source, texts, None, self.request(**kwargs))

    def answer(self, query: str, outer: Request) -> Answer:
        """The rankings before fusion, for an ensemble."""
        abstain = self.abstain and outer.abstain
        request = self.request(k=outer.depth, filter=outer.where, abstain=abstain)
        return driver.answer(self.source, query, None, request)

    def documents(self, result: Result) -> list[Document]:
        """A result's hits as LangChain's documents."""
        return [from_hit(hit) for hit in result]

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        result = kwargs.pop("_result", None)
        return self.documents(self.search(query, **kwargs) if result is None else result)

    async def _aretrieve(
        self, query: str, manager: AsyncCallbackManagerForRetrieverRun, kwargs: dict[str, Any]
    ) -> list[Document]:
        result = kwargs.pop("_result", None)
        if result is None:
            result = await off_the_loop(self.search, query, **kwargs)
        return self.documents(result)

    def _prefetch(self, inputs: list[str], kwargs: dict[str, Any]) -> list[Result] | None:
        if self.overridden:
            return None
        try:
            return self._search_many(inputs, kwargs)
        except Exception:  # one by one, each error then reaches its own input's callbacks
            return None

    def batch(
        self,
        inputs: list[str],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[list[Document]]:
        """The queries are embedded together."""
        if (results := self._prefetch(inputs, kwargs)) is None:
            return super().batch(inputs, config, return_exceptions=return_exceptions, **kwargs)
        calls = zip(inputs, get_config_list(config, len(inputs)), results, strict=True)
        return [self.invoke(query, own, _result=result) for query, own, result in calls]

    async def abatch(
        self,
        inputs: list[str],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[list[Document]]:
        if (results := await off_the_loop(self._prefetch, inputs, kwargs)) is None:
            return await super().abatch(
                inputs, config, return_exceptions=return_exceptions, **kwargs
            )
        calls = zip(inputs, get_config_list(config, len(inputs)), results, strict=True)
        return [await self.ainvoke(query, own, _result=result) for query, own, result in calls]
