"""An index's stored settings, and the options that a user opens it with."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hybrid_retriever.models.identity import ModelIdentity
from hybrid_retriever.support import checks
from hybrid_retriever.text.analyzer import Analyzer, CustomAnalyzer
from hybrid_retriever.text.fields import Indexer
from hybrid_retriever.text.languages import language_code
from hybrid_retriever.types.errors import MismatchError

FORMAT = 3


@dataclass(frozen=True)
class Manifest:
    """Everything about an index that cannot be rebuilt from its documents.

    The fields' names are part of the stored format.
    """

    model: ModelIdentity | None = None
    """The model that made the vectors. The first write sets it."""
    analyzer: str = ""
    """The name of the user's own analyzer; empty for the built-in one."""
    analyzer_stamp: str = ""
    """A fingerprint of the terms that the user's analyzer makes."""
    language: str | None = None
    """The language that the user named for every document. Otherwise each has its own."""
    fields: list[str] | None = None
    """The metadata keys that the user named for keyword search."""
    windows: bool | None = None
    """Whether the user asked for windows, or for none."""
    has_windows: bool = False
    """Whether any windows have been written to the servers, and so have to be searched."""
    tuned: dict[str, Any] = field(default_factory=dict)
    """The weights and the fusion that `store_tuning` was given."""
    paths: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The options that `add_files` was given for each path, as JSON values."""
    shadowed: bool = False
    """Whether we wrote every Chroma row, so that each date is also stored as a number."""
    lost_vectors: bool = False
    """Whether zeros stand in for vectors that could not be read from Chroma's files."""

    def inheriting(self, source: Manifest, empty: bool) -> Manifest:
        """Fill in the unset settings from those of an index that is being copied into this one."""
        manifest = replace(self, tuned=self.tuned or source.tuned, paths=source.paths | self.paths)
        chosen = ("language", "fields", "windows") if empty else ()
        return replace(
            manifest, **{n: getattr(source, n) for n in chosen if getattr(self, n) is None}
        )

    def to_json(self) -> str:
        """Return the manifest as it is stored, in the current format."""
        return json.dumps({"format": FORMAT, **asdict(self)}, sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Manifest:
        """Read a stored manifest of any older format, and refuse a newer one."""
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise MismatchError(
                f"This index has format {stored['format']}, newer than the format {FORMAT} that "
                "this release reads. Upgrade hybrid-retriever."
            )
        if stored.pop("format") == 1:  # Format 1 also stored a language that was only detected.
            stored.pop("language_age", None)
            stored["language"] = stored["language"] if stored.pop("language_given") else None
        return cls(**{**stored, "model": stored["model"] and ModelIdentity(**stored["model"])})


class StoreOptions:
    """The options that decide how documents are indexed, as the user gave them when opening."""

    def __init__(
        self,
        analyzer: Any = None,
        language: str | None = None,
        fields: Iterable[str] | None = None,
        windows: bool | None = None,
    ) -> None:
        if windows is not None and not isinstance(windows, bool):
            raise TypeError(f"windows must be True or False, not {windows!r}.")
        if analyzer is not None and language is not None:
            raise ValueError("language= applies to the built-in analyzer; give only one of them.")
        if type(analyzer) is Analyzer:
            analyzer, language = None, analyzer.language
        self._custom = None if analyzer is None else CustomAnalyzer(analyzer)
        keys = None if fields is None else checks.check_list(fields, "fields")
        chosen = {
            "language": None if language is None else language_code(language),
            "fields": keys
            and [checks.check_text(k, "A field", checks.MAX_ID_CHARACTERS) for k in keys],
            "windows": windows,
        }
        self._chosen: dict[str, Any] = {k: v for k, v in chosen.items() if v is not None}

    def apply(self, manifest: Manifest | None) -> Manifest:
        """Return the stored manifest, or a new one, with these options set in it."""
        if manifest is None and self._custom:
            manifest = Manifest(analyzer=self._custom.name, analyzer_stamp=self._custom.stamp)
        self._check(manifest := manifest or Manifest())
        return replace(manifest, **self._chosen)

    def indexer(self, manifest: Manifest) -> Indexer:
        """Return what makes this index's terms. Another analyzer than its own is refused."""
        self._check(manifest)
        return Indexer(self._custom or Analyzer(manifest.language), manifest.fields)

    def _check(self, manifest: Manifest) -> None:
        if manifest.analyzer_stamp != (self._custom.stamp if self._custom else ""):
            built = (
                f"the analyzer {manifest.analyzer}"
                if manifest.analyzer
                else "the built-in analyzer"
            )
            given = (
                f"{self._custom.name} gives different terms" if self._custom else "none was given"
            )
            raise MismatchError(
                f"This index was built with {built}, and {given}. Open it with the same analyzer=, "
                "or build a new index."
            )


# Pickles made by release 0.2 refer to the class by this name.
Choices = StoreOptions
