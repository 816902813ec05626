"""Keeps many open indexes within the process's limit on open files."""

import os
import weakref
from operator import attrgetter
from typing import Protocol

_UNSTATED_LIMIT = 8192


class Holder(Protocol):
    """Something that keeps files open between uses, and can open them again."""

    last_used: float

    @property
    def idle(self) -> int:
        """About how many descriptors it keeps open while nobody uses it."""

    def release(self) -> None:
        """Close those descriptors, unless they are in use just now."""


class Budget:
    """A share of the limit on open files. Beyond it, the least recently used holders let go."""

    def __init__(self, share: float, most: int = _UNSTATED_LIMIT) -> None:
        self._share, self._most = share, most
        self._holders: weakref.WeakValueDictionary[int, Holder] = weakref.WeakValueDictionary()

    def make_room(self, opener: Holder) -> None:
        """Close idle files if the budget is spent. Call this before opening any."""
        self._holders[id(opener)] = opener
        limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _UNSTATED_LIMIT
        room = min(self._share * limit, self._most) if limit > 0 else self._most
        holders = [holder for reference in self._holders.valuerefs() if (holder := reference())]
        for holder in sorted(holders, key=attrgetter("last_used"), reverse=True):
            room -= holder.idle
            if room < 0 and holder is not opener:
                holder.release()
