"""Estimates a text's tokens without a tokenizer."""

import math
import string

_CHEAP = (string.ascii_lowercase + " ").encode()
_ASCII = bytes(range(128))


def estimate_tokens(text: str) -> int:
    """Returns a count of tokens that is on the high side, in prose, code and Chinese alike.

    A small ASCII letter or a space counts 0.3, any other ASCII character 1, and each UTF-8 byte of
    any other character 0.6.
    """
    encoded = text.encode(errors="replace")
    costly = encoded.translate(None, _CHEAP)
    wide = len(costly.translate(None, _ASCII))
    return math.ceil((3 * (len(encoded) - len(costly)) + 10 * (len(costly) - wide) + 6 * wide) / 10)
