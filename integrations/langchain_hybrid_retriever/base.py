"""What our LangChain retrievers share: their settings, and how a call's arguments join them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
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
from hybrid_retriever.adapting import Adapter, DefaultK, Request, narrow, off_the_loop
from langchain_hybrid_retriever.documents import from_hit, to_hit
from langchain_hybrid_retriever.runnables import ChatRetriever

DEFAULT_K = Request().k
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
    """Return the same arguments, with LangChain's `score_threshold` under our name for it."""
    named = dict(given)
    if (threshold := named.pop("score_threshold", None)) is not None:
        if named.get("min_score") is not None:
            raise ValueError("min_score and score_threshold are the same thing; give one.")
        named["min_score"] = threshold
    return named


def _keeping_default(k: object, validate: Callable[[object], int]) -> int:
    """`configurable_fields` rebuilds from fields, which must not make the default a choice."""
    return k if isinstance(k, DefaultK) else validate(k)


class RetrieverBase(Adapter, ChatRetriever):
    """The settings of all our retrievers. Each can also be given per call, or made configurable."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")
    _entry_points: ClassVar = {
        "invoke": "ainvoke",
        "_get_relevant_documents": "_aget_relevant_documents",
    }
    _other_hooks: ClassVar = ("search", "documents")

    filter: Any = None
    """A filter on metadata. One given per call or through `configurable_fields` only narrows it."""
    abstain: bool = True
    """Whether to leave out hits that have no evidence. False fills `k`."""
    fusion: Any = None
    """`EvidenceRRF()`, the default, or `RRF()`."""
    stages: Any = None
    """Steps such as `Rerank()` and `Pack(1000)`, in order."""
    min_score: Any = None
    """From 0 to 1: hits that score less are left out. `score_threshold` is another name for it."""
    scope: Any = Field(default=None, exclude=True, repr=False)
    """@private The first filter, a field because `configurable_fields` rebuilds from fields."""

    @model_validator(mode="before")
    @classmethod
    def _read_stock_arguments(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Accept `search_type` and `search_kwargs`, as a vector store's `as_retriever` does."""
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
        if name == "filter":  # Whoever holds the retriever may give it a new scope.
            self.scope = (narrow(value),)
        super().__setattr__(name, value)

    def configurable_fields(self, **kwargs: Any) -> RunnableSerializable[str, list[Document]]:
        """Let a call's config set these fields. `score_threshold` stands for `min_score`."""
        return super().configurable_fields(**with_min_score(kwargs))

    @abstractmethod
    def _own_settings(self) -> dict[str, Any]:
        """Return `index`, `k`, and the settings that only this kind of retriever has."""

    def request(self, **call: Any) -> Request:
        """Return this retriever's settings, checked, with one call's arguments over them."""
        call = with_min_score(call)
        call.pop("verbose", None)  # LangChain forwards its own argument with the rest.
        if unknown := call.keys() - _PER_CALL:
            raise TypeError(
                f"Unexpected keyword argument {min(unknown)!r}. Use {', '.join(_PER_CALL)}."
            )
        own = {name: getattr(self, name) for name in ("abstain", "fusion", "stages", "min_score")}
        given = {name: value for name, value in call.items() if value is not None}
        first, current = self.scope[0], narrow(self.filter)
        where = narrow(first, None if current == first else current, given.pop("filter", None))
        return self._make_request(where=where, **own | self._own_settings() | given)

    def invoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """Return the documents for a query, best first, or none if nothing answers it.

        `kwargs` replace the retriever's settings for this call. They may also give `history`, a
        chat's earlier turns, and `offset`, the number of hits to pass over.
        """
        with self._retrieving():
            return super().invoke(input, config, **kwargs)

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """Do what `invoke` does, without blocking the event loop."""
        if self._lacks_async("invoke"):
            return await off_the_loop(self.invoke, input, config, **kwargs)
        with self._retrieving():
            return await super().ainvoke(input, config, **kwargs)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        is_overridden = self._lacks_async("_get_relevant_documents")
        find: Callable[..., list[Document]]
        find = self._get_relevant_documents if is_overridden else self._find_awaited
        return await off_the_loop(find, query, run_manager=run_manager.get_sync(), **kwargs)

    @abstractmethod
    def _find_awaited(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        """Do the work of an async call, on a thread."""


class SourceRetriever(RetrieverBase):
    """A retriever over an index or a keyword search of ours."""

    k: Annotated[StrictInt, WrapValidator(_keeping_default)] = DEFAULT_K
    """How many documents to return, 4 by default. `Pack` ignores that default."""

    def search(self, query: str, **kwargs: Any) -> Result:
        """Return what `invoke` finds as a `Result`, whose `explain()` gives the reasons."""
        return self._obeying(
            lambda: self._search_source(query, self.request(**kwargs)),
            lambda: map(to_hit, self.invoke(query, **kwargs)),
        )

    def documents(self, result: Result) -> list[Document]:
        """Convert a result's hits to LangChain's documents."""
        given = self._originals
        return [from_hit(hit, given[int(hit.id)] if given else None) for hit in result]

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        result = kwargs.pop("_result", None)
        return self.documents(self.search(query, **kwargs) if result is None else result)

    _find_awaited = _get_relevant_documents

    def _prefetch(self, inputs: list[str], kwargs: dict[str, Any]) -> list[Result] | None:
        """Search for a whole batch at once, or return None if each query needs its own call."""
        if self._overridden:
            return None
        try:
            return self._search_together(inputs, self.request(**kwargs))
        except Exception:  # In separate calls, each error reaches its own input's callbacks.
            return None

    def batch(
        self,
        inputs: list[str],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[list[Document]]:
        """Return the documents for each query. The queries are embedded together."""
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
        """Do what `batch` does, without blocking the event loop."""
        if (results := await off_the_loop(self._prefetch, inputs, kwargs)) is None:
            return await super().abatch(
                inputs, config, return_exceptions=return_exceptions, **kwargs
            )
        calls = zip(inputs, get_config_list(config, len(inputs)), results, strict=True)
        return [await self.ainvoke(query, own, _result=result) for query, own, result in calls]
