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
from hybrid_retriever.adapting import (
    DefaultK,
    Request,
    check_weights,
    checks,
    either_way,
    off_the_loop,
)
from hybrid_retriever.adapting.ensemble import Answer, EnsembleSearch, distinct_names, from_listing
from langchain_hybrid_retriever import children
from langchain_hybrid_retriever.base import Configured
from langchain_hybrid_retriever.documents import from_hit


class AbstainingEnsembleRetriever(Configured):
    """Fuses any retrievers. One without evidence casts no vote."""

    retrievers: list[Runnable[str, list[Document]]] = Field(min_length=1)
    weights: list[float] | None = None
    c: int | None = None
    """The constant that is added to each rank."""
    id_key: str | None = None
    k: StrictInt | None = None
    """By default the sum of the children's, which is the most that the stock class returns."""
    skip_failures: bool = False
    """Go on without a child that raises. It then shows as an abstention."""
    concurrent: bool = False
    """Ask the children on threads, all at once. Async calls always ask them at once."""

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return get_unique_config_specs(s for child in self.retrievers for s in child.config_specs)

    def _defaults(self) -> Request:
        if self.fusion is not None and self.c is not None:
            raise ValueError("Give the rank constant either as c or as the fusion's k.")
        check_weights(self.weights or None, [""] * len(self.retrievers))
        fusion = None if self.c is None else EvidenceRRF(self.c)
        return Request().but(self.k, weights=self.weights or None, fusion=fusion)

    def search(self, query: str, config: RunnableConfig | None = None, **kwargs: Any) -> Result:
        """What `invoke` finds, with the reasons: `retriever.search(query).explain()`."""
        search = self._start(ensure_config(config), kwargs, self.concurrent)
        return self._obeying(partial(search.run, query), query, config=config, **kwargs)

    def calibrate(self) -> None:
        """Do now what the first searches would: learn what the children's scores mean."""
        for child in self.retrievers:
            reader = children.reader_for(child)
            reader.calibrate() if reader else children.calibrate(child)

    def invoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        # The base class keeps the config from the search, but configurable children need it.
        return super().invoke(input, config, **kwargs | {"_config": ensure_config(config)})

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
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
        if "search" in self.overridden:
            return [from_hit(hit) for hit in self.search(query, config, **kwargs)]
        result, originals = self._start(config, kwargs, concurrent).with_originals(query)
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
        names = distinct_names([child.get_name() for child in resolved])
        asking = [partial(_ask, child, at, config) for at, child in enumerate(resolved, 1)]
        return EnsembleSearch(
            dict(zip(names, asking, strict=True)),
            self.request(**kwargs),
            self.id_key,
            self.skip_failures,
            concurrent,
            sizes,
        )


def _ask(child: Any, number: int, config: RunnableConfig, query: str, request: Request) -> Answer:
    tag = f"retriever_{number}"
    reader = children.reader_for(child)
    if reader is None:
        options = {}
        if isinstance(child, Configured) and not child.overridden:
            options = {"filter": request.where, "abstain": child.abstain and request.abstain}
        tagged = {**config, "tags": [*config.get("tags", []), tag]}
        found = either_way(child.invoke, child.ainvoke)(query, tagged, **options)
        return from_listing(children.listing(found), request.where, deep=False)
    # The child is read, not invoked, so its run is reported on its behalf.
    manager = CallbackManager.configure(
        config.get("callbacks"),
        local_tags=[tag, *(child.tags or ())],
        local_metadata=child.metadata,
    )
    run = manager.on_retriever_start(None, query, name=child.get_name())
    try:
        answer = reader.answer(query, request)
    except Exception as error:
        run.on_retriever_error(error)
        raise
    shown = [answer.documents[id_] for id_ in answer.listed()[: children.own_k(child)]]
    run.on_retriever_end([Document(d.text, id=d.id or None, metadata=d.metadata) for d in shown])
    return answer
