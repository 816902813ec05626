"""Tools and engines that put a refusal into words, where the stock ones say nothing useful."""

from typing import Any, NamedTuple

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory
from llama_index.core.response_synthesizers import BaseSynthesizer, CompactAndRefine
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.core.tools import RetrieverTool, ToolOutput

from hybrid_retriever.adapting import refusals
from llama_index.retrievers.hybrid_retriever import nodes
from llama_index.retrievers.hybrid_retriever.queries import HybridQueryBundle


class ExplainingRetriever(BaseRetriever):
    """What `retriever` finds or, in place of nothing, one node that says why.

    `retriever` is one of ours, or anything that searches through one or through our vector store.
    The node's id is "refusal", and its score is 1, so that no cutoff removes it.
    """

    def __init__(self, retriever: BaseRetriever) -> None:
        super().__init__()
        self.retriever = retriever

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        with refusals.listening() as heard:
            return self.retriever.retrieve(query_bundle) or _refusal(heard.context())

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        with refusals.listening() as heard:
            return await self.retriever.aretrieve(query_bundle) or _refusal(heard.context())


def _refusal(text: str) -> list[NodeWithScore]:
    return [NodeWithScore(node=TextNode(id_="refusal", text=text), score=1.0)]


class Tool(RetrieverTool):
    """Answers with `as_context()`, and searches for the agent's words alone.

    The stock tool puts "input is" before them.
    """

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        with refusals.listening() as heard:
            return _as_context(super().call(*args, *kwargs.values()), heard)

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        with refusals.listening() as heard:
            return _as_context(await super().acall(*args, *kwargs.values()), heard)


def _as_context(output: ToolOutput, heard: refusals.Listener) -> ToolOutput:
    output.content = heard.context(map(nodes.to_shown_hit, output.raw_output))
    return output


def refusing_in_words[Synthesizer: BaseSynthesizer](synthesizer: Synthesizer) -> Synthesizer:
    """The stock synthesizers do not pass on their base class's `empty_response` argument."""
    synthesizer._empty_response = refusals.SENTENCE
    return synthesizer


class _Remembering(NamedTuple):
    """Stands in for a chat engine's retriever, which is given only the last message."""

    retriever: BaseRetriever
    memory: BaseMemory

    def retrieve(self, message: str) -> Any:
        return self.retriever.retrieve(HybridQueryBundle(message, history=self.memory))

    async def aretrieve(self, message: str) -> Any:
        return await self.retriever.aretrieve(HybridQueryBundle(message, history=self.memory))


class ChatEngine(ContextChatEngine):
    """Searches with its own memory as the history."""

    def __init__(
        self, retriever: BaseRetriever, llm: LLM, memory: BaseMemory, **kwargs: Any
    ) -> None:
        remembering: Any = _Remembering(retriever, memory)
        super().__init__(remembering, llm, memory, **kwargs)

    def _get_response_synthesizer(self, *args: Any, **kwargs: Any) -> CompactAndRefine:
        return refusing_in_words(super()._get_response_synthesizer(*args, **kwargs))
