"""A user's own collection, embedded and on a real server."""

import uuid

import numpy as np
import pytest

from hybrid_retriever import HybridIndex, MismatchError, ServerError
from tests.samples import WordEmbedder, ids

EMBEDDER = WordEmbedder()


@pytest.fixture(params=["embedded", "server"])
def client(request):
    if request.param == "server":
        return request.getfixturevalue("chroma_server").client()
    return request.getfixturevalue("chroma")


def upsert(collection, id_, text, **metadata):
    collection.upsert([id_], EMBEDDER.embed_documents([text]), [metadata or None], [text])


def made(client, space="l2"):
    collection = client.create_collection(
        str(uuid.uuid4()), metadata={"hnsw:space": space, "by": "me"}
    )
    upsert(collection, "kettle", "red kettle", tenant="a")
    upsert(collection, "sofa", "blue sofa", tenant="a")
    collection.add(["no-text"], [[1.0] * 32])
    return collection


@pytest.mark.parametrize("space", ["l2", "cosine", "ip"])
def test_similarities_are_right_in_every_space(client, space):
    index = HybridIndex.from_chroma(made(client, space), EMBEDDER)
    first, second = index.search("red kettle", mode="dense", abstain=False)
    assert (first.id, first.votes["dense"].score) == ("kettle", pytest.approx(1))
    assert second.votes["dense"].score < 0.5


def test_our_writes_keep_the_collection_the_users(client):
    collection = made(client)
    index = HybridIndex.from_chroma(collection, EMBEDDER)
    index.add(["red kettle"], ["kettle"], [{"day": "2024-01-01", "price": 1.5}])
    row = collection.get(["kettle"], include=["metadatas", "embeddings"])
    assert row["metadatas"] == [{"day": "2024-01-01", "price": 1.5}]
    assert row["embeddings"][0] == pytest.approx(EMBEDDER.embed_query("red kettle"), abs=1e-5)
    assert (
        client.get_collection(collection.name).metadata.items()
        >= {"hnsw:space": "l2", "by": "me"}.items()
    )


def test_other_writers_are_seen_by_the_next_query(client):
    collection = made(client)
    index, twin = (HybridIndex.from_chroma(collection, EMBEDDER) for _ in range(2))
    upsert(collection, "lamp", "green lamp")
    assert ids(index.search("lamp", 1)) == ["lamp"]
    twin.add(["grey tent"], ["lamp"])
    assert ids(index.search("tent", 1)) == ["lamp"]
    collection.delete(["lamp"])
    assert len(index) == 2


def test_silent_edits_never_leak_and_are_seen_on_refresh_or_in_time(client):
    collection = made(client)
    index = HybridIndex.from_chroma(collection, EMBEDDER)
    eager = HybridIndex.from_chroma(collection, EMBEDDER, refresh_seconds=0)
    upsert(collection, "kettle", "red kettle", tenant="b")
    collection.delete(["sofa"])
    upsert(collection, "lamp", "green lamp", tenant="c")
    assert ids(eager.search("lamp", 1)) == ["lamp"]
    assert not index.search("red kettle blue sofa", where={"tenant": "a"}, abstain=False)
    upsert(collection, "lamp", "grey tent", tenant="c")
    index.refresh()
    assert ids(index.search("tent", 1)) == ["lamp"]


def test_a_delete_spares_what_has_left_the_filter(client):
    collection = made(client)
    index = HybridIndex.from_chroma(collection, EMBEDDER)
    upsert(collection, "kettle", "red kettle", tenant="b")
    assert index.delete(where={"tenant": "a"}) == 1
    assert ids(index.get()) == ["kettle"]


@pytest.mark.parametrize("wrong", [WordEmbedder(seed=1), WordEmbedder(16), None])
def test_another_model_is_refused(chroma, wrong):
    with pytest.raises(MismatchError, match="did not make the stored vectors"):
        HybridIndex.from_chroma(made(chroma), wrong)


def test_a_collection_larger_than_one_read(chroma):
    small = {"hnsw": {"ef_construction": 8, "max_neighbors": 4}}
    collection = chroma.create_collection("large", configuration=small)
    for start in range(0, 40_000, 5000):
        names = [f"n{n}" for n in range(start, start + 5000)]
        collection.add(
            names, np.random.default_rng(start).normal(size=(5000, 2)), [{"a": 1}] * 5000, names
        )
    index = HybridIndex.from_chroma(collection, False)
    assert (len(index), index.search("n39999", mode="lexical")[0].id) == (40_000, "n39999")


def test_a_server_that_goes_away_and_comes_back(chroma_server):
    index = HybridIndex.from_chroma(made(chroma_server.client()), EMBEDDER)
    chroma_server.stop()
    try:
        for attempt in (lambda: index.search("kettle"), lambda: index.add(["lamp"])):
            with pytest.raises(
                ServerError, match=f"Chroma server at 127.0.0.1:{chroma_server.port}"
            ):
                attempt()
    finally:
        chroma_server.start()
    index.add(["green lamp"], ["lamp"])
    assert set(ids(index.search("kettle lamp", 2))) == {"kettle", "lamp"}
