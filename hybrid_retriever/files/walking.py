"""Finds the files under some paths, as git would see them."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from hybrid_retriever.store.opening import is_index

type Skip = Callable[[Path, str | OSError], None]
type _Rules = list[tuple[Path, GitIgnoreSpec]]


def walk(paths: Sequence[Path], skip: Skip) -> dict[Path, Path]:
    """Each file's real path -> its path as it was reached.

    A file that is named outright is read even if it is hidden or ignored.
    """
    files: dict[Path, Path] = {}
    for path in paths:
        alone = [(path.resolve(), path)]
        for real, file in _below(path, _inherited_rules(path), skip) if path.is_dir() else alone:
            files.setdefault(real, file)
    return files


def _own_rules(folder: Path) -> _Rules:
    file = folder / ".gitignore"
    if not file.is_file():
        return []
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [(folder.resolve(), GitIgnoreSpec.from_lines(lines))]


def _inherited_rules(folder: Path) -> _Rules:
    """Those of the folders above, up to the root of the repository, if there is one."""
    rules: _Rules = []
    real = folder.resolve()
    if not (real / ".git").exists():
        for parent in real.parents:
            rules = _own_rules(parent) + rules
            if (parent / ".git").exists():
                # Whoever names an ignored folder wants what is in it.
                return [] if _ignored(real, True, rules) else rules
    return []


def _ignored(real: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, spec in reversed(rules):  # the deepest file has the last word
        verdict = spec.check_file(real.relative_to(base).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def _below(folder: Path, rules: _Rules, skip: Skip) -> Iterator[tuple[Path, Path]]:
    try:
        rules, real = rules + _own_rules(folder), folder.resolve()
        names = sorted(os.listdir(folder))
    except OSError as error:
        skip(folder, error)
        return
    for name in names:
        path = folder / name
        # .env and its kin must not end up in prompts; ~$ marks Office's hidden lock files.
        if name.startswith((".", "~$")):
            skip(path, "hidden")
        elif path.is_symlink():
            skip(path, "a link, which may lead out of the folder")
        elif _ignored(real / name, path.is_dir(), rules):
            skip(path, "listed in .gitignore")
        elif not path.is_dir():
            yield real / name, path
        elif is_index(path):
            skip(path, "an index folder")
        else:
            yield from _below(path, rules, skip)
