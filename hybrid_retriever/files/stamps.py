"""The metadata that `add_files` writes on a chunk, and how it is told from the user's own.

A chunk's `file_stamp` reads `fingerprint/count/marks`. The fingerprint names a version of the file.
The count of chunks reveals a file that was stored only in part. A mark is a short hash of a key and
value that came from the file or from `metadata=`, so any other metadata is known to be the user's.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from xxhash import xxh3_64_hexdigest

from hybrid_retriever.files import masking
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.places import HEADINGS, RELATIVE_PATH, STAMP, keys_for
from hybrid_retriever.types.values import Encoder

SOURCE = "source"
"""The key of a file's path as the user gave it."""
PATH = "path"
"""The key of a file's absolute path, with links resolved."""
RESERVED = frozenset({SOURCE, PATH, RELATIVE_PATH, STAMP, HEADINGS, "line"})
"""The keys that neither a file's own fields nor `metadata=` may set."""
CREDENTIALS = "!"
"""Marks the fingerprint of a credentials file, so that a walk never finds it unchanged."""
_MARK_LENGTH = 6


def stamp(fingerprint: str, count: int, metadata: Mapping[str, Any]) -> str:
    """Returns the stamp for one of a file's `count` chunks, on which we write `metadata`."""
    marks = (_mark(key, value) for key, value in metadata.items() if key not in RESERVED)
    return f"{fingerprint}/{count}/{''.join(marks)}"


def version(chunk: Document) -> str:
    """Returns the part of a chunk's stamp that all chunks of its file share."""
    return str(chunk.metadata.get(STAMP)).rpartition("/")[0]


def relabelled(chunk: Document, metadata: Mapping[str, Any]) -> Document:
    """Returns the chunk with a new `metadata=`, and a stamp that forces its file to be reread."""
    theirs = _user_metadata(chunk, ())
    written = {key: value for key, value in chunk.metadata.items() if key not in theirs}
    new = stamp(CREDENTIALS * (CREDENTIALS in version(chunk)), 0, written | dict(metadata))
    return Document(chunk.id, chunk.text, {**chunk.metadata, **metadata, STAMP: new})


def _user_metadata(chunk: Document, read_keys: Iterable[str]) -> dict[str, Any]:
    """Returns the metadata that the user put on a chunk.

    An old stamp has no marks, so for it `read_keys`, the keys that the file has now, count as ours.
    """
    rest = {key: value for key, value in chunk.metadata.items() if key not in RESERVED}
    if (marks := _marks(chunk)) is None:
        ours = {*read_keys, *keys_for(chunk.metadata[PATH]), "title"}
        return {key: value for key, value in rest.items() if key not in ours}
    return {key: value for key, value in rest.items() if _mark(key, value) not in marks}


def with_user_metadata(
    documents: list[Document], old: Sequence[Document], given: dict[str, Any]
) -> list[Document]:
    """Carries the metadata that the user put on a file's old chunks over to its new ones.

    An unchanged chunk keeps its own, and a new one gets what all the old ones shared. Only a
    `metadata=` that has changed since overrides that.
    """
    keys = {key for document in documents for key in document.metadata}
    added = {
        chunk.id: {
            key: value
            for key, value in _user_metadata(chunk, keys).items()
            if key not in given or was_given(chunk, key, given[key])
        }
        for chunk in old
    }
    first, *others = added.values()
    shared = {k: v for k, v in first.items() if all(k in o and o[k] == v for o in others)}
    return [replace(d, metadata=d.metadata | added.get(d.id, shared)) for d in documents]


def was_given(chunk: Document, key: str, value: Any) -> bool:
    """Whether we wrote this value on the chunk, even if the user has since replaced it."""
    return _mark(key, value) in (_marks(chunk) or ())


def lacks_marks(stamp: object) -> bool:
    """Whether a stamp is from a release that wrote no marks, and masked no keys."""
    return str(stamp).count("/") != 2


def hold_unmasked_key(chunks: Sequence[Document]) -> bool:
    """Whether these chunks hold a private key, having been stored before keys were masked."""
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
