"""Migrates format 2, whose log had sequence numbers but no history of commits."""

from hybrid_retriever.store.database import stale_wal
from hybrid_retriever.store.log import COMMITS, STATE, WEIGHT, Commit, Log
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.store.sqlite import has_wal


def is_needed(log: Log) -> bool:
    """Whether the log has format 2. Call this inside a transaction."""
    return not log.database.run("SELECT 1 FROM sqlite_master WHERE name = 'commits'")


def migrate(log: Log) -> None:
    """Migrate the log, without rewriting any document. Call this inside a write transaction."""
    if not is_needed(log):  # Another process has just migrated it.
        return
    run, path = log.database.run, log.database.path
    # Format 2 does not say which file its WAL belongs to, so a stale one shows only as damage.
    if path and has_wal(path) and run("PRAGMA integrity_check(1)") != [("ok",)]:
        raise stale_wal(path)
    [(name, head, manifest)] = run("SELECT name, head, manifest FROM state")
    [(size, weight)] = run(f"SELECT count(text), total({WEIGHT}) FROM documents")
    for statement in ("DROP TABLE state", STATE, COMMITS, "ALTER TABLE documents ADD checksum INT"):
        run(statement)
    run("INSERT INTO state VALUES (?, 0, '', ?, '')", name, Manifest.from_json(manifest).to_json())
    # Format 2's Chroma collection holds the log's name in place of a commit's id. A commit with
    # that id spares the collection a rebuild.
    run("INSERT INTO commits VALUES (?, ?, ?, ?, 0)", head, name, size, int(weight))
    log.record(Commit(head + 1, "", size, int(weight), 0))
