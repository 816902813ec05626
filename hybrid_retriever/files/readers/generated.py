"""Recognises lock files and minified or generated code, which would crowd out useful hits."""

import re

from hybrid_retriever.files.loading import File, UnwantedError

_LOCK_FILE = re.compile(
    r"(?i)(?:.*[.-]lock(?:file|\.json|\.ya?ml|\.hcl)?|pylock\.(?:.*\.)?toml|go\.(?:work\.)?sum"
    r"|npm-shrinkwrap\.json|Package\.resolved)(?:\.gz)?"
)
_MINIFIED_NAME = re.compile(
    r"(?i).*(?:[.-]min\.(?:[cm]?js|css)|\.(?:[cm]?js|css|ts)\.map)(?:\.gz)?"
)
_MINIFIABLE = (".js", ".mjs", ".cjs", ".css")
_LONG_LINE = 500
_OPENING_COMMENTS = re.compile(
    r"""(?s)(?:\s*+(?:(?://|#|--|;|<\?)[^\n]*|/\*.*?\*/|<!--.*?-->|\"\"\".*?\"\"\"))*+"""
)
# Matches the conventional markers, and a comment line that says that the file is generated.
_MARK = re.compile(
    r"(?im)^\W*(?:@generated\b|auto-?generated ?/?>"
    r"|(?:this (?:file|code) (?:is|was|has been) (?:auto-?|automatically |machine[ -])generated"
    r"|(?:auto-?|automatically )generated (?:by|from|file)\b))"
)
_GENERATED = re.compile(r"(?i)generated\b")
_DO_NOT_EDIT = re.compile(r"(?i)\b(?:do not|don't) (?:\w+ )?(?:edit|modify)\b")


def check_name(file: File) -> None:
    """Raises UnwantedError for a lock file, and for one that is named as minified."""
    if _LOCK_FILE.fullmatch(file.name):
        raise UnwantedError("a lock file")
    if _MINIFIED_NAME.fullmatch(file.name):
        raise UnwantedError("minified code" if file.kind != ".map" else "a source map")


def check_code(file: File, text: str) -> None:
    """Raises UnwantedError for code that is minified, or opens by saying that it was generated."""
    in_long_lines = sum(len(line) for line in text.split("\n") if len(line) > _LONG_LINE)
    # Counting spaces spares code with long strings of prose, which minified code lacks.
    if file.kind in _MINIFIABLE and 2 * in_long_lines > len(text) > 10 * text.count(" "):
        raise UnwantedError("minified code")
    opening = match[0] if (match := _OPENING_COMMENTS.match(text[:3000])) else ""
    if _MARK.search(opening) or (_GENERATED.search(opening) and _DO_NOT_EDIT.search(opening)):
        raise UnwantedError("generated code, as its first comment says")
