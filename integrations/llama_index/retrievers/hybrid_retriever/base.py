"""What our LlamaIndex retrievers share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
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
from hybrid_retriever.adapting import (
    Array,
    DefaultK,
    Fusion,
    Request,
    Source,
    Weights,
    as_vectors,
    check_k,
    checks,
    driver,
    off_the_loop,
    refusals,
    subclasses,
)
from hybrid_retriever.adapting.ensemble import Answer
from llama_index.retrievers.hybrid_retriever import explaining, nodes
from llama_index.retrievers.hybrid_retriever.filters import to_filter
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle, bundle_of, turns_of

DEFAULT_TOP_K = DefaultK(DEFAULT_SIMILARITY_TOP_K)
_SYNC = ("retrieve", "_retrieve")
_RETRIEVAL = (*_SYNC, "aretrieve", "_aretrieve", "search", "nodes")


class Configured(BaseRetriever):
    overridden: ClassVar[frozenset[str]] = frozenset()
    """The ways to retrieve that a user's subclass has replaced."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls.overridden = subclasses.adopt(cls, _RETRIEVAL)
        super().__init_subclass__(**kwargs)

    def __init__(
        self,
        similarity_top_k: int,
        filters: Any = None,
        *,
        abstain: bool = True,
        weights: Weights | None = None,
        fusion: Fusion | None = None,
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
        self.request().but(history=None if isinstance(history, BaseMemory) else history)

    def _defaults(self) -> Request:
        return Request()

    def request(self) -> Request:
        """This retriever's settings, checked."""
        k = check_k(self.similarity_top_k, "similarity_top_k")
        names = ("abstain", "weights", "fusion", "stages", "min_score", "offset")
        own = {name: getattr(self, name) for name in names}
        request = self._defaults().but(k, to_filter(self.filters), **own)
        return replace(request, discreet=True) if self.overridden else request

    def _request_for(self, bundle: QueryBundle | None) -> Request:
        """With the history as it is now."""
        own = bundle if isinstance(bundle, HybridQueryBundle) else HybridQueryBundle("")
        history = self.history if own.history is None else own.history
        return self.request().but(history=turns_of(history), offset=own.offset)

    def as_tool(self, name: str | None = None, description: str | None = None) -> RetrieverTool:
        """A `RetrieverTool` whose content is `as_context()`: cited passages, or the refusal."""
        return explaining.Tool.from_defaults(self, name=name, description=description)

    def as_query_engine(self, llm: LLM, **kwargs: Any) -> RetrieverQueryEngine:
        """`RetrieverQueryEngine.from_args`, but a refused query gets "The documents do not cover
        that.", without a call to the LLM.
        """
        engine = RetrieverQueryEngine.from_args(self, llm, **kwargs)
        explaining.refusing_in_words(engine._response_synthesizer)
        return engine

    def as_chat_engine(self, llm: LLM, **kwargs: Any) -> ContextChatEngine:
        """`ContextChatEngine.from_defaults`, which searches with the chat's history, and refuses
        as `as_query_engine` does.
        """
        return explaining.ChatEngine.from_defaults(self, llm=llm, **kwargs)

    def _obeying(self, search: Callable[[], Result], bundle: QueryBundle) -> Result:
        if self.overridden.isdisjoint(_SYNC):
            return search()
        return subclasses.obeying(self, search, lambda: map(nodes.to_hit, self.retrieve(bundle)))

    async def aretrieve(self, str_or_query_bundle: str | QueryBundle) -> list[NodeWithScore]:
        """If a subclass has replaced only `retrieve`, that runs in a thread."""
        if self.overridden & {"retrieve", "aretrieve"} == {"retrieve"}:
            return await off_the_loop(self.retrieve, str_or_query_bundle)
        found: list[NodeWithScore] = await super().aretrieve(str_or_query_bundle)
        return found


class SourceRetriever(Configured):
    """A retriever over an index or a keyword search of ours."""

    @property
    @abstractmethod
    def source(self) -> Source:
        """What is searched."""

    def _vectors(self, bundle: QueryBundle) -> Array | None:
        return None if bundle.embedding is None else as_vectors([bundle.embedding], 1)

    def search(self, query: str | QueryBundle) -> Result:
        """What `retrieve` finds, with the reasons: `retriever.search(query).explain()`."""
        bundle = bundle_of(query)

        def run() -> Result:
            vectors = self._vectors(bundle)
            return driver.run(self.source, [bundle.query_str], vectors, self._request_for(bundle))[
                0
            ]

        return refusals.announced(self._obeying(run, bundle))

    def retrieve_many(self, queries: Sequence[str]) -> list[list[NodeWithScore]]:
        """Several queries, embedded together. It sends no callback events."""
        texts = [checks.check_query(query) for query in checks.check_list(queries, "queries")]
        if self.overridden:
            return [self.retrieve(text) for text in texts]
        return [
            self._handle_recursive_retrieval(QueryBundle(result.query), self.nodes(result))
            for result in driver.run(self.source, texts, None, self._request_for(None))
        ]

    def answer(self, bundle: QueryBundle, outer: Request) -> Answer:
        """The rankings before fusion, for an ensemble."""
        abstain = self.abstain and outer.abstain
        request = self.request().but(outer.depth, outer.where, abstain=abstain)
        return driver.answer(self.source, bundle.query_str, self._vectors(bundle), request)

    def nodes(self, result: Result) -> list[NodeWithScore]:
        """A result's hits as LlamaIndex's nodes."""
        return [nodes.from_hit(hit) for hit in result]

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self.nodes(self.search(query_bundle))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await off_the_loop(self._retrieve, query_bundle)
