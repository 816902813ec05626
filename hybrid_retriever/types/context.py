"""A result as text for a prompt."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hybrid_retriever.types.explain import printable
from hybrid_retriever.types.places import citation

if TYPE_CHECKING:
    from hybrid_retriever.types.results import Result


def as_context(result: Result) -> str:
    """The refusal, or else what is missing and then the numbered passages."""
    if refusal := result.refusal:
        return refusal
    passages = [
        format_passage(number, hit.text, hit.metadata)
        for number, hit in enumerate(result, result.offset + 1)
    ]
    missing = printable(f"No document mentions {' or '.join(result.missing)}.")
    return "\n\n".join([missing] * bool(result.missing) + passages)


def format_passage(label: int | str, text: str, metadata: Mapping[str, Any]) -> str:
    """A header of one line, such as "[1] faq.md, Refunds, line 3", and the text as a quotation.

    Every line of the text starts with ">", so none can pass for a header or a remark of ours.
    """
    quoted = (f"> {line}" if line else ">" for line in text.splitlines())
    return "\n".join([printable(f"[{label}] {citation(metadata)}"), *quoted])
