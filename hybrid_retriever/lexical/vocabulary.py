"""The corpus's longer terms as one text, in which a fragment is found at the speed of `find`."""

from collections.abc import Iterable

_SHORTEST, _LONGEST = 5, 256
# Far more than a fragment of four letters has in a real corpus.
MOST_FOUND = 10_000


def is_searched_inside(term: str) -> bool:
    return _SHORTEST <= len(term) <= _LONGEST and term[0].isalnum() and term.isprintable()


class Vocabulary:
    def __init__(self, lines: bytes = b"\n") -> None:
        self.lines = bytearray(lines)

    def extend(self, new_terms: Iterable[str]) -> None:
        self.lines += "".join(f"{t}\n" for t in new_terms if is_searched_inside(t)).encode()

    def terms(self) -> list[str]:
        return self.lines.decode().split("\n")[1:-1]

    def containing(self, fragment: str) -> list[str]:
        lines, wanted, found, end = self.lines, fragment.encode(), list[str](), 0
        while len(found) < MOST_FOUND and (at := lines.find(wanted, end)) >= 0:
            end = lines.index(b"\n", at)
            found.append(lines[lines.rindex(b"\n", 0, at) + 1 : end].decode())
        return found
