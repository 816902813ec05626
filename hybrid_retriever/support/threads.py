"""Shares out the cores. Python threads that outnumber them mostly take turns at waiting."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

from hybrid_retriever.support.locks import watch_forks

_PATIENCE_SECONDS = 0.25


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Those that this process may use. A container often sees all of the host's."""
    count = os.process_cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


class _Job[T]:
    """Done once, by the first thread to call it. It costs half as much as an executor's future."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._undone, self._lock = [work], threading.Lock()
        self._error: BaseException | None = None

    def __call__(self) -> None:
        with self._lock:
            try:
                if self._undone:
                    self._result = self._undone.pop()()
            except BaseException as error:
                self._error = error

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result


def _serve(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


class _Cores:
    def __init__(self) -> None:
        self.count = cores()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] | None = None
        self.mutex = threading.Lock()
        self.line: dict[int, threading.Lock] = {}
        """Those that have a core, then those that wait. It is by thread, so that if an interrupt
        keeps one from leaving, its next use mends that.
        """

    def offer(self, job: Callable[[], None]) -> None:
        """To the spare thread."""
        if self._jobs is None:
            jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
            threading.Thread(None, _serve, "hybrid-retriever", [jobs], daemon=True).start()
            self._jobs = jobs  # only now, as jobs would pile up in a queue that nobody serves
        self._jobs.put(job)


_cores = _Cores()


def is_alone() -> bool:
    """Whether this thread may spread out: there is a second core, and no other search needs it."""
    free = _cores.count > 1 and len(_cores.line) <= (threading.get_ident() in _cores.line)
    return free and threading.main_thread().is_alive()  # after that, a thread may not start


def on_a_core[T](work: Callable[[], T]) -> T:
    """Waits its turn, but not for long."""
    me, turn, line = threading.get_ident(), threading.Lock(), _cores.line
    try:
        with _cores.mutex:
            line[me] = turn
            if len(line) > _cores.count:
                turn.acquire()
        turn.acquire(timeout=_PATIENCE_SECONDS)
        return work()
    finally:
        with _cores.mutex:
            line.pop(me, None)
            for other in islice(line.values(), _cores.count):
                if other.locked():
                    other.release()


def side_by_side[T](first: Callable[[], T], second: Callable[[], T]) -> list[T]:
    """The first runs on a spare thread, if this one is alone and that one gets to it in time."""
    if not is_alone():
        return [first(), second()]
    _cores.offer(job := _Job(first))
    try:
        own = second()
    finally:
        job()  # it must not outlive the caller's locks
    return [job.result(), own]


def on_all_cores[Item, T](work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """For work that lets go of the interpreter."""
    if len(items) == 1 or not threading.main_thread().is_alive():  # then pools take no work
        return list(map(work, items))
    with ThreadPoolExecutor(_cores.count) as pool:
        return list(pool.map(work, items))
