"""Lets one synchronous pipeline serve async callers, and still use its callees' async methods."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_waiting: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("waiting loop", default=None)


async def off_the_loop(work: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """On a thread of its own, so that callees who need the loop's executor cannot starve."""
    loop, context, executor = asyncio.get_running_loop(), copy_context(), ThreadPoolExecutor(1)
    context.run(_waiting.set, loop)
    try:
        call = partial(work, *arguments, **options)
        return await loop.run_in_executor(executor, context.run, call)
    finally:
        executor.shutdown(wait=False)


def either_way(blocking: Callable[P, T], awaited: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    """Calls `awaited` on the caller's loop when it runs under `off_the_loop`, else `blocking`."""

    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if (loop := _waiting.get()) is None:
            return blocking(*arguments, **options)

        async def on_the_loop() -> T:
            _waiting.set(None)  # a blocking call from here must not wait for its own loop
            return await awaited(*arguments, **options)

        return asyncio.run_coroutine_threadsafe(on_the_loop(), loop).result()

    return call
