"""Shares out the cores. Python threads that outnumber them mostly take turns at waiting."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from hybrid_retriever.support.locks import watch_forks

T = TypeVar("T")
Item = TypeVar("Item")
_PATIENCE_SECONDS = 0.25


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Those that this process may use. A container often sees all of the host's."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


class _Spare:
    """A thread that takes one job at a time, at half the cost of an executor's futures."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]]] = SimpleQueue()
        threading.Thread(target=self._serve, name="hybrid-retriever", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._do(*self.jobs.get())

    @staticmethod
    def _do(job: Callable[[], Any], outcome: SimpleQueue[Any]) -> None:
        try:
            outcome.put((job(), None))
        except BaseException as error:
            outcome.put((None, error))


class _Cores:
    def __init__(self) -> None:
        self.count = cores()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self.spare: _Spare | None = None
        self.spare_is_free = threading.Lock()
        self.mutex = threading.Lock()
        self.line: dict[int, threading.Lock] = {}
        """Those that have a core, then those that wait. It is by thread, so that if an interrupt
        keeps one from leaving, its next use mends that.
        """


_cores = _Cores()


def is_alone() -> bool:
    """Whether this thread may spread out: there is a second core, and no other search needs it."""
    return _cores.count > 1 and len(_cores.line) <= (threading.get_ident() in _cores.line)


def on_a_core(work: Callable[[], T]) -> T:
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


def side_by_side(first: Callable[[], T], second: Callable[[], T]) -> list[T]:
    """The first runs on a spare thread, if this one is alone."""
    if not (is_alone() and _cores.spare_is_free.acquire(blocking=False)):
        return [first(), second()]
    try:
        _cores.spare = _cores.spare or _Spare()
        outcome: SimpleQueue[Any] = SimpleQueue()
        _cores.spare.jobs.put((first, outcome))
        try:
            own = second()
        finally:
            other, error = outcome.get()  # it must not outlive the caller's locks
        if error:
            raise error
        return [other, own]
    finally:
        _cores.spare_is_free.release()


def on_all_cores(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """For work that lets go of the interpreter."""
    if len(items) == 1 or not threading.main_thread().is_alive():  # then pools take no work
        return list(map(work, items))
    with ThreadPoolExecutor(_cores.count) as pool:
        return list(pool.map(work, items))
