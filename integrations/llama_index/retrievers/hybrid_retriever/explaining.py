"""Tools and engines that put a refusal into words, where the stock ones say nothing useful."""

from typing import Any, NamedTuple

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory
from llama_index.core.response_synthesizers import BaseSynthesizer, CompactAndRefine
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.core.tools import RetrieverTool, ToolOutput

from hybrid_retriever import Result
from hybrid_retriever.adapting import capture
from llama_index.retrievers.hybrid_retriever import nodes
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle


class ExplainingRetriever(BaseRetriever):
    """Returns what `retriever` finds or, in place of nothing, one node that says why.

    `retriever` is one of ours, or anything that searches through one or through our vector store.
    The node's id is "refusal", and its score is 1, so that no cutoff removes it.
    """

    def __init__(self, retriever: BaseRetriever) -> None:
        super().__init__()
        self.retriever = retriever

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        with capture() as captured:
            return self.retriever.retrieve(query_bundle) or _refusal(captured.result())

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        with capture() as captured:
            return await self.retriever.aretrieve(query_bundle) or _refusal(captured.result())


def _refusal(result: Result) -> list[NodeWithScore]:
    return [NodeWithScore(node=TextNode(id_="refusal", text=result.as_context()), score=1.0)]


class Tool(RetrieverTool):
    """A tool that answers with `Result.as_context()`.

    It passes keyword arguments on by position, as the stock tool would search for "input is ...".
    """

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        with capture() as captured:
            output = super().call(*args, *kwargs.values())
        output.content = captured.result(map(nodes.to_shown_hit, output.raw_output)).as_context()
        return output

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        with capture() as captured:
            output = await super().acall(*args, *kwargs.values())
        output.content = captured.result(map(nodes.to_shown_hit, output.raw_output)).as_context()
        return output


def with_refusal[Synthesizer: BaseSynthesizer](synthesizer: Synthesizer) -> Synthesizer:
    """Set the reply for a query without nodes, for which stock synthesizers take no argument."""
    synthesizer._empty_response = Result().as_context()
    return synthesizer


class _RetrieverWithMemory(NamedTuple):
    """Stands in for a chat engine's retriever, which is given only the last message."""

    retriever: BaseRetriever
    memory: BaseMemory

    def retrieve(self, message: str) -> Any:
        return self.retriever.retrieve(HybridQueryBundle(message, history=self.memory))

    async def aretrieve(self, message: str) -> Any:
        return await self.retriever.aretrieve(HybridQueryBundle(message, history=self.memory))


class ChatEngine(ContextChatEngine):
    """A chat engine that searches with its own memory as the history."""

    def __init__(
        self, retriever: BaseRetriever, llm: LLM, memory: BaseMemory, **kwargs: Any
    ) -> None:
        with_memory: Any = _RetrieverWithMemory(retriever, memory)
        super().__init__(with_memory, llm, memory, **kwargs)

    def _get_response_synthesizer(self, *args: Any, **kwargs: Any) -> CompactAndRefine:
        return with_refusal(super()._get_response_synthesizer(*args, **kwargs))
