"""Embedders that cost money, limit their calls and are awaited. The services are stand-ins."""

import asyncio
import threading
import time
import uuid

import chromadb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document as LangChainDocument
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.schema import TextNode

import langchain_hybrid_retriever as for_langchain
from hybrid_retriever import HybridIndex, MismatchError, ModelError, StoreError
from hybrid_retriever.support import background
from hybrid_retriever.support.background import either_way, off_the_loop
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from tests.conftest import QUIET
from tests.samples import FILLER, MANUALS, WordEmbedder, ids
from tests.services import AsyncHosted, Hosted, RateLimitError

TEXTS = [f"note n{n} " + "word " * (n % 7) for n in range(100)]


class Function(chromadb.EmbeddingFunction):
    """Chroma's kind of embedder, which takes queries in batches too."""

    def __init__(self, service):
        self.service = service

    def __call__(self, input):
        return self.service.embed_documents(input)


@pytest.mark.parametrize(("most", "options"), [(32, {}), (5, {"batch_size": 5})])
@pytest.mark.parametrize("attached", [False, True])
def test_no_call_is_larger_than_the_batch_size(chroma, attached, most, options):
    embedder = Function(service := Hosted(most))
    if attached:
        index = HybridIndex.from_chroma(chroma.create_collection("own"), embedder, **options)
    else:
        index = HybridIndex(embedder=embedder, **options)
    index.add(TEXTS)
    assert len(service.calls) == 1 + -(-len(TEXTS) // most)
    assert [result[0].text for result in index.search_many(TEXTS)] == TEXTS


def test_a_copy_has_a_batch_size_of_its_own(index):
    index.add(TEXTS)
    for size, calls in [(None, 4), (100, 1), (10, 10)]:
        target = HybridIndex(embedder=(service := Hosted(size or 32)))
        assert index.copy_to(target, reembed=True, batch_size=size) == 100
        assert service.calls.count("embed_documents") == calls


@pytest.mark.parametrize("size", [0, -1, 2.5, "8", True])
def test_a_bad_batch_size_is_refused(index, size):
    with pytest.raises((TypeError, ValueError), match="batch_size must be"):
        HybridIndex(batch_size=size)
    with pytest.raises((TypeError, ValueError), match="batch_size must be"):
        index.copy_to(HybridIndex(), batch_size=size)


def test_what_was_paid_for_is_stored_before_the_error(tmp_path):
    with HybridIndex(tmp_path, Hosted(budget=3)) as index, pytest.raises(RateLimitError):
        index.add(TEXTS)
    with HybridIndex(tmp_path, service := Hosted()) as index:
        assert (len(index), service.calls) == (64, ["embed_query"])
        index.add(TEXTS)
        assert (len(index), list(service.paid)) == (100, TEXTS[64:])


def test_nodes_of_which_some_have_vectors_are_paid_for_once():
    nodes = [TextNode(id_=text, text=text) for text in TEXTS]
    nodes[0].embedding = WordEmbedder().embed_query(TEXTS[0])
    retriever = for_llamaindex.HybridRetriever(HybridIndex(None, service := Hosted(budget=2)))
    with pytest.raises(RateLimitError):
        retriever.insert_nodes(nodes)
    service.budget = 100
    retriever.insert_nodes(nodes)
    assert (len(retriever.index), list(service.paid.values())) == (100, [1] * 99)
    assert not retriever.index.model.embedder.unstored


@settings(max_examples=15)
@given(st.integers(1, 4), st.integers(1, 9), st.booleans())
def test_retries_finish_and_pay_for_each_text_once(budget, size, windows):
    texts, service = [*MANUALS.values(), "", *FILLER[:12]], Hosted(size)
    index, whole = (
        HybridIndex(None, e, batch_size=size, windows=windows) for e in (service, Hosted())
    )
    for _ in range(40):
        service.budget = budget
        try:
            written = index.add(texts)
            break
        except RateLimitError:
            pass
    assert written == whole.add(texts)
    assert set(service.paid.values()) == {1} and not index.model.embedder.unstored
    for ours, theirs in zip(index.store.rows(written), whole.store.rows(written), strict=True):
        assert np.array_equal(ours.vectors, theirs.vectors)


def test_a_store_that_fails_wastes_no_vector(monkeypatch):
    def fail(rows, within):
        raise StoreError("the disk is full")

    index = HybridIndex(embedder=(service := Hosted()))
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(index.store, "put", fail)
        index.add(TEXTS)
    index.add(TEXTS)
    assert (len(index), service.paid.total()) == (100, 100)


def test_vectors_that_change_their_size_are_refused_and_not_kept():
    class Fickle(WordEmbedder):
        def embed_documents(self, texts):
            self.size = 16 if len(self.documents) == 32 else 32
            return super().embed_documents(texts)

    index = HybridIndex(embedder=Fickle())
    with pytest.raises(ModelError, match="from 32 to 16"):
        index.add(TEXTS)
    assert len(index) == 32
    assert len(index.add(TEXTS)) == len(index) == 100


def test_blank_texts_are_stored_and_never_sent(chroma):
    collection = chroma.create_collection("blanks")
    index = HybridIndex.from_chroma(collection, Hosted())
    index.add(["", " \n"], ["empty", "spaces"])
    assert len(HybridIndex.from_chroma(collection, Function(Hosted()))) == 2
    index.add(["red kettle"], ["kettle"])
    again = HybridIndex.from_chroma(collection, Function(Hosted()))
    assert ids(again.search("red kettle")) == ["kettle"]
    assert again.get(["spaces"])[0].text == " \n"


class Noisy(Hosted):
    """Like hosted models, it never gives quite the same vector twice."""

    def _answer(self, method, texts):
        vectors = np.array(super()._answer(method, texts))
        return vectors + np.random.default_rng(uuid.uuid4().int).normal(0, 0.01, vectors.shape)


@pytest.mark.parametrize("place", ["chroma", "chroma_server"])
def test_a_restart_of_an_attached_collection_costs_one_call(place, request):
    client = request.getfixturevalue(place)
    client = client.client() if place == "chroma_server" else client
    collection = client.create_collection(str(uuid.uuid4()))
    collection.add(TEXTS, Noisy(100).embed_documents(TEXTS), documents=TEXTS)
    first = HybridIndex.from_chroma(collection, service := Noisy())
    assert service.calls == ["embed_documents", "embed_query"]
    first.search("n7")
    second = HybridIndex.from_chroma(collection, service := Noisy())
    assert second.search("n7")[0].id == TEXTS[7]
    assert service.calls == ["embed_query"] * 2  # the model's identity, and the query
    with pytest.raises(MismatchError):
        HybridIndex.from_chroma(collection, Noisy(seed=1))


def test_what_changed_between_two_runs_is_noticed(chroma):
    collection = chroma.create_collection("changing")
    HybridIndex.from_chroma(collection, Hosted()).add(TEXTS, TEXTS)
    for _ in range(2):
        assert HybridIndex.from_chroma(collection, Hosted()).store.write_count == 100
    other = [text.upper() for text in TEXTS]
    collection.upsert(TEXTS, Hosted(100, seed=1).embed_documents(other), documents=other)
    with pytest.raises(MismatchError, match="did not make"):
        HybridIndex.from_chroma(collection, Hosted())
    assert HybridIndex.from_chroma(collection, Hosted(seed=1)).store.write_count == 200


def test_the_cache_outlasts_the_index_but_not_a_client_in_memory(chroma, tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_RETRIEVER_COLLECTION_CACHE", str(cache := tmp_path / "a" / "cache"))
    arrays = {"vectors": np.arange(10**6, dtype=np.float32)}
    fleeting = chromadb.EphemeralClient(QUIET.model_copy()).create_collection(str(uuid.uuid4()))
    (index := HybridIndex.from_chroma(fleeting, Hosted())).add(TEXTS)
    index.store.cache.save("progress", "stamp", arrays)
    assert index.search("n7") and not cache.exists()
    lasting = chroma.create_collection("lasting")
    HybridIndex.from_chroma(lasting, False).store.cache.save("progress", "stamp", arrays)
    cache = HybridIndex.from_chroma(lasting, False).store.cache
    assert np.array_equal(cache.load("progress", "stamp")["vectors"], arrays["vectors"])
    assert cache.load("progress", "another") is None


def test_a_cache_that_cannot_be_written_fails_no_search(chroma, tmp_path, monkeypatch):
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setenv("HYBRID_RETRIEVER_COLLECTION_CACHE", str(blocked))
    (index := HybridIndex.from_chroma(chroma.create_collection("own"), Hosted())).add(TEXTS)
    assert index.search("n7")[0].text == TEXTS[7]


@pytest.fixture
def awaited():
    with HybridIndex(embedder=(service := AsyncHosted())) as index:
        index.add(TEXTS)
        service.calls.clear()
        yield index, service


async def test_async_calls_use_the_async_methods_and_others_do_not(awaited):
    index, service = awaited
    assert (await index.asearch("n7"))[0].text == TEXTS[7]
    await off_the_loop(index.search_many, TEXTS)  # these are embedded on a further thread
    await off_the_loop(index.add, ["red kettle"])
    assert set(service.calls) == {"aembed_query", "aembed_documents"}
    service.calls.clear()
    assert index.search("kettle")[0].text == "red kettle"
    assert service.calls == ["embed_query"]


async def test_langchains_async_calls_use_the_async_methods():
    store = await for_langchain.HybridVectorStore.afrom_texts(TEXTS, service := AsyncHosted())
    retriever = for_langchain.HybridRetriever(index=store.index, k=1)
    await retriever.aadd_documents([LangChainDocument("red kettle")])
    found = [
        await store.asimilarity_search("kettle", 1),
        await store.as_retriever(search_kwargs={"k": 1}).ainvoke("kettle"),
        await retriever.ainvoke("kettle"),
        *await retriever.abatch(["kettle", "red kettle"]),
    ]
    assert [document.page_content for [document] in found] == ["red kettle"] * 5
    assert set(service.calls) == {"aembed_query", "aembed_documents"}


async def test_llamaindexs_async_calls_use_the_async_methods():
    service = AsyncHosted()

    class Model(BaseEmbedding):
        def _get_query_embedding(self, query):
            return service.embed_query(query)

        def _get_text_embedding(self, text):
            return service.embed_documents([text])[0]

        async def _aget_query_embedding(self, query):
            return await service.aembed_query(query)

        async def _aget_text_embedding(self, text):
            return (await service.aembed_documents([text]))[0]

    nodes = [TextNode(text=text) for text in TEXTS]
    retriever = for_llamaindex.HybridRetriever.from_defaults(nodes=nodes, embed_model=Model())
    service.calls.clear()
    assert (await retriever.aretrieve("n7"))[0].text == TEXTS[7]
    assert set(service.calls) == {"aembed_query", "aembed_documents"}


async def test_an_async_embedders_error_reaches_the_caller(awaited):
    index, service = awaited
    service.budget = 0
    with pytest.raises(RateLimitError):
        await index.asearch("n7")


async def test_a_thousand_calls_share_a_few_threads(awaited):
    index, service = awaited
    index.calibrate()
    before, counts, service.delay = threading.active_count(), [], 0.01

    async def search(text):
        result = await index.asearch(text, 1)
        counts.append(threading.active_count())
        return result[0].text

    assert await asyncio.gather(*map(search, TEXTS * 10)) == TEXTS * 10
    assert max(counts) <= before + background.MOST_THREADS


async def test_nested_calls_do_not_wait_for_their_callers_threads():
    everyone = threading.Barrier(background.MOST_THREADS)

    def outer(number):
        everyone.wait(30)
        return either_way(None, lambda: off_the_loop(abs, -number))()

    calls = (off_the_loop(outer, number) for number in range(background.MOST_THREADS))
    assert await asyncio.wait_for(asyncio.gather(*calls), 60) == list(
        range(background.MOST_THREADS)
    )


async def test_cancelling_ends_the_request_and_keeps_what_was_paid_for(awaited):
    index, service = awaited
    hanging, cancelled, answer = asyncio.Event(), asyncio.Event(), service.aembed_documents

    async def hang_at_the_second(texts):
        if not service.calls:
            return await answer(texts)
        try:
            hanging.set()
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    service.aembed_documents = hang_at_the_second
    index = HybridIndex(embedder=service)
    index.model.embedder.sample()
    service.calls.clear()
    task = asyncio.create_task(off_the_loop(index.add, TEXTS))
    await asyncio.wait_for(hanging.wait(), 30)
    task.cancel()
    await asyncio.wait_for(cancelled.wait(), 30)
    deadline = time.monotonic() + 30
    while not len(index) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    assert (len(index), service.calls) == (32, ["aembed_documents"])


def test_a_plain_search_on_the_loop_cannot_deadlock_with_an_awaited_one(awaited):
    index, service = awaited
    service.delay, found = 0.01, []

    async def both():
        task = asyncio.create_task(index.asearch("n7"))
        while len(service.calls) < 3:  # it is calibrating, and holds a lock
            await asyncio.sleep(0.001)
        found.extend([index.search("n8")[0].text, (await task)[0].text])

    (thread := threading.Thread(target=asyncio.run, args=[both()], daemon=True)).start()
    thread.join(60)
    assert found == [TEXTS[8], TEXTS[7]]


async def test_a_slow_calibration_outlasts_the_call_that_began_it(awaited, monkeypatch):
    index, service = awaited
    monkeypatch.setattr(background, "PATIENCE_SECONDS", 0.01)
    service.delay = 0.05
    await index.asearch("n7")
    await asyncio.to_thread(index.model._task._run.result, 30)
    assert service.calls.count("aembed_documents") > 3
