"""Removes images and other data that were packed into text. They match words only by chance."""

import re

_DATA_URI = re.compile(
    r"data:[\w/+.-]{1,60}(?:;[\w=.-]{1,40}){0,3};base64,\s*+"
    r"(?:[A-Za-z0-9+/]{40,}+[ \t]*+\n[ \t]*+(?=[A-Za-z0-9+/]{40}|[A-Za-z0-9+/=]*+[\"')]))*+"
    r"[A-Za-z0-9+/=]*+"
    r"|data:image/[\w+.-]{1,30}(?:;[\w=.-]{1,40}){0,3},%[^\s\")]*+"
)
# Long lines of base64, and the short last one before a fence, a quote or padding.
_BASE64 = re.compile(
    r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{60,}+(?:\s++[A-Za-z0-9+/]{60,}+)*+"
    r"(?:\s++[A-Za-z0-9+/]++(?==|\s*+(?:```|~~~|---)))?={0,2}"
)
_SHORTEST = 256


def without_packed_data(text: str) -> str:
    """Line breaks stay, so that the lines below keep their numbers."""
    return _BASE64.sub(_if_packed, _DATA_URI.sub(_line_breaks, text))


def _line_breaks(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _if_packed(match: re.Match[str]) -> str:
    """Checksums and gene sequences use fewer kinds of character."""
    is_packed = len(match[0]) >= _SHORTEST and len(set(match[0])) > 48
    return _line_breaks(match) if is_packed else match[0]
