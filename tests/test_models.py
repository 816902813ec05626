"""The models that we run ourselves, and which one an index takes."""

import subprocess
import sys

import numpy as np
import pytest

from hybrid_retriever import HybridIndex, check_up
from hybrid_retriever.models import catalogue, encoder, runtime
from hybrid_retriever.models.catalogue import ENGLISH, MINILM, MULTILINGUAL, RERANKER
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.support import background
from tests.samples import FILLER, GERMAN, HELP, PARAPHRASE

TEXTS = [*HELP.values(), *FILLER[::10], *GERMAN, PARAPHRASE, " ".join(HELP.values()) * 9]


@pytest.mark.parametrize("name", [ENGLISH, MULTILINGUAL, MINILM])
def test_each_model_agrees_with_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer(name, model_kwargs={"dtype": "float32"})
    reference.max_seq_length = catalogue.MODELS[name].window
    theirs = reference.encode(TEXTS, batch_size=1, normalize_embeddings=True)
    ours = Model(name).documents(TEXTS)
    assert encoder.load(name).precision == "int8"
    assert (ours * theirs).sum(axis=1).mean() >= 0.998
    assert Model(name).documents(TEXTS[:1]) == pytest.approx(ours[:1], abs=1e-5)


def test_a_question_after_a_long_paste_is_heard(help_index):
    log = "".join(f"worker {n} idle, queue empty, retry in {n * 7} ms\n" for n in range(120))
    asked = {"returns": "Can I have my money back?", "password": "How do I reset my password?"}
    queries, options = [log + question for question in asked.values()], {"mode": "dense"}
    alone = [help_index.search(query, 8, abstain=False, **options) for query in queries]
    assert help_index.search_many(queries, 8, abstain=False, **options) == alone
    first, second = ({hit.id: hit.votes["dense"].score for hit in result} for result in alone)
    assert first["returns"] > second["returns"] and second["password"] > first["password"]


def test_the_reranker_agrees_with_sentence_transformers():
    from sentence_transformers import CrossEncoder

    pairs = [("can I get a refund", text) for text in TEXTS]
    theirs = CrossEncoder(RERANKER, max_length=256).predict(pairs)
    assert encoder.load(RERANKER).outputs(pairs)[:, 0] == pytest.approx(theirs, abs=0.3)


def test_none_of_them_needs_torch():
    code = """
import sys, hybrid_retriever as h
index = h.HybridIndex()
index.add(["Refunds take a week.", "Refunds are paid by card."])
print(len(index.search("refund", stages=[h.Rerank()])), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "2",
        "False",
    ]


def test_fp32_is_used_where_int8_disagrees(monkeypatch):
    monkeypatch.setattr(encoder, "_LARGEST_ERROR", 1e-3)
    exact = encoder.Encoder(ENGLISH)
    assert exact.precision == "fp32"
    assert exact.embed(["refund"])[0] @ encoder.load(ENGLISH).embed(["refund"])[0] > 0.99


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_listed_gpu_that_does_not_work_is_passed_over(monkeypatch):
    monkeypatch.setattr(runtime, "lists_a_gpu", lambda: True)
    monkeypatch.setattr(runtime, "GPU", "TensorrtExecutionProvider")
    made = encoder.Encoder(ENGLISH)
    assert (made.on_gpu, made.precision) == (False, "int8")


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_a_containers_cpu_quota_is_respected(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert background.cores(tmp_path) == (1 if limited else 64)


@pytest.mark.parametrize(
    ("texts", "language", "name"),
    [(FILLER, None, ENGLISH), (GERMAN, None, MULTILINGUAL), (["Haus"], "de", MULTILINGUAL)],
)
def test_the_first_write_chooses_the_model_for_good(tmp_path, texts, language, name):
    with HybridIndex(tmp_path, language=language) as index:
        index.add(texts[:3])
    with HybridIndex(tmp_path) as index:
        index.add(["One more text, which is in English."])
        assert index.info()["model"] == index.model.embedder.name == name


def test_a_corpus_that_outgrows_its_model_is_told_how_to_move(tmp_path):
    with HybridIndex() as index:
        index.add([HELP["password"]])
        assert index.info()["advice"] is None
        index.add(GERMAN)
        assert "reembed=True" in index.info()["advice"]
        assert ENGLISH in repr(check_up(index)) and "reembed=True" in repr(check_up(index))
        index.copy_to(tmp_path, reembed=True)
    with HybridIndex(tmp_path) as moved:
        assert (moved.info()["model"], moved.info()["advice"]) == (MULTILINGUAL, None)
        assert moved.search("how long does the shipping of an order take")[0].text == GERMAN[1]


@pytest.mark.parametrize("name", [MINILM, ENGLISH])
def test_vectors_by_a_default_model_need_no_argument(chroma, name):
    vectors = Model(name).documents(list(HELP.values()))
    collection = chroma.create_collection("theirs")
    collection.add(list(HELP), vectors, documents=list(HELP.values()))
    (given := HybridIndex()).add(HELP.values(), HELP.keys(), vectors=vectors)
    for index in (HybridIndex.from_chroma(collection), given):
        assert (index.search(PARAPHRASE)[0].id, index.info()["model"]) == ("returns", name)


def test_an_empty_collection_with_chromas_default_function_gets_its_model(chroma):
    collection = chroma.create_collection("theirs")
    HybridIndex.from_chroma(collection).add(["refund"])
    [stored] = collection.get(include=["embeddings"])["embeddings"]
    assert np.dot(stored, Model(MINILM).documents(["refund"])[0]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("name", "understands"), [(MINILM, False), (MULTILINGUAL, True)])
def test_a_model_earns_no_extra_weight_in_a_language_that_it_lacks(name, understands):
    with HybridIndex(embedder=name) as index:
        index.add(GERMAN)
        assert bool(index.calibrate().earned) == understands


@pytest.mark.parametrize("name", ["document", "passage", "corpus"])
def test_a_models_prompt_for_documents_is_used_under_any_of_its_names(name):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, prompts={"query": "ask: ", name: "tell: "})
    ours = np.vstack([Model(model).queries(["refund"]), Model(model).documents(["refund"])])
    assert ours == pytest.approx(model.encode(["ask: refund", "tell: refund"]), abs=1e-5)


def test_a_static_embedding_model_can_be_checked():
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    words = StaticEmbedding(SentenceTransformer(MINILM).tokenizer, embedding_dim=64)
    with HybridIndex(embedder=SentenceTransformer(modules=[words]), windows=False) as index:
        index.add(TEXTS)
        assert check_up(index).overrunning == 0
