"""Caches values for other libraries' objects, for as long as those objects live."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache

from hybrid_retriever.support.locks import Lock

_caches: dict[int, LRUCache[Hashable, Any]] = {}
_lock = Lock()


def cached_for[T](owner: object, key: Hashable, make: Callable[[], T], size: int) -> T:
    """Return the owner's value for a key, and make it if it is not among the last `size`.

    `make` runs under a lock, so it must be quick. Its value must not refer to the owner, which
    would then never be freed. Owners are told apart by identity, as pydantic models have no hash.
    """
    with _lock.held:
        if id(owner) not in _caches:
            weakref.finalize(owner, _caches.pop, id(owner), None)
            _caches[id(owner)] = LRUCache(size)
        own = _caches[id(owner)]
        if key not in own:
            own[key] = make()
        found: T = own[key]
        return found
