"""Returns a refusal as a document, for tools and prompts that would otherwise get nothing."""

from typing import Any

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.utils import ConfigurableFieldSpec
from pydantic import ConfigDict, Field

from hybrid_retriever import Result
from hybrid_retriever.adapting import capture


class ExplainingRetriever(BaseRetriever):
    """Returns what `retriever` finds or, in place of nothing, one document that says why.

    `retriever` is one of ours, or anything that searches through one or through our vector store.
    The document's id is "refusal". Callbacks see the wrapped retriever's run, without it.
    """

    model_config = ConfigDict(extra="forbid")

    retriever: Runnable[str, list[Document]]
    """The retriever that is wrapped."""
    refusal_metadata: dict[str, Any] = Field(default_factory=dict)
    """The refusal's metadata, for a `document_prompt` that needs certain keys."""

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        """The wrapped retriever's configurable fields."""
        return self.retriever.config_specs

    # The base class's hooks are not given the config, which a configurable retriever needs.

    def invoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """Return the wrapped retriever's documents, or the refusal if it has none."""
        with capture() as captured:
            found = self.retriever.invoke(input, config, **kwargs)
        return found or self._refusal(captured.result())

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """Do what `invoke` does, through the wrapped retriever's `ainvoke`."""
        with capture() as captured:
            found = await self.retriever.ainvoke(input, config, **kwargs)
        return found or self._refusal(captured.result())

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun
    ) -> list[Document]:
        return self.invoke(query, {"callbacks": run_manager.get_child()})

    def _refusal(self, result: Result) -> list[Document]:
        return [Document(result.as_context(), id="refusal", metadata=dict(self.refusal_metadata))]
