"""Removes base64 data and data URIs from text, since they match a query only by chance."""

import re

_DATA_URI = re.compile(
    r"data:[\w/+.-]{1,60}(?:;[\w=.-]{1,40}){0,3};base64,\s*+"
    r"(?:[A-Za-z0-9+/]{40,}+[ \t]*+\n[ \t]*+(?=[A-Za-z0-9+/]{40}|[A-Za-z0-9+/=]*+[\"')]))*+"
    r"[A-Za-z0-9+/=]*+"
    r"|data:image/[\w+.-]{1,30}(?:;[\w=.-]{1,40}){0,3},(?:%[^\s\")]*+|<svg[^\"\n]*?</svg>)"
)
# Matches long lines of base64, and a short last line before a fence or padding.
_BASE64 = re.compile(
    r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{60,}+(?:\s++[A-Za-z0-9+/]{60,}+)*+"
    r"(?:\s++[A-Za-z0-9+/]++(?==|\s*+(?:```|~~~|---)))?={0,2}"
)
_SHORTEST = 256


def strip_base64(text: str) -> str:
    """Removes embedded data but keeps its line breaks, so that line numbers stay true."""
    return _BASE64.sub(_strip_if_base64, _DATA_URI.sub(_line_breaks, text))


def _line_breaks(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _strip_if_base64(match: re.Match[str]) -> str:
    """Keeps checksums and gene sequences, which use fewer distinct characters than base64."""
    is_base64 = len(match[0]) >= _SHORTEST and len(set(match[0])) > 48
    return _line_breaks(match) if is_base64 else match[0]
