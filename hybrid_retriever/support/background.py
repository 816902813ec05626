"""Work that searches push along, a few calls at a time, without failing or waiting long for it."""

import logging
import math
import time
from collections.abc import Callable
from contextvars import copy_context
from threading import Thread

from hybrid_retriever.support.locks import Lock, watch_forks

_log = logging.getLogger("hybrid_retriever")
CALLS_A_SEARCH = 10
PATIENCE_SECONDS = 2.0
_LONGEST_REST = 100


class _Spent(Exception):
    pass


class CallBudget:
    """Work calls `spend` before each paid call, and is stopped there when none is left."""

    def __init__(self, calls: int | None = None, deadline: float = math.inf) -> None:
        self._calls, self._deadline, self.spent = calls, deadline, 0

    def check_waiting(self) -> None:
        """Stops the work if the search has gone on, as its caller may now be changing things."""
        if time.monotonic() > self._deadline:
            raise _Spent

    def spend(self) -> None:
        if self.spent == self._calls:
            raise _Spent
        self.spent += 1


type Work = Callable[[CallBudget], object]


class BackgroundTask:
    """Its work is run again and again from the top, so it has to remember what it has paid for."""

    def __init__(self) -> None:
        self._starting, self._working = Lock(), Lock()
        self._failures = self._rest = 0
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._thread: Thread | None = None
        self._deadline = 0.0

    def __reduce__(self) -> tuple[type[BackgroundTask], tuple[()]]:
        return type(self), ()

    def finish(self, work: Work) -> None:
        """All of it, here and now. Its errors are raised."""
        with self._working.held:
            work(CallBudget())

    def push(self, work: Work) -> None:
        """One search's share. If that is slow, it goes on while the search does."""
        with self._starting.held:
            if not (self._thread and self._thread.is_alive()):
                if self._rest:
                    self._rest -= 1
                    return
                self._deadline = time.monotonic() + PATIENCE_SECONDS
                self._thread = Thread(
                    target=copy_context().run, args=(self._try, work), daemon=True
                )
                self._thread.start()
            thread = self._thread
        thread.join(max(self._deadline - time.monotonic(), 0))

    def _try(self, work: Work) -> None:
        budget = CallBudget(CALLS_A_SEARCH, self._deadline)
        try:
            with self._working.held:
                work(budget)
        except _Spent:
            self._failures = 0
        except Exception as error:
            _log.info("Calibration will go on with a later search: %r", error)
            # A service that keeps refusing is left to the searches themselves for ever longer.
            self._failures = 0 if budget.spent > 1 else self._failures + 1
            self._rest = min(2**self._failures // 4, _LONGEST_REST)
