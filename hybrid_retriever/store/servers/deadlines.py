"""Time-outs and retries around calls that have none of their own."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from hybrid_retriever.store.record import Record
from hybrid_retriever.types.errors import ServerError, StoreError

T = TypeVar("T")
# What Chroma says when a read meets another client's write between its two segments.
_RACES = ("Nothing found on disk", "Error finding id")


def attempts() -> Iterator[None]:
    """Six turns over about three seconds."""
    yield
    for attempt in range(5):
        time.sleep(0.1 * 2**attempt)
        yield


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


class TimedRecord(Record):
    """Chroma's HTTP client would wait for ever."""

    def __init__(self, collection: Any, seconds: float) -> None:
        super().__init__(collection)
        self._seconds = seconds

    def call(self, method: Any, **arguments: Any) -> Any:
        untimed = super().call
        # A batch of thousands of vectors takes its time on a healthy server too.
        seconds = self._seconds * (1 + len(arguments.get("ids") or ()) // 500)
        for _ in attempts():
            try:
                return start(lambda: untimed(method, **arguments)).result(seconds)
            except TimeoutError:
                raise ServerError(
                    f"The Chroma server did not answer within {seconds:g} s."
                ) from None
            except StoreError as error:
                failure = error
                reading = method.__name__ in ("get", "query")
                if not (reading and any(race in str(error) for race in _RACES)):
                    break
        raise ServerError(str(failure)) from failure
