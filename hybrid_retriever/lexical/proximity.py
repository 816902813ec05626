"""Term proximity: how much of a query lies close together in a document, and in its opening."""

from collections.abc import Sequence

import numpy as np

from hybrid_retriever.lexical.postings import BLOCKS, LEAD_MARK, Gathered, Postings
from hybrid_retriever.support.arrays import Array, hash_texts
from hybrid_retriever.types.evidence import WordMatches

# A window is a pair of neighbouring blocks. Each is a mask over a posting's block bits.
_WINDOWS = np.array([[1 << at | 1 << (at + 1) % BLOCKS] for at in range(BLOCKS)], np.uint16)


def word_matches(found: Gathered, shares: Array, rows: Array, lengths: Array) -> WordMatches:
    """Measure how closely and how early these rows hold the query's terms.

    `shares` has each gathered term's part of the query, and `lengths` has each row's length.
    """
    if not len(terms := shares.nonzero()[0]) or not len(found.keys):
        return WordMatches(np.zeros(len(rows)), np.zeros(len(rows)), lengths)
    (at, held), shares = found.locate(rows, terms), shares.take(terms)
    in_window = (found.blocks.take(at) * held).ravel() & _WINDOWS > 0
    nearby = in_window.reshape(-1, len(terms)).dot(shares).reshape(BLOCKS, -1).max(axis=0)
    opening = (found.marks.take(at) * held >= LEAD_MARK).dot(shares)
    return WordMatches(np.minimum(nearby, 1), np.minimum(opening, 1), lengths)


def in_texts(
    documents: Sequence[Sequence[str]], terms: Sequence[str], shares: Array
) -> WordMatches:
    """The same for documents that are given as their words, as their postings are on a server."""
    # Other words only take up room, and as one term they are far quicker to index.
    postings, asked = Postings(), set(terms)
    lengths = postings.add([[word if word in asked else "" for word in own] for own in documents])
    found = postings.gather(hash_texts(terms), None)
    return word_matches(found, shares, np.arange(len(lengths)), lengths)
