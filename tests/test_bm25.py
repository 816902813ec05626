import math
import random

import numpy as np
import pytest
import rank_bm25
from hypothesis import given
from hypothesis import strategies as st

from hybrid_retriever import Document, PostingsBM25, WrappedBM25
from hybrid_retriever.search.keywords import KeywordSearch

terms = st.lists(st.sampled_from("abcdefgh"), max_size=12)


def naive(corpus, query, k1=1.5, b=0.75):
    average = sum(map(len, corpus)) / len(corpus)

    def score(document, term):
        tf, df = document.count(term), sum(term in other for other in corpus)
        idf = math.log(1 + (len(corpus) - df + 0.5) / (df + 0.5))
        return tf and idf * tf * (k1 + 1) / (tf + k1 * (1 - b + b * len(document) / average))

    return [sum(score(document, term) for term in query) for document in corpus]


@given(st.lists(terms, min_size=1, max_size=12), terms)
def test_scores_equal_the_formula(corpus, query):
    assert PostingsBM25(corpus).get_scores(query) == pytest.approx(naive(corpus, query))


def test_it_is_a_rank_bm25_object():
    texts = ["card declined", "card accepted", "parcel lost"]
    bm25 = PostingsBM25(texts, tokenizer=str.split, k1=1.2, b=0.5)
    expected = naive([text.split() for text in texts], ["declined", "card"], 1.2, 0.5)
    assert isinstance(bm25, rank_bm25.BM25)
    assert bm25.get_top_n(["declined"], texts, n=1) == ["card declined"]
    assert bm25.get_batch_scores(["declined", "card"], [1, 0]) == pytest.approx(expected[1::-1])


def test_writes_across_many_segments_equal_a_fresh_build():
    generator, bm25, rows = random.Random(0), PostingsBM25(), []
    for step in range(120):
        batch = [generator.choices("abcdefgh", k=generator.randrange(9)) for _ in range(step % 3)]
        bm25.add(batch)
        rows += batch
        if rows and step % 2:
            dead = generator.randrange(len(rows))
            bm25.remove([dead])
            rows[dead] = None
        if step % 50 == 49:
            bm25.compact()
            rows = [row for row in rows if row is not None]
    living = [row is not None for row in rows]
    expected = naive([row for row in rows if row is not None], ["a", "c", "c"])
    assert len(bm25.postings.segments) > 1
    assert bm25.get_scores(["a", "c", "c"])[living] == pytest.approx(expected)


@pytest.mark.parametrize("kind", [rank_bm25.BM25Okapi, rank_bm25.BM25L, rank_bm25.BM25Plus])
@given(corpus=st.lists(terms.filter(bool), min_size=1, max_size=8), query=terms)
def test_a_wrapped_object_keeps_its_scores(kind, corpus, query):
    original = kind(corpus, k1=1.1, b=0.6)
    expected = original.get_scores(query)
    assert WrappedBM25(original).get_scores(query) == pytest.approx(expected)

    documents = [Document("", " ".join(row) + " " * at) for at, row in enumerate(corpus)]
    result = KeywordSearch(documents, str.split, bm25=original).search(" ".join(query), k=10)
    assert {int(hit.id) for hit in result} == {
        at for at, row in enumerate(corpus) if set(row) & set(query)
    }
    found = [hit.votes["lexical"].score for hit in result]
    assert found == pytest.approx([expected[int(hit.id)] for hit in result])
    assert all(np.diff(found) <= 1e-9)
