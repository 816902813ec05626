"""Makes a retriever into an agent's tool, or the first step of a chat's chain."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool

from hybrid_retriever.adapting import capture
from langchain_hybrid_retriever.documents import to_hit


class ChatRetriever(BaseRetriever):
    """What all of our retrievers offer to chats and agents."""

    def as_tool(self, *args: Any, **kwargs: Any) -> BaseTool:
        """Make a tool for an agent. It takes the arguments of LangChain's `Runnable.as_tool`.

        The tool's message is `Result.as_context()`: cited passages, or the reason for a refusal.
        Its artifact is the list of documents.
        """

        def search(query: str, config: RunnableConfig) -> tuple[str, list[Document]]:
            with capture() as captured:
                found = self.invoke(query, config)
            return captured.result(map(to_hit, found)).as_context(), found

        async def asearch(query: str, config: RunnableConfig) -> tuple[str, list[Document]]:
            with capture() as captured:
                found = await self.ainvoke(query, config)
            return captured.result(map(to_hit, found)).as_context(), found

        tool = RunnableLambda(search, asearch, self.get_name()).as_tool(*args, **kwargs)
        tool.response_format = "content_and_artifact"
        return tool

    def with_history(
        self, input_key: str = "input", history_key: str = "chat_history"
    ) -> Runnable[Mapping[str, Any], list[Document]]:
        """Make a step that takes a chain's dict of a question and, optionally, earlier turns.

        It takes the place of `create_history_aware_retriever`, and calls no LLM.
        """

        def question(turn: Mapping[str, Any]) -> str:
            if not isinstance(turn, Mapping) or input_key not in turn:
                raise TypeError(f"Expected a dict with the key {input_key!r}, not {turn!r:.80}.")
            asked: str = turn[input_key]
            return asked

        def search(turn: Mapping[str, Any], config: RunnableConfig) -> list[Document]:
            return self.invoke(question(turn), config, history=turn.get(history_key))

        async def asearch(turn: Mapping[str, Any], config: RunnableConfig) -> list[Document]:
            return await self.ainvoke(question(turn), config, history=turn.get(history_key))

        return RunnableLambda(search, asearch, f"{self.get_name()} with history")
