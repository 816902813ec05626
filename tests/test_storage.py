import json
import math
import shutil
import zipfile
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import chromadb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from hybrid_retriever import HybridIndex, MismatchError, ModelError, StoreError
from hybrid_retriever.store.record import MANIFEST
from tests.conftest import QUIET
from tests.samples import FILLER, HELP, PARAPHRASE, WordEmbedder, ids

AWKWARD = {
    "none": None,
    "empty": [],
    "mixed": [1, 2.5, "x", None],
    "nested": {"a": {"b": [1, (2, 3)]}, 4: None},
    "day": date(2024, 2, 29),
    "moment": datetime(2024, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=2))),
    "int64": np.int64(7),
    "float32": np.float32(0.1),
    "flag": np.True_,
    "huge": 2**80,
    "infinite": -math.inf,
    "inexact": 0.1 + 0.2,
    "price": Decimal("1.10"),
    "uuid": UUID(int=5),
    "$odd": 1,
    "": "blank key",
    "chroma:document": "x",
    "nul": "a\0b",
}


def test_metadata_comes_back_as_it_was_given(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["word\0after"], ["a\0"], [{**AWKWARD, "nan": math.nan}])
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        [hit] = index.search("after", where={"int64": 7, "day": {"$gt": "2024-01-01"}})
        assert (hit.id, hit.text) == ("a\0", "word\0after")
        assert math.isnan(hit.metadata.pop("nan"))
        assert hit.metadata == AWKWARD
        assert {k: type(v) for k, v in hit.metadata.items()} == {
            k: type(v) for k, v in AWKWARD.items()
        }
        assert not index.store.behind


@pytest.fixture(scope="module")
def shared():
    with HybridIndex(embedder=WordEmbedder()) as index:
        yield index


text = st.text(st.characters(codec="utf-8"), max_size=5)
leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | text
    | st.dates()
    | st.datetimes().map(lambda moment: moment.replace(fold=0))
)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=250)
@given(st.dictionaries(text, values, max_size=4))
def test_any_metadata_replaces_the_old_whole(shared, metadata):
    shared.add(["word"], ["id"], [metadata])
    assert repr(shared.get(["id"])[0].metadata) == repr(dict(sorted(metadata.items())))
    assert not shared.store.behind


def test_other_tools_read_plain_values_and_their_edits_win(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["word"], ["a"], [{"tenant": "a", "tags": ["x"], "day": date(2024, 1, 1)}])
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        collection = client.get_collection("hybrid-retriever")
        assert (
            collection.get()["metadatas"][0].items() >= {"tenant": "a", "day": "2024-01-01"}.items()
        )
        collection.update(["a"], metadatas=[{"day": "2025-05-05", "tenant": "b"}])
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        assert not index.search("word", where={"tenant": "a"})
        assert index.search("word", where={"tenant": "b"})[0].metadata["day"] == "2025-05-05"


def test_any_sequence_of_writes_equals_a_fresh_build(tmp_path_factory):
    names = st.sampled_from("abcdefghijklmnop")
    texts = st.lists(
        st.sampled_from(["red", "kettle", "sofa", "the", "ERR-4012", "lamp"]), max_size=5
    ).map(" ".join)

    def scores(index, where):
        result = index.search("red kettle ERR-4012", 50, where, mode="lexical", abstain=False)
        return [(hit.id, [round(vote.score, 9) for vote in hit.votes.values()]) for hit in result]

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.model = tmp_path_factory.mktemp("machine"), {}
            self.index = HybridIndex(self.folder, WordEmbedder(), language="en")

        @rule(batch=st.dictionaries(names, st.tuples(texts, st.integers(0, 2)), min_size=1))
        def add(self, batch):
            self.model |= batch
            self.fill(self.index, batch)

        def fill(self, index, rows):
            index.add(
                [t for t, _ in rows.values()], rows.keys(), [{"n": n} for _, n in rows.values()]
            )

        @rule(gone=st.sets(names, max_size=4))
        def delete(self, gone):
            assert self.index.delete(gone) == sum(
                self.model.pop(id_, None) is not None for id_ in gone
            )

        @rule(n=st.integers(0, 2))
        def delete_where(self, n):
            self.index.delete(where={"n": n})
            self.model = {id_: row for id_, row in self.model.items() if row[1] != n}

        @rule(cleanly=st.booleans())
        def reopen(self, cleanly):
            if cleanly:
                self.index.close()
            self.index = HybridIndex(self.folder, WordEmbedder())

        @invariant()
        def holds_the_model(self):
            assert {d.id: (d.text, d.metadata["n"]) for d in self.index.get()} == self.model
            dense = self.index.search("lamp", 50, mode="dense", abstain=False)
            has_words = any(set(text.split()) - {"the"} for text, _ in self.model.values())
            assert {hit.id for hit in dense if hit.votes} == set(self.model if has_words else ())

        def teardown(self):
            with self.index, HybridIndex(None, WordEmbedder(), language="en") as fresh:
                self.fill(fresh, self.model)
                for where in (None, {"n": 1}):
                    assert scores(self.index, where) == scores(fresh, where)

    run_state_machine_as_test(Machine, settings=settings(max_examples=15, stateful_step_count=20))


def test_a_restart_embeds_and_tokenises_nothing(tmp_path):
    seen = []

    def analyzer(text):
        seen.append(text)
        return text.split()

    with HybridIndex(tmp_path, WordEmbedder(), analyzer=analyzer) as index:
        index.add(FILLER)
        before = index.search("the kettle", 10)
    seen.clear()
    with HybridIndex(tmp_path, embedder := WordEmbedder(), analyzer=analyzer) as index:
        assert index.search("the kettle", 10) == before
    assert not set(seen) & set(FILLER)
    assert embedder.documents == []


def test_more_documents_than_chroma_takes_at_once():
    with HybridIndex(embedder=False) as index:
        vectors = np.random.default_rng(0).normal(size=(6000, 4))
        names = index.add([f"item n{n}" for n in range(6000)], vectors=vectors)
        assert len(index) == len(index.get(names)) == 6000
        assert index.delete(names) == 6000


@pytest.mark.parametrize("name", ["mirror.npz", "calibration.npz", "journal.jsonl", ""])
@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_a_damaged_cache_is_rebuilt(tmp_path, name, damage):
    with HybridIndex(tmp_path / "open", WordEmbedder()) as index:
        index.add(FILLER)
        index.add(["a late zebra"], ["late"])
        expected = index.search("zebra kettle")
        shutil.copytree(tmp_path / "open", tmp_path / "copy")  # before closing saves the late write
    for file in (tmp_path / "copy" / "cache").glob(name or "*"):
        data = bytearray(file.read_bytes())
        data[-20 if file.suffix == ".jsonl" else len(data) // 2] ^= 1
        file.write_bytes(data[: len(data) // 2] if damage == "truncate" else data)
        if damage == "delete":
            file.unlink()
    with HybridIndex(tmp_path / "copy", WordEmbedder()) as index:
        assert ids(index.search("zebra kettle")) == ids(expected)


def test_a_pickle_in_the_cache_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["word"])
    np.savez(tmp_path / "cache" / "mirror.npz", stamp=np.array([Trap()]))
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        assert index.search("word")
    assert not (tmp_path / "ran").exists()


def test_another_model_or_analyzer_is_refused(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder(), analyzer=str.split) as index:
        index.add(["word"])
    for arguments, message in [
        ({"analyzer": str.split}, "embedder WordEmbedder"),
        ({"analyzer": str.split, "embedder": WordEmbedder(seed=1)}, "different vectors"),
        ({"analyzer": str.split, "embedder": WordEmbedder(16)}, "16 dimensions"),
        ({"embedder": WordEmbedder()}, "analyzer str.split"),
        ({"embedder": WordEmbedder(), "analyzer": list}, "different terms"),
    ]:
        with pytest.raises(MismatchError, match=message):
            HybridIndex(tmp_path, **arguments)


def test_a_named_model_and_a_language_are_remembered(tmp_path):
    with HybridIndex(tmp_path, "intfloat/e5-small-v2", language="german") as index:
        index.add(["Häuser"])
    with HybridIndex(tmp_path) as index:
        assert (index.binding.model.name, index.language) == ("intfloat/e5-small-v2", "de")
    with HybridIndex(tmp_path, language="en") as index:
        assert index.language == "en"
        assert index.search("Häuser", mode="lexical")
    with pytest.raises(MismatchError, match="e5-small-v2"):
        HybridIndex(tmp_path, "all-MiniLM-L6-v2")


def test_a_newer_format_is_refused(tmp_path):
    with HybridIndex(tmp_path) as index:
        index.store.record.note({MANIFEST: json.dumps({"format": 2, "unknown": 1})})
    with pytest.raises(MismatchError, match=r"format 2.*Upgrade"):
        HybridIndex(tmp_path)


def test_someone_elses_chroma_folder_is_refused(tmp_path):
    with chromadb.PersistentClient(tmp_path, QUIET.model_copy()) as client:
        client.create_collection("theirs")
    with pytest.raises(StoreError, match="from_chroma"):
        HybridIndex(tmp_path)


@pytest.mark.parametrize("keep_cache", [True, False])
def test_format_1_opens_whole(tmp_path, keep_cache):
    with zipfile.ZipFile(Path(__file__).parent / "formats" / "1.zip") as archive:
        archive.extractall(tmp_path)
    if not keep_cache:
        shutil.rmtree(tmp_path / "cache")
    with HybridIndex(tmp_path) as index:
        assert [d.text for d in index.get(list(HELP))] == list(HELP.values())
        assert index.get(["returns"])[0].metadata == AWKWARD
        assert index.search(PARAPHRASE, where={"day": date(2024, 2, 29)})[0].id == "returns"
        assert index.request().weights == [1.0, 0.5]
        index.add(["Added without an id."], metadatas=[{"day": date(2024, 1, 1), "n": 1}])
        assert len(index) == len(HELP) + 1  # it was there already, under the same derived id


def test_a_failing_embedder_leaves_the_index_usable():
    class Flaky(WordEmbedder):
        def embed_documents(self, texts):
            if "boom" in texts:
                raise ConnectionError("down")
            return [[math.nan] * 32] if texts == ["nan"] else super().embed_documents(texts)

    with HybridIndex(embedder=Flaky()) as index:
        index.add(["kept"], ["a"])
        with pytest.raises(ConnectionError):
            index.add(["fine", "boom"], ["a", "b"])
        with pytest.raises(ModelError, match="NaN"):
            index.add(["nan"])
        assert ids(index.search("kept")) == ["a"]
        assert len(index) == 1
