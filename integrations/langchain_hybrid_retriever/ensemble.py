"""Takes the place of LangChain's EnsembleRetriever."""

from typing import Any, Self

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config, patch_config
from langchain_core.runnables.utils import ConfigurableFieldSpec, get_unique_config_specs
from pydantic import Field, StrictInt, model_validator

from hybrid_retriever import EvidenceRRF, Result
from hybrid_retriever.adapting import DefaultK, EnsembleSearch, checks
from langchain_hybrid_retriever.base import RetrieverBase
from langchain_hybrid_retriever.children import LangChainChild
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

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        self._start({}, {})
        return self

    def _own_settings(self) -> dict[str, Any]:
        if self.fusion is not None and self.c is not None:
            raise ValueError("Give the rank constant either as c or as the fusion's k.")
        fusion = self.fusion if self.c is None else EvidenceRRF(self.c)
        return {"index": None, "k": self.k, "weights": self.weights or None, "fusion": fusion}

    def search(self, query: str, config: RunnableConfig | None = None, **kwargs: Any) -> Result:
        """Return what `invoke` finds as a `Result`, whose `explain()` gives the reasons."""
        return self._obeying(
            lambda: self._start(ensure_config(config), kwargs).run(query, self.concurrent)[0],
            lambda: map(to_hit, self.invoke(query, config, **kwargs)),
        )

    def calibrate(self) -> None:
        """Do now what the first searches would: learn what the children's scores mean."""
        self._start({}, {}).calibrate()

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

    def _find_awaited(self, query: str, *, run_manager: Any, **kwargs: Any) -> list[Document]:
        return self._retrieve(query, run_manager, kwargs, concurrent=True)

    def _retrieve(
        self,
        query: str,
        manager: CallbackManagerForRetrieverRun,
        kwargs: dict[str, Any],
        concurrent: bool,
    ) -> list[Document]:
        config = patch_config(kwargs.pop("_config", None), callbacks=manager.get_child())
        if "search" in self._overridden:
            return [from_hit(hit) for hit in self.search(query, config, **kwargs)]
        result, originals = self._start(config, kwargs).run(query, concurrent)
        return list(map(from_hit, result, originals, strict=True))

    def _start(self, config: RunnableConfig, kwargs: dict[str, Any]) -> EnsembleSearch:
        kwargs = {name: value for name, value in kwargs.items() if name != "_config"}
        children = [LangChainChild(r, at, config) for at, r in enumerate(self.retrievers, 1)]
        sizes = None
        if self.k is None and kwargs.get("k") is None:
            sizes = [child.k for child in children]
            kwargs["k"] = DefaultK(min(sum(sizes), checks.MAX_K))
        request = self.request(**kwargs)
        return EnsembleSearch(children, request, self.id_key, self.skip_failures, sizes)
