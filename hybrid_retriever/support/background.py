"""All work that leaves the caller's thread. No other module starts a thread or makes an executor.

- `start` and `concurrently` run work that mostly waits, such as a request to a server.
- `on_a_core`, `side_by_side` and `on_all_cores` share the cores among work that computes.
- `BackgroundTask` spreads paid calls to a model over many searches.
- `off_the_loop` and `either_way` let one synchronous pipeline serve async callers.
"""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from hybrid_retriever.support.locks import Lock, watch_forks

_log = logging.getLogger("hybrid_retriever")
_THREAD_NAME = "hybrid-retriever"

# Work that waits


def start[T](work: Callable[[], T]) -> Future[T]:
    """Run `work` on a new thread, with a copy of the caller's context variables.

    The thread is a daemon, so work that never ends cannot keep the process alive. An error is
    raised by the future's `result`, and is not printed.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=_THREAD_NAME, daemon=True, context=copy_context()).start()
    return future


def concurrently[T](jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run the first job on this thread and each other on its own, and return their results.

    If any fails, the earliest one's error is raised once all have ended.
    """
    futures = [start(job) for job in jobs[1:]]
    try:
        return [job() for job in jobs[:1]] + [future.result() for future in futures]
    finally:
        wait(futures)


# Work that computes. Python threads that outnumber the cores slow each other down.

_CORE_WAIT_SECONDS = 0.25


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the cores that this process may use. A container may see more than its quota."""
    count = os.process_cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # The file is missing, or the quota is "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


class _Job[T]:
    """Work that is done once, by the first thread to call it. A `Future` costs twice as much."""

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


class _Threads:
    """The process's long-lived threads, and its queue for the cores. A fork starts with none."""

    def __init__(self) -> None:
        self.cores = cores()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] | None = None
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self.mutex = threading.Lock()
        # The threads that have a core come first, then those that wait for one. The key is the
        # thread, so an entry that an interrupt leaves behind is replaced by that thread's next.
        self.queue: dict[int, threading.Lock] = {}

    def offer(self, job: Callable[[], None]) -> None:
        """Hand a job to the one spare thread."""
        if self._jobs is None:
            jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
            threading.Thread(None, _serve, _THREAD_NAME, [jobs], daemon=True).start()
            self._jobs = jobs  # This comes last, so that no job is queued if the start fails.
        self._jobs.put(job)

    def pool(self, depth: int) -> ThreadPoolExecutor:
        """Nested async calls have a pool for each depth, so none waits for its caller's thread."""
        return self._pools.get(depth) or self._pools.setdefault(
            depth, ThreadPoolExecutor(MOST_THREADS, _THREAD_NAME)
        )


_threads = _Threads()


def has_spare_core() -> bool:
    """Whether this thread may use a second core: there is one, and no other search needs it."""
    free = _threads.cores > 1 and len(_threads.queue) <= (threading.get_ident() in _threads.queue)
    return free and threading.main_thread().is_alive()  # No thread can start during shutdown.


def on_a_core[T](work: Callable[[], T]) -> T:
    """Run `work` on this thread when a core is free, or after a short wait if none comes free."""
    me, turn, queue = threading.get_ident(), threading.Lock(), _threads.queue
    try:
        with _threads.mutex:
            queue[me] = turn
            must_wait = len(queue) > _threads.cores and turn.acquire()
        if must_wait:
            turn.acquire(timeout=_CORE_WAIT_SECONDS)
        return work()
    finally:
        with _threads.mutex:
            queue.pop(me, None)
            for other in islice(queue.values(), _threads.cores):
                if other.locked():
                    other.release()


def side_by_side[T](first: Callable[[], T], second: Callable[[], T]) -> list[T]:
    """Run two short jobs and return both results. The spare thread takes the first, if it can."""
    if not has_spare_core():
        return [first(), second()]
    _threads.offer(job := _Job(first))
    try:
        own = second()
    finally:
        job()  # The job must end while the caller still holds its locks.
    return [job.result(), own]


def on_all_cores[Item, T](work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Map `work` over `items` with a thread for each core. It pays if `work` releases the GIL."""
    if len(items) == 1 or not threading.main_thread().is_alive():  # Pools close at shutdown.
        return list(map(work, items))
    with ThreadPoolExecutor(_threads.cores) as pool:
        return list(pool.map(work, items))


# Paid calls that are spread over many searches

CALLS_A_SEARCH = 10
PATIENCE_SECONDS = 2.0
_MOST_SKIPPED_SEARCHES = 100


class _Spent(Exception):
    pass


class CallBudget:
    """Limits the calls to a model that one run of a `BackgroundTask` may make."""

    def __init__(self, calls: int | None = None, deadline: float = math.inf) -> None:
        self._calls, self._deadline, self.spent = calls, deadline, 0

    def check_waiting(self) -> None:
        """Stop the work if the search no longer waits, since its caller may now be writing."""
        if time.monotonic() > self._deadline:
            raise _Spent

    def spend(self) -> None:
        """Count a call that is about to be made, or stop the work if none is left."""
        if self.spent == self._calls:
            raise _Spent
        self.spent += 1


class BackgroundTask:
    """Work that each search advances by a few calls, without failing or waiting long for it.

    Each run calls the work from the top, so the work has to remember what it has paid for.
    """

    def __init__(self) -> None:
        self._starting, self._working = Lock(), Lock()
        self._failures = self._searches_to_skip = 0
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._run: Future[None] | None = None
        self._deadline = 0.0

    def __reduce__(self) -> tuple[type[BackgroundTask], tuple[()]]:
        return type(self), ()

    def finish(self, work: Callable[[CallBudget], object]) -> None:
        """Do all of the work on this thread, and raise its errors."""
        with self._working.held:
            work(CallBudget())

    def push(self, work: Callable[[CallBudget], object]) -> None:
        """Do one search's share of the work. If that is slow, the search goes on without it."""
        with self._starting.held:
            if self._run is None or self._run.done():
                if self._searches_to_skip:
                    self._searches_to_skip -= 1
                    return
                self._deadline = time.monotonic() + PATIENCE_SECONDS
                self._run = start(partial(self._try, work))
            run = self._run
        wait([run], max(self._deadline - time.monotonic(), 0))

    def _try(self, work: Callable[[CallBudget], object]) -> None:
        budget = CallBudget(CALLS_A_SEARCH, self._deadline)
        try:
            with self._working.held:
                work(budget)
        except _Spent:
            self._failures = 0
        except Exception as error:
            _log.info("Calibration will go on with a later search: %r", error)
            # The back-off is exponential, which leaves a rate-limited service to the searches.
            self._failures = 0 if budget.spent > 1 else self._failures + 1
            self._searches_to_skip = min(2**self._failures // 4, _MOST_SKIPPED_SEARCHES)


# Async callers

MOST_THREADS = 64
_POLL_SECONDS = 0.25


class _Caller:
    """The asyncio task that awaits a thread's work."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.cancelled: Future[None] = Future()

    def wait_for(self, future: Future[Any], patience: float) -> bool:
        """Wait for the future. Return False if the loop is blocked for `patience` seconds."""
        alive, heard = threading.Event(), time.monotonic()
        while not wait([future, self.cancelled], _POLL_SECONDS, FIRST_COMPLETED).done:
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
            raise CancelledError  # Unlike asyncio's, this one is caught by `except Exception`.


# The awaiting task, and how deeply `off_the_loop` is nested. They cannot be arguments, because
# they have to pass through users' embedders, stages and retrievers.
_awaiting: ContextVar[tuple[_Caller | None, int]] = ContextVar("awaiting", default=(None, 0))


async def off_the_loop[**P, T](
    work: Callable[P, T], /, *arguments: P.args, **options: P.kwargs
) -> T:
    """Await synchronous work. It runs in a pool of our own, as it may need the loop's executor.

    Calls beyond `MOST_THREADS` wait their turn. Cancelling a call cancels what it awaits through
    `either_way`, and ends its work there.
    """
    caller, context, depth = _Caller(), copy_context(), _awaiting.get()[1]
    context.run(_awaiting.set, (caller, depth + 1))
    try:
        call = partial(work, *arguments, **options)
        return await caller.loop.run_in_executor(_threads.pool(depth), context.run, call)
    except asyncio.CancelledError:
        caller.cancelled.set_result(None)
        raise


def either_way[**P, T](
    blocking: Callable[P, T], awaited: Callable[P, Awaitable[T]], patience: float = math.inf
) -> Callable[P, T]:
    """Make a function that calls `awaited` under `off_the_loop`, and `blocking` anywhere else.

    Give `patience` if a lock may be held meanwhile, since synchronous code on the loop may be
    waiting for that lock. When the loop has been blocked for so many seconds, `blocking` is used.
    """

    def call(*arguments: P.args, **options: P.kwargs) -> T:
        caller, depth = _awaiting.get()
        if caller is None:
            return blocking(*arguments, **options)

        async def on_the_loop() -> T:
            _awaiting.set((None, depth))  # A blocking call on the loop must not wait for the loop.
            return await awaited(*arguments, **options)

        caller.check()
        future = asyncio.run_coroutine_threadsafe(on_the_loop(), caller.loop)
        try:
            if caller.wait_for(future, patience):
                return future.result()
        finally:
            future.cancel()
        _awaiting.set((None, depth))  # Later calls of this work would find the loop blocked too.
        return blocking(*arguments, **options)

    return call
