"""What our LlamaIndex retrievers share."""

from collections.abc import Sequence
from functools import wraps
from typing import Any, ClassVar

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.constants import DEFAULT_SIMILARITY_TOP_K
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import IndexNode, NodeWithScore, QueryBundle
from llama_index.core.settings import Settings
from llama_index.core.tools import RetrieverTool

from hybrid_retriever import Result, Stage
from hybrid_retriever.adapting import Adapter, DefaultK, Request, checks, narrow, off_the_loop
from llama_index.retrievers.hybrid_retriever import explaining, nodes
from llama_index.retrievers.hybrid_retriever.filters import to_filter
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle, bundle_of, turns_of
from llama_index.retrievers.hybrid_retriever.tracing import is_observed

DEFAULT_TOP_K = DefaultK(DEFAULT_SIMILARITY_TOP_K)


class RetrieverBase(Adapter, BaseRetriever):
    """The settings of all our retrievers, and the tools and engines that are made from them.

    similarity_top_k: how many nodes to return, 2 by default. `Pack` ignores that default.
    filters: `MetadataFilters`, or a `where` dict.
    abstain: whether to leave out hits that have no evidence. False fills `similarity_top_k`.
    weights: how much each leg or child counts.
    fusion: `EvidenceRRF()`, the default, or `RRF()`.
    stages: steps such as `Rerank()` and `Pack(1000)`, in order.
    min_score: from 0 to 1. Hits that score less are left out.
    history: a chat's memory, which is read at each search, or a list of its earlier turns.
    offset: how many hits to pass over.
    """

    _entry_points: ClassVar = {"retrieve": "aretrieve", "_retrieve": "_aretrieve"}
    _other_hooks: ClassVar = ("search", "nodes")
    # A pickle from release 0.2 lacks these two.
    history: Any = None
    offset = 0

    def __init__(
        self,
        similarity_top_k: int,
        filters: Any = None,
        *,
        abstain: bool = True,
        weights: Any = None,
        fusion: Any = None,
        stages: Sequence[Stage] | None = None,
        min_score: float | None = None,
        history: Any = None,
        offset: int = 0,
        callback_manager: CallbackManager | None = None,
        objects: list[IndexNode] | None = None,
        object_map: dict[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            callback_manager or Settings.callback_manager, object_map, objects, verbose
        )
        self.similarity_top_k, self.filters = similarity_top_k, filters
        self.abstain, self.weights, self.fusion, self.stages = abstain, weights, fusion, stages
        self.min_score, self.history, self.offset = min_score, history, offset
        self.request(None if isinstance(history, BaseMemory) else QueryBundle(""))

    def _own_settings(self) -> dict[str, Any]:
        """Return `index`, and the `mode` or `where` that only this kind of retriever has."""
        return {"index": None}

    def request(self, bundle: QueryBundle | None = None) -> Request:
        """Return this retriever's settings, checked. Those for a query have the history too."""
        history, offset = None if bundle is None else self.history, self.offset
        if isinstance(bundle, HybridQueryBundle):
            history = history if bundle.history is None else bundle.history
            offset = offset if bundle.offset is None else bundle.offset
        if not isinstance(k := self.similarity_top_k, DefaultK):
            checks.check_count(k, "similarity_top_k")
        own = self._own_settings()
        return self._make_request(
            k=k,
            where=narrow(own.pop("where", None), to_filter(self.filters)),
            abstain=self.abstain,
            weights=self.weights,
            fusion=self.fusion,
            stages=self.stages,
            min_score=self.min_score,
            history=turns_of(history),
            offset=offset,
            **own,
        )

    # `wraps` copies the mark of a traced method, so that LlamaIndex adds no second span to these.

    @wraps(BaseRetriever.retrieve, assigned=())
    def retrieve(self, str_or_query_bundle: str | QueryBundle) -> list[NodeWithScore]:
        """Return the nodes for a query, best first, or none if nothing answers it."""
        with self._retrieving():
            if is_observed(self):
                found: list[NodeWithScore] = super().retrieve(str_or_query_bundle)
                return found
            bundle = bundle_of(str_or_query_bundle)
            return self._handle_recursive_retrieval(bundle, self._retrieve(bundle))

    @wraps(BaseRetriever.aretrieve, assigned=())
    async def aretrieve(self, str_or_query_bundle: str | QueryBundle) -> list[NodeWithScore]:
        """Do what `retrieve` does, without blocking the event loop."""
        if self._lacks_async("retrieve"):
            return await off_the_loop(self.retrieve, str_or_query_bundle)
        with self._retrieving():
            found: list[NodeWithScore] = await super().aretrieve(str_or_query_bundle)
        return found

    def as_tool(self, name: str | None = None, description: str | None = None) -> RetrieverTool:
        """Make a tool for an agent. It answers with cited passages, or with a refusal's reason."""
        return explaining.Tool.from_defaults(self, name=name, description=description)

    def as_query_engine(self, llm: LLM, **kwargs: Any) -> RetrieverQueryEngine:
        """Make a query engine, with the arguments of `RetrieverQueryEngine.from_args`.

        A refused query gets "The documents do not cover that.", without a call to the LLM.
        """
        engine = RetrieverQueryEngine.from_args(self, llm, **kwargs)
        explaining.with_refusal(engine._response_synthesizer)
        return engine

    def as_chat_engine(self, llm: LLM, **kwargs: Any) -> ContextChatEngine:
        """Make a chat engine, with the arguments of `ContextChatEngine.from_defaults`.

        It searches with the chat's history, and refuses as `as_query_engine` does.
        """
        return explaining.ChatEngine.from_defaults(self, llm=llm, **kwargs)


class SourceRetriever(RetrieverBase):
    """A retriever over an index or a keyword search of ours."""

    def _vector(self, bundle: QueryBundle) -> Any:
        return bundle.embedding

    def search(self, query: str | QueryBundle) -> Result:
        """Return what `retrieve` finds as a `Result`, whose `explain()` gives the reasons."""
        bundle = bundle_of(query)
        return self._obeying(
            lambda: self._search_source(
                bundle.query_str, self.request(bundle), self._vector(bundle)
            ),
            lambda: map(nodes.to_hit, self.retrieve(bundle)),
        )

    def retrieve_many(self, queries: Sequence[str]) -> list[list[NodeWithScore]]:
        """Return the nodes for each query. They are embedded together, and send no events."""
        texts = checks.check_list(queries, "queries")
        if self._overridden:
            return [self.retrieve(checks.check_query(text)) for text in texts]
        return [
            self._handle_recursive_retrieval(QueryBundle(result.query), self.nodes(result))
            for result in self._search_together(texts, self.request(QueryBundle("")))
        ]

    def nodes(self, result: Result) -> list[NodeWithScore]:
        """Convert a result's hits to LlamaIndex's nodes."""
        given = self._originals
        return [nodes.from_hit(hit, given[int(hit.id)] if given else None) for hit in result]

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self.nodes(self.search(query_bundle))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await off_the_loop(self._retrieve, query_bundle)
