"""Keeps the vectors of `search` and `serve` in the user's cache, so that a rerun embeds nothing.

Each run reads the files into a new index, and takes only vectors from here. So nothing that an
earlier run saw can change a result, and no text is ever written.
"""

import errno
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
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
    """Wraps a new index's model, so that it embeds only what the last run with this key did not.

    As a context manager it saves on exit, and ignores a failure to do so.
    """

    def __init__(self, model: IndexModel, key: object) -> None:
        self._name = _PREFIX + xxh3_128_hexdigest(ascii(key).encode())
        self._folder, self._lock, self._stamp = _private_folder(), Lock(), ""
        self._cache = Cache(self._folder)
        # Each of these is keyed by a hash of the text.
        self._loaded: dict[bytes, Array] = {}
        self._used: dict[bytes, Array] = {}
        self._saved: set[bytes] = set()
        if self._folder:
            model.wrap(lambda inner: _CachedModel(inner, self))

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with suppress(OSError):
            self.save(is_finished=error is None)

    def vectors(
        self, model: Model, role: str, texts: Sequence[str], embed: Callable[[list[str]], Array]
    ) -> Array:
        """Returns the texts' vectors, and calls `embed` for those that are not cached."""
        # The weights behind a model's name can change, so the stamp includes one of its vectors.
        stamp = f"{model.name} {xxh3_128_hexdigest(model.sample().tobytes())}"
        if stamp != self._stamp:
            self._stamp, self._loaded, self._used = stamp, {}, {}
            if arrays := self._cache.load(self._name, stamp):
                self._loaded = dict(zip(map(bytes, arrays["keys"]), arrays["vectors"], strict=True))
            self._saved = set(self._loaded)
        keys = [xxh3_128_digest(f"{role}\0{text}".encode(errors="surrogatepass")) for text in texts]
        self._used |= {key: self._loaded[key] for key in keys if key in self._loaded}
        if new := {k: text for k, text in zip(keys, texts, strict=True) if k not in self._used}:
            self._used.update(zip(new, embed(list(new.values())), strict=True))
        return np.array([self._used[key] for key in keys]) if keys else embed([])

    def save(self, is_finished: bool = False) -> None:
        """Saves the vectors, even while more are being made. Raises OSError if it cannot.

        A finished run keeps only the vectors that it used, so those of deleted text go.
        """
        with self._lock.held:
            kept = self._used.copy() if is_finished else self._loaded | self._used
            if is_finished and not kept:
                self._cache.discard(self._name)
            is_saved = not kept or kept.keys() == self._saved or self._write(kept)
            _evict(self._cache, self._name)
        if not (self._folder and is_saved):
            raise OSError(errno.EIO, "the cache folder is full or cannot be written", str(_home()))

    def _write(self, vectors: dict[bytes, Array]) -> bool:
        room = (MAX_BYTES - _HEADER_BYTES) // (next(iter(vectors.values())).nbytes + _KEY_BYTES)
        fitting = dict(islice(vectors.items(), max(room, 0)))
        keys = np.frombuffer(b"".join(fitting), np.uint8).reshape(-1, _KEY_BYTES)
        arrays = {"keys": keys, "vectors": np.array(list(fitting.values()))}
        if is_saved := self._cache.save(self._name, self._stamp, arrays):
            self._saved = set(vectors)
        return is_saved


class _CachedModel(Model):
    def __init__(self, inner: Model, cache: VectorCache) -> None:
        super().__init__(inner)
        self._inner, self._cache = inner, cache

    @property
    def overruns(self) -> Callable[[str], bool] | None:
        return self._inner.overruns

    def sample(self) -> Array:
        return self._inner.sample()

    def documents(self, texts: Sequence[str], batch_size: int | None = None) -> Array:
        def embed(new: list[str]) -> Array:
            return self._inner.documents(new, batch_size)

        return self._cache.vectors(self._inner, "document", texts, embed)

    def queries(self, texts: Sequence[str]) -> Array:
        return self._cache.vectors(self._inner, "query", texts, self._inner.queries)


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
