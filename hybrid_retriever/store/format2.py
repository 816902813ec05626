"""Migrates format 2, whose log had sequence numbers but no history of commits."""

from hybrid_retriever.store.database import stale_wal
from hybrid_retriever.store.log import COMMITS, STATE, WEIGHT, Commit, Log
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.store.sqlite import has_wal


def is_needed(log: Log) -> bool:
    """Call it inside a transaction."""
    return not log.database.run("SELECT 1 FROM sqlite_master WHERE name = 'commits'")


def migrate(log: Log) -> None:
    """Call it inside a write transaction. No document is rewritten."""
    if not is_needed(log):  # another process was first
        return
    run, path = log.database.run, log.database.path
    # Format 2 does not say which file its WAL belongs to, so all we can see is a misfit.
    if path and has_wal(path) and run("PRAGMA integrity_check(1)") != [("ok",)]:
        raise stale_wal(path)
    [(name, head, manifest)] = run("SELECT name, head, manifest FROM state")
    [(size, weight)] = run(f"SELECT count(text), total({WEIGHT}) FROM documents")
    for statement in ("DROP TABLE state", STATE, COMMITS, "ALTER TABLE documents ADD checksum INT"):
        run(statement)
    run("INSERT INTO state VALUES (?, 0, '', ?, '')", name, Manifest.from_json(manifest).to_json())
    # The Chroma collection has the log's name where a mark now stands, and so need not be rebuilt.
    run("INSERT INTO commits VALUES (?, ?, ?, ?, 0)", head, name, size, int(weight))
    log.record(Commit(head + 1, "", size, int(weight), 0))
