"""Takes the place of LlamaIndex's QueryFusionRetriever."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent, RetrievalStartEvent
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.settings import Settings

from hybrid_retriever import Expand, Result
from hybrid_retriever.adapting import Request, check_weights, checks, off_the_loop
from hybrid_retriever.adapting.ensemble import Answer, EnsembleSearch, distinct_names
from llama_index.retrievers.hybrid_retriever import children
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import DEFAULT_TOP_K, Configured
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle, bundle_of

_dispatcher = get_dispatcher(__name__)


class AbstainingEnsembleRetriever(Configured):
    """Fuses any retrievers. One without evidence casts no vote.

    With `skip_failures`, a child that raises shows as an abstention. `num_queries` above 1 adds
    paraphrases by `llm`. Async calls ask the children at once, unless `use_async` is False. Other
    calls ask them in turn, or with `concurrent` on threads.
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
        """What `retrieve` finds, with the reasons: `retriever.search(query).explain()`."""
        bundle = bundle_of(query)
        search = self._start(bundle, self.concurrent)
        return self._obeying(partial(search.run, bundle.query_str), bundle)

    def calibrate(self) -> None:
        """Do now what the first searches would: learn what the children's scores mean."""
        for child in self.retrievers:
            reader = children.reader_for(child)
            reader.calibrate() if reader else children.calibrate(child)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._nodes(query_bundle, self.concurrent)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        if self.overridden & {"_retrieve", "_aretrieve"} == {"_retrieve"}:
            return await off_the_loop(self._retrieve, query_bundle)
        return await off_the_loop(self._nodes, query_bundle, self.use_async)

    def _nodes(self, bundle: QueryBundle, concurrent: bool) -> list[NodeWithScore]:
        if "search" in self.overridden:
            return [convert.from_hit(hit) for hit in self.search(bundle)]
        search = self._start(bundle_of(bundle), concurrent)
        return list(map(convert.from_hit, *search.with_originals(bundle.query_str), strict=True))

    def _start(self, bundle: QueryBundle, concurrent: bool) -> EnsembleSearch:
        def ask(child: BaseRetriever, query: str, request: Request) -> Answer:
            # A copy, as a vector retriever writes its own model's embedding into the bundle.
            own = replace(bundle) if query == bundle.query_str else QueryBundle(query)
            if isinstance(own, HybridQueryBundle):  # these are for the ensemble to apply
                own.history = own.offset = None
            return _ask(child, own, request)

        names = distinct_names([type(child).__name__ for child in self.retrievers])
        asking = {name: partial(ask, c) for name, c in zip(names, self.retrievers, strict=True)}
        return EnsembleSearch(
            dict(asking), self._request_for(bundle), self.id_key, self.skip_failures, concurrent
        )


def _paraphrases(llm: Any, count: int, prompt: str | None) -> Expand:
    if llm is None:
        raise ValueError("num_queries above 1 needs llm=, or an LLM in Settings.")
    if prompt is None:
        return Expand(paraphrase=llm, paraphrases=count)
    return Expand(
        paraphrase=lambda query: llm.complete(prompt.format(num_queries=count, query=query)).text,
        paraphrases=count,
    )


def _ask(child: Any, bundle: QueryBundle, request: Request) -> Answer:
    if (reader := children.reader_for(child)) is None:
        return children.as_it_comes(child, bundle, request)
    # The child is read, not asked, so its events are sent on its behalf.
    _dispatcher.event(RetrievalStartEvent(str_or_query_bundle=bundle))
    payload: dict[str, Any] = {EventPayload.QUERY_STR: bundle.query_str}
    with child.callback_manager.event(CBEventType.RETRIEVE, payload=payload) as event:
        answer = reader.answer(bundle, request)
        best = answer.listed()[: child.similarity_top_k]
        original = answer.original or (lambda id_: convert.to_node(answer.documents[id_]))
        shown = [NodeWithScore(node=original(id_)) for id_ in best]
        event.on_end(payload={EventPayload.NODES: shown})
    _dispatcher.event(RetrievalEndEvent(str_or_query_bundle=bundle, nodes=shown))
    return answer
