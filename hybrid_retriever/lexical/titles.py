"""Looks documents up by their titles."""

from collections.abc import Sequence

from hybrid_retriever.lexical.query import EXAMINED, TermIndex
from hybrid_retriever.text.references import title_term

# A name that opens more documents than this refers to none of them.
_MOST_HOLDERS = 4


def titled(index: TermIndex, names: Sequence[str]) -> dict[str, list[str]]:
    """For each name that is the title of a few documents, their ids."""
    counts = index.frequencies(list(map(title_term, names))) if names else []
    rare = [name for name, count in zip(names, counts, strict=True) if 0 < count <= _MOST_HOLDERS]
    if not (rare := rare[: EXAMINED // 2]):
        return {}
    holders = index.holders(list(map(title_term, rare)))
    return {name: ids for name, ids in zip(rare, holders, strict=True) if ids}
