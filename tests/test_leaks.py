"""No way to call may reach what another way hides."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import pytest
from langchain_core.documents import Document
from llama_index.core import MockEmbedding, StorageContext, VectorStoreIndex
from llama_index.core.schema import TextNode

import langchain_hybrid_retriever as for_langchain
from hybrid_retriever import HybridIndex
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from tests.samples import WordEmbedder, ids

CLASSES = ["HybridRetriever", "ChromaRetriever", "BM25Retriever", "AbstainingEnsembleRetriever"]


def of_tenant_a(found):
    return [item for item in found if item.metadata["tenant"] == "a"]


def tenants_in(results):
    return [{item.metadata["tenant"] for item in found} for found in results]


@pytest.mark.parametrize("method", ["_get_relevant_documents", "no arguments", "invoke", "search"])
@pytest.mark.parametrize("name", CLASSES)
async def test_a_langchain_subclass_is_obeyed_by_every_call(tenant_index, name, method):
    class Scoped(getattr(for_langchain, name)):
        if method == "invoke":

            def invoke(self, input, config=None, **kwargs):
                return super().invoke(input, config, **kwargs | {"filter": {"tenant": "a"}})

        elif method == "search":

            def search(self, *arguments, **kwargs):
                return super().search(*arguments, **kwargs | {"filter": {"tenant": "a"}})

        elif method == "no arguments":

            def _get_relevant_documents(self, query, *, run_manager):
                return of_tenant_a(super()._get_relevant_documents(query, run_manager=run_manager))

        else:

            def _get_relevant_documents(self, query, *, run_manager, **kwargs):
                kwargs["filter"] = {"tenant": "a"}
                return super()._get_relevant_documents(query, run_manager=run_manager, **kwargs)

    if "Ensemble" in name:
        retriever = Scoped(retrievers=[for_langchain.HybridRetriever(index=tenant_index)])
    else:
        retriever = Scoped(index=tenant_index)
    outer = for_langchain.AbstainingEnsembleRetriever(retrievers=[retriever])
    results = [
        *(r.invoke("refund") for r in (retriever, outer)),
        *[await r.ainvoke("refund") for r in (retriever, outer)],
        *retriever.batch(["refund", "refund"]),
        *await retriever.abatch(["refund"]),
        *retriever.stream("refund"),
        retriever.search("refund"),
    ]
    assert tenants_in(results) == [{"a"}] * 9


@pytest.mark.parametrize("method", ["_retrieve", "retrieve"])
@pytest.mark.parametrize("name", CLASSES)
async def test_a_llamaindex_subclass_is_obeyed_by_every_call(tenant_index, name, method):
    base = getattr(for_llamaindex, name)
    scoped = type(
        "Scoped", (base,), {method: lambda s, q: of_tenant_a(getattr(base, method)(s, q))}
    )
    source = [for_llamaindex.HybridRetriever(tenant_index)] if "Ensemble" in name else tenant_index
    retriever = scoped(source, similarity_top_k=8)
    outer = for_llamaindex.AbstainingEnsembleRetriever([retriever], 8)
    results = [
        *(r.retrieve("refund") for r in (retriever, outer)),
        *[await r.aretrieve("refund") for r in (retriever, outer)],
        retriever.search("refund"),
        *([] if "Ensemble" in name else retriever.retrieve_many(["refund"])),
    ]
    assert tenants_in(results) == [{"a"}] * len(results)


def test_an_ensemble_that_overrides_search_returns_its_childrens_whole_nodes():
    class Scoped(for_llamaindex.AbstainingEnsembleRetriever):
        def search(self, query):
            return replace(result := super().search(query), hits=tuple(of_tenant_a(result)))

    nodes = [
        TextNode(text="refund", metadata={"tenant": tenant}, excluded_llm_metadata_keys=["tenant"])
        for tenant in "ab"
    ]
    found = Scoped([for_llamaindex.BM25Retriever(nodes)]).retrieve("refund")
    assert [scored.node for scored in found] == nodes[:1]


async def test_an_override_that_calls_search_runs_once_and_is_left_as_written(tenant_index):
    calls = []

    def hook(self, query, *, run_manager):
        calls.append(query)
        return self.documents(self.search(query, filter={"tenant": "a"}))

    class Llama(for_llamaindex.HybridRetriever):
        def _retrieve(self, query_bundle):
            calls.append(query_bundle.query_str)
            return of_tenant_a(self.nodes(self.search(query_bundle)))

    class Chain(for_langchain.HybridRetriever):
        _get_relevant_documents = hook

    chain, llama = Chain(index=tenant_index), Llama(tenant_index, 8)
    results = [
        call("refund") for call in (chain.invoke, chain.search, llama.retrieve, llama.search)
    ]
    results += [await call("refund") for call in (chain.ainvoke, llama.aretrieve)]
    assert (tenants_in(results), len(calls)) == ([{"a"}] * 6, 6)
    assert Chain._get_relevant_documents is hook


async def test_an_entry_point_that_calls_search_without_super_runs_once(tenant_index):
    calls = []

    class Chain(for_langchain.HybridRetriever):
        def invoke(self, input, config=None, **kwargs):
            calls.append(input)
            return self.documents(self.search(input, filter={"tenant": "a"}))

    class Llama(for_llamaindex.HybridRetriever):
        def retrieve(self, query):
            calls.append(query)
            return of_tenant_a(self.nodes(self.search(query)))

    chain, llama = Chain(index=tenant_index), Llama(tenant_index, 8)
    results = [
        call("refund") for call in (chain.invoke, chain.search, llama.retrieve, llama.search)
    ]
    results += [await call("refund") for call in (chain.ainvoke, llama.aretrieve)]
    assert (tenants_in(results), len(calls)) == ([{"a"}] * 6, 6)


@pytest.mark.parametrize("name", ["HybridRetriever", "BM25Retriever"])
def test_indexes_that_share_a_storage_context_stay_apart(name):
    shared = {"storage_context": StorageContext.from_defaults(), "embed_model": MockEmbedding(8)}
    one = VectorStoreIndex([TextNode(id_="ours", text="refund policy")], **shared)
    other = VectorStoreIndex([TextNode(id_="theirs", text="refund secret")], **shared)
    retriever = getattr(for_llamaindex, name).from_defaults(index=one, similarity_top_k=5)
    other.insert_nodes([TextNode(text="another refund secret")])
    assert [found.node_id for found in retriever.retrieve("refund")] == ["ours"]


@pytest.mark.parametrize("spelling", ["123456789012345678{}", "0.123456789012345678{}"])
def test_decimals_are_compared_exactly(index, spelling):
    first, second = (Decimal(spelling.format(last)) for last in (1, 2))
    index.add(["refund", "refund"], ["a", "b"], [{"tenant": first}, {"tenant": second}])
    assert ids(index.search("refund", where={"tenant": first})) == ["a"]
    assert index.delete(where={"tenant": second}) == 1
    assert ids(index.get()) == ["a"]


def test_a_filtered_llamaindex_retriever_writes_only_inside_its_filter(index):
    index.add(["theirs"], ["b"], [{"tenant": "b"}])
    retriever = for_llamaindex.HybridRetriever(index, filters={"tenant": "a"})
    for id_, tenant in (("b", "a"), ("new", "b")):
        with pytest.raises(ValueError, match="outside this retriever's filter"):
            retriever.insert_nodes([TextNode(id_=id_, text="ours", metadata={"tenant": tenant})])
    assert [document.text for document in index.get()] == ["theirs"]


def test_of_two_tenants_that_add_one_id_at_once_only_one_succeeds(tmp_path):
    both_embedding = threading.Barrier(2, timeout=60)

    class Meeting(WordEmbedder):
        def embed_documents(self, texts):
            both_embedding.wait()
            return super().embed_documents(texts)

    def add(tenant):
        retriever = for_langchain.HybridRetriever(index=indexes[tenant], filter={"tenant": tenant})
        retriever.add_documents([Document(tenant, id="one", metadata={"tenant": tenant})])

    indexes = {tenant: HybridIndex(tmp_path, Meeting()) for tenant in "ab"}
    with ThreadPoolExecutor(2) as pool:
        errors = {tenant: pool.submit(add, tenant) for tenant in "ab"}
    [winner] = [tenant for tenant, future in errors.items() if future.exception() is None]
    assert [document.text for document in indexes["a"].get()] == [winner]


def test_a_search_leaves_no_telemetry(tmp_path):
    from huggingface_hub.constants import HF_HOME

    environment = {**os.environ, "HOME": str(tmp_path), "HF_HOME": HF_HOME}
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME"):
        environment.pop(name, None)
    code = "import hybrid_retriever as h; i = h.HybridIndex(); i.add(['a b']); i.search('a')"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not list(tmp_path.rglob("Microsoft"))
