"""Migrates format 2, whose log had sequence numbers but no history of commits."""

from hybrid_retriever.store.log import COMMITS, STATE, WEIGHT, Commit, Log
from hybrid_retriever.store.sqlite import has_wal, stale_wal


def is_needed(log: Log) -> bool:
    """Whether the log has format 2. It raises for a format that is newer than ours."""
    log.manifest()
    if log.run("SELECT 1 FROM sqlite_master WHERE name = 'commits'"):
        return False
    # Format 2 does not say which file its WAL belongs to, so a stale one shows only as damage.
    if log.path and has_wal(log.path) and log.run("PRAGMA integrity_check(1)") != [("ok",)]:
        raise stale_wal(log.path)
    return True


def migrate(log: Log) -> None:
    """Migrate the log if it needs it, without rewriting any document."""
    if not is_needed(log):
        return
    manifest = log.manifest().to_json()
    [(name, head)] = log.run("SELECT name, head FROM state")
    [(size, weight)] = log.run(f"SELECT count(text), total({WEIGHT}) FROM documents")
    for statement in ("DROP TABLE state", STATE, COMMITS, "ALTER TABLE documents ADD checksum INT"):
        log.run(statement)
    log.run("INSERT INTO state VALUES (?, 0, '', ?, '')", name, manifest)
    # Format 2's Chroma collection holds the log's name in place of a commit's id. A commit with
    # that id spares the collection a rebuild.
    log.run("INSERT INTO commits VALUES (?, ?, ?, ?, 0)", head, name, size, int(weight))
    log.record(Commit(head + 1, "", size, int(weight), 0))
