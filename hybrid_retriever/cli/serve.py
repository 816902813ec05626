"""Runs the MCP server until its client goes."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

from hybrid_retriever import HybridIndex
from hybrid_retriever.cli.vector_cache import VectorCache
from hybrid_retriever.files import walking
from hybrid_retriever.files.options import CallOptions
from hybrid_retriever.filters import Filter
from hybrid_retriever.serving.backend import Backend, log
from hybrid_retriever.serving.embedding import EmbeddingQueue
from hybrid_retriever.serving.live import LiveFiles
from hybrid_retriever.serving.stored import StoredIndex
from hybrid_retriever.serving.tools import Tools
from hybrid_retriever.serving.watching import Watcher
from hybrid_retriever.types.explain import printable

# The batch that is being embedded is lost when the server exits, so it is small.
_EMBEDDING_BATCH = 16
_MOST_NAMES = 5


def serve(
    paths: Sequence[Path],
    stored: Path | None,
    given: CallOptions,
    scope: Filter | None,
    cache_key: object,
    **settings: Any,
) -> NoReturn:
    """Serves the index folder `stored`, or else the files under `paths`.

    A true `cache_key` names the files' cached vectors. `settings` are those of `HybridIndex`.
    """
    tqdm.set_lock(threading.RLock())  # `os._exit` would leak tqdm's default semaphore
    index = HybridIndex(stored, batch_size=_EMBEDDING_BATCH, **settings)
    if stored:
        _run(StoredIndex(index), paths, scope, lambda: None)
    roots = walking.checked(paths)
    if missing := [root for root in roots if not root.exists()]:
        raise walking.no_such(missing[0])
    save = VectorCache(index.model, cache_key).save if cache_key else lambda is_finished=False: None
    files = LiveFiles(Watcher(roots, given), EmbeddingQueue(index, save), scope)
    _run(files, roots, scope, lambda: save(files.is_complete))


def _run(
    backend: Backend, paths: Sequence[Path], scope: Filter | None, save: Callable[[], None]
) -> NoReturn:
    def leave(status: int) -> NoReturn:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        try:
            save()
        except OSError as error:
            log.error(printable(f"The vectors could not be saved: {error}"))
        # A usual exit would wait for the threads that read stdin, run the model or download it.
        os._exit(status)

    logging.basicConfig(format="hybrid-retriever: %(message)s")
    log.setLevel(logging.INFO)
    names = [printable(path.resolve().name) for path in paths[:_MOST_NAMES]]
    made = Tools(backend, scope).server(", ".join(names) + ", …" * (len(paths) > _MOST_NAMES))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: leave(128 + number))
    backend.start()
    try:
        made.run("stdio")
    except Exception:
        log.exception("The connection to the client failed.")
        leave(2)
    leave(0)
