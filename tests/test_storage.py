import math
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import langchain_hybrid_retriever as for_langchain
from hybrid_retriever import (
    RRF,
    Document,
    HybridIndex,
    MismatchError,
    ModelError,
    Rerank,
)
from hybrid_retriever.types.documents import Row
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from tests import windows
from tests.conftest import read_only
from tests.samples import AWKWARD, FILLER, HELP, PARAPHRASE, WordEmbedder, ids

pytestmark = pytest.mark.usefixtures("windows_rule")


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


@pytest.mark.parametrize("name", ["mirror.arrays", "calibration.arrays"])
@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_a_damaged_cache_is_rebuilt(tmp_path, name, damage):
    with HybridIndex(tmp_path / "open", WordEmbedder()) as index:
        index.add(FILLER)
        index.add(["a late zebra"], ["late"])
        expected = index.search("zebra kettle")
        shutil.copytree(tmp_path / "open", tmp_path / "copy")  # before closing saves the late write
    file = tmp_path / "copy" / "cache" / name
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data[: len(data) // 2] if damage == "truncate" else data)
    if damage == "delete":
        file.unlink()
    with HybridIndex(tmp_path / "copy", WordEmbedder()) as index:
        assert ids(index.search("zebra kettle")) == ids(expected)


def test_filters_see_cached_metadata_and_what_was_written_after_it(tmp_path):
    names = [f"n{n}" for n in range(300)]
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(names, names, [{"n": n, "group": f"g{n % 100}"} for n in range(300)])
    for count in (1, 10):  # The second write is large enough for the cache to be saved again.
        with HybridIndex(tmp_path, WordEmbedder()) as index:
            index.add(["late"] * count, names[:count], [{"group": "g99", "new": True}] * count)
        with HybridIndex(tmp_path, WordEmbedder()) as index:
            expected = {*names[:count], *names[99::100]}
            assert set(ids(index.get(where={"group": "g99"}))) == expected
            assert ids(index.get(where={"n": {"$lte": count}})) == [names[count]]
            assert len(index.get(where={"new": True})) == count


def test_a_pickle_in_the_cache_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["word"])
    (tmp_path / "cache" / "mirror.arrays").write_bytes(pickle.dumps(Trap()))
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
        assert (index.model.embedder.name, index.language) == ("intfloat/e5-small-v2", "de")
    with HybridIndex(tmp_path, language="en") as index:
        assert index.language == "en"
        assert index.search("Häuser", mode="lexical")
    with pytest.raises(MismatchError, match="e5-small-v2"):
        HybridIndex(tmp_path, "all-MiniLM-L6-v2")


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


def test_a_path_is_metadata_too(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        index.add(["word"], metadatas=[{"source": Path("a/b.md")}])
        for spelling in (Path("a/b.md"), str(Path("a/b.md"))):
            assert index.get(where={"source": spelling})[0].metadata == {"source": Path("a/b.md")}


def test_changed_embedded_texts_are_embedded_again(tmp_path, chroma):
    attached = HybridIndex.from_chroma(
        chroma.create_collection("theirs"), embedder := WordEmbedder()
    )
    for index in (HybridIndex(tmp_path / "kb", embedder), attached):
        embedder.documents.clear()
        for read in ("word", "one", "one", "two", "word"):
            index.add_documents([Document("a", "word")], embedded_texts=[read])
        assert embedder.documents == ["word", "one", "two", "word"]


@pytest.mark.parametrize("settings", [([1, 1, 1], RRF()), ([0, 0], None), ([1, 1], "rrf")])
def test_bad_tuning_is_never_stored(index, settings):
    index.add(["word"])
    with pytest.raises(ValueError):
        index.store_tuning(*settings)
    assert index.search("word")


def test_a_log_holds_several_vectors_for_a_document(tmp_path):
    row = Row(Document("a", "two parts"), np.eye(3, dtype="f"), None, ((0, 3), (4, 9)))
    with HybridIndex(tmp_path, False) as index:
        index.store.put([row], None)
        index.refresh()
        [stored] = index.store.rows(["a"])
    assert (stored.windows, stored.vectors.tolist()) == (row.windows, row.vectors.tolist())


def test_pages_iteration_info_and_repr(tmp_path):
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        names = index.add(FILLER, metadatas=[{"even": n % 2 == 0} for n in range(50)])
        assert ids(index) == names
        assert ids(index.get(where={"even": True}, limit=2, offset=1)) == [names[2], names[4]]
        assert ids(index.get(["missing", *names], limit=1)) == names[:1]
        assert index.info().items() >= {"documents": 50, "format": 3, "dimension": 32}.items()
        assert repr(index) == f"<HybridIndex of 50 documents in {tmp_path}, model WordEmbedder>"
        with pytest.raises(ValueError, match="offset"):
            index.get(offset=-1)


def test_create_false_makes_a_mistyped_folder_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="no index in"):
        HybridIndex(tmp_path / "kb", create=False)
    assert not (tmp_path / "kb").exists()


def test_a_copy_to_a_folder_with_and_without_new_vectors(tmp_path):
    with HybridIndex(embedder=(embedder := WordEmbedder()), language="en", fields=["x"]) as index:
        index.add(HELP.values(), HELP.keys())
        index.store_tuning([1, 0.5], RRF())
        embedder.documents.clear()
        assert (
            index.copy_to(tmp_path / "same") == index.copy_to(tmp_path / "new", reembed=True) == 8
        )
        with HybridIndex(tmp_path / "same", embedder) as same:
            assert embedder.documents == []
            assert (same.search("refund"), same.info()["fields"]) == (index.search("refund"), ["x"])
    with HybridIndex(tmp_path / "new") as new:
        assert (new.info()["dimension"], new.search(PARAPHRASE)[0].id) == (384, "returns")


@pytest.mark.parametrize("in_memory", [True, False])
def test_an_index_and_its_retrievers_can_be_pickled(tmp_path, in_memory):
    with HybridIndex(None if in_memory else tmp_path, stages=[Rerank(max, candidates=1)]) as index:
        index.add(HELP.values(), HELP.keys())
        made = (
            index,
            for_langchain.HybridRetriever(index=index, k=1),
            for_llamaindex.HybridRetriever(index, 1),
        )
        index.search(PARAPHRASE, 1)
        pickles = list(map(pickle.dumps, made))
    copy, chain, engine = map(pickle.loads, pickles)
    assert copy.search(PARAPHRASE, 1)[0].id == chain.invoke(PARAPHRASE)[0].id == "returns"
    assert engine.retrieve(PARAPHRASE)[0].node_id == "returns"


def test_a_search_needs_no_chroma_no_lock_file_and_no_write(tmp_path):
    with HybridIndex(tmp_path / "kb", WordEmbedder()) as index:
        index.add(["red kettle"], ["a"])
    code = """
        index = HybridIndex(sys.argv[1], WordEmbedder())
        print(index.search("kettle")[0].id, "chromadb" in sys.modules)
        try:
            index.add(["more"])
        except StoreError as error:
            print(error)
    """
    found, refusal = read_only(tmp_path / "kb", code).split("\n")
    assert found == "a False"
    assert refusal.startswith("Cannot write to")


def test_closing_lets_go_of_the_log_even_if_the_folder_was_replaced(tmp_path):
    index = HybridIndex(tmp_path / "kb", WordEmbedder())
    index.add(FILLER)
    index.add(["late"])
    with windows.lifted():
        shutil.rmtree(tmp_path / "kb")
    with HybridIndex(tmp_path / "kb", WordEmbedder()) as new:
        new.add(["new"], ["n"])
        index.close()
        assert ids(new) == ["n"]
    deadline = time.monotonic() + 5  # Chroma closes its files a moment after it is told to
    while held := [name for name in windows.files_in_use() if name.startswith(str(tmp_path))]:
        assert time.monotonic() < deadline and not any("log." in name for name in held)
