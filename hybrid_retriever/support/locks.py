"""Locks that survive a fork, a pickle and a notebook's interrupt."""

import os
import threading
import weakref
from typing import Any, Protocol


class _Forkable(Protocol):
    def after_fork(self) -> None: ...


_watching: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def watch_forks(owner: _Forkable) -> None:
    """Call the owner's `after_fork` in each forked child, which lacks the parent's other threads.

    Its `before_fork`, if it has one, is called in the parent.
    """
    _watching[id(owner)] = owner


def _tell(event: str) -> None:
    for reference in _watching.valuerefs():
        if method := getattr(reference(), event, None):
            method()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _tell("before_fork"), after_in_child=lambda: _tell("after_fork")
    )


class Lock:
    """A plain lock that is free in a forked child and in a copy."""

    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self.held = threading.Lock()
        """Use `with lock.held:`, which no interrupt can cut in two."""

    def __reduce__(self) -> tuple[type[Lock], tuple[()]]:
        return type(self), ()


class ReadWriteLock:
    """Many threads share it, or one owns it. A thread that waits to own it goes first.

    A thread has one hold, which each call replaces. So if an interrupt keeps a thread from
    leaving, its next use mends that.
    """

    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._mutex = threading.RLock()
        self._changed = threading.Condition(self._mutex)
        self._sharers: set[int] = set()
        self._owner: int | None = None

    def share(self) -> None:
        """Share the lock. An owner becomes a sharer without letting another owner in between."""
        me = threading.get_ident()
        with self._mutex:
            if self._owner is not None:
                self.leave()
                self._changed.wait_for(lambda: self._owner is None)
            self._sharers.add(me)

    def own(self) -> None:
        """Give up this thread's hold, and wait until it is the only one."""
        with self._mutex:
            self.leave()
            self._changed.wait_for(lambda: self._owner is None)
            self._owner = threading.get_ident()
            self._changed.wait_for(lambda: not self._sharers)

    def leave(self) -> None:
        """Give up this thread's hold, if it has one."""
        me = threading.get_ident()
        with self._mutex:
            self._sharers.discard(me)
            if self._owner is not None:
                self._owner = None if self._owner == me else self._owner
                self._changed.notify_all()
