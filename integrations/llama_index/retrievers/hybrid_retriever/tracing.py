"""Finds out whether LlamaIndex's events and spans would reach anyone.

Sending them takes a fifth as long as a search does, so we do it only if they would.
"""

from types import FunctionType

from llama_index.core.base.base_retriever import BaseRetriever, dispatcher
from llama_index.core.instrumentation.event_handlers import NullEventHandler
from llama_index.core.instrumentation.span_handlers import NullSpanHandler

_NULL = (NullEventHandler, NullSpanHandler)


def is_observed(retriever: BaseRetriever) -> bool:
    """Whether a callback, an event handler or a span handler would hear of a retrieval."""
    # Some tracers wrap the method itself, around LlamaIndex's own wrapper.
    is_wrapped = type(getattr(BaseRetriever.retrieve, "__wrapped__", None)) is not FunctionType
    if is_wrapped or retriever.callback_manager.handlers:
        return True
    own = dispatcher
    while all(type(handler) in _NULL for handler in (*own.event_handlers, *own.span_handlers)):
        if not own.propagate:
            return False
        own = own.parent
    return True
