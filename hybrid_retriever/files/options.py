"""The options of `add_files`: those of one call, those on record, and those in force at a path."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hybrid_retriever.files import readers, splitters
from hybrid_retriever.files.chunking import CHUNK_SIZE
from hybrid_retriever.files.patterns import Patterns
from hybrid_retriever.files.records import OUR_KEYS
from hybrid_retriever.files.splitters import Splitter
from hybrid_retriever.filters import globs
from hybrid_retriever.indexing import writer
from hybrid_retriever.support import checks
from hybrid_retriever.types import values
from hybrid_retriever.types.documents import Document

type Record = dict[str, dict[str, Any]]
"""`Manifest.paths`: a real path -> its options, and under "names" the paths it was added by."""


@dataclass(frozen=True)
class Given:
    """One call's options, checked."""

    stored: dict[str, Any] = field(default_factory=dict)
    """As the record keeps them. An empty value clears the option."""
    splitter: Splitter | None = None

    @classmethod
    def checked(
        cls,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        chunk_size: int | None = None,
        splitter: Any = None,
    ) -> Given:
        """Takes what `HybridIndex.add_files` takes."""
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
    if ours := OUR_KEYS.intersection(given):
        raise ValueError(f"add_files sets the metadata {min(ours)!r} itself. Use another key.")
    [probe] = writer.as_stored([Document("metadata=", "", dict(given))])
    return dict(json.loads(values.dumps(probe.metadata)))


@dataclass(frozen=True)
class Options:
    """Those in force at one path."""

    root: str | None = None
    """The outermost added path that it lies in, or is."""
    include: Patterns | None = None
    exclude: Patterns | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    chunk_size: int = CHUNK_SIZE
    splitter: Splitter | None = None
    lacks_splitter: bool = False
    """Whether it was cut by a splitter that this call was not given."""


class PathOptions:
    """An index's record of paths, as one call changes it. Without an index it starts empty."""

    def __init__(self, record: Record, given: Given) -> None:
        self.record, self._given = dict(record), given
        self._named: dict[str, list[str]] = {}
        for real, entry in record.items():
            for name in entry.get("names", ()):
                self._named.setdefault(name, []).append(real)

    def at(self, real: str) -> Options:
        """The deepest path that has an option decides it, and of metadata each key."""
        options = Options()
        for path in reversed(list(lineage(real))):
            options = self.below(options, path)
        return options

    def below(self, options: Options, real: str) -> Options:
        """Those at a path, given those of its folder."""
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
        """Puts the call's options on record for a path that it names."""
        real, name = real_path(path), _absolute(path)
        before = self.at(real)
        if before.lacks_splitter and "splitter" not in self._given.stored:
            return
        entry = self.record.get(real, {}) | self._given.stored
        unused = set() if is_folder else {"include", "exclude"}
        # A splitter that is only passed again stays that of the folder above, to change with it.
        above = self.at(os.path.dirname(real))
        if above.splitter and not above.lacks_splitter and "splitter" in self._given.stored:
            unused.add("splitter")
        entry = {key: value for key, value in entry.items() if value and key not in unused}
        # A long list of plain files would swell the record, and has nothing to put in it.
        if entry or is_folder or (name != real and (path.is_symlink() or not before.root)):
            self.record[real] = entry | {"names": sorted({*entry.get("names", ()), name})}
        else:
            self.record.pop(real, None)

    def former(self, path: Path) -> list[str]:
        """Where a path led when it was added, if a link on the way has since been repointed."""
        name = _absolute(path)
        return [old + name[len(link) :] for link, old, _ in self._repointed(name)]

    def follow(self, path: Path) -> list[str]:
        """Gives a link's new target the options of the old. Returns those of `former` that no
        other added path leads to.
        """
        name, left = _absolute(path), []
        for link, old, new in self._repointed(name):
            inside = {real: entry for real, entry in self.record.items() if old in lineage(real)}
            for real, entry in inside.items():
                moved = new + real[len(old) :]
                names = [other for other in entry["names"] if link in lineage(other)]
                known = self.record.get(moved, {"names": []})
                self.record[moved] = entry | known | {"names": sorted({*known["names"], *names})}
            others = [other for other in self.record[old]["names"] if other != link]
            if link == name:
                self.record[old] = self.record[old] | {"names": others}
            is_wanted = any(real_path(other) == old for other in others)
            if not (is_wanted or self.at(os.path.dirname(old)).root):
                left.append(old + name[len(link) :])
                for real in inside if link == name else ():
                    if new not in lineage(real):
                        del self.record[real]
        return left

    def _repointed(self, name: str) -> list[tuple[str, str, str]]:
        """Each added path on the way to this one, with its old and its new target."""
        return [
            (link, old, new)
            for link in lineage(name)
            for old in self._named.get(link, ())
            if old in self.record and (new := real_path(link)) != old
        ]


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def real_path(path: str | Path) -> str:
    """What a file is known by: its absolute path, with links resolved."""
    return storable(os.path.realpath(path))


def storable(path: str | Path) -> str:
    """A name need not be valid Unicode, though what is stored must be."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _absolute(path: Path) -> str:
    """With its links unresolved. After a link, `..` cannot simply be folded away."""
    folded = os.path.abspath(path)
    is_same = ".." not in path.parts or real_path(folded) == real_path(path)
    return storable(folded if is_same else path.absolute())
