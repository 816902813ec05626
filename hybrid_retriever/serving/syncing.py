"""Keeps an index folder current."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from hybrid_retriever.files.options import CallOptions
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.serving.watching import POLL_SECONDS, Watcher


def follow(
    index: HybridIndex, roots: Sequence[Path], options: Mapping[str, Any], prune: bool
) -> Iterator[FileReport]:
    """Syncs now and after every change, without end.

    `options` are those of `add_files`. `prune` is for the first sync alone.
    """
    with closing(
        Watcher(roots, CallOptions.checked(**options), index.store.manifest.paths)
    ) as watcher:
        watcher.is_stale()  # it starts the watch, so that nothing is missed during the first sync
        watcher.scan()
        yield index.add_files(roots, prune=prune, **options)
        vanished: list[Path] = []
        while True:
            time.sleep(POLL_SECONDS)
            if not watcher.is_stale():
                continue
            changes = watcher.scan()
            for root in changes.emptied:
                with suppress(FileNotFoundError):  # the index had nothing of it
                    yield index.add_files([root], prune=True, **options)
            # They are synced together, since a file that is named may be hidden in a named folder.
            if changes.changed or changes.gone or changes.vanished != vanished:
                vanished = changes.vanished
                with suppress(FileNotFoundError):  # one has just gone, which the next scan sees
                    if wanted := [root for root in roots if root.exists() or root in vanished]:
                        yield index.add_files(wanted, **options)
