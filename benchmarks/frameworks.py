"""The main job on BEIR folders: index, reopen, then ask through a chain and a query engine."""

import argparse
import tempfile
from pathlib import Path

from langchain_core.language_models import FakeListLLM
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableParallel, RunnablePassthrough
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine

import langchain_hybrid_retriever as for_langchain
from benchmarks import peers
from benchmarks.common import CachedEmbedder, Table, ndcg
from benchmarks.timing import medians
from hybrid_retriever import HybridIndex
from hybrid_retriever.evaluation.sets import read_beir_corpus, read_beir_labels
from hybrid_retriever.models import catalogue
from llama_index.retrievers import hybrid_retriever as for_llamaindex


def main():
    from langchain_huggingface import HuggingFaceEmbeddings

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_DIR")
    cached = CachedEmbedder(catalogue.MINILM)
    model = HuggingFaceEmbeddings(model_name=cached.model_name)
    table = Table("set", "nDCG@10, chain", "query engine", "ms, our retriever", "EnsembleRetriever")
    for path in parser.parse_args().sets:
        documents, labels = read_beir_corpus(path), read_beir_labels(path).sample(600)
        queries = list(labels.queries.values())
        with tempfile.TemporaryDirectory() as folder:
            with HybridIndex(folder) as index:
                index.add_documents(documents, cached.embed_documents([d.text for d in documents]))
            with HybridIndex(folder) as index:
                retriever = for_langchain.HybridRetriever(index=index, k=10)
                answer = PromptTemplate.from_template("{context} {question}") | FakeListLLM(
                    responses=["-"]
                )
                chain = RunnableParallel(context=retriever, question=RunnablePassthrough()).assign(
                    answer=answer
                )
                engine = RetrieverQueryEngine.from_args(
                    for_llamaindex.HybridRetriever(index, 10), MockLLM(max_tokens=1)
                )
                chained = ndcg(
                    labels, ([d.id for d in chain.invoke(q)["context"]] for q in queries)
                )
                asked = ndcg(
                    labels, ([n.node_id for n in engine.query(q).source_nodes] for q in queries)
                )
                stock = peers.langchain(
                    peers.langchain_children(
                        documents, model, peers.chroma_collection(documents, cached)
                    )
                )
                times = medians({"ours": retriever.invoke, "stock": stock.search}, queries[:120])
        table.row(path.name, chained.mean(), asked.mean(), *(f"{ms:.1f}" for ms in times.values()))


if __name__ == "__main__":
    main()
