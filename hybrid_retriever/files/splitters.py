"""Cuts blocks with a user's own splitter, and finds the place of each piece in the file."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

from hybrid_retriever.files.blocks import Block
from hybrid_retriever.files.chunking import Chunk, chunk, sections, shared_scope
from hybrid_retriever.support.arrays import hash_text

type Splitter = Callable[[str], list[str]]
"""A function from a text to its pieces, in order. Pieces may overlap, and be trimmed."""

# A piece is looked for this many characters ahead. Without a limit, pieces that are not in the text
# would take quadratic time.
_REACH = 100_000
# A piece that was changed is looked for by this many of its first characters.
_OPENING = 40


def as_splitter(splitter: Any) -> Splitter | None:
    """Returns the function behind a LangChain or LlamaIndex splitter. None stays None."""
    if splitter is None:
        return None
    # LlamaIndex's splitters can be called too, but on nodes.
    split: Splitter = getattr(splitter, "split_text", splitter)
    if isinstance(splitter, type) or not callable(split):
        raise TypeError(
            "splitter must be a function from a text to a list of texts, "
            f"or an object with split_text, not {splitter!r:.80}."
        )
    return split


def identity(splitter: Any) -> str:
    """Returns a string that identifies a splitter across runs, by its name and settings."""
    owner = getattr(splitter, "__self__", splitter)
    settings = list(getattr(owner, "__dict__", {}).items())
    if code := getattr(splitter, "__code__", None):
        settings += enumerate(code.co_consts)
    plain = [pair for pair in settings if isinstance(pair[1], str | int | float)]
    name = getattr(splitter, "__qualname__", type(splitter).__qualname__)
    return f"{name} {hash_text(ascii(plain)):x}"


def split(blocks: Iterable[Block], splitter: Splitter) -> Iterator[Chunk]:
    """Runs the splitter on the blocks' whole text. A piece that it rewrote gets no place."""
    found = [(trail, block) for trail, section in sections(blocks) for block in section]
    if not found:
        return
    text = found[0][1].text + "".join(block.gap + block.text for _, block in found[1:])
    # Splitters trim and rejoin white space, so pieces are matched without it.
    lines = [(at, n, line) for at, (_, b) in enumerate(found) for n, line in _squeezed_lines(b)]
    starts = [0, *accumulate(len(line) for *_, line in lines)]
    squeezed, span = "".join(line for *_, line in lines), (-1, 0)
    for piece in _pieces(splitter, text):
        if not (located := _locate(squeezed, "".join(piece.split()), *span)):
            yield Chunk(piece, {})
            continue
        start, end = span = located
        first, line, _ = lines[bisect_right(starts, start) - 1]
        last, *_ = lines[min(bisect_left(starts, end), len(lines)) - 1]
        trail, block = found[first]
        scope = shared_scope(block for _, block in found[first : last + 1])
        yield chunk(piece, trail + scope, {**block.place, "line": line})


def _squeezed_lines(block: Block) -> Iterator[tuple[int, str]]:
    for at, line in enumerate(block.text.split("\n")):
        if squeezed := "".join(line.split()):
            yield block.place["line"] + (0 if block.flat else at), squeezed


def _pieces(splitter: Splitter, text: str) -> Iterator[str]:
    pieces: object = splitter(text)
    if isinstance(pieces, str) or not isinstance(pieces, Iterable):
        raise TypeError(f"The splitter must return a list of texts, not {pieces!r:.80}.")
    for piece in pieces:
        # LangChain's header splitters return Documents from split_text.
        if not isinstance(content := getattr(piece, "page_content", piece), str):
            raise TypeError(f"The splitter must return texts, not {piece!r:.80}.")
        if content.strip():
            yield content


def _locate(text: str, piece: str, start: int, end: int) -> tuple[int, int] | None:
    """Finds a piece's span in the text, given the previous piece's `start` and `end`.

    Text can repeat, so the match that overlaps the previous piece the least is preferred.
    """
    for wanted in (piece, piece[:_OPENING]):
        at = text.rfind(wanted, max(start, end - len(piece) + 1), end + len(wanted))
        if at < 0:
            at = text.find(wanted, end, end + len(wanted) + _REACH)
        if at < 0:
            at = text.find(wanted, max(start, 0), end)
        if at >= 0:
            return at, at + len(piece)
    return None
