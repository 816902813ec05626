"""The scan of a corpus so large that bits choose what is compared."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid_retriever import Document
from hybrid_retriever.dense.binary_codes import BinaryCodes
from hybrid_retriever.dense.vectors import SCANNED_WHOLE, Vectors
from hybrid_retriever.support.arrays import top_positions, unit
from hybrid_retriever.types.documents import Row

SIZE, COPIES, BLANK = SCANNED_WHOLE + 47_000, 9000, Document("", "")


@pytest.fixture(scope="module")
def corpus():
    """Vectors in clusters, far from the origin as a model's are. The last are near-copies."""
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(400, 200)) + 2
    units = centres[generator.integers(400, size=SIZE)] + generator.normal(size=(SIZE, 200))
    units[-COPIES:] = units[0] + 0.15 * generator.normal(size=(COPIES, 200))
    units, vectors = unit(units.astype("f")), Vectors()
    for part in np.array_split(units, 20):
        vectors.extend([Row(BLANK, vector[None]) for vector in part])
    return units, vectors


def recall(units, vectors, queries, mask=None):
    found = []
    for query in queries:
        rows, _ = vectors.nearest(query, mask, 10, np.arange(len(units)))
        assert mask is None or mask[rows].all()
        scores = np.where(True if mask is None else mask, units @ query, -1)
        found.append(np.mean(scores[rows] >= np.sort(scores)[-10] - 1e-6))
    return np.mean(found)


@pytest.mark.parametrize("share", [1, 0.9, 0.3, 0.01])
def test_the_best_are_found_under_any_filter(corpus, share):
    mask = np.random.default_rng(1).random(SIZE) < share
    assert recall(*corpus, corpus[0][1:30], mask) >= 0.99


def test_vectors_without_structure_widen_the_shortlist():
    units = unit(np.random.default_rng(3).normal(size=(40_060, 384)).astype("f"))
    vectors = Vectors()
    vectors.extend([Row(BLANK, vector[None]) for vector in units[60:]])
    assert recall(units[60:], vectors, units[:60]) >= 0.99


@pytest.mark.parametrize("dimension", [128, 200, 384, 1536])
def test_bits_are_counted_rightly_however_they_were_added(dimension):
    generator = np.random.default_rng(dimension)
    units, query = generator.normal(size=(700, dimension)), generator.normal(size=dimension)
    binary_codes = BinaryCodes.around(np.array([[1.0] * dimension, [-1.0] * dimension]), 0)
    for end in (1, 2, 63, 64, 65, 128, 500, 700):
        binary_codes.extend(units[binary_codes.settled : end])
        binary_codes = BinaryCodes(binary_codes.to_arrays())
    count = {128: 63, 200: 63, 384: 127, 1536: 511}[dimension]
    telling = np.argsort(-np.abs(query))[:count]
    counts, mask = ((units > 0) == (query > 0))[:, telling].sum(axis=1), generator.random(700) < 0.6
    for inside, size in product((None, mask), (1, 7, 100, 700)):
        own = counts if inside is None else np.where(inside, counts, -1)
        expected = own >= max(np.sort(own)[-size], 0)
        found = binary_codes.agreements(query, inside).highest(size)
        assert found.tolist() == expected.nonzero()[0].tolist()


@given(st.lists(st.integers(0, 9), max_size=400), st.integers(1, 8), st.sampled_from([0, 1]))
def test_the_top_positions_are_found_among_many_ties(scores, depth, slack):
    least = sorted(scores)[-depth] - slack if len(scores) >= depth else 0
    expected = [at for at, score in enumerate(scores) if score >= max(least, 1)]
    assert top_positions(np.array(scores, float), depth, slack, above=0).tolist() == expected


def test_near_copies_are_told_apart(corpus):
    assert recall(*corpus, corpus[0][-10:]) == 1


def test_stored_and_compacted_bits_serve_as_well(corpus):
    units, vectors = corpus
    assert "bits" in (arrays := vectors.to_arrays())
    alive = np.arange(SIZE) % 10 > 0
    assert recall(units, Vectors(arrays), units[1:20]) >= 0.99
    assert recall(units[alive], vectors.compacted(alive), units[1:20]) >= 0.99


def test_one_long_document_does_not_crowd_out_the_rest(corpus):
    units, vectors = corpus[0], Vectors(corpus[1].to_arrays())
    own = unit(np.random.default_rng(2).normal(size=(1, 200)).astype("f"))
    vectors.extend([Row(BLANK, own.repeat(6001, axis=0), None, ((0, 1),) * 6000)])
    rows, _ = vectors.nearest(own[0], None, 10, np.arange(SIZE + 1))
    assert rows[0] == SIZE
    assert set(rows[1:]) == set(np.argsort(-(units @ own[0]))[:9])
