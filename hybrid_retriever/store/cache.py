"""A folder's cache files, which hold arrays and are checked whenever they are read.

A file is a checksum, a line of JSON that lists the arrays, and their bytes. It is read, not mapped:
a mapped file cannot be replaced on Windows, and kills its reader if another program overwrites it.
"""

import json
import logging
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from hybrid_retriever.support.arrays import Array

_log = logging.getLogger("hybrid_retriever")
_CHECKSUM, _ALIGNMENT = 8, 64


class Cache:
    """The `ArrayCache` of a folder. Without a folder it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder / "cache"

    def save(self, name: str, stamp: str, arrays: Mapping[str, Array]) -> bool:
        """Keep the arrays, and return whether that worked. A failure only costs time later."""
        if self._folder is None:
            return False
        listed = {key: [array.dtype.str, array.shape] for key, array in arrays.items()}
        draft, checksum = self._folder / f"{name}.{secrets.token_hex(4)}.tmp", xxh3_64()
        try:
            self._folder.mkdir(exist_ok=True)
            for abandoned in self._folder.glob(f"{name}.*.tmp"):
                with suppress(OSError):
                    abandoned.unlink()
            try:
                with draft.open("wb") as file:
                    file.seek(_CHECKSUM)
                    header = np.frombuffer(json.dumps([stamp, listed]).encode() + b"\n", np.uint8)
                    for array in (header, *arrays.values()):
                        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
                        for part in (data, bytes(-(file.tell() + len(data)) % _ALIGNMENT)):
                            file.write(part)
                            checksum.update(part)
                    file.seek(0)
                    file.write(checksum.digest())
                draft.replace(self._folder / f"{name}.arrays")
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            _log.info("Could not write the %s cache: %s", name, error)
            return False
        return True

    def discard(self, name: str) -> None:
        """Remove the arrays of this name, if that is possible."""
        if self._folder:
            with suppress(OSError):
                (self._folder / f"{name}.arrays").unlink()

    def files(self) -> list[Path]:
        """List everything in the cache's folder."""
        return list(self._folder.glob("*")) if self._folder else []

    def load(self, name: str, stamp: str) -> dict[str, Array] | None:
        """Return the arrays of this name, if they are whole and were saved with this stamp."""
        if self._folder is None:
            return None
        try:
            with (self._folder / f"{name}.arrays").open("rb") as file:
                checksum = file.read(_CHECKSUM)
                stored, listed = json.loads(file.readline())
                if stored != stamp:
                    return None
                end = file.tell()
                file.seek(0)
                data = np.fromfile(file, np.uint8)
            if checksum != xxh3_64(data[_CHECKSUM:].data).digest():
                raise ValueError("it is damaged")
            arrays = {}
            for key, (kind, shape) in listed.items():
                start = end + -end % _ALIGNMENT
                arrays[key] = np.frombuffer(data, kind, int(np.prod(shape)), start).reshape(shape)
                end = start + arrays[key].nbytes
        except (OSError, TypeError, ValueError) as error:
            _log.info("The %s cache will be rebuilt: %s", name, error)
            return None
        return arrays
