"""What calibration costs, and that a search neither fails nor waits long for it."""

import threading

import numpy as np
import pytest

from hybrid_retriever import HybridIndex
from hybrid_retriever.dense.calibration import SNIPPETS
from hybrid_retriever.dense.probes import FIXED
from hybrid_retriever.dense.scales import scale_of
from hybrid_retriever.support import background
from tests.samples import FILLER, OFF_TOPIC, WordEmbedder
from tests.services import Hosted, RateLimitError


class Lopsided(Hosted):
    """Embeds a query differently from a document, so that each probe needs a call of its own."""

    def embed_query(self, text):
        return super().embed_query(f"{text} asked")


def calls_of(index, service, query="kettle"):
    service.calls.clear()
    index.search(query)
    return len(service.calls)


def test_it_is_bounded_stored_and_redone(tmp_path):
    with HybridIndex(tmp_path, embedder := WordEmbedder()) as index:
        index.add(FILLER * 2, map(str, range(100)))
        embedder.documents.clear()
        first = index.calibrate()
        assert len(embedder.documents) <= len(FIXED) + SNIPPETS == 168
    with HybridIndex(tmp_path, embedder := WordEmbedder()) as index:
        assert index.calibrate().levels.chance == first.levels.chance
        assert embedder.documents == []
        index.add([f"{text} Really." for text in FILLER])
        assert index.calibrate().size == 150
        assert not {*embedder.documents, *embedder.queries} & set(FIXED)


def test_it_does_not_depend_on_the_order_of_writes():
    figures = []
    for texts in (FILLER, FILLER[::-1]):
        with HybridIndex(embedder=WordEmbedder()) as index:
            index.add(texts)
            figures.append(index.calibrate().to_arrays()["figures"].tolist())
    assert figures[0] == figures[1]


def test_most_services_are_calibrated_by_the_first_search():
    with HybridIndex(embedder=(service := Hosted())) as index:
        index.add(FILLER)
        assert [calls_of(index, service) for _ in range(2)] == [9, 1]


def test_a_search_makes_at_most_ten_more_calls_and_refuses_nothing_meanwhile():
    with HybridIndex(embedder=(service := Lopsided())) as index:
        index.add(FILLER)
        early = index.search(OFF_TOPIC)
        assert early and "not calibrated yet" in early.explain()
        calls = [calls_of(index, service) for _ in range(20)]
        assert (max(calls), calls[-1]) == (11, 1)
        assert "not calibrated" not in index.search(OFF_TOPIC).explain()


@pytest.mark.parametrize("spare", [1, 3])
def test_progress_outlasts_errors_and_restarts(chroma, spare):
    collection = chroma.create_collection("limited")
    HybridIndex.from_chroma(collection, Lopsided()).add(FILLER)
    paid = 0
    for _ in range(len(FIXED) + SNIPPETS + 1):
        index = HybridIndex.from_chroma(collection, service := Lopsided())
        service.budget = 1 + spare
        paid += calls_of(index, service) - 1
        if index.model.calibration:
            break
    assert index.model.calibration
    assert paid <= len(FIXED) + SNIPPETS + 1


def test_a_service_that_keeps_refusing_is_asked_ever_less():
    class Counting(Hosted):
        attempts = 0

        def _answer(self, method, texts):
            self.attempts += 1
            return super()._answer(method, texts)

    with HybridIndex(embedder=(service := Counting())) as index:
        index.add(FILLER)
        service.attempts = 0
        for _ in range(100):
            service.budget = 1
            assert index.search("kettle")
        assert service.attempts < 100 + 12
        with pytest.raises(RateLimitError):
            index.calibrate()


def test_a_slow_service_does_not_hold_up_a_search(monkeypatch):
    class Stuck(Hosted):
        def embed_documents(self, texts):
            released.wait(60)
            return super().embed_documents(texts)

    monkeypatch.setattr(background, "PATIENCE_SECONDS", 0.01)
    (released := threading.Event()).set()
    with HybridIndex(embedder=Stuck()) as index:
        index.add(FILLER)
        released.clear()
        assert "not calibrated yet" in index.search("kettle").explain()
        released.set()
        assert index.calibrate()


@pytest.mark.parametrize(
    "score",
    [
        lambda cosine: cosine,
        lambda cosine: (1 + cosine) / 2,
        lambda cosine: 2 - 2 * cosine,
        lambda cosine: np.sqrt(2 - 2 * cosine),
        lambda cosine: np.exp(2 * cosine - 2),
        lambda cosine: 1 / (3 - 2 * cosine),
    ],
)
def test_a_stores_scores_are_turned_into_cosines(score):
    known, others = np.append(np.linspace(0.1, 0.4, 20), 1), np.array([0.55, 0.8])
    assert scale_of(score(known), known)(score(others)) == pytest.approx(others, abs=1e-6)


def test_scores_that_follow_no_cosine_are_not_trusted():
    cosines, scores = np.random.default_rng(0).random((2, 30))
    assert scale_of(scores, cosines) is None
