"""Guesses which unread files a query needs, so that an early search finds its answer.

Looking for words in a file's bytes is far quicker than parsing and indexing it.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from hybrid_retriever.files.walking import Entry
from hybrid_retriever.lexical.term_index import idf

_MOST_WORDS, _MOST_BYTES, _MOST_SECONDS = 16, 2**18, 0.75
_SHORTEST_STEM, _LONGEST_ENDING = 5, 3


def likely(entries: Iterable[Entry], query: str) -> list[Entry]:
    """Returns the files that hold any of the query's words, ranked by those words' IDF."""
    words = sorted(set(re.findall(r"\w+", query.lower())), key=len)[-_MOST_WORDS:]
    stems = {_stem(word).encode() for word in words}
    deadline, held = time.monotonic() + _MOST_SECONDS, []
    for entry in entries:
        if time.monotonic() > deadline:
            break
        with suppress(OSError), entry.path.open("rb") as file:
            data = (entry.relative.encode() + file.read(_MOST_BYTES)).lower()
            held.append((entry, [stem for stem in stems if stem in data]))
    counts = Counter(stem for _, found in held for stem in found)
    weights = {stem: idf(count, len(held)) for stem, count in counts.items()}
    held.sort(key=lambda pair: -sum(weights[stem] for stem in pair[1]))
    return [entry for entry, found in held if found]


def _stem(word: str) -> str:
    return word[: max(_SHORTEST_STEM, len(word) - _LONGEST_ENDING)] if word.isalpha() else word
