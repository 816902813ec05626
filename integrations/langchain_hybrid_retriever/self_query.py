"""Translates the filter that a `SelfQueryRetriever`'s LLM writes into our filter language."""

from typing import Any

from langchain_core.structured_query import (
    Comparator,
    Comparison,
    Operation,
    Operator,
    StructuredQuery,
    Visitor,
)

from hybrid_retriever.adapting import Where, narrow
from hybrid_retriever.adapting.filters import join, satisfies


class HybridTranslator(Visitor):
    """The `structured_query_translator` for a `HybridVectorStore`.

    The LLM's filter narrows a `filter` in `search_kwargs`, and never takes its place.
    """

    allowed_operators = tuple(Operator)
    allowed_comparators = tuple(c for c in Comparator if c != Comparator.LIKE)

    def visit_operation(self, operation: Operation) -> Where:
        """Translate an `and`, an `or` or a `not`."""
        return join(operation.operator.value, (part.accept(self) for part in operation.arguments))

    def visit_comparison(self, comparison: Comparison) -> Where | None:
        """Translate a test of one key. `contain` matches a list's item or a part of a text."""
        self._validate_func(kind := comparison.comparator)
        key, value = comparison.attribute, _operand(comparison.value)
        if kind == Comparator.CONTAIN:
            return join("or", [{key: {"$contains": value}}, satisfies(key, _holds_text, value)])
        if kind in (Comparator.IN, Comparator.NIN) and not isinstance(value, list):
            value = [value]
        return narrow({key: {f"${kind.value}": value}})

    def visit_structured_query(
        self, structured_query: StructuredQuery
    ) -> tuple[str, dict[str, Any]]:
        """Return the text to search for, and the arguments for the store's search."""
        # Under the name `filter`, it would replace the retriever's own filter.
        asked = structured_query.filter
        return structured_query.query, {} if asked is None else {"query_filter": asked.accept(self)}


def _operand(value: Any) -> Any:
    """LangChain's parser gives a date as `{"type": "date", "date": "2024-06-30"}`."""
    if isinstance(value, list | tuple):
        return [_operand(item) for item in value]
    is_date = isinstance(value, dict) and value.get("type") in ("date", "datetime")
    return value[value["type"]] if is_date else value


def _holds_text(value: Any, part: Any) -> bool:
    return isinstance(value, str) and str(part).casefold() in value.casefold()
