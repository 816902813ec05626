"""Takes the place of LlamaIndex's QueryFusionRetriever."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import BaseNode, NodeWithScore, QueryBundle
from llama_index.core.settings import Settings

from hybrid_retriever import Expand, Hit, Result
from hybrid_retriever.adapting import EnsembleSearch, Request, checks, off_the_loop
from llama_index.retrievers.hybrid_retriever import nodes as convert
from llama_index.retrievers.hybrid_retriever.base import DEFAULT_TOP_K, RetrieverBase
from llama_index.retrievers.hybrid_retriever.children import LlamaIndexChild
from llama_index.retrievers.hybrid_retriever.queries import bundle_of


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
        if checks.check_count(num_queries, "num_queries") > 1:
            expand = _paraphrases(llm or Settings._llm, num_queries - 1, query_gen_prompt)
            kwargs["stages"] = [expand, *(kwargs.get("stages") or ())]
        self.id_key, self.skip_failures, self.use_async = id_key, skip_failures, use_async
        self.concurrent = concurrent
        super().__init__(similarity_top_k, filters, weights=weights, **kwargs)
        self._start(QueryBundle(""), self.request())  # This checks the weights.

    def search(self, query: str | QueryBundle) -> Result:
        """Return what `retrieve` finds as a `Result`, whose `explain()` gives the reasons."""
        bundle = bundle_of(query)

        def search() -> Result:
            result, found = self._run(bundle, self.concurrent)
            if "search" not in self._overridden:
                return result
            return replace(result, hits=tuple(map(_with_node, result, found, strict=True)))

        return self._obeying(search, lambda: map(convert.to_hit, self.retrieve(bundle)))

    def calibrate(self) -> None:
        """Do now what the first searches would: learn what the children's scores mean."""
        self._start(QueryBundle(""), self.request()).calibrate()

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._nodes(query_bundle, self.concurrent)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        if self._lacks_async("_retrieve"):
            return await off_the_loop(self._retrieve, query_bundle)
        return await off_the_loop(self._nodes, query_bundle, self.use_async)

    def _nodes(self, bundle: QueryBundle, concurrent: bool) -> list[NodeWithScore]:
        if "search" in self._overridden:
            return [convert.from_hit(hit) for hit in self.search(bundle)]
        return list(map(convert.from_hit, *self._run(bundle_of(bundle), concurrent), strict=True))

    def _run(self, bundle: QueryBundle, concurrent: bool) -> tuple[Result, list[Any]]:
        return self._start(bundle, self.request(bundle)).run(bundle.query_str, concurrent)

    def _start(self, bundle: QueryBundle, request: Request) -> EnsembleSearch:
        children = [LlamaIndexChild(retriever, bundle) for retriever in self.retrievers]
        return EnsembleSearch(children, request, self.id_key, self.skip_failures)


def _with_node(hit: Hit, node: BaseNode | None) -> Hit:
    """Put all of a child's node into its hit, as a subclass's `search` hands on nothing else."""
    return hit if node is None else replace(hit, node=convert.to_document(node).node)


def _paraphrases(llm: Any, count: int, prompt: str | None) -> Expand:
    if llm is None:
        raise ValueError("num_queries above 1 needs llm=, or an LLM in Settings.")
    if prompt is None:
        return Expand(paraphrase=llm, paraphrases=count)
    return Expand(
        paraphrase=lambda query: llm.complete(prompt.format(num_queries=count, query=query)).text,
        paraphrases=count,
    )
