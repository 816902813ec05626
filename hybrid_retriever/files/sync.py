"""Makes an index hold what some files hold now. It drops only what it has seen to be gone."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hybrid_retriever.files import (
    credentials,
    ingestion,
    loading,
    notes,
    readers,
    sampling,
    stamps,
    walking,
)
from hybrid_retriever.files.keys import PATH, SOURCE
from hybrid_retriever.files.loading import CredentialsError
from hybrid_retriever.files.options import (
    CallOptions,
    PathOptions,
    StoredOptions,
    real_path,
    self_and_parents,
)
from hybrid_retriever.files.report import FileReport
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


class Index(Protocol):
    """What syncing needs of a `HybridIndex`."""

    store: Store
    model: IndexModel

    def add_documents(
        self, documents: Sequence[Document], *, embedded_texts: Sequence[str]
    ) -> list[str]: ...
    def get(self, ids: Iterable[str]) -> list[Document]: ...
    def delete(self, ids: Iterable[str]) -> int: ...


@dataclass(slots=True)
class _Held:
    """What the index has of one file."""

    version: str | None
    """None if its chunks disagree, as after an interruption."""
    ids: list[str] = field(default_factory=list)


def add_files(index: Index, paths: Paths, given: CallOptions, prune: bool) -> FileReport:
    """Chunks of files elsewhere, and documents added in other ways, are left alone."""
    if not isinstance(prune, bool):
        raise TypeError(f"prune must be True or False, not {prune!r:.80}.")
    roots = walking.checked(paths)
    index.store.count()  # another process may have changed the manifest
    return _Sync(index, given).run(roots, prune)


class _Sync:
    def __init__(self, index: Index, given: CallOptions) -> None:
        self.index, self.report = index, FileReport()
        self.recorded = index.store.manifest.paths
        self.known = PathOptions(self.recorded, given)
        self.notes = notes.load(index.store.cache)
        self.held: dict[str, _Held] = {}
        """By real path. A file leaves it once it has been synced."""
        self.synced: dict[str, bool] = {}
        """Whether a file is gone that lies under this path and was not read. The deepest counts."""
        self.moved: dict[str, str] = {}
        """The new target of a link -> the old."""
        self.credentials: set[str] = set()
        self.waiting: list[Document] = []
        self.stale: list[str] = []

    def run(self, roots: Sequence[Path], prune: bool) -> FileReport:
        places = {root: [real_path(root), *self.known.former_targets(root)] for root in roots}
        self._look_up({place for listed in places.values() for place in listed})
        present = self._present(places, prune)
        self._record()
        entries = walking.walk(present, self.known, self._skip)
        noted = dict(self.notes)
        try:
            with progress(len(entries), "Syncing", "file") as bar:
                for at, entry in enumerate(entries, 1):
                    self._visit(entry)
                    if len(self.waiting) >= BATCH:
                        if at < len(entries) and self.index.model.is_to_be_chosen:
                            self.index.model.choose(sampling.sample(entries))
                        self._store()
                    bar.update()
                self._store()
        finally:
            if self.notes != noted:
                notes.save(self.index.store.cache, self.notes)
        self._settle_the_rest()
        return self.report

    def _look_up(self, places: set[str]) -> None:
        under = Satisfies(PATH, partial(_is_under, frozenset(places)))
        for ids in batched(self.index.store.read(under, lambda view: view.ids()), BATCH):
            for chunk in self.index.get(filter(_CHUNK_ID.search, ids)):
                version = stamps.version(chunk)
                held = self.held.setdefault(chunk.metadata[PATH], _Held(version))
                held.ids.append(chunk.id)
                if held.version != version:
                    held.version = None

    def _present(self, places: dict[Path, list[str]], prune: bool) -> list[Path]:
        """The roots to walk. A missing or empty folder may be a disk that is not mounted."""
        states = {root: root_state(root) for root in places}
        is_doubtful = any(states.values())
        filled = (
            {above for real in self.held for above in self_and_parents(real)}
            if is_doubtful
            else set()
        )
        for root, (real, *former) in places.items():
            state, has_chunks = states[root], not filled.isdisjoint([real, *former])
            if state == "missing" and not has_chunks and not (prune and real in self.recorded):
                raise walking.no_such(root)
            is_deleted_file = real in self.held and Path(real).parent.is_dir()
            if state and has_chunks and not (prune or is_deleted_file):
                reason = f"it is {state}, so its chunks are kept. To drop them, pass prune=True"
                self._skip(root, OSError(f"{reason} or --prune"))
                states[root] = "missing"
                continue
            self.synced[real] = True
            self.synced |= dict.fromkeys(self.known.follow_links(root), True)
            if former:
                self.moved[real] = former[0]
        present = [root for root, state in states.items() if state != "missing"]
        # Folders come first, as a file that lies in one may need no record of its own.
        for root in sorted(present, key=lambda root: not root.is_dir()):
            self.known.add(root, root.is_dir())
        return present

    def _record(self) -> None:
        """Before any chunk is stored, so that the options outlast an interruption."""
        before, after = self.recorded, self.known.record
        changed: StoredOptions = {
            real: entry for real, entry in after.items() if before.get(real) != entry
        }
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
            self.synced[real_path(path)] = False

    def _visit(self, entry: Entry) -> None:
        held = self.held.get(entry.real) or _Held(None)
        try:
            if readers.is_binary_or_image(entry.path):
                self.report.binaries.append(entry.path)
                return
            fingerprint, documents = self._read(entry, held)
        except Exception as error:  # a reader's library or a user's splitter can raise anything
            self._skip(entry.path, error)
            return
        if documents is None:
            self.report.unchanged += 1
        else:
            self._replace(entry, held, documents)
        chunks = len(documents or held.ids)
        ingestion.report_read(self.report, entry.path, chunks, self.notes.get(fingerprint, ()))
        self.held.pop(entry.real, None)

    def _read(self, entry: Entry, held: _Held) -> tuple[str, list[Document] | None]:
        """The file's fingerprint, and its chunks unless the index has them."""

        def is_held(fingerprint: str) -> bool:
            return held.version == f"{fingerprint}/{len(held.ids)}"

        file = loading.load(entry.path)
        fingerprint = ingestion.fingerprint(entry, file)
        if is_held(fingerprint) and not entry.options.splitter:
            return fingerprint, None
        fingerprint += stamps.CREDENTIALS * ingestion.check_credentials(entry, file)
        chunks = ingestion.read(entry, file)
        if entry.options.splitter:  # only its pieces tell whether it still cuts as it did
            fingerprint += f"{hash_text(ascii(chunks)):x}"
        if file.notes:
            self.notes[fingerprint] = file.notes
        if is_held(fingerprint):
            return fingerprint, None
        documents = ingestion.documents(entry, chunks, fingerprint)
        self.index.store.check(Row(d, _NO_VECTORS, ingestion.embedded_text(d)) for d in documents)
        return fingerprint, documents

    def _replace(self, entry: Entry, held: _Held, documents: list[Document]) -> None:
        ids, earlier = {document.id for document in documents}, held.ids or self._before_move(entry)
        if old := self.index.get(earlier) if earlier else []:
            documents = _with_added_metadata(documents, old, entry.options.metadata)
            if held.ids and stamps.hold_unmasked_key(old):
                self.report.exposed.append(entry.path)
        self.waiting += documents
        self.stale += [id_ for id_ in held.ids if id_ not in ids]
        self.report.new += len(ids.difference(held.ids))

    def _before_move(self, entry: Entry) -> list[str]:
        """The ids of the file that had this place before a link was repointed."""
        for above in self_and_parents(entry.real) if self.moved else ():
            if above in self.moved:
                held = self.held.get(self.moved[above] + entry.real[len(above) :])
                return held.ids if held else []
        return []

    def _store(self) -> None:
        """Adding comes first, so that an interruption loses nothing."""
        if self.waiting:
            texts = list(map(ingestion.embedded_text, self.waiting))
            self.index.add_documents(self.waiting, embedded_texts=texts)
        if self.stale:
            self.report.removed += self.index.delete(self.stale)
        self.waiting, self.stale = [], []

    def _settle_the_rest(self) -> None:
        """Of the files that were not read, drops those that are gone or unwanted."""
        for page in batched(self.held.items(), BATCH // 10):
            found = {d.id: d for d in self.index.get(id_ for _, held in page for id_ in held.ids)}
            for real, held in page:
                if chunks := [found[id_] for id_ in held.ids if id_ in found]:
                    self._settle(real, chunks)
        self._store()
        if self.report.exposed:
            ingestion.log.warning(self.report.advice)

    def _settle(self, real: str, chunks: list[Document]) -> None:
        is_gone = next((self.synced[p] for p in self_and_parents(real) if p in self.synced), False)
        is_secret = real in self.credentials or credentials.by_name(os.path.basename(real))
        if (is_gone and is_secret) or (
            (is_gone or real in self.synced) and stamps.hold_unmasked_key(chunks)
        ):
            self.report.exposed.append(Path(chunks[0].metadata.get(SOURCE, real)))
        elif not is_gone:
            self._relabel(real, chunks)
            return
        self.stale += [chunk.id for chunk in chunks]

    def _relabel(self, real: str, chunks: list[Document]) -> None:
        """A new `metadata=` may restrict access, so it cannot wait until the file can be read."""
        metadata = self.known.at(real).metadata
        if all(stamps.was_given(chunk, *pair) for chunk in chunks for pair in metadata.items()):
            return
        new = {chunk.id: stamps.relabelled(chunk, metadata) for chunk in chunks}
        copying.copy_vectors(self.index.store, new, None)


def root_state(root: Path) -> str | None:
    """Whether it is "missing" or "empty". Any other trouble is left for the walk to report."""
    try:
        with os.scandir(root) as listing:
            return None if next(listing, None) else "empty"
    except FileNotFoundError:
        return "missing"
    except NotADirectoryError:
        return None if root.exists() else "missing"
    except OSError:
        return None


def _with_added_metadata(
    documents: list[Document], old: Sequence[Document], given: dict[str, Any]
) -> list[Document]:
    """A chunk keeps what the user put on it, and a new one gets what they put on all the old.

    Only a `metadata=` that has changed since overrides that.
    """
    keys = {key for document in documents for key in document.metadata}
    added = {
        chunk.id: {
            key: value
            for key, value in stamps.user_metadata(chunk, keys).items()
            if key not in given or stamps.was_given(chunk, key, given[key])
        }
        for chunk in old
    }
    first, *others = added.values()
    shared = {k: v for k, v in first.items() if all(k in o and o[k] == v for o in others)}
    return [replace(d, metadata=d.metadata | added.get(d.id, shared)) for d in documents]


def _is_under(roots: frozenset[str], path: object, _: object = None) -> bool:
    return isinstance(path, str) and not roots.isdisjoint(self_and_parents(path))
