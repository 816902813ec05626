"""What cannot be rebuilt from the documents."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hybrid_retriever.models.identity import ModelIdentity
from hybrid_retriever.text.analyzer import Analyzer, AnyAnalyzer, CustomAnalyzer
from hybrid_retriever.text.languages import language_code
from hybrid_retriever.types.errors import MismatchError

FORMAT = 2


@dataclass(frozen=True)
class Manifest:
    model: ModelIdentity | None = None
    analyzer: str = ""
    """The name of the user's own analyzer; empty for the built-in one."""
    analyzer_stamp: str = ""
    language: str | None = None
    """The language that the user named for every document. Otherwise each has its own."""
    tuned: dict[str, Any] = field(default_factory=dict)
    shadowed: bool = False
    """Whether every row came from us, and so has the numeric twins of its dates."""
    lost_vectors: bool = False
    """Whether a migration left zeros in place of vectors that it could not rescue."""

    def inheriting(self, source: Manifest, empty: bool) -> Manifest:
        """With the settings of the index whose documents are being copied in."""
        manifest = replace(self, tuned=self.tuned or source.tuned)
        return replace(manifest, language=self.language or source.language) if empty else manifest

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Manifest:
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise MismatchError(
                f"This index has format {stored['format']}, newer than the format {FORMAT} that "
                "this release reads. Upgrade hybrid-retriever."
            )
        if stored.pop("format") == 1:  # it also kept a language that was only detected
            del stored["language_age"]
            stored["language"] = stored["language"] if stored.pop("language_given") else None
        return cls(**{**stored, "model": stored["model"] and ModelIdentity(**stored["model"])})


class Analysis:
    """The user's `analyzer=` and `language=`, reconciled with what an index was built with."""

    def __init__(self, analyzer: Any = None, language: str | None = None) -> None:
        if analyzer is not None and language is not None:
            raise ValueError("language= applies to the built-in analyzer; give only one of them.")
        if type(analyzer) is Analyzer:
            analyzer, language = None, analyzer.language
        self._custom = None if analyzer is None else CustomAnalyzer(analyzer)
        self._language = None if language is None else language_code(language)

    def apply(self, manifest: Manifest | None) -> Manifest:
        """The stored manifest, or a new one, with the user's choices in it."""
        if manifest is None and self._custom:
            return Manifest(analyzer=self._custom.name, analyzer_stamp=self._custom.stamp)
        manifest = manifest or Manifest()
        self._check(manifest)
        if self._language:
            return replace(manifest, language=self._language)
        return manifest

    def analyzer(self, manifest: Manifest) -> AnyAnalyzer:
        self._check(manifest)
        return self._custom or Analyzer(manifest.language)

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
