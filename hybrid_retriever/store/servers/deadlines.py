"""Time-outs and retries around calls that have none of their own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import tenacity

from hybrid_retriever.store.chroma import ChromaRows
from hybrid_retriever.types.errors import ServerError, StoreError

T = TypeVar("T")
# What Chroma says when a read meets another client's write between its two segments.
_RACES = ("Nothing found on disk", "Error finding id")


def retrying(work: Callable[[], T], is_passing: Callable[[BaseException], bool]) -> T:
    """Up to six tries over about three seconds, while the error is one that passes."""
    waits, stop = tenacity.wait_exponential(0.1), tenacity.stop_after_attempt(6)
    retry = tenacity.retry_if_exception(is_passing)
    return tenacity.Retrying(wait=waits, stop=stop, retry=retry, reraise=True)(work)


def start(work: Callable[[], T]) -> Future[T]:
    """On a daemon thread, so that a server that never answers cannot keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class TimedRows(ChromaRows):
    """Chroma's HTTP client would wait for ever."""

    def __init__(self, collection: Any, seconds: float) -> None:
        super().__init__(collection)
        self._seconds = seconds

    def call(self, method: Any, **arguments: Any) -> Any:
        untimed = super().call
        # A batch of thousands of vectors takes its time on a healthy server too.
        seconds = self._seconds * (1 + len(arguments.get("ids") or ()) // 500)

        def is_race(error: BaseException) -> bool:
            return method.__name__ in ("get", "query") and any(r in str(error) for r in _RACES)

        try:
            return retrying(
                lambda: start(lambda: untimed(method, **arguments)).result(seconds), is_race
            )
        except TimeoutError:
            raise ServerError(f"The Chroma server did not answer within {seconds:g} s.") from None
        except StoreError as error:
            raise ServerError(str(error)) from error
