"""How closely some documents hold a query's words."""

from collections.abc import Sequence

import numpy as np

from hybrid_retriever.lexical.postings import BLOCKS, LEAD_MARK, ROW_BITS, Gathered, Postings
from hybrid_retriever.support.arrays import Array, hash_texts
from hybrid_retriever.types.evidence import WordMatches

# Each pair of neighbouring blocks, as a mask.
_WINDOWS = np.array([1 << at | 1 << (at + 1) % BLOCKS for at in range(BLOCKS)], np.uint16)


def word_matches(found: Gathered, shares: Array, rows: Array, lengths: Array) -> WordMatches:
    """`shares` has each gathered term's part of the query, and `lengths` goes with `rows`."""
    if not len(terms := shares.nonzero()[0]):
        return WordMatches(np.zeros(len(rows)), np.zeros(len(rows)), lengths)
    wanted, shares = rows[:, None] + (terms << ROW_BITS), shares.take(terms)
    at = found.keys.searchsorted(wanted)
    held = found.keys.take(at, mode="clip") == wanted
    inside = ((found.blocks.take(at, mode="clip") * held)[:, None] & _WINDOWS[:, None]) > 0
    leading = (found.marks.take(at, mode="clip") >= LEAD_MARK) & held
    nearby = np.einsum("dwt,t->dw", inside, shares).max(axis=1)
    return WordMatches(np.minimum(nearby, 1), np.minimum(leading.dot(shares), 1), lengths)


def in_texts(
    documents: Sequence[Sequence[str]], terms: Sequence[str], shares: Array
) -> WordMatches:
    """For documents, given as their terms, whose postings are elsewhere."""
    lengths = (postings := Postings()).add(documents)
    found = postings.gather(hash_texts(terms), None)
    return word_matches(found, shares * bool(len(found.keys)), np.arange(len(lengths)), lengths)
