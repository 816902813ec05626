"""Matches paths with .gitignore patterns, exactly as git does.

The libraries for this also match a pattern against the folders above a path, and refuse lines that
git accepts. Either difference would select other files than git does.
"""

import os
import re
import string
from collections.abc import Iterable
from typing import NamedTuple

_TOKEN = re.compile(
    r"(?s)\*+|\\.|\[[!^]?+(?:\[:[^\]]*:\]|\\.|[^\\])(?:\[:[^\]]*:\]|\\.|[^\]\\])*+\]|."
)
_MEMBER = re.compile(r"(?s)\[:([^\]]*):\]|\\?(.)(?:-\\?(.))?")
_WITHOUT_TRAILING_SPACES = re.compile(r"(?s)(?: *+(?:\\.|[^ ]))*+")
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": _GRAPHIC,
    "lower": string.ascii_lowercase,
    "print": _GRAPHIC + " ",
    "punct": string.punctuation,
    "space": " \t\n\r",
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
_NOTHING = "(?!)"


class _Rule(NamedTuple):
    regex: re.Pattern[str]
    negated: bool
    folders_only: bool
    anchored: bool


class Patterns:
    """The patterns of one .gitignore file, which lies in the folder `base`."""

    def __init__(self, base: str, lines: Iterable[str]) -> None:
        self._start = len(os.path.join(base, ""))
        self._rules = [rule for line in lines if (rule := _rule(_bytewise(line)))][::-1]

    def match_path(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches the path lists it. None if no pattern matches."""
        if len(path) <= self._start:
            return None
        relative = _bytewise(path[self._start :].replace(os.sep, "/"))
        name = relative.rpartition("/")[2]
        for regex, negated, folders_only, anchored in self._rules:
            if (is_folder or not folders_only) and regex.fullmatch(relative if anchored else name):
                return not negated
        return None

    def match_path_or_parent(self, path: str, is_folder: bool) -> bool:
        """Whether the path is listed, or else the nearest folder above it that is matched."""
        while len(path) > self._start:
            if (is_listed := self.match_path(path, is_folder)) is not None:
                return is_listed
            path, is_folder = os.path.dirname(path), True
        return False


def _bytewise(text: str) -> str:
    """Returns a character for each byte, because git compares bytes and not characters."""
    return text if text.isascii() else os.fsencode(text).decode("latin-1")


def _rule(line: str) -> _Rule | None:
    line = match[0] if (match := _WITHOUT_TRAILING_SPACES.match(line)) else line
    pattern = line.removeprefix("!").removesuffix("/")
    if not pattern or line.startswith("#"):
        return None
    regex = re.compile(_translated(pattern.removeprefix("/")), re.DOTALL)
    return _Rule(regex, line.startswith("!"), line.endswith("/"), "/" in pattern)


def _translated(pattern: str) -> str:
    segments: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token in ("/", "\\/"):
            segments.append([])
        else:
            segments[-1].append(token)
    regex = ""
    for at, tokens in enumerate(segments, 1):
        is_last = at == len(segments)
        if len(tokens) == 1 and tokens[0].startswith("**"):
            any_folders = "(?:[^/]+/)*"
            regex += ".+" if is_last else any_folders * (not regex.endswith(any_folders))
        else:
            regex += _segment(tokens) + "/" * (not is_last)
    return regex


def _segment(tokens: list[str]) -> str:
    """Translates one path segment. Atomic groups keep many stars from backtracking for long."""
    runs = [""]
    for token in tokens:
        if token.startswith("*"):
            runs.append("")
        else:
            runs[-1] += _character(token)
    first, *rest = runs
    between = "".join(f"(?>[^/]*?{run})" for run in rest[:-1])
    return f"{first}{between}[^/]*{rest[-1]}" if rest else first


def _character(token: str) -> str:
    # In git, an unclosed bracket or a trailing backslash matches nothing.
    if token in ("[", "\\"):
        return _NOTHING
    if not token.startswith("["):
        return "[^/]" if token == "?" else re.escape(token[-1])
    negated, members = token[1] in "!^", ""
    for kind, low, high in _MEMBER.findall(token[1 + negated : -1]):
        if low:  # A range that runs backwards still matches its first character.
            members += f"{re.escape(low)}-{re.escape(max(low, high))}"
        elif kind in _CLASSES:
            members += re.escape(_CLASSES[kind])
        else:
            return _NOTHING
    return f"(?!/)[{'^' * negated}{members}]"
