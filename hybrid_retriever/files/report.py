"""The report that `HybridIndex.add_files` returns."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hybrid_retriever.types.explain import printable

EXCLUDED, NOT_INCLUDED = "matched by exclude", "not matched by include"


@dataclass(repr=False)
class FileReport:
    """What a call to `HybridIndex.add_files` did. Printing it shows `messages` and `summary`."""

    files: int = 0
    """How many of the files under the given paths are in the index now."""
    unchanged: int = 0
    """How many of those did not have to be read again."""
    chunks: int = 0
    """How many chunks those files have."""
    new: int = 0
    """How many chunks were added."""
    removed: int = 0
    """How many chunks were removed."""
    skipped: dict[Path, str] = field(default_factory=dict)
    """Each file or folder that was left out, with the reason."""
    binaries: list[Path] = field(default_factory=list)
    """The images and other binaries that were passed over."""
    notes: dict[Path, list[str]] = field(default_factory=dict)
    """For each file, what had to be guessed or left out, such as the order of day and month."""
    exposed: list[Path] = field(default_factory=list)
    """The files whose keys or credentials were in the index until this call. See `advice`."""

    @property
    def advice(self) -> str | None:
        """What to do about the `exposed` files, if there are any."""
        if not self.exposed:
            return None
        return printable(
            f"dropped the keys or credentials of {', '.join(map(str, self.exposed))} from the "
            "index. Call compact(), or run `hybrid-retriever compact`, to erase them from its files"
        )

    @property
    def messages(self) -> list[str]:
        """A line for each skipped file and each note, one for all binaries, and any advice."""
        patterns = Counter(why for why in self.skipped.values() if why in (EXCLUDED, NOT_INCLUDED))
        lines = [f"skipped {p}: {why}" for p, why in self.skipped.items() if why not in patterns]
        lines += [f"skipped {n:,} path{'s' * (n != 1)}: {why}" for why, n in patterns.items()]
        lines += [f"{path}: {note}" for path, notes in self.notes.items() for note in notes]
        if count := len(self.binaries):
            kinds = Counter(path.suffix.lower() or path.name for path in self.binaries)
            named = ", ".join(kind for kind, _ in kinds.most_common(5)) + ", …" * (len(kinds) > 5)
            what = "image or other binary" if count == 1 else "images and other binaries"
            lines.append(f"passed over {count:,} {what} ({named})")
        return [printable(line) for line in [*lines, self.advice] if line]

    @property
    def summary(self) -> str:
        """The counts of files and chunks, on one line."""
        return f"{self.files} files, {self.chunks} chunks: {self.new} new, {self.removed} removed."

    def __repr__(self) -> str:
        return "\n".join([*self.messages, self.summary])
