"""Takes the place of LlamaIndex's QueryFusionRetriever."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.event_handlers import NullEventHandler
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent, RetrievalStartEvent
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.settings import Settings

from hybrid_retriever import Expand, Result
from hybrid_retriever.adapting import Request, checks, off_the_loop
from hybrid_retriever.adapting.ensemble import ChildResult, EnsembleSearch, check_weights
from llama_index.retrievers.hybrid_retriever import children
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import DEFAULT_TOP_K, HOOKS, RetrieverBase
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle, bundle_of

_dispatcher = get_dispatcher(__name__)


class AbstainingEnsembleRetriever(RetrieverBase):
    """Fuses any retrievers, in place of `QueryFusionRetriever`. One without evidence casts no vote.

    retrievers: the children whose results are fused.
    weights, retriever_weights: two names for how much each child's votes count.
    id_key: the metadata key that identifies a node, in place of its id and text.
    skip_failures: whether to go on without a child that raises. It then shows as an abstention.
    num_queries: above 1, `llm` adds paraphrases of the query, by `query_gen_prompt` if given.
    use_async: whether async calls ask the children at once.
    concurrent: whether other calls do too, on threads.

    It also takes the options of our other retrievers, such as `filters` and `stages`.
    """

    def __init__(
        self,
        retrievers: Sequence[BaseRetriever],
        similarity_top_k: int = DEFAULT_TOP_K,
        weights: Sequence[float] | None = None,
        *,
        retriever_weights: Sequence[float] | None = None,
        filters: Any = None,
        id_key: str | None = None,
        skip_failures: bool = False,
        mode: str = "reciprocal_rerank",
        num_queries: int = 1,
        llm: Any = None,
        query_gen_prompt: str | None = None,
        use_async: bool = True,
        concurrent: bool = False,
        **kwargs: Any,
    ) -> None:
        self.retrievers = checks.check_list(retrievers, "retrievers")
        if not self.retrievers or not all(isinstance(r, BaseRetriever) for r in self.retrievers):
            raise ValueError("retrievers must be a list of one or more LlamaIndex retrievers.")
        if mode != "reciprocal_rerank":
            raise ValueError(f"mode={mode!r} is not supported. Leave it out, or pass fusion=RRF().")
        if weights is not None and retriever_weights is not None:
            raise ValueError("weights and retriever_weights are the same thing; give one.")
        weights = retriever_weights if weights is None else weights
        check_weights(weights, [""] * len(self.retrievers))
        if checks.check_count(num_queries, "num_queries") > 1:
            expand = _paraphrases(llm or Settings._llm, num_queries - 1, query_gen_prompt)
            kwargs["stages"] = [expand, *(kwargs.get("stages") or ())]
        self.id_key, self.skip_failures, self.use_async = id_key, skip_failures, use_async
        self.concurrent = concurrent
        super().__init__(similarity_top_k, filters, weights=weights, **kwargs)

    def search(self, query: str | QueryBundle) -> Result:
        """Return what `retrieve` finds as a `Result`, whose `explain()` gives the reasons."""
        bundle = bundle_of(query)
        return HOOKS.search(
            self,
            lambda: self._start(bundle, self.concurrent).run(bundle.query_str)[0],
            lambda: map(convert.to_hit, self.retrieve(bundle)),
        )

    def calibrate(self) -> None:
        """Do now what the first searches would: learn what the children's scores mean."""
        for child in self.retrievers:
            children.calibrate(child)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._nodes(query_bundle, self.concurrent)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        if HOOKS.lacks_async(self, "_retrieve", "_aretrieve"):
            return await off_the_loop(self._retrieve, query_bundle)
        return await off_the_loop(self._nodes, query_bundle, self.use_async)

    def _nodes(self, bundle: QueryBundle, concurrent: bool) -> list[NodeWithScore]:
        if "search" in HOOKS.overridden(self):
            return [convert.from_hit(hit) for hit in self.search(bundle)]
        search = self._start(bundle_of(bundle), concurrent)
        return list(map(convert.from_hit, *search.run(bundle.query_str), strict=True))

    def _start(self, bundle: QueryBundle, concurrent: bool) -> EnsembleSearch:
        def ask(child: BaseRetriever, query: str, request: Request) -> ChildResult:
            # Each child gets a copy, as a vector retriever writes its embedding into the bundle.
            own = replace(bundle) if query == bundle.query_str else QueryBundle(query)
            if isinstance(own, HybridQueryBundle):  # The ensemble applies these itself.
                own.history = own.offset = None
            return _ask(child, own, request)

        named = [(type(child).__name__, partial(ask, child)) for child in self.retrievers]
        request = self._request_for(bundle)
        return EnsembleSearch(named, request, self.id_key, self.skip_failures, concurrent)


def _paraphrases(llm: Any, count: int, prompt: str | None) -> Expand:
    if llm is None:
        raise ValueError("num_queries above 1 needs llm=, or an LLM in Settings.")
    if prompt is None:
        return Expand(paraphrase=llm, paraphrases=count)
    return Expand(
        paraphrase=lambda query: llm.complete(prompt.format(num_queries=count, query=query)).text,
        paraphrases=count,
    )


def _ask(child: Any, bundle: QueryBundle, request: Request) -> ChildResult:
    if (reader := children.reader_for(child)) is None:
        return children.retrieve(child, bundle, request)
    if not _is_observed(child):  # The events would cost a read of the child's best nodes.
        return reader.search(bundle, request)
    # A child that is read deeply is not called, so its events are sent on its behalf.
    _dispatcher.event(RetrievalStartEvent(str_or_query_bundle=bundle))
    payload: dict[str, Any] = {EventPayload.QUERY_STR: bundle.query_str}
    with child.callback_manager.event(CBEventType.RETRIEVE, payload=payload) as event:
        hits = (result := reader.search(bundle, request)).hits
        shown = [
            NodeWithScore(node=hits.original(ref) if hits.original else convert.to_node(document))
            for ref, document in hits.documents(list(hits.ids)[: child.similarity_top_k]).items()
        ]
        event.on_end(payload={EventPayload.NODES: shown})
    _dispatcher.event(RetrievalEndEvent(str_or_query_bundle=bundle, nodes=shown))
    return result


def _is_observed(child: BaseRetriever) -> bool:
    """Whether any callback or event handler would receive a child's events."""
    dispatcher, handlers = _dispatcher, list(_dispatcher.event_handlers)
    while dispatcher.propagate:
        dispatcher = dispatcher.parent
        handlers += dispatcher.event_handlers
    is_traced = any(type(handler) is not NullEventHandler for handler in handlers)
    return is_traced or bool(child.callback_manager.handlers)
