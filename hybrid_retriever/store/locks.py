"""Many searches or one write at a time, within one process."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    """Readers and writers take turns, so that neither starves. It is not re-entrant."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._writers = threading.Lock()
        self._readers = self._waiting = self._turn = 0
        self._writing = False

    def acquire_read(self) -> None:
        with self._changed:
            if not self._writing:
                self._readers += 1
                return
            turn = self._turn
            self._waiting += 1
            try:
                self._changed.wait_for(lambda: self._turn != turn)
            except BaseException:  # a notebook's interrupt must not leave the lock taken
                if self._turn == turn:
                    self._waiting -= 1
                else:
                    self.release_read()
                raise

    def release_read(self) -> None:
        with self._changed:
            self._readers -= 1
            if self._writing and not self._readers:
                self._changed.notify_all()

    @contextmanager
    def write(self) -> Iterator[None]:
        with self._writers:
            try:
                with self._changed:
                    self._writing = True
                    self._changed.wait_for(lambda: not self._readers)
                yield
            finally:
                with self._changed:
                    # Whoever waited is let in now, ahead of the next writer.
                    self._readers += self._waiting
                    self._waiting, self._writing = 0, False
                    self._turn += 1
                    self._changed.notify_all()
