"""One spare thread, for two pieces of array work that can share the time."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from hybrid_retriever.support.locks import watch_forks

T = TypeVar("T")


class _Spare:
    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self.pool, self.free = ThreadPoolExecutor(1), threading.Lock()


_spare = _Spare()


def side_by_side(first: Callable[[], T], second: Callable[[], T]) -> list[T]:
    """One after the other if the spare thread is taken, since the cores are then busy anyway."""
    if not _spare.free.acquire(blocking=False):
        return [first(), second()]
    try:
        future = _spare.pool.submit(second)
        try:
            result = first()
        finally:
            wait([future])  # it must not outlive the caller's locks
        return [result, future.result()]
    finally:
        _spare.free.release()
