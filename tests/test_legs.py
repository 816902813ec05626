"""The contract of a leg. test_cluster.py runs it on the servers too."""

import numpy as np
import pytest

from hybrid_retriever import HybridIndex
from hybrid_retriever.dense import leg as dense
from hybrid_retriever.filters import parse
from hybrid_retriever.lexical import leg as lexical
from hybrid_retriever.support.arrays import unit
from hybrid_retriever.types.legs import Variant
from tests.samples import FILLER, WordEmbedder

LEGS = {
    "lexical": lambda view, q, depth: lexical.rank(
        view.terms, view.indexer.analyzer, q.text, depth
    ),
    "dense": lambda view, q, depth: dense.rank(view, None, q, depth),
}


def fill(index):
    index.add(FILLER, map(str, range(50)), [{"even": n % 2 == 0} for n in range(50)])
    return index


@pytest.mark.parametrize("leg", LEGS)
class LegContract:
    def rank(self, index, leg, text, depth=10, where=None):
        query = Variant(text, vector=unit(np.array([WordEmbedder().embed_query(text)]))[0])
        return index.store.read(parse(where), lambda view: LEGS[leg](view, query, depth))

    def test_a_text_finds_itself_first_and_scores_fall(self, filled, leg):
        ranking = self.rank(filled, leg, FILLER[7])
        assert (ranking.name, ranking.ids[0]) == (leg, "7")
        assert len(set(ranking.ids)) == len(ranking) == 10
        assert np.isfinite(ranking.scores).all() and (np.diff(ranking.scores) <= 0).all()

    def test_the_filter_comes_before_the_cut(self, filled, leg):
        ranking = self.rank(filled, leg, FILLER[7], 5, {"even": True})
        assert [int(id_) % 2 for id_ in ranking.ids] == [0] * 5

    def test_a_shorter_list_is_the_start_of_a_longer_one(self, filled, leg):
        short, long = (self.rank(filled, leg, FILLER[7], depth) for depth in (3, 30))
        assert list(short.scores) == pytest.approx(list(long.scores[:3]))

    def test_an_empty_ranking_says_why(self, filled, leg):
        ranking = self.rank(filled, leg, FILLER[7], where={"even": "never"})
        assert (len(ranking), bool(ranking.reason)) == (0, True)


class TestInProcess(LegContract):
    @pytest.fixture(params=["memory", "folder", "attached"])
    def filled(self, request, tmp_path, chroma):
        if request.param == "attached":
            return fill(HybridIndex.from_chroma(chroma.create_collection("legs"), WordEmbedder()))
        return fill(
            HybridIndex(tmp_path / "kb" if request.param == "folder" else None, WordEmbedder())
        )
