"""The features of the best fused hits. Each is a plain function with a name that users can read.

A feature whose evidence is missing, as with another library's retriever, is left out.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hybrid_retriever.fusion.fuse import LegVotes
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.evidence import WordMatches

VOTE, REFERENCE, EXCLUDED = "fused vote", "named in a better hit", "excluded word"


class Sources(NamedTuple):
    """Where some documents come from, such as their files."""

    keys: Sequence[Hashable]
    """One for each document. Equal keys are the same source."""
    sizes: Mapping[Hashable, int]
    """How many documents inside the filter each source has."""
    total: int
    """How many there are in all."""


def sources_of[Key: Hashable](
    keys: Sequence[Key], total: int, count: Callable[[list[Key]], list[int]]
) -> Sources | None:
    """Group documents by their sources' keys, of which an empty one means no source.

    Return None if the sources cannot tell any document from another. `count` gives the number of
    documents inside the filter for each of some keys.
    """
    named = [key for key in keys if key]
    distinct = list(dict.fromkeys(named))
    if len(distinct) == len(named) or len(set(keys)) == 1:
        return None
    sizes: dict[Hashable, int] = dict(zip(distinct, count(distinct), strict=True))
    own = [key or (at,) for at, key in enumerate(keys)]
    return Sources(own, {key: sizes.get(key) or 1 for key in own}, total)


def of_words(matches: WordMatches) -> dict[str, Array]:
    return {
        # The share is squared, as half of a query is much less than half a match.
        "words close together": matches.nearby**2,
        "words in the opening": matches.opening,
        "length": np.log(matches.length + 5.0),
    }


def of_meaning(ids: Sequence[str], leg: LegVotes, headroom: float) -> dict[str, Array]:
    """A document that the model did not list is taken to be as similar as its last."""
    assert leg.scores is not None
    similarities = leg.scores.take([leg.places.get(id_, -1) for id_ in ids])
    return {"similarity": (similarities - leg.scores[0]) / headroom}


def of_sources(votes: Sequence[float], sources: Sources) -> dict[str, Array]:
    """The features of how much support a hit has from other chunks of its source.

    They count as far as such chunks are found together more often than by chance. The rows of a
    table or a FAQ are not, so for them these features vanish.
    """
    keys, sizes, total = sources
    counts = Counter(keys)
    pairs = sum([count * (count - 1) for count in counts.values()])
    others = sum([count * (sizes[key] - 1) for key, count in counts.items()])
    by_chance = others * (len(keys) - 1) / max(total - 1, 1)
    if (cohesion := max(1 - (by_chance + 2) / (pairs + 2), 0) ** 2) == 0:
        return {}
    best: dict[Hashable, float] = {}
    density = dict.fromkeys(counts, 0.0)
    for key, vote in zip(keys, votes, strict=True):
        best.setdefault(key, vote)
        density[key] += vote / sizes[key] ** 0.5
    densest = max(density.values()) or 1.0
    return {
        "best vote in its source": np.array([best[key] * cohesion for key in keys]),
        "votes in its source": np.array([density[key] * cohesion / densest for key in keys]),
    }
