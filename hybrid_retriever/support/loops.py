"""Lets one synchronous pipeline serve async callers, and still use its callees' async methods."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from hybrid_retriever.support.locks import watch_forks

MOST_THREADS = 64
_LOOK_SECONDS = 0.25


class _Caller:
    """The task that awaits a thread's work."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.cancelled: Future[None] = Future()

    def outlasts(self, future: Future[Any], patience: float) -> bool:
        """Waits for it. False if the loop has stood still for `patience` seconds."""
        alive, heard = threading.Event(), time.monotonic()
        while not wait([future, self.cancelled], _LOOK_SECONDS, FIRST_COMPLETED).done:
            if alive.is_set():
                alive.clear()
                heard = time.monotonic()
            elif time.monotonic() - heard > patience:
                return False
            self.check()
            self.loop.call_soon_threadsafe(alive.set)
        self.check()
        return True

    def check(self) -> None:
        if self.cancelled.done() or self.loop.is_closed():
            raise CancelledError  # unlike asyncio's an `Exception`, which background work handles


class _Pools:
    """One for each depth of nesting, so that calls never wait for their own callers' threads."""

    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._by_depth: dict[int, ThreadPoolExecutor] = {}

    def at(self, depth: int) -> ThreadPoolExecutor:
        return self._by_depth.get(depth) or self._by_depth.setdefault(
            depth, ThreadPoolExecutor(MOST_THREADS, "hybrid-retriever")
        )


_pools = _Pools()
_caller: ContextVar[_Caller | None] = ContextVar("caller", default=None)
_depth = ContextVar("depth", default=0)


async def off_the_loop[**P, T](
    work: Callable[P, T], /, *arguments: P.args, **options: P.kwargs
) -> T:
    """On our own threads, so that callees who need the loop's executor cannot starve.

    Calls beyond `MOST_THREADS` wait their turn. Cancelling one cancels what it awaits through
    `either_way`, and ends its work there.
    """
    caller, context, depth = _Caller(), copy_context(), _depth.get()
    context.run(_caller.set, caller)
    context.run(_depth.set, depth + 1)
    try:
        call = partial(work, *arguments, **options)
        return await caller.loop.run_in_executor(_pools.at(depth), context.run, call)
    except asyncio.CancelledError:
        caller.cancelled.set_result(None)
        raise


def either_way[**P, T](
    blocking: Callable[P, T], awaited: Callable[P, Awaitable[T]], patience: float = math.inf
) -> Callable[P, T]:
    """Calls `awaited` on the caller's loop when it runs under `off_the_loop`, else `blocking`.

    Give `patience` if a lock may be held meanwhile, since synchronous code on the loop may be
    waiting for that lock. When the loop has stood still for so many seconds, `blocking` takes over.
    """

    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if (caller := _caller.get()) is None:
            return blocking(*arguments, **options)

        async def on_the_loop() -> T:
            _caller.set(None)  # a blocking call from here must not wait for its own loop
            return await awaited(*arguments, **options)

        caller.check()
        future = asyncio.run_coroutine_threadsafe(on_the_loop(), caller.loop)
        try:
            if caller.outlasts(future, patience):
                return future.result()
        finally:
            future.cancel()
        _caller.set(None)  # the rest of this work would wait in vain too
        return blocking(*arguments, **options)

    return call
