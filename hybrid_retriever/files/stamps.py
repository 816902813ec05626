"""A chunk's `file_stamp`: what it was made from, and which of its metadata we wrote.

It reads `fingerprint/count/marks`. With the count of chunks, a file that was stored in part is read
again. There is a mark for each key and value that came from the file or from `metadata=`, so that
whatever else a chunk has is known to be the user's.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from typing import Any

from xxhash import xxh3_64_hexdigest

from hybrid_retriever.files import masking
from hybrid_retriever.files.records import OUR_KEYS, PATH, STAMP
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.places import keys_for
from hybrid_retriever.types.values import Encoder

CREDENTIALS = "!"
"""It is in the fingerprint of a file of credentials, which a walk must not take as unchanged."""
_MARK_LENGTH = 6


def stamp(fingerprint: str, count: int, metadata: Mapping[str, Any]) -> str:
    """The stamp of a chunk that we give this metadata."""
    marks = (_mark(key, value) for key, value in metadata.items() if key not in OUR_KEYS)
    return f"{fingerprint}/{count}/{''.join(marks)}"


def version(chunk: Document) -> str:
    """The part of its stamp that all of a file's chunks share."""
    return str(chunk.metadata.get(STAMP)).rpartition("/")[0]


def relabelled(chunk: Document, metadata: Mapping[str, Any]) -> Document:
    """With this `metadata=`, and a stamp that no file matches."""
    theirs = added(chunk, ())
    written = {key: value for key, value in chunk.metadata.items() if key not in theirs}
    new = stamp(CREDENTIALS * (CREDENTIALS in version(chunk)), 0, written | dict(metadata))
    return Document(chunk.id, chunk.text, {**chunk.metadata, **metadata, STAMP: new})


def added(chunk: Document, read_keys: Iterable[str]) -> dict[str, Any]:
    """The metadata that the user put on a chunk. `read_keys` are those that its file has now."""
    rest = {key: value for key, value in chunk.metadata.items() if key not in OUR_KEYS}
    if (marks := _marks(chunk)) is None:
        ours = {*read_keys, *keys_for(chunk.metadata[PATH]), "title"}
        return {key: value for key, value in rest.items() if key not in ours}
    return {key: value for key, value in rest.items() if _mark(key, value) not in marks}


def was_given(chunk: Document, key: str, value: Any) -> bool:
    """Whether we wrote this value, whatever the user has since put in its place."""
    return _mark(key, value) in (_marks(chunk) or ())


def lacks_marks(stamp: object) -> bool:
    """Whether a stamp is from a release that wrote no marks, and masked no keys."""
    return str(stamp).count("/") != 2


def hold_key(chunks: Sequence[Document]) -> bool:
    """Whether they were stored before keys were masked, and hold one."""
    old = [chunk for chunk in chunks if _marks(chunk) is None]
    texts, fields = (f"{c.text}\n" for c in old), (f"{c.metadata}\n" for c in old)
    return masking.holds_key("".join([*texts, *fields]))


def _marks(chunk: Document) -> set[str] | None:
    if lacks_marks(stamp := chunk.metadata.get(STAMP)):
        return None
    return set(map("".join, batched(str(stamp).rpartition("/")[2], _MARK_LENGTH)))


def _mark(key: str, value: Any) -> str:
    encoded = json.dumps([key, Encoder().encode(value, key)])
    return xxh3_64_hexdigest(encoded.encode())[:_MARK_LENGTH]
