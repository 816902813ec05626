"""The options of `add_files`: as given in a call, as stored, and as they apply to one path."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hybrid_retriever.files import readers, splitters
from hybrid_retriever.files.chunking import CHUNK_SIZE
from hybrid_retriever.files.gitignore import Patterns
from hybrid_retriever.files.splitters import Splitter
from hybrid_retriever.files.stamps import RESERVED
from hybrid_retriever.filters import globs
from hybrid_retriever.indexing import writer
from hybrid_retriever.support import checks
from hybrid_retriever.types import values
from hybrid_retriever.types.documents import Document

type StoredOptions = dict[str, dict[str, Any]]
"""The type of `Manifest.paths`: each real path's options, and its "names" as they were given."""


@dataclass(frozen=True)
class CallOptions:
    """The checked options of one call to `add_files`."""

    stored: dict[str, Any] = field(default_factory=dict)
    """The options in their stored form. An empty value clears the option."""
    splitter: Splitter | None = None

    @classmethod
    def checked(
        cls,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        chunk_size: int | None = None,
        splitter: Any = None,
    ) -> CallOptions:
        """Checks and converts the arguments of `HybridIndex.add_files`."""
        stored: dict[str, Any] = {}
        for name, patterns in (("include", include), ("exclude", exclude)):
            if patterns is not None:
                stored[name] = _patterns(patterns, name)
        if metadata is not None:
            stored["metadata"] = _metadata(metadata)
        if chunk_size is not None:
            stored["chunk_size"] = 0 if chunk_size == 0 else readers.check_chunk_size(chunk_size)
        clears = isinstance(splitter, bool | str | list | tuple) and not splitter
        split = splitters.as_splitter(None if clears else splitter)
        if splitter is not None:
            stored["splitter"] = "" if clears else splitters.identity(splitter)
        return cls(stored, split)


def _patterns(given: str | Iterable[str], what: str) -> list[str]:
    lines = []
    for item in [given] if isinstance(given, str) else checks.check_list(given, what):
        pattern = checks.check_text(item, f"A pattern in {what}", checks.MAX_ID_CHARACTERS)
        lines += globs.alternatives(pattern[1:] if pattern.startswith("./") else pattern)
    return list(filter(None, lines))


def _metadata(given: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f'metadata must be a dict such as {{"team": "hr"}}, not {given!r:.80}.')
    if ours := RESERVED.intersection(given):
        raise ValueError(f"add_files sets the metadata {min(ours)!r} itself. Use another key.")
    [probe] = writer.as_stored([Document("metadata=", "", dict(given))])
    return dict(json.loads(values.dumps(probe.metadata)))


@dataclass(frozen=True)
class Options:
    """The options that apply to one path, including those inherited from folders above it."""

    root: str | None = None
    """The outermost added path that contains this one, or is this one."""
    include: Patterns | None = None
    exclude: Patterns | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    chunk_size: int = CHUNK_SIZE
    splitter: Splitter | None = None
    lacks_splitter: bool = False
    """Whether the path was cut by a splitter that this call was not given."""


class PathOptions:
    """An index's stored options for each path, as one call changes them."""

    def __init__(self, record: StoredOptions, given: CallOptions) -> None:
        self.record, self._given = dict(record), given
        self._named: dict[str, list[str]] = {}
        for real, entry in record.items():
            for name in entry.get("names", ()):
                self._named.setdefault(name, []).append(real)

    def at(self, real: str) -> Options:
        """Returns the options for a path. The deepest path that sets an option or key wins."""
        options = Options()
        for path in reversed(list(self_and_parents(real))):
            options = self.below(options, path)
        return options

    def below(self, options: Options, real: str) -> Options:
        """Returns the options for a path, given those of its folder."""
        if (entry := self.record.get(real)) is None:
            return options
        own: dict[str, Any] = {
            name: Patterns(real, entry[name]) for name in ("include", "exclude") if name in entry
        }
        if "splitter" in entry:
            is_given = entry["splitter"] == self._given.stored.get("splitter")
            own |= {"splitter": self._given.splitter, "lacks_splitter": not is_given}
        metadata = {key: values.decode(value) for key, value in entry.get("metadata", {}).items()}
        return replace(
            options,
            root=options.root or real,
            metadata=options.metadata | metadata,
            chunk_size=entry.get("chunk_size", options.chunk_size),
            **own,
        )

    def add(self, path: Path, is_folder: bool) -> None:
        """Stores the call's options for a path that the call names."""
        real, name = real_path(path), _absolute(path)
        before = self.at(real)
        if before.lacks_splitter and "splitter" not in self._given.stored:
            return
        entry = self.record.get(real, {}) | self._given.stored
        unused = set() if is_folder else {"include", "exclude"}
        # A splitter that repeats the parent folder's is not stored, so it changes with that one.
        above = self.at(os.path.dirname(real))
        if above.splitter and not above.lacks_splitter and "splitter" in self._given.stored:
            unused.add("splitter")
        entry = {key: value for key, value in entry.items() if value and key not in unused}
        # A plain file without options is not stored, or a long list would swell the manifest.
        if entry or is_folder or (name != real and (path.is_symlink() or not before.root)):
            self.record[real] = entry | {"names": sorted({*entry.get("names", ()), name})}
        else:
            self.record.pop(real, None)

    def former_targets(self, path: Path) -> list[str]:
        """Returns where a path led when it was added, if a link in it has been repointed."""
        name = _absolute(path)
        return [old + name[len(link) :] for link, old, _ in self._repointed(name)]

    def follow_links(self, path: Path) -> list[str]:
        """Moves the options of a repointed link's old target to its new one.

        Returns the former targets that no other added path leads to.
        """
        name, left = _absolute(path), []
        for link, old, new in self._repointed(name):
            inside = {
                real: entry for real, entry in self.record.items() if old in self_and_parents(real)
            }
            for real, entry in inside.items():
                moved = new + real[len(old) :]
                names = [other for other in entry["names"] if link in self_and_parents(other)]
                known = self.record.get(moved, {"names": []})
                self.record[moved] = entry | known | {"names": sorted({*known["names"], *names})}
            others = [other for other in self.record[old]["names"] if other != link]
            if link == name:
                self.record[old] = self.record[old] | {"names": others}
            is_wanted = any(real_path(other) == old for other in others)
            if not (is_wanted or self.at(os.path.dirname(old)).root):
                left.append(old + name[len(link) :])
                for real in inside if link == name else ():
                    if new not in self_and_parents(real):
                        del self.record[real]
        return left

    def _repointed(self, name: str) -> list[tuple[str, str, str]]:
        """Lists each added link on the way to this path, with its old and its new target."""
        return [
            (link, old, new)
            for link in self_and_parents(name)
            for old in self._named.get(link, ())
            if old in self.record and (new := real_path(link)) != old
        ]


def self_and_parents(path: str) -> Iterator[str]:
    """Yields the path, then each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def real_path(path: str | Path) -> str:
    """Returns the absolute path with links resolved, which identifies a file."""
    return storable(os.path.realpath(path))


def storable(path: str | Path) -> str:
    """Returns the path as valid Unicode, which a file's name need not be but stored text must."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _absolute(path: Path) -> str:
    """Returns the absolute path with links unresolved. A `..` after a link is not folded away."""
    folded = os.path.abspath(path)
    is_same = ".." not in path.parts or real_path(folded) == real_path(path)
    return storable(folded if is_same else path.absolute())
