"""Takes the place of LangChain's EnsembleRetriever."""

from functools import partial
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManager,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config, patch_config
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.utils import ConfigurableFieldSpec, get_unique_config_specs
from pydantic import Field, StrictInt

from hybrid_retriever import EvidenceRRF, Result
from hybrid_retriever.adapting import DefaultK, Request, checks, off_the_loop
from hybrid_retriever.adapting.ensemble import ChildResult, EnsembleSearch, check_weights
from langchain_hybrid_retriever import children
from langchain_hybrid_retriever.base import HOOKS, RetrieverBase
from langchain_hybrid_retriever.documents import from_hit, to_hit


class AbstainingEnsembleRetriever(RetrieverBase):
    """Fuses any retrievers, in place of `EnsembleRetriever`. One without evidence casts no vote."""

    retrievers: list[Runnable[str, list[Document]]] = Field(min_length=1)
    """The children whose results are fused."""
    weights: list[float] | None = None
    """How much each child's votes count. By default they count alike."""
    c: int | None = None
    """The constant that is added to each rank."""
    id_key: str | None = None
    """The metadata key that identifies a document, in place of its id and text."""
    k: StrictInt | None = None
    """How many documents to return. By default it is the sum of the children's."""
    skip_failures: bool = False
    """Whether to go on without a child that raises. It then shows as an abstention."""
    concurrent: bool = False
    """Whether to ask the children at once, on threads. Async calls always do."""

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        """The configurable fields of all the children."""
        return get_unique_config_specs(s for child in self.retrievers for s in child.config_specs)

    def _defaults(self) -> Request:
        if self.fusion is not None and self.c is not None:
            raise ValueError("Give the rank constant either as c or as the fusion's k.")
        check_weights(self.weights or None, [""] * len(self.retrievers))
        fusion = None if self.c is None else EvidenceRRF(self.c)
        return Request().but(self.k, weights=self.weights or None, fusion=fusion)

    def search(self, query: str, config: RunnableConfig | None = None, **kwargs: Any) -> Result:
        """Return what `invoke` finds as a `Result`, whose `explain()` gives the reasons."""
        return HOOKS.search(
            self,
            lambda: self._start(ensure_config(config), kwargs, self.concurrent).run(query)[0],
            lambda: map(to_hit, self.invoke(query, config, **kwargs)),
        )

    def calibrate(self) -> None:
        """Do now what the first searches would: learn what the children's scores mean."""
        for child in self.retrievers:
            children.calibrate(child)

    # LangChain does not pass the config to the hooks below, but configurable children need it.

    def invoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """Return the children's fused documents, best first, or none if nothing answers."""
        return super().invoke(input, config, **kwargs | {"_config": ensure_config(config)})

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """Do what `invoke` does, but ask the children at once, through their async methods."""
        return await super().ainvoke(input, config, **kwargs | {"_config": ensure_config(config)})

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self._retrieve(query, run_manager, kwargs, self.concurrent)

    async def _aretrieve(
        self, query: str, manager: AsyncCallbackManagerForRetrieverRun, kwargs: dict[str, Any]
    ) -> list[Document]:
        return await off_the_loop(self._retrieve, query, manager.get_sync(), kwargs, True)

    def _retrieve(
        self,
        query: str,
        manager: CallbackManagerForRetrieverRun,
        kwargs: dict[str, Any],
        concurrent: bool,
    ) -> list[Document]:
        config = patch_config(kwargs.pop("_config", None), callbacks=manager.get_child())
        if "search" in HOOKS.overridden(self):
            return [from_hit(hit) for hit in self.search(query, config, **kwargs)]
        result, originals = self._start(config, kwargs, concurrent).run(query)
        return list(map(from_hit, result, originals, strict=True))

    def _start(
        self, config: RunnableConfig, kwargs: dict[str, Any], concurrent: bool
    ) -> EnsembleSearch:
        kwargs = {name: value for name, value in kwargs.items() if name != "_config"}
        resolved = [
            child.prepare(config)[0] if isinstance(child, DynamicRunnable) else child
            for child in self.retrievers
        ]
        sizes = None
        if self.k is None and kwargs.get("k") is None:
            sizes = list(map(children.own_k, resolved))
            kwargs["k"] = DefaultK(min(sum(sizes), checks.MAX_K))
        named = [(c.get_name(), partial(_ask, c, at, config)) for at, c in enumerate(resolved, 1)]
        request = self.request(**kwargs)
        return EnsembleSearch(named, request, self.id_key, self.skip_failures, concurrent, sizes)


def _ask(
    child: Any, number: int, config: RunnableConfig, query: str, request: Request
) -> ChildResult:
    tag = f"retriever_{number}"
    if (reader := children.reader_for(child)) is None:
        tags = [*config.get("tags", []), tag]
        return children.invoke(child, query, request, config | {"tags": tags})
    # A child that is read deeply is not invoked, so its run is reported on its behalf.
    manager = CallbackManager.configure(
        config.get("callbacks"),
        local_tags=[tag, *(child.tags or ())],
        local_metadata=child.metadata,
    )
    if not manager.handlers:  # The report would cost a read of the child's best documents.
        return reader.search(query, request)
    run = manager.on_retriever_start(None, query, name=child.get_name())
    try:
        result = reader.search(query, request)
        shown = result.hits.documents(list(result.hits.ids)[: children.own_k(child)]).values()
    except Exception as error:
        run.on_retriever_error(error)
        raise
    run.on_retriever_end([Document(d.text, id=d.id or None, metadata=d.metadata) for d in shown])
    return result
