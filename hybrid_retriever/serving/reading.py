"""Finds the stored text around a chunk, for the `read` tool."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from semantic_text_splitter import TextSplitter

from hybrid_retriever.files.stamps import PATH, SOURCE
from hybrid_retriever.stages.packing import estimate_tokens
from hybrid_retriever.stages.packing.chunks import Chunk
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.places import place_keys
from hybrid_retriever.types.results import Hit

# A `type` statement would become a $ref in the tool's schema, which some clients cannot follow.
Direction = Literal["around", "before", "after"]


class Span(NamedTuple):
    """A stored chunk, or a part of one."""

    chunk: Document
    start: int
    end: int

    @property
    def text(self) -> str:
        """The span's part of the chunk's text."""
        return self.chunk.text[self.start : self.end]

    @property
    def metadata(self) -> dict[str, Any]:
        """The chunk's metadata, with the place at which the span starts."""
        return _placed(self.chunk).metadata_at(self.start, 0)


class Window(NamedTuple):
    """The spans that fit, in order, and the next one on either side."""

    spans: list[Span]
    before: Span | None
    after: Span | None


def near(chunk: Document, max_tokens: int) -> dict[str, Any] | None:
    """Returns a filter for the chunks that could fit beside this one, or None without a source."""
    fields = chunk.fields
    for key in (PATH, SOURCE, "ref_doc_id"):
        if isinstance(source := fields.get(key), str) and source != "None":
            # A line or a row takes a token or more, so a large table need not be read whole.
            counted = (name for name in ("line", "row") if type(fields.get(name)) is int)
            reach = {"$gte": -max_tokens, "$lte": max_tokens}
            return {key: source} | {
                name: {bound: fields[name] + step for bound, step in reach.items()}
                for name in counted
                if name in place_keys(fields)
            }
    return None


def window(
    chunks: Sequence[Document], id_: str, offset: int, max_tokens: int, direction: Direction
) -> Window:
    """Grows a window from an offset in a chunk, a span at a time, until the budget is spent."""
    spans = [span for chunk in _in_order(chunks) for span in _spans(chunk, max_tokens)]
    own = [at for at, span in enumerate(spans) if span.chunk.id == id_]
    first = last = next((at for at in own if offset < spans[at].end), own[-1])
    room = max_tokens - estimate_tokens(spans[first].text)
    steps = {"around": [1, -1], "before": [-1], "after": [1]}[direction]
    while steps:
        step = steps.pop(0)
        at = last + 1 if step > 0 else first - 1
        if 0 <= at < len(spans) and (size := estimate_tokens(spans[at].text)) <= room:
            first, last, room = min(first, at), max(last, at), room - size
            steps.append(step)
    return Window(
        list(_joined(spans[first : last + 1])),
        spans[first - 1] if first else None,
        spans[last + 1] if last + 1 < len(spans) else None,
    )


def _in_order(chunks: Sequence[Document]) -> list[Document]:
    """Sorts chunks by place. Those that share one, as on a page, keep their stored order."""
    sheets: dict[str, int] = {}

    def position(chunk: Document) -> list[int]:
        placed, metadata = _placed(chunk), chunk.metadata
        numbers = [
            value if type(value := metadata[key]) is int else sheets.setdefault(value, len(sheets))
            for key in place_keys(metadata)
            if isinstance(metadata[key], int | str)
        ]
        return [*numbers, placed.offset or 0, placed.number or 0, placed.line or 0]

    return sorted(chunks, key=position)


def _placed(chunk: Document) -> Chunk:
    return Chunk(Hit(chunk.id, chunk.text, chunk.metadata, node=chunk.node))


def _spans(chunk: Document, max_tokens: int) -> list[Span]:
    """Cuts a chunk that is over the budget. No character counts as much as three tokens."""
    if estimate_tokens(chunk.text) <= max_tokens:
        return [Span(chunk, 0, len(chunk.text))]
    pieces = TextSplitter(max_tokens // 3, trim=False).chunk_indices(chunk.text)
    return [Span(chunk, start, start + len(text)) for start, text in pieces]


def _joined(spans: Sequence[Span]) -> Iterator[Span]:
    for _, group in groupby(spans, lambda span: span.chunk.id):
        own = list(group)
        yield own[0]._replace(end=own[-1].end)
