"""Takes the place of LlamaIndex's QueryFusionRetriever."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.constants import DEFAULT_SIMILARITY_TOP_K
from llama_index.core.indices.vector_store import VectorIndexRetriever
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent, RetrievalStartEvent
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.settings import Settings
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters

from hybrid_retriever import Expand, Result
from hybrid_retriever.adapting import (
    Answer,
    EnsembleSearch,
    Filter,
    Listing,
    OneOf,
    Request,
    check_weights,
    checks,
    conjuncts,
    deepened,
    distinct_names,
    from_listing,
    off_the_loop,
)
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import Configured, SourceRetriever, bundle_of

Retrieve = Callable[[BaseRetriever, QueryBundle], list[NodeWithScore]]
_DEPTH_ATTRIBUTES = ("similarity_top_k", "_similarity_top_k")
_dispatcher = get_dispatcher(__name__)


class AbstainingEnsembleRetriever(Configured):
    """Fuses any retrievers. One without evidence casts no vote.

    With `skip_failures`, a child that raises shows as an abstention. `num_queries` above 1 adds
    paraphrases by `llm`. `use_async=False` asks the children one after another.
    """

    def __init__(
        self,
        retrievers: Sequence[BaseRetriever],
        similarity_top_k: int = DEFAULT_SIMILARITY_TOP_K,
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
        super().__init__(similarity_top_k, filters, weights=weights, **kwargs)

    def search(self, query: str | QueryBundle) -> Result:
        """What `retrieve` finds, with the reasons: `retriever.search(query).explain()`."""
        bundle = bundle_of(query)
        return self._obeying(partial(self._start(bundle, _retrieve).run, bundle.query_str), bundle)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._nodes(query_bundle, _retrieve)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        if self.overridden & {"_retrieve", "_aretrieve"} == {"_retrieve"}:
            return await off_the_loop(partial(self._retrieve, query_bundle))
        loop = asyncio.get_running_loop()

        def retrieve(child: BaseRetriever, bundle: QueryBundle) -> list[NodeWithScore]:
            # The default async path, and most vector stores', would block the loop.
            inherited = not any(
                "_aretrieve" in vars(c) for c in type(child).__mro__ if c is not BaseRetriever
            )
            if inherited or isinstance(child, VectorIndexRetriever):
                return child.retrieve(bundle)
            return asyncio.run_coroutine_threadsafe(child.aretrieve(bundle), loop).result()

        return await off_the_loop(partial(self._nodes, query_bundle, retrieve))

    def _nodes(self, bundle: QueryBundle, retrieve: Retrieve) -> list[NodeWithScore]:
        if "search" in self.overridden:
            return [convert.from_hit(hit) for hit in self.search(bundle)]
        search = self._start(bundle_of(bundle), retrieve)
        return [convert.from_hit(hit, search.original(hit)) for hit in search.run(bundle.query_str)]

    def _start(self, bundle: QueryBundle, retrieve: Retrieve) -> EnsembleSearch:
        def ask(child: BaseRetriever, query: str, request: Request) -> Answer:
            # A copy, as a vector retriever writes its own model's embedding into the bundle.
            own = replace(bundle) if query == bundle.query_str else QueryBundle(query)
            return _ask(child, own, request, retrieve)

        names = distinct_names([type(child).__name__ for child in self.retrievers])
        children = {name: partial(ask, c) for name, c in zip(names, self.retrievers, strict=True)}
        return EnsembleSearch(
            dict(children), self.request(), self.id_key, self.skip_failures, self.use_async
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


def _retrieve(child: BaseRetriever, bundle: QueryBundle) -> list[NodeWithScore]:
    return child.retrieve(bundle)


def _ask(child: BaseRetriever, bundle: QueryBundle, request: Request, retrieve: Retrieve) -> Answer:
    if isinstance(child, SourceRetriever) and not (
        child.overridden or child.request().stages or child.object_map
    ):
        return _read(child, bundle, request)

    def listing_at(depth: int | None) -> Listing:
        found = retrieve(child if depth is None else _deeper(child, depth, request.where), bundle)
        if getattr(child, "corpus_weight_mask", None):  # stock BM25 filters by scoring zero
            found = [scored for scored in found if scored.score]
        return [(convert.view(scored.node), scored.score, scored.node) for scored in found]

    if any(isinstance(vars(child).get(name), int) for name in _DEPTH_ATTRIBUTES):
        return deepened(listing_at, request.where, request.depth, request.wanted)
    return from_listing(listing_at(None), request.where, deep=False)


def _read(child: SourceRetriever, bundle: QueryBundle, request: Request) -> Answer:
    """One of ours is read before its own fusion, so its events are sent on its behalf."""
    _dispatcher.event(RetrievalStartEvent(str_or_query_bundle=bundle))
    payload: dict[str, Any] = {EventPayload.QUERY_STR: bundle.query_str}
    with child.callback_manager.event(CBEventType.RETRIEVE, payload=payload) as event:
        answer = child.answer(bundle, request)
        best = [id_ for id_ in answer.listed() if id_ in answer.documents][: child.similarity_top_k]
        original = answer.original or (lambda id_: convert.to_node(answer.documents[id_]))
        shown = [NodeWithScore(node=original(id_)) for id_ in best]
        event.on_end(payload={EventPayload.NODES: shown})
    _dispatcher.event(RetrievalEndEvent(str_or_query_bundle=bundle, nodes=shown))
    return answer


def _deeper(child: Any, depth: int, where: Filter | None) -> Any:
    """A copy of the child that returns more, with as much of the filter as it can take."""
    clone = copy.copy(child)
    if hasattr(child, "bm25") and getattr(child, "corpus", None):  # bm25s refuses a larger k
        depth = min(depth, len(child.corpus))
    vars(clone).update({name: depth for name in _DEPTH_ATTRIBUTES if name in vars(child)})
    if where is not None and isinstance(child, Configured):
        clone.filters = child.request().but(where=where).where
    elif where is not None and isinstance(child, VectorIndexRetriever):
        own = child._filters
        # Equality with one text, joined by "and", is what every store supports.
        equal = [
            MetadataFilter(key=part.key, value=value)
            for part in conjuncts(where)
            if isinstance(part, OneOf) and len(part.values) == 1
            for kind, value in part.values
            if kind == "text"
        ]
        if equal and (own is None or own.condition == "and"):
            clone._filters = MetadataFilters(filters=[*(own.filters if own else ()), *equal])
    return clone
