"""Serves files that have no index: by keywords at once, and by meaning when they are embedded."""

import re
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hybrid_retriever.files import ingestion
from hybrid_retriever.files.loading import is_failure
from hybrid_retriever.files.report import FileReport
from hybrid_retriever.files.walking import Entry
from hybrid_retriever.filters import Filter
from hybrid_retriever.lexical.term_index import idf
from hybrid_retriever.serving import backend
from hybrid_retriever.serving.backend import Answer
from hybrid_retriever.serving.embedding import EmbeddingQueue
from hybrid_retriever.serving.keywords import LiveKeywords
from hybrid_retriever.serving.watching import POLL_SECONDS, Changes, Watcher
from hybrid_retriever.stages import Stage
from hybrid_retriever.types.documents import Document

# How long files are read before the watcher is asked again.
_READING_SECONDS = 1.0
# These limit the search for a query's likeliest files.
_MOST_FILES, _MOST_WORDS, _MOST_BYTES, _MOST_SECONDS = 40, 16, 2**18, 0.75
_VANISHED = "A served path is missing or empty. Its passages are as they were last read."


class LiveFiles:
    """The backend for files. One thread watches and reads them, and another embeds.

    Chunks outside `scope` are not kept.
    """

    def __init__(self, watcher: Watcher, queue: EmbeddingQueue, scope: Filter | None) -> None:
        self._watcher, self._queue, self._scope = watcher, queue, scope
        self._keywords = LiveKeywords(queue.index.store.manifest.language)
        self._chunks: dict[str, list[Document]] = {}
        """The chunks of each file that has been read, by its real path."""
        self._unread: OrderedDict[str, Entry] = OrderedDict()
        self._is_read = threading.Event()
        self._queries: deque[tuple[str, threading.Event]] = deque()
        """Waiting queries, each with an event that is set once its likeliest files are read."""
        self._report, self._logged = FileReport(), set[Path]()
        self._failure: str | None = None
        self._has_vanished = False

    def start(self) -> None:
        """Begins the work in the background."""
        for work in (self._run, self._queue.run):
            backend.run_in_background(work)

    @property
    def is_complete(self) -> bool:
        """Whether every file is read and embedded."""
        return self._is_read.is_set() and self._queue.is_current()

    def search(self, query: str, k: int, where: Filter | None, stages: Sequence[Stage]) -> Answer:
        """Searches by keywords and meaning if the index is current, or else by keywords."""
        queue, deadline = self._queue, time.monotonic() + backend.PATIENCE_SECONDS
        is_read = self._wait_for_files(query)
        notices = [self._failure, queue.save_failure, _VANISHED * self._has_vanished]
        if is_read and queue.is_current(deadline - time.monotonic()):
            result = queue.index.search(query, k, where, stages=stages)
        else:
            notices[:0] = [backend.provisional(self._progress_text(is_read)), queue.failure]
            result = self._keywords.search(query, k, where, stages=stages)
        return Answer(result, list(filter(None, notices)), not is_read)

    def _wait_for_files(self, query: str) -> bool:
        """Waits briefly for all files, or else the query's likeliest. True if all are read."""
        if not self._is_read.is_set():
            self._queries.append((query, has_likeliest := threading.Event()))
            if not self._is_read.wait(backend.PATIENCE_SECONDS / 3):
                has_likeliest.wait(backend.PATIENCE_SECONDS * 2 / 3)
        return self._is_read.is_set()

    def _progress_text(self, is_read: bool) -> str:
        if is_read:
            return f"{int(100 * self._queue.progress)}% of the text is embedded"
        share = len(self._chunks) / max(len(self._chunks) + len(self._unread), 1)
        return f"{int(100 * share)}% of the files are read, the likeliest for this query first"

    def get(self, where: Filter | None, limit: int | None = None) -> list[Document]:
        """Returns the chunks that pass the filter.

        A miss waits briefly, since an id from before a restart may be in a file that is not read
        yet.
        """
        if not (found := self._keywords.get(where, limit)):
            self._is_read.wait(backend.PATIENCE_SECONDS)
        return found or self._keywords.get(where, limit)

    def _run(self) -> None:
        is_first, next_try = True, 0.0
        while True:
            try:
                if is_first or (time.monotonic() >= next_try and self._watcher.is_stale()):
                    is_first = False
                    self._queue.pause(True)
                    self._apply_changes(self._watcher.scan())
                    self._failure = None
                self._read_some()
            except Exception as error:
                self._failure = backend.failed("Edits are not being followed", error)
                next_try = time.monotonic() + backend.RETRY_SECONDS
            if not self._unread:
                self._finish_reading()

    def _apply_changes(self, changes: Changes) -> None:
        self._has_vanished = bool(changes.vanished)
        for path, reason in changes.skipped.items():
            if isinstance(reason, Exception) and path not in self._logged:
                self._logged.add(path)
                ingestion.report_skipped(self._report, path, reason)
        for real in changes.gone:
            self._unread.pop(real, None)
            self._replace(real, [])
        # Edited files jump the queue of files that were never read.
        for entry in reversed(changes.changed):
            self._is_read.clear()
            self._unread[entry.real] = entry
            self._unread.move_to_end(entry.real, last=False)

    def _read_some(self) -> None:
        deadline = time.monotonic() + _READING_SECONDS
        while self._unread and time.monotonic() < deadline:
            if self._queries:
                query, has_likeliest = self._queries.popleft()
                for entry in likeliest(self._unread.values(), query):
                    self._read(self._unread.pop(entry.real))
                has_likeliest.set()
            else:
                self._read(self._unread.popitem(last=False)[1])

    def _read(self, entry: Entry) -> None:
        chunks = []
        try:
            chunks = ingestion.ingest(entry, self._report)
        except Exception as error:  # A reader's library or a splitter can raise anything.
            ingestion.report_skipped(self._report, entry.path, error)
            if is_failure(error):
                return
        self._replace(entry.real, [chunk for chunk in chunks if chunk.passes(self._scope)])

    def _replace(self, real: str, chunks: list[Document]) -> None:
        old = self._chunks.pop(real, [])
        if chunks:
            self._chunks[real] = chunks
        if chunks != old:
            gone = {chunk.id for chunk in old} - {chunk.id for chunk in chunks}
            self._queue.put(chunks, gone)
            self._keywords.put(chunks)
            self._keywords.remove(gone)

    def _finish_reading(self) -> None:
        if (report := self._report).files:
            backend.log.info(f"Read {report.files:,} file(s) into {report.chunks:,} chunk(s).")
        self._report = FileReport()
        self._is_read.set()
        while self._queries:
            self._queries.popleft()[1].set()
        self._queue.pause(False)
        time.sleep(POLL_SECONDS)


def likeliest(entries: Iterable[Entry], query: str) -> list[Entry]:
    """Guesses which unread files a query needs, by the IDF of its words that they hold.

    Looking for words in a file's bytes is far quicker than parsing and indexing it.
    """
    words = sorted(set(re.findall(r"\w+", query.lower())), key=len)[-_MOST_WORDS:]
    # A word loses up to three last letters, so that "retries" finds "retried".
    stems = {(w[: max(5, len(w) - 3)] if w.isalpha() else w).encode() for w in words}
    deadline, held = time.monotonic() + _MOST_SECONDS, []
    for entry in entries:
        if time.monotonic() > deadline:
            break
        with suppress(OSError), entry.path.open("rb") as file:
            data = (entry.relative.encode() + file.read(_MOST_BYTES)).lower()
            held.append((entry, [stem for stem in stems if stem in data]))
    counts = Counter(stem for _, found in held for stem in found)
    weights = {stem: idf(count, len(held)) for stem, count in counts.items()}
    held.sort(key=lambda pair: -sum(weights[stem] for stem in pair[1]))
    return [entry for entry, found in held if found][:_MOST_FILES]
