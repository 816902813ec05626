"""Finds the files under some paths, leaving out hidden, ignored and excluded ones."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hybrid_retriever.files import credentials
from hybrid_retriever.files.gitignore import Patterns
from hybrid_retriever.files.loading import CredentialsError
from hybrid_retriever.files.options import Options, PathOptions, real_path, storable
from hybrid_retriever.files.report import EXCLUDED, NOT_INCLUDED
from hybrid_retriever.store.opening import is_index
from hybrid_retriever.support import checks

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
type Skip = Callable[[Path, str | Exception], None]

_NO_SPLITTER = (
    "it was cut by a splitter, and is left as it is. Pass that splitter= again, "
    "or splitter=False to do without"
)


class Entry(NamedTuple):
    """A file that the walk found."""

    path: Path
    """The path by which the walk reached the file."""
    real: str
    """The absolute path with links resolved, which identifies the file."""
    options: Options
    is_named: bool = False
    """Whether the user named the file itself, and not only a folder above it."""

    @property
    def relative(self) -> str:
        """The path below the added folder, with `/`, or the file's name if it lies in none."""
        if (root := self.options.root) is None or root == self.real:
            return storable(self.path.name)
        return self.real[len(root) :].replace(os.sep, "/").lstrip("/")


def checked(paths: Paths) -> list[Path]:
    """Returns the paths as a list. Raises for a value that is no path, or an index folder."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else checks.check_list(paths, "paths")
    for path in listed:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise TypeError(f"A path must name a file or a folder, not {path!r:.80}.")
    roots = [Path(os.path.expanduser(path)) for path in listed]
    if stored := next(filter(is_index, roots), None):
        raise ValueError(f"{stored} is an index folder. An index needs a folder of its own.")
    return roots


def no_such(path: Path) -> FileNotFoundError:
    """Returns the error for a path that does not exist."""
    return FileNotFoundError(f"{path}: no such file or folder")


def walk(roots: Sequence[Path], known: PathOptions, skip: Skip) -> list[Entry]:
    """Lists each file under the roots once, and calls `skip` for each path that is left out.

    A file that is itself a root is listed even if it is hidden or ignored.
    """
    entries: dict[str, Entry] = {}
    skipped: dict[Path, str | Exception] = {}
    for root in roots:
        try:
            for entry in _entries(root, known, skipped.__setitem__):
                if (first := entries.setdefault(entry.real, entry)).is_named < entry.is_named:
                    entries[entry.real] = first._replace(is_named=True)
        except OSError as error:
            skipped[root] = error
    named = {entry.path for entry in entries.values() if entry.is_named}
    for path, reason in skipped.items():
        if path not in named:
            skip(path, reason)
    return list(entries.values())


def _entries(root: Path, known: PathOptions, skip: Skip) -> Iterator[Entry]:
    real, mode = real_path(root), root.stat().st_mode
    if (options := known.at(real)).lacks_splitter:
        skip(root, ValueError(_NO_SPLITTER))
    elif stat.S_ISREG(mode):
        yield Entry(root, real, options, is_named=True)
    elif not stat.S_ISDIR(mode):
        skip(root, "not a regular file")
    else:
        yield from _below(root, real, options, known, skip)


def _below(
    root: Path, real: str, options: Options, known: PathOptions, skip: Skip
) -> Iterator[Entry]:
    """Yields the wanted files under a folder in order, and passes every other path to `skip`."""
    waiting = [(root, real, options, _inherited_rules(root.resolve()))]
    while waiting:
        folder, above, inherited, rules = waiting.pop()
        try:
            rules = [*_own_rules(folder, above), *rules]
            with os.scandir(folder) as listing:
                items = sorted(listing, key=lambda item: item.name)
        except OSError as error:
            skip(folder, error)
            continue
        folders = []
        for item in items:
            path, real = folder / item.name, os.path.join(above, storable(item.name))
            options = known.below(inherited, real)
            try:
                if reason := _reason_to_skip(item, real, options, rules):
                    skip(path, reason)
                elif item.is_dir():
                    folders.append((path, real, options, rules))
                else:
                    yield Entry(path, real, options)
            except OSError as error:
                skip(path, error)
        waiting += reversed(folders)


def _reason_to_skip(
    item: os.DirEntry[str], real: str, options: Options, rules: Sequence[Patterns]
) -> str | Exception | None:
    # ~$ marks Office's hidden lock files.
    if item.name.startswith((".", "~$")):
        return "hidden"
    if item.is_symlink() or item.is_junction():
        return "a link, which may lead out of the folder"
    if _is_ignored(real, is_folder := item.is_dir(), rules):
        return "listed in .gitignore"
    if options.exclude and options.exclude.match_path_or_parent(real, is_folder):
        return EXCLUDED
    if options.lacks_splitter:
        return ValueError(_NO_SPLITTER)
    if is_folder:
        return "an index folder" if is_index(Path(item.path)) else None
    if options.include and not options.include.match_path_or_parent(real, False):
        return NOT_INCLUDED
    if reason := credentials.by_name(item.name):
        return CredentialsError(reason)
    return None if item.is_file() else "not a regular file"


def _own_rules(folder: Path, real: str) -> list[Patterns]:
    try:
        if not stat.S_ISREG((file := folder / ".gitignore").stat().st_mode):
            return []
    except FileNotFoundError:
        return []
    text = os.fsdecode(file.read_bytes()).removeprefix("\ufeff")
    return [Patterns(real, text.replace("\r\n", "\n").split("\n"))]


def _inherited_rules(folder: Path) -> list[Patterns]:
    """Reads the .gitignore files above a folder, up to the root of its git repository."""
    above = [folder, *folder.parents]
    top = next((at for at, path in enumerate(above) if (path / ".git").exists()), 0)
    rules = [rule for path in above[1 : top + 1] for rule in _own_rules(path, storable(path))]
    # A user who names an ignored folder wants its files, so the rules above it are dropped.
    is_ignored = any(_is_ignored(storable(path), True, rules) for path in above[:top])
    return [] if is_ignored else rules


def _is_ignored(real: str, is_folder: bool, rules: Sequence[Patterns]) -> bool:
    """Whether git ignores the path. `rules` has the deepest .gitignore first, which decides."""
    for patterns in rules:
        if (is_listed := patterns.match_path(real, is_folder)) is not None:
            return is_listed
    return False
