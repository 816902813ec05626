"""`add_files`: makes an index hold what some files hold now.

Chunks are dropped only for a file that is seen to be gone, never for one that cannot be read.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np

from hybrid_retriever.files import credentials, ingestion, loading, readers, stamps, walking
from hybrid_retriever.files.loading import CredentialsError
from hybrid_retriever.files.options import CallOptions, PathOptions, real_path, self_and_parents
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.files.sampling import Sampler
from hybrid_retriever.files.stamps import PATH, SOURCE
from hybrid_retriever.files.walking import Entry, Paths
from hybrid_retriever.filters.tree import Satisfies
from hybrid_retriever.indexing import copying
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.manifest import Manifest
from hybrid_retriever.support.arrays import BATCH, hash_text
from hybrid_retriever.support.progress import progress
from hybrid_retriever.types.documents import Document, Row

_CHUNK_ID = re.compile(r"#[0-9a-f]{16}\Z")
_NO_VECTORS = np.zeros((0, 0), np.float32)
_NOTES_CACHE, _MOST_NOTES = "file-notes", 10_000


class Index(Protocol):
    """The part of `HybridIndex` that syncing uses. That class lies in a higher layer."""

    store: Store
    model: IndexModel

    def add_documents(
        self, documents: Sequence[Document], *, embedded_texts: Sequence[str]
    ) -> list[str]: ...
    def get(self, ids: Iterable[str]) -> list[Document]: ...
    def delete(self, ids: Iterable[str]) -> int: ...


@dataclass(slots=True)
class _Indexed:
    """The chunks that the index has of one file."""

    version: str | None
    """The version in their stamps, or None if they disagree, as after an interruption."""
    ids: list[str] = field(default_factory=list)


def add_files(index: Index, paths: Paths, given: CallOptions, prune: bool) -> FileReport:
    """Syncs these paths. Chunks of other files, and other documents, are left alone."""
    if not isinstance(prune, bool):
        raise TypeError(f"prune must be True or False, not {prune!r:.80}.")
    roots = walking.checked(paths)
    # Counting reloads the manifest, which another process may have changed.
    index.store.count()
    return _Sync(index, given).run(roots, prune)


class _Sync:
    """One call of `add_files`. `run` lists its steps."""

    def __init__(self, index: Index, given: CallOptions) -> None:
        self.index, self.report = index, FileReport()
        self.recorded = index.store.manifest.paths
        self.known = PathOptions(self.recorded, given)
        cached = index.store.cache.load(_NOTES_CACHE, "")
        self.notes: dict[str, list[str]] = (
            dict(json.loads(cached[_NOTES_CACHE].tobytes())) if cached else {}
        )
        """The readers' notes by fingerprint, so that an unchanged file's are reported unparsed."""
        self.sampler = Sampler()
        self.indexed: dict[str, _Indexed] = {}
        """The indexed files under the roots, by real path. Each leaves once it is synced."""
        self.gone_under: dict[str, bool] = {}
        """For a path, whether an unread file under it counts as gone. The deepest path decides."""
        self.moved: dict[str, str] = {}
        """Maps a repointed link's new target to its old one."""
        self.credentials: set[str] = set()
        self.to_add: list[Document] = []
        self.to_delete: list[str] = []

    def run(self, roots: Sequence[Path], prune: bool) -> FileReport:
        """Walks the roots, writes changed files in batches, and drops the chunks of gone ones."""
        places = {root: [real_path(root), *self.known.former_targets(root)] for root in roots}
        self._find_indexed({place for listed in places.values() for place in listed})
        present = self._roots_to_walk(places, prune)
        self._store_options()
        entries = walking.walk(present, self.known, self._skip)
        noted = dict(self.notes)
        try:
            with progress(len(entries), "Syncing", "file") as bar:
                for at, entry in enumerate(entries, 1):
                    self._sync_file(entry)
                    if len(self.to_add) >= BATCH:
                        if at < len(entries) and self.index.model.is_to_be_chosen:
                            self.index.model.choose(self.sampler.sample(entries, self.to_add))
                        self._flush()
                    bar.update()
                self._flush()
        finally:
            if self.notes != noted:
                self._save_notes()
        self._drop_unread()
        return self.report

    def _find_indexed(self, places: set[str]) -> None:
        under = Satisfies(PATH, partial(_is_under, frozenset(places)))
        for ids in batched(self.index.store.read(under, lambda view: view.ids()), BATCH):
            for chunk in self.index.get(filter(_CHUNK_ID.search, ids)):
                version = stamps.version(chunk)
                indexed = self.indexed.setdefault(chunk.metadata[PATH], _Indexed(version))
                indexed.ids.append(chunk.id)
                if indexed.version != version:
                    indexed.version = None

    def _roots_to_walk(self, places: dict[Path, list[str]], prune: bool) -> list[Path]:
        """Leaves out a missing or empty folder, since it may be a disk that is not mounted."""
        states = {root: root_state(root) for root in places}
        filled: set[str] = set()  # the indexed files and all folders above them
        if any(states.values()):
            filled.update(*map(self_and_parents, self.indexed))
        for root, (real, *former) in places.items():
            state, has_chunks = states[root], not filled.isdisjoint([real, *former])
            if state == "missing" and not has_chunks and not (prune and real in self.recorded):
                raise walking.no_such(root)
            is_deleted_file = real in self.indexed and Path(real).parent.is_dir()
            if state and has_chunks and not (prune or is_deleted_file):
                reason = f"it is {state}, so its chunks are kept. To drop them, pass prune=True"
                self._skip(root, OSError(f"{reason} or --prune"))
                states[root] = "missing"
                continue
            self.gone_under[real] = True
            self.gone_under |= dict.fromkeys(self.known.follow_links(root), True)
            if former:
                self.moved[real] = former[0]
        present = [root for root, state in states.items() if state != "missing"]
        # Folders come first, as a file that lies in one may need no record of its own.
        for root in sorted(present, key=lambda root: not root.is_dir()):
            self.known.add(root, root.is_dir())
        return present

    def _store_options(self) -> None:
        """Stores the options before any chunk, so that they outlast an interruption."""
        before, after = self.recorded, self.known.record
        changed = {real: entry for real, entry in after.items() if before.get(real) != entry}
        gone = before.keys() - after.keys()

        def change(manifest: Manifest) -> Manifest:
            kept = {real: entry for real, entry in manifest.paths.items() if real not in gone}
            return replace(manifest, paths=kept | changed)

        if changed or gone:
            self.index.store.update_manifest(change)

    def _skip(self, path: Path, reason: str | Exception) -> None:
        ingestion.report_skipped(self.report, path, reason)
        if isinstance(reason, CredentialsError):
            self.credentials.add(real_path(path))
        elif loading.is_failure(reason):
            self.gone_under[real_path(path)] = False

    def _sync_file(self, entry: Entry) -> None:
        indexed = self.indexed.get(entry.real) or _Indexed(None)
        try:
            if readers.is_binary_or_image(entry.path):
                self.report.binaries.append(entry.path)
                return
            fingerprint, documents = self._read(entry, indexed)
        except Exception as error:  # A reader's library or a user's splitter can raise anything.
            self._skip(entry.path, error)
            return
        if documents is None:
            self.report.unchanged += 1
        else:
            self._queue_changes(entry, indexed, documents)
        chunks = len(documents or indexed.ids)
        ingestion.report_read(self.report, entry.path, chunks, self.notes.get(fingerprint, ()))
        self.indexed.pop(entry.real, None)

    def _read(self, entry: Entry, indexed: _Indexed) -> tuple[str, list[Document] | None]:
        """Returns the file's fingerprint, and its documents unless the index already has them."""

        def is_indexed(fingerprint: str) -> bool:
            return indexed.version == f"{fingerprint}/{len(indexed.ids)}"

        file = loading.load(entry.path)
        fingerprint = ingestion.fingerprint(entry, file)
        if is_indexed(fingerprint) and not entry.options.splitter:
            return fingerprint, None
        is_credentials = ingestion.check_credentials(entry, file)
        chunks = self.sampler.read(entry, file, fingerprint)
        fingerprint += stamps.CREDENTIALS * is_credentials
        # Only a splitter's output shows whether its settings have changed.
        if entry.options.splitter:
            fingerprint += f"{hash_text(ascii(chunks)):x}"
        if file.notes:
            self.notes[fingerprint] = file.notes
        if is_indexed(fingerprint):
            return fingerprint, None
        documents = ingestion.documents(entry, chunks, fingerprint)
        self.index.store.check(Row(d, _NO_VECTORS, ingestion.embedded_text(d)) for d in documents)
        return fingerprint, documents

    def _save_notes(self) -> None:
        latest = json.dumps(list(self.notes.items())[-_MOST_NOTES:]).encode()
        self.index.store.cache.save(
            _NOTES_CACHE, "", {_NOTES_CACHE: np.frombuffer(latest, np.uint8)}
        )

    def _queue_changes(self, entry: Entry, indexed: _Indexed, documents: list[Document]) -> None:
        ids = {document.id for document in documents}
        earlier = indexed.ids or self._ids_before_move(entry)
        if old := self.index.get(earlier) if earlier else []:
            documents = stamps.with_user_metadata(documents, old, entry.options.metadata)
            if indexed.ids and stamps.hold_unmasked_key(old):
                self.report.exposed.append(entry.path)
        self.to_add += documents
        self.to_delete += [id_ for id_ in indexed.ids if id_ not in ids]
        self.report.new += len(ids.difference(indexed.ids))

    def _ids_before_move(self, entry: Entry) -> list[str]:
        """Returns the ids of the file that had this path before a link was repointed."""
        for above in self_and_parents(entry.real) if self.moved else ():
            if above in self.moved:
                indexed = self.indexed.get(self.moved[above] + entry.real[len(above) :])
                return indexed.ids if indexed else []
        return []

    def _flush(self) -> None:
        """Writes the queued changes. Adding comes first, so that an interruption loses nothing."""
        if self.to_add:
            texts = list(map(ingestion.embedded_text, self.to_add))
            self.index.add_documents(self.to_add, embedded_texts=texts)
        if self.to_delete:
            self.report.removed += self.index.delete(self.to_delete)
        self.to_add, self.to_delete = [], []

    def _drop_unread(self) -> None:
        """Drops the chunks of files that the walk did not read, if they are gone or unwanted."""
        for page in batched(self.indexed.items(), BATCH // 10):
            ids = (id_ for _, indexed in page for id_ in indexed.ids)
            found = {chunk.id: chunk for chunk in self.index.get(ids)}
            for real, indexed in page:
                if chunks := [found[id_] for id_ in indexed.ids if id_ in found]:
                    self._drop_if_gone(real, chunks)
        self._flush()
        if self.report.exposed:
            ingestion.log.warning(self.report.advice)

    def _drop_if_gone(self, real: str, chunks: list[Document]) -> None:
        verdicts = (self.gone_under[p] for p in self_and_parents(real) if p in self.gone_under)
        is_gone = next(verdicts, False)
        is_secret = real in self.credentials or credentials.by_name(os.path.basename(real))
        # A key that an earlier release stored goes even if its file cannot be read now.
        holds_key = (is_gone or real in self.gone_under) and stamps.hold_unmasked_key(chunks)
        if holds_key or (is_gone and is_secret):
            self.report.exposed.append(Path(chunks[0].metadata.get(SOURCE, real)))
        if is_gone or holds_key:
            self.to_delete += [chunk.id for chunk in chunks]
        else:
            self._relabel(real, chunks)

    def _relabel(self, real: str, chunks: list[Document]) -> None:
        """Applies a new `metadata=` to an unreadable file's chunks, as it may restrict access."""
        metadata = self.known.at(real).metadata
        if all(stamps.was_given(chunk, *pair) for chunk in chunks for pair in metadata.items()):
            return
        new = {chunk.id: stamps.relabelled(chunk, metadata) for chunk in chunks}
        copying.copy_vectors(self.index.store, new, None)


def root_state(root: Path) -> str | None:
    """Returns "missing", "empty" or None. Other trouble is left for the walk to report."""
    try:
        with os.scandir(root) as listing:
            return None if next(listing, None) else "empty"
    except FileNotFoundError:
        return "missing"
    except NotADirectoryError:
        return None if root.exists() else "missing"
    except OSError:
        return None


def _is_under(roots: frozenset[str], path: object, _: object = None) -> bool:
    return isinstance(path, str) and not roots.isdisjoint(self_and_parents(path))
