"""What `HybridIndex.add_files` did."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hybrid_retriever.types.explain import printable


@dataclass(repr=False)
class FileReport:
    """What `HybridIndex.add_files` did. Printed, it is its `messages` and its `summary`."""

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
    """What was in doubt in files that were read, such as a date that could be read in two ways."""

    @property
    def messages(self) -> list[str]:
        """A line for each skipped file and each note, and one for all binaries."""
        lines = [f"skipped {path}: {reason}" for path, reason in self.skipped.items()]
        lines += [f"{path}: {note}" for path, notes in self.notes.items() for note in notes]
        if count := len(self.binaries):
            kinds = Counter(path.suffix.lower() or path.name for path in self.binaries)
            named = ", ".join(kind for kind, _ in kinds.most_common(5)) + ", …" * (len(kinds) > 5)
            what = "image or other binary" if count == 1 else "images and other binaries"
            lines.append(f"passed over {count:,} {what} ({named})")
        return [printable(line) for line in lines]

    @property
    def summary(self) -> str:
        """The counts, on one line."""
        return f"{self.files} files, {self.chunks} chunks: {self.new} new, {self.removed} removed."

    def __repr__(self) -> str:
        return "\n".join([*self.messages, self.summary])
