"""Keeps one source from filling the list."""

from collections import Counter
from collections.abc import Sequence

from hybrid_retriever.filters.tree import scalar
from hybrid_retriever.stages.base import Corpus, Stage
from hybrid_retriever.support.checks import MAX_ID_CHARACTERS, check_count, check_text
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.results import Hit

_CANDIDATES = 150


class Group(Stage):
    """Keeps at most `size` hits for each value of a metadata key.

    `index.search(query, stages=[Group("source")])` gives the best chunk of each file.

    Args:
        key: The metadata key to group by. Hits that lack it are all kept.
        size: The most hits for one value.
    """

    def __init__(self, key: str = "source", size: int = 1) -> None:
        self.key = check_text(key, "Group's key", MAX_ID_CHARACTERS)
        self.size = check_count(size, "size")

    def candidates(self, k: int) -> int:
        return max(_CANDIDATES, 5 * k)

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        seen: Counter[object] = Counter()
        kept = []
        for hit in hits:
            value = Document(hit.id, "", hit.metadata, hit.node).fields.get(self.key)
            seen[group := scalar(value) or repr(value)] += 1
            if value is None or seen[group] <= self.size:
                kept.append(hit)
        return kept

    def describe(self) -> str:
        return f"Group: at most {self.size} hit(s) for each {self.key}"
