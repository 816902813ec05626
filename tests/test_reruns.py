"""Running a notebook's cell again adds nothing, and a folder opens as it was written."""

import uuid

import pytest
from langchain_core.documents import Document as LangChainDocument
from langchain_text_splitters import RecursiveCharacterTextSplitter
from llama_index.core import (
    Document,
    MockEmbedding,
    SimpleDirectoryReader,
    StorageContext,
    VectorStoreIndex,
)
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import TextNode

import langchain_hybrid_retriever as for_langchain
from llama_index.retrievers import hybrid_retriever as for_llamaindex
from tests.samples import FILLER, HELP, MANUALS, WordEmbedder, ids

PAGES = [" ".join([*FILLER[:8], text]) for text in list(HELP.values())[:3]]
SPLITTER = SentenceSplitter(chunk_size=40, chunk_overlap=0)


@pytest.mark.parametrize("name", ["HybridRetriever", "HybridVectorStore"])
def test_a_langchain_cell(tmp_path, name):
    kind, splitter = getattr(for_langchain, name), RecursiveCharacterTextSplitter(chunk_size=200)

    def cell(model):
        chunks = splitter.split_documents(map(LangChainDocument, PAGES))
        return ids(kind.from_documents(chunks, model, persist_directory=tmp_path).index)

    first, model = cell(WordEmbedder()), WordEmbedder()
    assert cell(model) == first
    assert not any("kettle" in text for text in model.documents)
    assert ids(kind(persist_directory=tmp_path, embedding=model).index) == first


def test_a_llamaindex_cell(tmp_path):
    def cell(model):
        documents = [Document(text=text) for text in [*PAGES, PAGES[0]]]
        nodes = [*SPLITTER(documents), TextNode(text="made by hand")]
        options = {"nodes": nodes, "embed_model": model, "persist_dir": tmp_path}
        return documents, nodes, for_llamaindex.HybridRetriever.from_defaults(**options)

    cell(WordEmbedder())
    documents, nodes, retriever = cell(model := WordEmbedder())
    assert sorted(ids(retriever.index)) == sorted(node.node_id for node in nodes)
    assert not {node.text for node in nodes} & set(model.documents)
    assert retriever.retrieve("ERR-4012")[0].node in nodes
    assert retriever.delete_ref_doc(documents[0].id_) == len(SPLITTER(documents[:1]))


def test_a_rerun_keeps_a_long_nodes_windows(tmp_path):
    for _ in range(2):
        retriever = for_llamaindex.HybridRetriever.from_defaults(
            nodes=[TextNode(text=MANUALS["returns"])],
            embed_model=(model := WordEmbedder()),
            persist_dir=tmp_path,
            windows=True,
        )
    [row] = retriever.index.store.rows(ids(retriever.index))
    assert (len(row.windows) > 1, any("kettle" in text for text in model.documents)) == (
        True,
        False,
    )


def test_splitting_the_same_documents_again_replaces_their_nodes():
    documents, store = [Document(text=text) for text in PAGES], for_llamaindex.HybridVectorStore()
    for _ in range(2):
        context = StorageContext.from_defaults(vector_store=store)
        VectorStoreIndex(SPLITTER(documents), storage_context=context, embed_model=MockEmbedding(8))
    assert len(store.get_nodes()) == len(SPLITTER(documents))


def test_a_cell_that_reads_files_into_the_vector_store(tmp_path):
    (files := tmp_path / "files").mkdir()
    for name, text in {"a.txt": PAGES[0], "its copy.txt": PAGES[0], "b.txt": PAGES[1]}.items():
        (files / name).write_text(text)

    def cell():
        documents = SimpleDirectoryReader(files).load_data()
        store = for_llamaindex.HybridVectorStore(tmp_path / "kb")
        context = StorageContext.from_defaults(vector_store=store)
        VectorStoreIndex.from_documents(documents, context, embed_model=MockEmbedding(8))
        return documents, store

    cell()
    documents, store = cell()
    assert sorted(n.ref_doc_id for n in store.get_nodes()) == sorted(d.id_ for d in documents)


def test_equal_nodes_that_the_user_keeps_apart_stay_apart(index, tmp_path):
    retriever = for_llamaindex.HybridRetriever(index)
    uploads = [Document(text="the same file", id_=str(uuid.uuid4())) for _ in range(2)]
    for upload in uploads:
        retriever.insert_nodes([*SPLITTER([upload]), TextNode(text="ok")])
    assert (retriever.delete_ref_doc(uploads[1].id_), len(index)) == (1, 3)

    for name in "ab":
        nodes = [
            TextNode(id_=name, text="named"),
            TextNode(text="a tenant's", metadata={"tenant": name}),
            *SPLITTER([Document(id_=name, text="from a named source")]),
        ]
        options = {"nodes": nodes, "embed_model": WordEmbedder(), "persist_dir": tmp_path}
        retriever = for_llamaindex.HybridRetriever.from_defaults(**options)
    assert len(retriever.index) == 6


def test_a_folder_and_its_copy_reopen_and_a_mistyped_one_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = for_langchain.HybridRetriever.from_texts(HELP.values(), persist_directory="kb")
    made.index.copy_to("backup")
    for folder in ("kb", "backup"):
        reopened = for_langchain.HybridRetriever(persist_directory=folder, k=1)
        assert reopened.invoke("money back") == made.invoke("money back", k=1) != []
    for reopen in (
        lambda: for_langchain.HybridRetriever(persist_directory="bk"),
        lambda: for_llamaindex.HybridRetriever.from_defaults(persist_dir="bk"),
        lambda: for_llamaindex.HybridVectorStore("bk", create=False),
        lambda: for_llamaindex.BM25Retriever.from_persist_dir("bk"),
    ):
        with pytest.raises(FileNotFoundError, match=r"There is no .*bk"):
            reopen()
    assert not (tmp_path / "bk").exists()
