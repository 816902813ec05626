"""Simulates Windows' rule that an open or mapped file cannot be removed or replaced.

It sees this process and its children, and only Python's calls: not SQLite's or Chroma's.
"""

import errno
import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

_watched = []


def files_in_use():
    children = (file.read_text().split() for file in Path("/proc/self/task").glob("*/children"))
    processes = ["self"]
    with suppress(OSError):  # a thread has just ended
        processes += [child for some in children for child in some]
    used = set()
    for process in processes:
        with suppress(OSError):
            used.update(map(os.path.realpath, Path("/proc", process, "fd").iterdir()))
            maps = Path("/proc", process, "maps").read_text().splitlines()
            used.update(line.split(maxsplit=5)[-1] for line in maps)
    return used


def _refuse(event, arguments):
    if _watched and event in ("os.remove", "os.rename"):
        count = len(arguments) // 2
        for name, folder in zip(arguments[:count], arguments[count:], strict=True):
            base = "" if folder in (None, -1) else f"/proc/self/fd/{folder}"
            path = os.path.realpath(os.path.join(base, os.fsdecode(name)))
            if path.startswith(_watched[-1]) and any(
                f"{used}/".startswith(f"{path}/") for used in files_in_use()
            ):
                raise PermissionError(errno.EACCES, "The file is in use", path)


sys.addaudithook(_refuse)


@contextmanager
def enforced(folder):
    """Under this folder. The innermost call counts."""
    _watched.append(os.path.realpath(folder))
    try:
        yield
    finally:
        _watched.pop()


def lifted():
    """For what a test does that only other systems allow."""
    return enforced(os.devnull)
