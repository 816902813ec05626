"""Removes files that must not stay, and says so if one does."""

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PATIENCE_SECONDS = 2.0


def erase(paths: Iterable[Path]) -> list[Path]:
    """Remove files and folders, and return those that are left.

    On Windows an open file cannot be removed, so each gets a few tries.
    """
    left, deadline = list(paths), time.monotonic() + _PATIENCE_SECONDS
    while True:
        for path in left:
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        left = [path for path in left if path.exists()]
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.05)
