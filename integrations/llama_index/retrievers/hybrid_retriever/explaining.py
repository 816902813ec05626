"""Tools and engines that put a refusal into words, where the stock ones say nothing useful."""

from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.response_synthesizers import BaseSynthesizer, CompactAndRefine
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.core.tools import RetrieverTool, ToolOutput

from hybrid_retriever.adapting import refusals


class ExplainingRetriever(BaseRetriever):
    """What `retriever` finds or, in place of nothing, one node that says why.

    `retriever` is one of ours, or anything that searches through one or through our vector store.
    The node's id is "refusal", and its score is 1, so that no cutoff removes it.
    """

    def __init__(self, retriever: BaseRetriever) -> None:
        super().__init__()
        self.retriever = retriever

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        with refusals.listening() as reason:
            return self.retriever.retrieve(query_bundle) or _refusal(reason())

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        with refusals.listening() as reason:
            return await self.retriever.aretrieve(query_bundle) or _refusal(reason())


def _refusal(text: str) -> list[NodeWithScore]:
    return [NodeWithScore(node=TextNode(id_="refusal", text=text), score=1.0)]


class Tool(RetrieverTool):
    """Searches for the agent's words alone. The stock tool puts "input is" before them."""

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        return super().call(*args, *kwargs.values())

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        return await super().acall(*args, *kwargs.values())


def refusing_in_words[Synthesizer: BaseSynthesizer](synthesizer: Synthesizer) -> Synthesizer:
    """The stock synthesizers do not pass on their base class's `empty_response` argument."""
    synthesizer._empty_response = refusals.SENTENCE
    return synthesizer


class ChatEngine(ContextChatEngine):
    def _get_response_synthesizer(self, *args: Any, **kwargs: Any) -> CompactAndRefine:
        return refusing_in_words(super()._get_response_synthesizer(*args, **kwargs))
