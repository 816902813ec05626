"""A real `chroma run`, alone and behind a stand-in for Chroma Cloud's quotas."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings

from hybrid_retriever import RRF, Document, HybridIndex
from hybrid_retriever.filters import parse
from hybrid_retriever.filters.chroma import for_our_rows
from hybrid_retriever.store.chroma.collection import ChromaRows
from tests import strategies
from tests.samples import WordEmbedder, ids
from tests.services import Cloud, Hosted, predicates

NAMES = [f"n{n}" for n in range(700)]


@pytest.fixture
def cloud(chroma_server):
    with Cloud(chroma_server.port) as cloud:
        yield cloud
        assert cloud.refused == []


def new(server):
    return server.client().create_collection(str(uuid.uuid4()), metadata={"by": "me"})


@pytest.fixture
def filled(cloud, chroma_server):
    direct = new(chroma_server)
    metadatas = [{"old": n < 500} for n in range(700)]
    direct.add(NAMES, WordEmbedder().embed_documents(NAMES), metadatas, NAMES)
    return cloud.client().get_collection(direct.name)


@pytest.mark.parametrize(("results", "cut"), [(300, 300), (100, 100), (300, 70)])
def test_every_row_is_seen_however_short_the_replies(cloud, filled, results, cut):
    cloud.results, cloud.cut = results, cut
    assert len(filled.get()["ids"]) == cut
    index = HybridIndex.from_chroma(filled, WordEmbedder())
    assert sorted(ids(index.get())) == sorted(NAMES)
    assert index.search("n699")[0].id == "n699"
    assert index.delete(where={"old": True}) == 500
    assert filled.count() == len(index) == 200


def test_rows_are_not_skipped_when_others_delete_between_pages(filled):
    pages = ChromaRows(filled).pages()
    listed = next(pages)
    filled.delete(NAMES[:250])
    assert [*listed, *(id_ for page in pages for id_ in page)] == NAMES


def test_writes_are_cut_to_the_quota(cloud):
    index = HybridIndex.from_chroma(collection := new(cloud), WordEmbedder())
    index.add(NAMES, NAMES)
    assert (cloud.requests.count("upsert"), collection.count()) == (3, 700)


def test_a_write_is_cut_by_bytes(chroma_server):
    """Together these are over the 40 MB that the server takes."""
    index = HybridIndex.from_chroma(collection := new(chroma_server), False)
    metadatas = [{"blob": f"{n} " + "x" * 1_500_000} for n in range(30)]
    vectors = np.random.default_rng(0).normal(size=(30, 3072))
    index.add(NAMES[:30], NAMES[:30], metadatas, vectors)
    assert collection.count() == 30


def test_wide_vectors_count_towards_the_bytes(chroma_server):
    sizes, vectors = [], list(np.zeros((2700, 3072), np.float32))

    def upsert(embeddings):
        sizes.append(len(embeddings))

    ChromaRows(new(chroma_server)).write(upsert, embeddings=vectors)
    assert sum(sizes) == 2700 and max(sizes) * 3072 * 4 * 4 / 3 < 4 * 2**20


def test_the_manifest_fits_the_collections_metadata(cloud):
    index = HybridIndex.from_chroma(collection := new(cloud), WordEmbedder(64))
    index.add(["red kettle"])
    index.store_tuning([1, 3], RRF(20))
    assert HybridIndex.from_chroma(collection, WordEmbedder(64)).info() == index.info()
    notes = cloud.client().get_collection(collection.name).metadata
    assert notes["by"] == "me" and "hybrid:manifest:2" in notes
    ChromaRows(collection).set_metadata("hybrid:manifest", "short")
    assert "hybrid:manifest:1" not in cloud.client().get_collection(collection.name).metadata


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (Document("a", "é" * 8193), "text has 16,386 bytes.*16,384.*document_bytes"),
        (Document("a" * 129, "text"), "id has 129 bytes.*128"),
        (Document("a", "text", {"k" * 37: 1}), "key 'k+' has 37 bytes.*36"),
        (Document("a", "text", {"k": "v" * 4097}), "under 'k' has 4,097 bytes.*4,096"),
        (Document("a", "text", dict.fromkeys(NAMES[:33], 1)), "33 metadata keys.*32"),
    ],
)
def test_what_is_over_a_quota_is_refused_before_anything_is_paid_for(cloud, document, message):
    index = HybridIndex.from_chroma(new(cloud), service := Hosted())
    with pytest.raises(ValueError, match=f"Cannot store document 'a.*{message}"):
        index.add_documents([Document("fine", "text"), document])
    assert (len(index), service.calls, document.id in index) == (0, [], False)


def test_raised_quotas_and_servers_without_any_take_more(cloud, chroma_server):
    cloud.document_bytes, long = 50_000, "word " * 8000
    for server, quotas in [(cloud, {"document_bytes": 50_000}), (chroma_server, None)]:
        index = HybridIndex.from_chroma(new(server), WordEmbedder(), quotas=quotas)
        assert index.get(index.add([long]))[0].text == long
    for bad in ({"documents": 5}, {"results": 0}, {"results": "9"}, [1]):
        with pytest.raises((TypeError, ValueError), match=r"quota|results"):
            HybridIndex.from_chroma(new(cloud), False, quotas=bad)


def test_metadata_at_the_quota_is_replaced_whole(cloud):
    index = HybridIndex.from_chroma(new(cloud), WordEmbedder())
    first, second = dict.fromkeys(NAMES[:32], 1), dict.fromkeys(NAMES[32:64], 2)
    for metadata in (first, second, {"k" * 36: {"due": date(2024, 1, 1)}}):
        index.add(["text"], ["a"], [metadata])
        assert index.get(["a"])[0].metadata == metadata


def test_many_threads_keep_to_the_quota_and_a_busy_server_is_asked_again(cloud, filled):
    index = HybridIndex.from_chroma(filled, False)
    cloud.delay, cloud.busy = 0.05, 3
    with ThreadPoolExecutor(30) as pool:
        results = pool.map(lambda name: index.search(name, 1, mode="lexical"), NAMES[:30])
        assert [result[0].id for result in results] == NAMES[:30]
    assert 1 < cloud.most_running <= 10


@pytest.fixture(scope="module")
def varied():
    metadatas = strategies.corpus(strategies.SCALARS + strategies.LISTS + strategies.DATES)
    with HybridIndex(embedder=WordEmbedder()) as index:
        index.add(["word"] * len(metadatas), map(str, range(len(metadatas))), metadatas)
        yield index


@settings(max_examples=150)
@given(strategies.our_filters)
def test_a_filter_that_is_cut_to_the_quota_loses_no_document(varied, where):
    for most in (3, 8):
        clause = for_our_rows(parse(where), True, most)
        assert clause is None or len(predicates(clause)) <= most
        assert set(varied.collection.get(where=clause)["ids"]) >= set(ids(varied.get(where=where)))
