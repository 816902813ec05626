"""Keeps what we have learnt about others' objects, for as long as those live."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache

from hybrid_retriever.support.locks import Lock

_kept: dict[int, LRUCache[Hashable, Any]] = {}
_lock = Lock()


def cached_for[T](owner: object, key: Hashable, make: Callable[[], T], most: int) -> T:
    """`make` must be quick, and its result must not refer to the owner, of which `most` are kept.

    Owners are told apart by identity, as pydantic models cannot be hashed.
    """
    with _lock.held:
        if id(owner) not in _kept:
            weakref.finalize(owner, _kept.pop, id(owner), None)
            _kept[id(owner)] = LRUCache(most)
        own = _kept[id(owner)]
        if key not in own:
            own[key] = make()
        found: T = own[key]
        return found
