"""Masks private keys in a reader's blocks, before chunking, so that it works for every format.

A key may lie in one block, or have a paragraph, a row or a string literal for each of its lines.
"""

import re
from dataclasses import replace
from typing import Any

from hybrid_retriever.files.blocks import Block, Part

MASK = "[masked]"
_LABEL = r"\s+(?:[A-Z0-9]+\s+){0,3}PRIVATE\s+KEY(?:\s+BLOCK)?"
# The last alternative is the start of a PEM file that was base64-encoded again, as in Kubernetes.
_BEGIN = re.compile(rf"BEGIN{_LABEL}|Private-Lines:|AGE-SECRET-KEY-(?=1)|L(?=S0tLS1CRUdJTi)")
_TOKEN = re.compile(rf"(?P<end>END{_LABEL})|\\+[nr]|(?P<word>(?:[A-Za-z0-9+/]|\\/)+=*)")
_ENDS_LINE = re.compile(r"(?m)[ \t]*(?:$|[\\\"'`<–—-]|[A-Za-z0-9+/]{16})")
_LONG_WORD = 16
# A key with no END line is over after this many letters of ordinary words. A page footer in the
# middle of a key has fewer.
_LOOKAHEAD = 200


class Masker:
    """Masks the keys of one file. It must be given the file's texts in order."""

    def __init__(self) -> None:
        self.found = False
        """Whether the file held a key."""
        self._masked: set[str] = set()
        self._letters_left = 0
        self._in_body = self._after_line = False

    def part(self, part: Part) -> Part:
        """Returns the part with every key masked in its text, headings and metadata."""
        return Part(list(map(self._block, part.blocks)), self._value(dict(part.metadata)))

    def text(self, text: str) -> str:
        """Returns the text with each line of a key masked. BEGIN and END lines stay."""
        pieces, done, at = [], 0, 0
        while match := (_TOKEN if self._letters_left > 0 else _BEGIN).search(text, at):
            at = match.end()
            if begin := _BEGIN.match(text, match.start()):
                at, self._letters_left = begin.end(), _LOOKAHEAD
                self._in_body = self._after_line = False
            elif match["end"]:
                # If nothing lies between BEGIN and END, the reader removed the key as base64.
                self.found |= self._letters_left == _LOOKAHEAD
                self._letters_left = 0
            elif (match["word"] or "").strip("+/") and self._is_key(match):
                self._masked.add(match[0])
                pieces += [text[done : match.start()], MASK]
                done = at
        return "".join([*pieces, text[done:]])

    def _is_key(self, match: re.Match[str]) -> bool:
        word = match[0]
        if len(word) >= _LONG_WORD and (
            self._in_body or 5 * sum(map(str.isupper, word)) > len(word)
        ):
            self.found = self._in_body = self._after_line = True
            self._letters_left = _LOOKAHEAD
            return True
        # A key's last line is short, and so is the rest of a line that a narrow page has wrapped.
        is_rest = self._after_line and _ENDS_LINE.match(match.string, match.end())
        # A word before a colon is a column's name, and does not end the key's line.
        self._after_line &= match.string.startswith(":", match.end())
        self._letters_left -= len(word)
        return bool(is_rest) or (self._in_body and word.endswith("="))

    def _block(self, block: Block) -> Block:
        text = self.text(block.text)
        if not self.found:
            return block
        heading = block.heading and (block.heading[0], self._value(block.heading[1]))
        return replace(block, text=text, heading=heading, header=self._value(block.header))

    def _value(self, value: Any) -> Any:
        """Masks a heading or metadata value, which may hold a key or repeat a line of one."""
        if isinstance(value, dict):
            return {self._value(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if not isinstance(value, str):
            return value
        if _BEGIN.search(value):
            value = (alone := Masker()).text(value)
            self.found |= alone.found
        if self._masked:
            value = _TOKEN.sub(lambda word: MASK if word[0] in self._masked else word[0], value)
        return value


def holds_key(text: str) -> bool:
    """Whether the text contains a private key."""
    return Masker().text(text) != text
