"""The `Pack` stage, which fills a token budget with the best passages.

`merging` joins adjacent chunks, `units` splits the merged text into sentences, rows and code
blocks, `scoring` scores those, and `filling` takes the best that fit.
"""

import math
import string
from collections.abc import Callable, Sequence

from hybrid_retriever.stages.base import Corpus, Stage
from hybrid_retriever.stages.packing.chunks import Chunk
from hybrid_retriever.stages.packing.filling import Selection, fill
from hybrid_retriever.stages.packing.merging import merge
from hybrid_retriever.stages.packing.scoring import score_units
from hybrid_retriever.stages.packing.units import split_units
from hybrid_retriever.support.checks import check_number, check_size
from hybrid_retriever.types.results import Hit

# Counting this sentence shows how many characters the budget stands for, whatever `count` measures.
_SAMPLE = "A search finds more text than a prompt can hold, so only the best of it is passed on."
# Enough hits are fetched to fill the budget even if each has only this many characters.
_SHORT_HIT = 200
_LEAST_FETCHED, _MOST_FETCHED, _LEAST_READ = 16, 1000, 4
# The best hits are split into units until they would fill the budget this many times.
_BUDGETS_READ = 2
_CHEAP, _ASCII = (string.ascii_lowercase + " ").encode(), bytes(range(128))


def estimate_tokens(text: str) -> int:
    """Returns a count of tokens that is on the high side, in prose, code and Chinese alike.

    A small ASCII letter or a space counts 0.3, any other ASCII character 1, and each UTF-8 byte of
    any other character 0.6.
    """
    encoded = text.encode(errors="replace")
    costly = encoded.translate(None, _CHEAP)
    wide = len(costly.translate(None, _ASCII))
    return math.ceil((3 * (len(encoded) - len(costly)) + 10 * (len(costly) - wide) + 6 * wide) / 10)


class Pack(Stage):
    """Returns the best passages whose texts together count at most `max_tokens`.

    A passage is the best sentences, rows or code of a hit, joined with those of its neighbours. The
    budget decides how many come back, and a `k` that is given caps that. `Pack` runs after the
    other stages, wherever it is listed.

    Args:
        max_tokens: The budget for the passages' text. Headers that `as_context()` adds are extra.
        count: Measures a text, as `len` or `lambda text: len(tokenizer.encode(text))` do. The
            default is an estimate of tokens that errs on the high side.
    """

    def __init__(self, max_tokens: int, count: Callable[[str], float] | None = None) -> None:
        self.max_tokens = check_size(max_tokens, "max_tokens")
        if not self.max_tokens:
            raise ValueError("max_tokens must be 1 or more.")
        if count is not None and not callable(count):
            raise TypeError(f"count must be a function from a text to a number, not {count!r:.80}.")
        self.count = count or estimate_tokens
        self._characters = self.max_tokens * len(_SAMPLE) / (self._size(_SAMPLE) or 1)

    def _size(self, text: str) -> float:
        size = self.count(text)
        return size if type(size) is int and size >= 0 else check_number(size, "What count returns")

    def candidates(self, k: int) -> int:
        return min(max(int(self._characters / _SHORT_HIT), _LEAST_FETCHED), _MOST_FETCHED)

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        if not (chunks := self._best(hits)):
            return []
        selections = [
            Selection(merged.text, split_units(merged, self._fits))
            for merged in merge(chunks, corpus)
        ]
        score_units(query, [selection.units for selection in selections], chunks)
        return fill(selections, self.max_tokens, self._size, k)

    def _fits(self, text: str) -> bool:
        return self._size(text) <= self.max_tokens

    def _best(self, hits: Sequence[Hit]) -> list[Chunk]:
        """Returns the best distinct hits, as many as give enough text to choose from."""
        chunks: dict[str, Chunk] = {}
        length = 0
        for hit in hits:
            if len(chunks) >= _LEAST_READ and length >= _BUDGETS_READ * self._characters:
                break
            if (text := hit.text.strip()) and text not in chunks:
                chunks[text] = Chunk(hit, len(chunks))
                length += len(text)
        return list(chunks.values())

    def describe(self) -> str:
        return f"Pack: only what fits in max_tokens={self.max_tokens} is shown"
