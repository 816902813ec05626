"""Two real OpenSearch nodes and a real Chroma server, and the contract that both stores keep."""

import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import chromadb
import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from opensearchpy import OpenSearch, Transport, TransportError

from hybrid_retriever import MMR, HybridIndex, Latest, MismatchError, ServerError
from hybrid_retriever.filters import parse
from hybrid_retriever.filters.tree import Not, Satisfies
from hybrid_retriever.lexical import leg
from hybrid_retriever.store.servers import view as server_view
from hybrid_retriever.store.servers.terms import measure
from hybrid_retriever.text import analyzer
from tests import strategies
from tests.conftest import QUIET
from tests.samples import (
    FILLER,
    GERMAN,
    HELP,
    MANUALS,
    OFF_TOPIC,
    PARAPHRASE,
    WordEmbedder,
    ids,
    tenants,
)
from tests.services import Cloud, Hosted
from tests.test_docs import NEEDS_SERVERS, ROOT, run_page
from tests.test_legs import LegContract, fill
from tests.test_windows import check_manuals

pytestmark = pytest.mark.cluster
PORT = int(os.environ.get("CLUSTER_PORT", "29200"))


def control(*arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = Path(__file__).parents[1] / "scripts" / "cluster"
    subprocess.run([script, *arguments], check=True, env={**os.environ, "PATH": path})


def opensearch():
    return OpenSearch([{"host": "127.0.0.1", "port": PORT + n} for n in (1, 2)])


def connect(name=None, embedder=None, client=None, chroma=None, **options):
    chroma = chroma or chromadb.HttpClient("127.0.0.1", PORT + 3, settings=QUIET.model_copy())
    collection = chroma.get_or_create_collection(
        name or str(uuid.uuid4()), metadata={"hnsw:space": "cosine"}
    )
    return HybridIndex.from_servers(
        collection, client or opensearch(), embedder, **{"shards": 4} | options
    )


def name_of(index):
    return index.collection.name


def wait_until_green():
    opensearch().cluster.health(
        wait_for_status="green", wait_for_nodes=2, timeout="120s", request_timeout=130
    )


@pytest.fixture(scope="module", autouse=True)
def servers():
    control("stop")  # a run that was killed leaves its servers and their indexes behind
    try:
        control("start")
        wait_until_green()
        yield
    finally:
        control("stop")


@pytest.fixture(scope="module")
def pair():
    """The same documents, embedded and on the servers."""
    with HybridIndex() as local:
        local.add(*tenants())
        local.add([*FILLER, *GERMAN, "The Who played in Leeds"])
        remote = connect()
        assert local.copy_to(remote) == len(local) == len(remote)
        yield local, remote


@pytest.mark.parametrize("where", [None, {"tenant": "a"}])
@pytest.mark.parametrize(
    "query",
    [
        "card declined",
        "err 4012",
        "ERR-4013",
        "spare parts for the kettle",
        "The Who",
        "pasword",
        "warran",
        "giftvouchers",
        '"for a full refund"',
        "das Haus",
        "how do I get a refund? See INC-48213",
        PARAPHRASE,
        OFF_TOPIC,
        "summarize this",
        'title:* OR "kettle"~2 {{x}} \\',
    ],
)
def test_both_stores_keep_one_contract(pair, query, where):
    for mode in ("lexical", "dense", "hybrid"):
        local, remote = (index.search(query, 3, where, mode=mode) for index in pair)
        assert [hit.text for hit in remote] == [hit.text for hit in local]
        assert remote.abstained.keys() == local.abstained.keys()
        for ours, theirs in zip(local, remote, strict=True):
            expected = {
                leg: pytest.approx(vote.score, abs=1e-3) for leg, vote in ours.votes.items()
            }
            assert {leg: vote.score for leg, vote in theirs.votes.items()} == expected
            assert theirs.parts == pytest.approx(ours.parts, abs=0.02)


@pytest.fixture(scope="module")
def varied():
    metadatas = strategies.corpus(
        strategies.SCALARS + strategies.LISTS + strategies.DATES + strategies.ODD
    )
    index = connect(embedder=WordEmbedder())
    index.add(["word"] * len(metadatas), map(str, range(len(metadatas))), metadatas)
    return index


@settings(max_examples=150)
@given(strategies.our_filters)
def test_filters_keep_their_meaning(varied, where):
    expected = {document.id for document in varied.get() if document.passes(parse(where))}
    assert varied.store.read(parse(where), lambda view: view.size) == len(expected)
    assert set(ids(varied.search("word", 100, where, mode="lexical"))) == expected
    assert set(ids(varied.get(where=where))) == expected


def test_what_a_server_cannot_express_is_applied_to_deeper_fetches(monkeypatch):
    monkeypatch.setattr(server_view, "SMALL_SCOPE", 0)
    index = connect(embedder=WordEmbedder())
    index.add(
        [f"kettle n{n % 7}" for n in range(500)], map(str, range(500)), [{"name": "common"}] * 500
    )
    index.add(["kettle with a lid"], ["rare"], [{"name": "rare one", "flag": None}])
    wheres = [{"flag": {"$exists": True}}, Not(Satisfies("name", str.startswith, ("text", "com")))]
    for where in wheres:
        [hit] = index.search("kettle", where=where, abstain=False)
        assert (hit.id, set(hit.votes)) == ("rare", {"lexical", "dense"})


def test_a_glob_is_an_exact_scope_and_sees_what_another_client_adds():
    index = connect(embedder=WordEmbedder())
    sources = [*(f"src/{n % 40}.py" for n in range(400)), "docs/a.md", ["docs/list.md"], 7]
    index.add(["kettle"] * 403, map(str, range(403)), [{"source": s} for s in sources])
    where = {"source": {"$glob": "docs/**/*.md"}}
    assert index.store.read(parse(where), lambda view: view.size) == 1
    connect(name_of(index), WordEmbedder()).add(["a kettle"], ["new"], [{"source": "docs/x/b.md"}])
    for mode in ("lexical", "dense"):
        assert set(ids(index.search("kettle", 9, where, mode=mode, abstain=False))) == {
            "400",
            "new",
        }
    assert index.store.read(parse({"$not": where}), lambda view: view.size) == 402
    assert index.delete(where=where) == 2


def test_the_options_of_add_files_last_on_servers(tmp_path):
    (tmp_path / "a.md").write_text("The kettle is red.")
    (index := connect(embedder=WordEmbedder())).add_files(tmp_path, metadata={"acl": "hr"})
    (tmp_path / "b.md").write_text("The sofa is blue.")
    assert connect(name_of(index), WordEmbedder()).add_files(tmp_path).unchanged == 1
    assert [document.metadata["acl"] for document in index] == ["hr", "hr"]


def test_writes_stages_and_a_second_client():
    index = connect(embedder=WordEmbedder())
    versions = [{"source": "s", "version": n} for n in (1, 2)]
    index.add(["red kettle", "blue sofa", "green lamp"], ["a", "b", "c" * 1000], [*versions, None])
    other = connect(name_of(index), embedder := WordEmbedder())
    assert embedder.documents == []
    assert ids(other.search("kettle", 1, stages=[Latest(), MMR()])) == ["b"]
    other.add(["grey tent"], ["a"])
    assert other.delete(where={"version": 2}) == 1
    assert ids(index.search("kettle sofa tent", mode="lexical")) == ["a"]
    with pytest.raises(MismatchError):
        connect(name_of(index), WordEmbedder(seed=1))


def test_an_existing_collection_is_indexed_and_others_edits_are_resynced():
    collection = connect().collection
    vectors = WordEmbedder().embed_documents(["red kettle", "blue sofa"])
    collection.add(["a"], vectors[:1], documents=["red kettle"])
    index = connect(collection.name, WordEmbedder(), opensearch_index=f"second-{collection.name}")
    assert ids(index.search("kettle", mode="lexical")) == ["a"]
    collection.delete(["a"])
    collection.add(["b"], vectors[1:], documents=["blue sofa"])
    assert not index.search("kettle", mode="lexical")
    index.refresh()
    assert ids(index.search("kettle sofa", mode="lexical")) == ["b"]
    assert len(index) == 1


@pytest.mark.parametrize("repair", ["repeat", "resync"])
def test_a_half_written_change_is_an_error_and_is_repaired(repair):
    index, name = (
        connect(embedder=WordEmbedder(), opensearch_index=f"half-{repair}"),
        f"half-{repair}",
    )
    index.add(["red kettle"], ["a"])
    changes = [lambda: index.add(["blue sofa"], ["b"]), lambda: index.delete(["a"])]
    opensearch().indices.put_settings(index=name, body={"blocks.write": True})
    for change in changes:
        with pytest.raises(ServerError, match=r"reached Chroma.*OpenSearch at 127"):
            change()
    assert not index.search("kettle", mode="lexical")
    opensearch().indices.put_settings(index=name, body={"blocks.write": False})
    for step in changes if repair == "repeat" else [index.refresh]:
        step()
    assert ids(index.search("kettle sofa", mode="lexical")) == ["b"]
    assert len(index) == 1


def test_only_the_rejected_items_of_a_bulk_are_sent_again():
    sizes = []

    class Busy(OpenSearch):
        def bulk(self, body, **options):
            lines = body.splitlines(keepends=True)
            sizes.append(len(lines) // 2)
            if len(lines) < 6:
                return super().bulk(body=body, **options)
            reply = super().bulk(body="".join(lines[2:]), **options)
            reply["items"].insert(0, {"index": {"status": 429, "error": {"reason": "busy"}}})
            return reply

    index = connect(embedder=WordEmbedder(), client=Busy(f"http://127.0.0.1:{PORT + 1}"))
    index.add(["red kettle", "red sofa", "red lamp"])
    assert sizes[-2:] == [3, 1]
    assert len(index.search("red", mode="lexical")) == 3


class TestOnServers(LegContract):
    @pytest.fixture
    def filled(self):
        return fill(connect(embedder=WordEmbedder()))


def test_a_row_with_more_metadata_than_chroma_can_apply_is_still_filtered():
    index = connect(embedder=WordEmbedder())
    index.add(["word"], ["a"], [{"list": list(range(6000))}])
    assert ids(index.get(where={"list": {"$contains": 5999}})) == ["a"]
    assert index.delete(where={"list": {"$not_contains": "x"}}) == 1


def test_windows_and_fields_work_as_in_process():
    index, local, metadatas = connect(), HybridIndex(), [{"title": "Zanzibar"}, {"n": 1}, {"n": 1}]
    for each in (index, local):
        each.add(MANUALS.values(), MANUALS.keys(), metadatas)
    check_manuals(connect(name_of(index)))
    index.copy_to(copy := HybridIndex())
    for where in (None, {"n": 1}):
        results = (
            i.search(PARAPHRASE, 3, where, mode="dense", abstain=False)
            for i in (local, index, copy)
        )
        expected, *others = ([hit.votes["dense"].score for hit in r] for r in results)
        assert others == [pytest.approx(expected, abs=1e-3)] * 2
    assert ids(index.search("zanzibar", mode="lexical")) == ["delivery"]
    index.add(["Short now."], ["returns"])
    index.delete(["delivery"])
    assert set(index.store._windows.of({d.id: d for d in index})) == {"err-4021"}


def gated(allowed=lambda method, url: True, status=403):
    """A client that lists its requests, and whose server refuses those that are not allowed."""

    class Gate(Transport):
        def perform_request(self, method, url, params=None, body=None, **options):
            client.requests.append((url.rpartition("/")[2], len(body or "")))
            if not allowed(method, url):
                raise TransportError(status, "refused", {})
            return super().perform_request(method, url, params, body, **options)

    client = OpenSearch(f"http://127.0.0.1:{PORT + 1}", transport_class=Gate)
    client.requests = []
    return client


def reader():
    """Searches and gets are `indices:data/read/*`, which the action group `read` allows."""
    return gated(lambda verb, url: url.endswith("/_search") or (verb == "GET" and "/_doc/" in url))


NOTES = [f"note n{n} about group{n % 40}" for n in range(900)]
GROUPS = [{"group": n % 40, "day": f"2024-01-{1 + n % 28:02}"} for n in range(900)]


@pytest.fixture(scope="module")
def large():
    index = connect(embedder=WordEmbedder())
    index.add(NOTES, map(str, range(900)), GROUPS)
    return index


def test_a_role_that_only_reads_can_open_and_search(large):
    index = connect(name_of(large), Hosted(), reader())
    assert len(index) == 900
    assert index.search("n7", where={"group": 7})[0].id == "7"
    again = connect(name_of(large), service := Hosted(), reader())
    assert again.search("n7")[0].id == "7"
    assert service.calls == ["embed_query"] * 2  # it has kept the calibration to itself
    with pytest.raises(ServerError, match="one that may write"):
        connect(name_of(large), Hosted(), reader(), opensearch_index="not-made-yet")


def test_a_search_that_an_overloaded_node_refuses_is_repeated(large):
    refusals = []
    client = gated(lambda verb, url: not (refusals and refusals.pop()), status=429)
    index = connect(name_of(large), WordEmbedder(), client)
    refusals += [True] * 3
    assert (index.search("n7", mode="lexical")[0].id, refusals) == ("7", [])


def test_an_index_without_our_notes_is_known_by_its_mapping():
    index = connect(embedder=WordEmbedder(), opensearch_index="unnoted")
    index.add(["red kettle"], ["a"])
    for note in ("collection", "versions"):
        opensearch().delete(index="unnoted", id=note)
    with pytest.raises(MismatchError, match="not made for this Chroma collection"):
        connect(opensearch_index="unnoted")
    for client in (opensearch(), reader()):
        again = connect(name_of(index), WordEmbedder(), client, opensearch_index="unnoted")
        assert ids(again.search("kettle")) == ["a"]


def test_writes_are_seen_on_return_without_refresh():
    client = gated(lambda method, url: not url.endswith("/_refresh"), status=404)
    index = connect(embedder=WordEmbedder(), client=client)
    index.add(["red kettle", "blue sofa"], ["a", "b"])
    index.add(["green lamp"], ["a"])
    assert ids(index.search("kettle lamp", mode="lexical")) == ids(index.search("lamp", 1)) == ["a"]
    assert (index.delete(["b"]), len(index)) == (1, 1)
    assert [name for name, _ in client.requests].count("_refresh") == 1


def test_bulks_and_the_cache_are_cut_by_bytes():
    index = connect(embedder=WordEmbedder(), client=(client := gated()))
    index.add(NOTES[:6], metadatas=[{"blob": "é" * 200_000}] * 6)
    arrays = {"vectors": np.random.default_rng(0).random(10**6)}
    for name in ("calibration", "progress"):
        index.store.cache.save(name, "stamp", arrays)
    sizes = [size for name, size in client.requests if name == "_bulk"]
    assert max(sizes) <= 5 * 2**20 and sum(sizes) > 25 * 10**6
    cache = connect(name_of(index), WordEmbedder(), reader()).store.cache
    assert np.array_equal(cache.load("progress", "stamp")["vectors"], arrays["vectors"])
    assert (cache.load("progress", "another"), len(index)) == (None, 6)
    cache.save("progress", "stamp", {"vectors": np.ones(1)})
    assert cache.load("progress", "stamp")["vectors"].tolist() == [1]


def test_the_newest_stemmer_rewrites_the_index_once(monkeypatch):
    def client_with(stemmer, name=None):
        monkeypatch.setattr(analyzer, "_table_versions", lambda: f"{stemmer}/0.7/1.1")
        index = connect(name, WordEmbedder(), client := gated())
        return index, [request for request, _ in client.requests].count("_bulk")

    old, _ = client_with("3.9.0")
    old.add(["red kettle"], ["a"])
    assert client_with("3.10.0", name_of(old))[1] > 0
    with pytest.raises(MismatchError, match=r"newer client \(\d+, 3.10.0.*Upgrade this client"):
        client_with("3.9.0", name_of(old))
    with pytest.raises(MismatchError, match="newer client"):
        old.add(["blue sofa"])
    assert ids(old.search("kettle", mode="lexical")) == ["a"]
    new, bulks = client_with("3.10.0", name_of(old))
    assert (bulks, ids(new.get())) == (0, ["a"])


def test_the_write_count_follows_writes_and_not_the_cache(large):
    age = measure(large.store._cluster, None).writes
    large.store.cache.save("progress", "stamp", {"a": np.ones(1)})
    opensearch().indices.refresh(index=large.store._cluster.name)
    assert measure(large.store._cluster, None).writes == age == pytest.approx(900, rel=0.2)


@pytest.fixture
def counted(monkeypatch):
    """Opens an index again, and gives a search of it that lists its requests to both servers."""
    monkeypatch.setattr("hybrid_retriever.store.servers.store._POLL_SECONDS", 1000)
    send, client = httpx.Client.send, gated()
    monkeypatch.setattr(
        httpx.Client, "send", lambda *a, **k: client.requests.append(a[1].url) or send(*a, **k)
    )

    def reopened(index, where=None):
        index = connect(name_of(index), WordEmbedder(), client)
        index.calibrate()
        index.search("n47", where=where)

        def search(query, after_a_pause=False):
            index.store._polled_at -= 2000 * after_a_pause
            client.requests.clear()
            return index.search(query, where=where), list(client.requests)

        return search

    return reopened


@pytest.mark.parametrize("where", [None, {"group": {"$lt": 20}}, {"group": 7}])
@pytest.mark.parametrize(
    "query", ["note n7", "note about group7", "note N7 group7", 'note "n7 about"']
)
def test_a_search_makes_five_requests(large, counted, where, query):
    result, requests = counted(large, where)(query)
    assert (result[0].metadata["group"], len(requests)) == (7, 5)


def test_a_search_after_a_pause_makes_three_more(large, counted):
    assert len(counted(large)("note n7", after_a_pause=True)[1]) == 5 + 3


def test_common_terms_are_counted_once(large, counted):
    search = counted(large)
    (first, asked), (second, asked_again) = search("note"), search("note")
    assert (first[0].votes, len(asked)) == (second[0].votes, len(asked_again) + 1)


def test_holders_of_a_code_are_listed_however_low_they_score():
    index = connect(embedder=WordEmbedder())
    texts = ["filler " * 3000 + "ERR-4012", *["red steel kettle lid"] * 200, *NOTES[:700]]
    index.add(texts, map(str, range(901)))

    def rank(view):
        return leg.rank(view.terms, view.indexer.analyzer, "red steel kettle lid ERR-4012", 150)

    assert index.store.read(None, rank).ids[150:] == ["0"]


def test_windows_cost_three_more_requests_and_another_releases_are_found(counted, monkeypatch):
    index = connect(embedder=WordEmbedder(), windows=True)
    manual = "Descale the copper kettle monthly. " * 40
    index.add([*NOTES[:300], manual], [*NOTES[:300], "manual"])
    result, requests = counted(index)("descale the copper kettle")
    assert (result[0].id, set(result[0].votes)) == ("manual", {"lexical", "dense"})
    assert len(requests) <= 5 + 3
    [row] = index.store.rows(["manual"])
    other_cuts = [(row.windows[0][0], 100), (100, 900)]
    monkeypatch.setattr("hybrid_retriever.store.servers.windows.windows_of", lambda _: other_cuts)
    assert index.store.rows(["manual"])[0].windows == row.windows


def test_another_clients_writes_are_counted_and_found_at_once():
    index = connect(embedder=WordEmbedder())
    index.add(NOTES[:300])
    assert not index.search("kettle", mode="lexical")
    assert not index.search("kettle", where={"new": True})
    connect(name_of(index), WordEmbedder()).add(["red kettle"], ["a"], [{"new": True}])
    for where in (None, {"new": True}):
        assert index.search("kettle", where=where)[0].id == "a"
    assert len(index) == 301


def test_chroma_cloud_gives_what_a_server_without_quotas_does(large):
    eleven = {"group": {"$in": list(range(11, 22))}}
    wheres = [None, eleven, {**eleven, "day": {"$gte": "2024-01-02"}}, {"group": 7}]
    with Cloud(PORT + 3) as cloud:
        large.copy_to(index := connect(embedder=WordEmbedder(), chroma=cloud.client()))
        options = {"chroma": cloud.client(), "opensearch_index": f"again-{name_of(index)}"}
        index = connect(name_of(index), WordEmbedder(), **options)
        assert len(index) == len(index.get()) == 900
        for where in wheres:
            ours, theirs = (
                each.search("n7 n12", 150, where, mode="dense", abstain=False)
                for each in (index, large)
            )
            assert len(ours) == len(theirs) == sum("dense" in hit.votes for hit in ours)
            assert len(set(ids(ours)) & set(ids(theirs))) >= 0.95 * len(theirs)
            assert set(ids(index.get(where=where))) == set(ids(large.get(where=where)))
        assert index.search("n7", 1000, abstain=False)[0].id == "7"
        assert index.delete(where={"group": {"$in": list(range(20))}}) == 460
        assert index.collection.count() == len(index) == 440
        with pytest.raises(ValueError, match="Chroma Cloud takes 16,384"):
            index.add(["word " * 4000])
        assert cloud.refused == []


def test_windows_and_long_keys_on_chroma_cloud():
    key = "a date under a key of 36 bytes......"
    metadatas = [{key: "2024-01-01"} | dict.fromkeys(NOTES[:30], 1)] * 12
    with Cloud(PORT + 3) as cloud:
        index = connect(embedder=WordEmbedder(), chroma=cloud.client(), windows=True)
        names = [f"#{n} =".ljust(95 + 3 * n, "x") for n in range(12)]
        written = index.add([f"{n} {MANUALS['returns']}" for n in range(12)], names, metadatas)
        nearest = index.store._windows.nearest(np.ones(32, np.float32), None, 150)
        assert nearest.keys() == set(names)
        assert all(row.windows for row in index.store.rows(written))
        where = {key: {"$gte": "2023-01-01"}, NOTES[0]: 1}
        assert len(index.search(HELP["returns"], 12, where, mode="dense", abstain=False)) == 12
        assert index.delete(where=where) == 12
        assert (index.store._windows.rows.count(), cloud.refused) == (0, [])


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(ROOT / "docs" / NEEDS_SERVERS)
    assert (tmp_path / "kb").exists()


WORKER = """
import sys
from tests.test_cluster import *
index = connect(sys.argv[1], WordEmbedder())
for round in range(8):
    names = [f"{sys.argv[2]}{round}n{n}" for n in range(25)]
    index.add([*names, f"shared by {names[0]}"], [*names, "shared"])
    assert index.search(names[3])[0].id == names[3]
"""


def test_four_processes_write_and_search_at_once():
    name = str(uuid.uuid4())
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, name, who]) for who in "wxyz"]
    assert [worker.wait(300) for worker in workers] == [0] * 4
    index = connect(name, WordEmbedder())
    stamps = {
        id_: s
        for page in index.store._cluster.scan({"exists": {"field": "id"}})
        for id_, s in page.items()
    }
    assert len(stamps) == 801
    assert stamps == {document.id: index.store._stamp(document) for document in index.get()}


def test_a_server_that_never_answers_times_out_and_no_secret_shows(pair):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = OpenSearch(f"http://me:hunter2@127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(ServerError, match=r"OpenSearch at 127.*Timeout") as caught:
            connect(name_of(pair[1]), client=client, timeout=1)
        assert "hunter2" not in str(caught.value)
        result = connect(name_of(pair[1]), client=client, timeout=0.5, allow_one_leg=True).search(
            PARAPHRASE
        )
    assert result[0].text == HELP["returns"]
    assert "OpenSearch at" in result.abstained["lexical"]


def test_chroma_down_is_an_error_unless_one_leg_is_allowed(pair):
    lenient = connect(name_of(pair[1]), allow_one_leg=True)
    control("stop", "chroma")
    try:
        with pytest.raises(ServerError, match="Chroma server at 127"):
            pair[1].search("refund")
        result = lenient.search("refund", where={"tenant": "b"})
    finally:
        control("start", "chroma")
    assert (ids(result), "Chroma server" in result.abstained["dense"]) == (["b/returns"], True)
    assert "dense" in pair[1].search("refund")[0].votes


def test_a_replica_takes_over_and_a_lost_shard_is_an_error(pair):
    fragile = connect(embedder=WordEmbedder(), replicas=0)
    fragile.add(FILLER)
    queries = [*FILLER[::7], "ERR-4012"]
    wait_until_green()
    before = list(map(ids, pair[1].search_many(queries, 10)))
    control("stop", "node2")
    first = OpenSearch(f"http://127.0.0.1:{PORT + 1}")
    for _ in range(120):
        if first.cluster.health()["number_of_nodes"] == 1:
            break
        time.sleep(0.5)
    assert list(map(ids, pair[1].search_many(queries, 10))) == before
    with pytest.raises(ServerError, match="OpenSearch at"):
        fragile.search("kettle")


def test_a_backup_of_servers_is_exact_and_compact_keeps_every_document(tmp_path):
    with connect(embedder=WordEmbedder()) as index:
        index.add(["red kettle", "blue sofa"], ["a", "b"])
        index.copy_to(tmp_path)
        index.delete(["b"])
        index.compact()
        assert (index.copy_to(tmp_path), ids(index.search("kettle"))) == (1, ["a"])
    with HybridIndex(tmp_path, WordEmbedder()) as backup:
        assert ids(backup) == ["a"]
