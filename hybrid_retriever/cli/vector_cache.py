"""Keeps the vectors of `search` and `serve` in the user's cache, so that a rerun embeds nothing.

Each run reads the files into a new index, and takes only vectors from here. So nothing that an
earlier run saw can change a result, and no text is ever written.
"""

import errno
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import platformdirs
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.store.cache import Cache
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.support.locks import Lock

CACHE_VARIABLE = "HYBRID_RETRIEVER_SEARCH_CACHE"
MAX_BYTES = 2**30
MAX_IDLE_SECONDS = 30 * 24 * 3600
_PREFIX = "vectors-"
_KEY_BYTES, _HEADER_BYTES = 16, 512


class VectorCache:
    """Wraps a new index's model, so that it embeds only what the last such run did not."""

    def __init__(self, model: IndexModel, cache_key: object) -> None:
        self._name = _PREFIX + xxh3_128_hexdigest(ascii(cache_key).encode())
        self._lock, home = Lock(), _private_folder()
        self._entry = entry = _Entry(Cache(home), self._name)
        if home:
            model.wrap(lambda inner: _CachedModel(inner, entry))
        self._has_folder = bool(home)

    def save(self, is_finished: bool = False) -> None:
        """Saves the vectors, even while more are being made. Raises OSError if it cannot."""
        with self._lock.held:
            is_saved = self._has_folder and self._entry.save(is_finished)
            _evict(self._entry.cache, self._name)
        if not is_saved:
            raise OSError(errno.EIO, "the cache folder is full or cannot be written", str(_home()))


@contextmanager
def cached_vectors(model: IndexModel, cache_key: object) -> Iterator[None]:
    """Uses a `VectorCache` for one short run, and ignores a failure to save it."""
    cache, is_finished = VectorCache(model, cache_key), False
    try:
        yield
        is_finished = True
    finally:
        with suppress(OSError):
            cache.save(is_finished)


class _Entry:
    """The cached vectors for one cache key, by a hash of each text."""

    def __init__(self, cache: Cache, name: str) -> None:
        self.cache, self._name, self._stamp = cache, name, ""
        self._stored: dict[bytes, Array] = {}
        self._used: dict[bytes, Array] = {}
        self._saved: set[bytes] = set()

    def vectors(
        self, model: Model, role: str, texts: Sequence[str], embed: Callable[[list[str]], Array]
    ) -> Array:
        self._load(model)
        keys = [xxh3_128_digest(f"{role}\0{text}".encode(errors="surrogatepass")) for text in texts]
        self._used |= {key: self._stored[key] for key in keys if key in self._stored}
        if new := {k: text for k, text in zip(keys, texts, strict=True) if k not in self._used}:
            self._used.update(zip(new, embed(list(new.values())), strict=True))
        return np.array([self._used[key] for key in keys]) if keys else embed([])

    def _load(self, model: Model) -> None:
        # The weights behind a model's name can change, so the stamp includes one of its vectors.
        stamp = f"{model.name} {xxh3_128_hexdigest(model.sample().tobytes())}"
        if stamp != self._stamp:
            self._stamp, self._stored, self._used = stamp, {}, {}
            if arrays := self.cache.load(self._name, stamp):
                self._stored = dict(zip(map(bytes, arrays["keys"]), arrays["vectors"], strict=True))
            self._saved = set(self._stored)

    def save(self, is_finished: bool) -> bool:
        """Returns whether it could save. A finished run keeps only the vectors that it used."""
        kept = self._used.copy() if is_finished else self._stored | self._used
        if not kept:
            if is_finished:
                self.cache.discard(self._name)
        elif kept.keys() != self._saved:
            room = (MAX_BYTES - _HEADER_BYTES) // (next(iter(kept.values())).nbytes + _KEY_BYTES)
            fitting = dict(islice(kept.items(), max(room, 0)))
            keys = np.frombuffer(b"".join(fitting), np.uint8).reshape(-1, _KEY_BYTES)
            arrays = {"keys": keys, "vectors": np.array(list(fitting.values()))}
            if not self.cache.save(self._name, self._stamp, arrays):
                return False
            self._saved = set(kept)
        return True


class _CachedModel(Model):
    def __init__(self, inner: Model, entry: _Entry) -> None:
        super().__init__(inner)
        self._inner, self._entry = inner, entry

    @property
    def overruns(self) -> Callable[[str], bool] | None:
        return self._inner.overruns

    def sample(self) -> Array:
        return self._inner.sample()

    def documents(self, texts: Sequence[str], batch_size: int | None = None) -> Array:
        inner = self._inner
        return self._entry.vectors(
            inner, "document", texts, lambda new: inner.documents(new, batch_size)
        )

    def queries(self, texts: Sequence[str]) -> Array:
        return self._entry.vectors(self._inner, "query", texts, self._inner.queries)


def _home() -> Path:
    usual = platformdirs.user_cache_path("hybrid-retriever") / "searches"
    return Path(os.environ.get(CACHE_VARIABLE) or usual)


def _private_folder() -> Path | None:
    """Returns the cache's folder, or None if it cannot be made and closed to other users."""
    home = _home()
    try:
        for folder in (home, home / "cache"):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    except OSError:
        return None
    return home


def _evict(cache: Cache, latest: str) -> None:
    """Removes the least recently used entries, until the rest are recent and fit."""
    files = []
    for file in cache.files():
        # Another process may remove a file meanwhile.
        with suppress(OSError):
            if file.stem == latest:
                file.chmod(0o600)
                file.touch()
            if file.name.startswith(_PREFIX):
                files.append((file.stat().st_mtime, file.stat().st_size, file))
    total = 0
    for used, size, file in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES or time.time() - used > MAX_IDLE_SECONDS:
            with suppress(OSError):
                file.unlink()
