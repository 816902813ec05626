"""Whatever is done to a folder, in any order, it holds what a plain dict would."""

import shutil
from itertools import count

import chromadb
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from hybrid_retriever import HybridIndex
from tests.conftest import QUIET
from tests.samples import WordEmbedder, ids
from tests.test_housekeeping import KILL, check_vectors, killed

NAMES = st.sampled_from("abcdefghijklmnop")
WORDS = st.sampled_from(["red", "kettle", "sofa", "the", "ERR-4012", "lamp"])
TENANTS = st.integers(0, 2)
BATCHES = st.dictionaries(NAMES, st.tuples(st.lists(WORDS, max_size=5), TENANTS), min_size=1)


def opened(folder):
    return HybridIndex(folder, WordEmbedder(), language="en")


def columns(rows):
    return [text for text, _ in rows.values()], list(rows), [{"n": n} for _, n in rows.values()]


def scores(index, where):
    result = index.search("red kettle ERR-4012", 50, where, mode="lexical", abstain=False)
    return [(hit.id, [round(vote.score, 9) for vote in hit.votes.values()]) for hit in result]


class Machine(RuleBasedStateMachine):
    def __init__(self, root):
        super().__init__()
        self.root, self.folder, self.numbers = root, root / "kb", count()
        self.index, self.model = opened(self.folder), {}
        self.tags, self.copies = [], {}

    def tagged(self, batch):
        """Each text gets a word of its own, by which its traces can be found."""
        rows = {}
        for id_, (words, tenant) in batch.items():
            self.tags.append(tag := f"tag{next(self.numbers)}zq")
            rows[id_] = " ".join([*words, tag]), tenant
        return rows

    @rule(batch=BATCHES)
    def add(self, batch):
        self.model |= (rows := self.tagged(batch))
        self.index.add(*columns(rows))

    @rule(gone=st.sets(NAMES, max_size=4))
    def delete(self, gone):
        assert self.index.delete(gone) == sum(bool(self.model.pop(i, None)) for i in gone)

    @rule(n=TENANTS)
    def delete_where(self, n):
        self.index.delete(where={"n": n})
        self.model = {id_: row for id_, row in self.model.items() if row[1] != n}

    @rule(batch=BATCHES, within=st.sampled_from(["checkpoint", "upsert", "nothing"]))
    def kill_a_writer(self, batch, within):
        self.model |= (rows := self.tagged(batch))
        code = f"""
            from hybrid_retriever.store.chroma.collection import ChromaRows
            from hybrid_retriever.store.sqlite import Connection
            if not len(index):  # the first write records the model
                index.delete(index.add(["passing"]))
            for owner in (Connection, ChromaRows):
                setattr(owner, {within!r}, lambda *_, **__: {KILL})
            index.add(*{columns(rows)!r})
            {KILL}
        """
        killed(self.folder, code)

    @rule()
    def reopen(self):
        self.index.close()
        self.index = opened(self.folder)

    @rule(by_files=st.booleans())
    def back_up(self, by_files):
        backup = self.root / (f"copy{next(self.numbers)}" if by_files else "backup")
        if by_files:
            shutil.copytree(self.folder, backup, ignore=shutil.ignore_patterns("*.lock"))
        else:
            self.index.copy_to(backup)
        self.copies[backup] = dict(self.model)
        with opened(backup) as copy:
            self.check_documents(copy)

    @precondition(lambda self: self.copies)
    @rule(data=st.data())
    def restore(self, data):
        backup = data.draw(st.sampled_from(sorted(self.copies)))
        self.index.close()
        for wal in self.folder.glob("log.sqlite3-wal"):  # as its error would ask
            wal.unlink()
        shutil.copytree(backup, self.folder, dirs_exist_ok=True)
        self.index, self.model = opened(self.folder), dict(self.copies[backup])
        if backup.name != "backup":  # the index may now be one that it is no backup of
            self.copies.pop(self.root / "backup", None)
            shutil.rmtree(self.root / "backup", ignore_errors=True)

    @rule(batch=BATCHES, own=BATCHES, part=st.sampled_from(["cache", ""]))
    def sync_files_from_a_diverged_copy(self, batch, own, part):
        other = self.root / f"diverged{next(self.numbers)}"
        shutil.copytree(self.folder, other)
        with opened(other) as index:
            index.add(*columns(self.tagged(batch)))
        self.add(own)
        self.index.close()
        logs = shutil.ignore_patterns("log.*")
        shutil.copytree(other / part, self.folder / part, ignore=logs, dirs_exist_ok=True)
        self.index = opened(self.folder)
        self.index.refresh()

    @precondition(lambda self: self.model)
    @rule(meanwhile=BATCHES, theirs=BATCHES)
    def write_through_a_stale_client(self, meanwhile, theirs):
        with chromadb.PersistentClient(self.folder, QUIET.model_copy()) as client:
            client.get_collection("hybrid-retriever").get(include=["embeddings"])
            self.add(meanwhile)
            texts, names, metadatas = columns(rows := self.tagged(theirs))
            vectors = WordEmbedder().embed_documents(texts)
            client.get_collection("hybrid-retriever").upsert(names, vectors, metadatas, texts)
        self.model |= rows
        self.index.refresh()

    @rule()
    def compact(self):
        self.index.compact()
        stored = b"".join(file.read_bytes() for file in self.folder.rglob("*") if file.is_file())
        living = {text.split()[-1] for text, _ in self.model.values()}
        assert {tag for tag in self.tags if tag.encode() in stored} == living

    def check_documents(self, index):
        assert {d.id: (d.text, d.metadata["n"]) for d in index} == self.model

    @invariant()
    def holds_the_model(self):
        self.check_documents(self.index)
        check_vectors(self.index)
        copy = self.index.collection.get()
        rows = zip(copy["ids"], copy["documents"], copy["metadatas"], strict=True)
        assert {id_: (text, row["n"]) for id_, text, row in rows} == self.model
        for n in range(3):
            inside = {id_: text for id_, (text, tenant) in self.model.items() if tenant == n}
            assert set(ids(self.index.get(where={"n": n}))) == set(inside)
            for text in list(inside.values())[:1]:
                [hit] = self.index.search(text, 1, {"n": n}, mode="dense", abstain=False)
                assert (hit.text, hit.votes["dense"].score) == (text, pytest.approx(1, abs=1e-3))

    def teardown(self):
        with self.index, opened(None) as fresh:
            fresh.add(*columns(self.model))
            for where in (None, {"n": 1}):
                assert scores(self.index, where) == scores(fresh, where)


@pytest.mark.usefixtures("windows_rule")
def test_any_sequence_of_housekeeping_equals_a_plain_dict(tmp_path):
    runs = count()
    run_state_machine_as_test(
        lambda: Machine(tmp_path / str(next(runs))),
        settings=settings(max_examples=8, stateful_step_count=20),
    )
