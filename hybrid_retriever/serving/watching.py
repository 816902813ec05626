"""Watches files and folders. An event only triggers a walk, which finds what has changed.

Events can be lost, and a watch can fail to start, so there are also walks on a timer.
"""

import os
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hybrid_retriever.files import walking
from hybrid_retriever.files.loading import is_failure
from hybrid_retriever.files.options import (
    CallOptions,
    PathOptions,
    StoredOptions,
    real_path,
    self_and_parents,
    storable,
)
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.files.sync import root_state
from hybrid_retriever.files.walking import Entry
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.serving.backend import log
from hybrid_retriever.types.errors import require

POLL_SECONDS = 0.25
"""How long to rest between two calls of `Watcher.is_stale`."""
_QUIET_MS, _LONGEST_BURST_MS = 50, 500
# The rest before a timed walk: short after an event or without a watch, and otherwise long. Polling
# tells times only to the second, so the short one is longer than that.
_SHORT_REST_SECONDS, _LONG_REST_SECONDS = 1.5, 30.0
# A walk that takes longer than this lengthens the rests in proportion.
_QUICK_WALK_SECONDS = 0.075

type _Version = tuple[int, ...]


@dataclass
class Changes:
    """The differences between one walk and the previous one."""

    changed: list[Entry] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    """Real paths of files that were deleted, or are no longer wanted."""
    emptied: list[Path] = field(default_factory=list)
    """The roots whose last files were seen to be deleted."""
    vanished: list[Path] = field(default_factory=list)
    """The roots that are missing or empty with no deletion seen, as when a disk is unmounted."""
    skipped: dict[Path, str | Exception] = field(default_factory=dict)
    """Each path that the walk left out, with the reason."""


@dataclass(frozen=True)
class _Target:
    """What a root resolves to. It includes a file's version, since only folders get events."""

    real: str
    is_folder: bool
    device: int
    """The file system's id. For a missing root, it is that of the nearest folder above."""
    version: _Version | None

    @classmethod
    def of(cls, root: Path) -> _Target:
        real = Path(os.path.realpath(root))
        for path in (real, *real.parents):
            with suppress(OSError):
                status, is_folder = path.stat(), real.is_dir()
                version = (status.st_ino,) if is_folder else _version(status)
                return cls(
                    storable(real), is_folder, status.st_dev, version if path == real else None
                )
        return cls(storable(real), False, 0, None)


class Watcher:
    """Reports changes under some roots. Call `scan` first, and again whenever `is_stale`.

    `record` has an index's stored options for each path, if the files go to an index.
    """

    def __init__(
        self, roots: Sequence[Path], given: CallOptions, record: StoredOptions | None = None
    ) -> None:
        self._watchfiles = require("watchfiles", "mcp")
        self._roots, self._given, self._record = roots, given, record or {}
        self._events: Generator[set[tuple[int, str]]] | None = None
        self._watched: list[_Target] = []
        self._last_targets: dict[Path, _Target] = {}
        """What each root resolved to when it last held something."""
        self._versions: dict[str, _Version] = {}
        self._ignored: set[str] = set()
        self._touched: set[str] = set()
        self._deleted: set[str] = set()
        self._next_walk, self._has_warned = 0.0, False

    def is_stale(self) -> bool:
        """Whether anything may have changed since the last scan. It waits for a burst to end."""
        self._take_events()
        targets = list(map(_Target.of, self._roots))
        # A folder that is made again can get its old inode, but not its old watch.
        is_moved = targets != self._watched or not self._deleted.isdisjoint(t.real for t in targets)
        if is_moved or time.monotonic() >= self._next_walk:
            self._watch(targets)
            return True
        return bool(self._touched)

    def _watch(self, targets: list[_Target]) -> None:
        before, self._watched = _folders(self._watched), targets
        if self._events and before == _folders(targets) and self._deleted.isdisjoint(before):
            return
        self.close()
        if folders := _folders(targets):
            self._events = self._watchfiles.watch(
                *folders,
                watch_filter=None,
                debounce=_LONGEST_BURST_MS,
                step=_QUIET_MS,
                rust_timeout=_QUIET_MS,
                yield_on_timeout=True,
                # True would hide any error, and leave the remaining folders unwatched.
                ignore_permission_denied=False,
            )
            # The generator starts to watch only when it is first advanced.
            self._take_events()

    def _take_events(self) -> None:
        try:
            events = next(self._events, ()) if self._events else ()
        except (OSError, RuntimeError) as error:  # The next timed walk starts the watch again.
            self._events, events = None, ()
            self._next_walk = min(self._next_walk, time.monotonic() + _SHORT_REST_SECONDS)
            if not (self._has_warned or isinstance(error, FileNotFoundError)):
                log.warning("Edits may take longer to show, as a watch failed: %r", error)
                self._has_warned = True
        for change, path in events:
            # The watch follows links, and may name a folder by any link that leads to it.
            folder = real_path(Path(path).parent)
            if self._ignored.isdisjoint(self_and_parents(folder)):
                real = os.path.join(folder, storable(os.path.basename(path)))
                self._touched.add(real)
                if change == self._watchfiles.Change.deleted:
                    self._deleted.add(real)

    def scan(self) -> Changes:
        """Walks the roots. A file that cannot be reached now is neither changed nor gone."""
        changes, known = Changes(), PathOptions(self._record, self._given)
        started = time.monotonic()
        present = [root for root in self._roots if self._is_present(root, changes)]
        for root in present:
            known.add(root, root.is_dir())
        versions = {}
        for entry in walking.walk(present, known, changes.skipped.__setitem__):
            try:
                versions[entry.real] = version = _version(entry.path.stat())
            except OSError as error:
                changes.skipped[entry.path] = error
                continue
            # Two writes within one tick of the clock leave the same times, but also an event.
            if version != self._versions.get(entry.real) or entry.real in self._touched:
                changes.changed.append(entry)
        unreached = {self._last_targets[root].real for root in changes.vanished}
        unreached |= {real_path(path) for path, why in changes.skipped.items() if is_failure(why)}
        for real in self._versions.keys() - versions.keys():
            if unreached.isdisjoint(self_and_parents(real)):
                changes.gone.append(real)
            else:
                versions[real] = ()
        is_unwatched = _folders(self._watched) and not self._events
        rest = _SHORT_REST_SECONDS if self._touched or is_unwatched else _LONG_REST_SECONDS
        ended = time.monotonic()
        self._next_walk = ended + rest * max(1, (ended - started) / _QUICK_WALK_SECONDS)
        self._versions, self._touched, self._deleted = versions, set(), set()
        self._ignore(changes.skipped)
        return changes

    def _is_present(self, root: Path, changes: Changes) -> bool:
        now = _Target.of(root)
        if not root_state(root):
            self._last_targets[root] = now
            return True
        if before := self._last_targets.get(root):
            if self._saw_deletions(before, now):
                changes.emptied.append(root)
                del self._last_targets[root]
            else:
                changes.vanished.append(root)
        return False

    def _saw_deletions(self, before: _Target, now: _Target) -> bool:
        if not before.is_folder:
            return os.path.isdir(os.path.dirname(before.real)) and before.device == now.device
        inside = (
            real for real in self._deleted if before.real in self_and_parents(os.path.dirname(real))
        )
        return before == now or (before.device == now.device and any(inside))

    def _ignore(self, skipped: dict[Path, str | Exception]) -> None:
        """Notes skipped folders such as .git and build/, whose events need no walk."""
        needed = {
            above
            for target in self._last_targets.values()
            for above in self_and_parents(target.real)
        }
        unread = (path for path, why in skipped.items() if not is_failure(why))
        self._ignored = {real_path(p) for p in unread if p.is_dir(follow_symlinks=False)} - needed

    def close(self) -> None:
        """Ends the watch."""
        if self._events:
            self._events.close()
        self._events = None


def follow(
    index: HybridIndex, roots: Sequence[Path], options: Mapping[str, Any], prune: bool
) -> Iterator[FileReport]:
    """Keeps an index current for ever, and yields a report for each sync.

    `options` are those of `add_files`. `prune` applies to the first sync only.
    """
    with closing(
        Watcher(roots, CallOptions.checked(**options), index.store.manifest.paths)
    ) as watcher:
        # This starts the watch, so that no edit is missed during the first sync.
        watcher.is_stale()
        watcher.scan()
        yield index.add_files(roots, prune=prune, **options)
        vanished: list[Path] = []
        while True:
            time.sleep(POLL_SECONDS)
            if not watcher.is_stale():
                continue
            changes = watcher.scan()
            for root in changes.emptied:
                # A root of which the index has no chunks raises FileNotFoundError.
                with suppress(FileNotFoundError):
                    yield index.add_files([root], prune=True, **options)
            # The roots are synced together, since a named file may be a hidden one in a named
            # folder.
            if changes.changed or changes.gone or changes.vanished != vanished:
                vanished = changes.vanished
                # If a root has just been deleted, the next scan handles that.
                with suppress(FileNotFoundError):
                    if wanted := [root for root in roots if root.exists() or root in vanished]:
                        yield index.add_files(wanted, **options)


def _folders(targets: Sequence[_Target]) -> dict[str, _Target]:
    return {target.real: target for target in targets if target.is_folder}


def _version(status: os.stat_result) -> _Version:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
