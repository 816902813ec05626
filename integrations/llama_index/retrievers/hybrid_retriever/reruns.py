"""Splitters give nodes random ids, so code that runs twice would store everything twice.

A node with a random id takes the place of a stored one that differs only in such ids. The new ids
are kept, since the caller's docstore and later deletes use them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import batched

from llama_index.core.schema import NodeRelationship

from hybrid_retriever import Document, HybridIndex
from hybrid_retriever.adapting import Where, narrow

_PATH = "file_path"  # LlamaIndex's readers use this key.
_SOURCES_AT_ONCE = 10_000
_UUID4 = re.compile(r"[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}")


def outdated(
    index: HybridIndex, documents: Sequence[Document], within: Where | None, any_source: bool
) -> dict[str, Document | None]:
    """Return the ids of an earlier run's copies, each with the document that takes its place.

    Two source documents with equal contents may be two uploads that are deleted apart. So their
    random ids are overlooked as well only if they were read from one path, or with `any_source`.
    """
    new: defaultdict[Hashable, list[Document]] = defaultdict(list)
    sources: defaultdict[str, set[str]] = defaultdict(set)
    for document in documents:
        if document.node and _UUID4.fullmatch(document.id):
            new[_identity(document, any_source)].append(document)
            if path := _path_of(document):
                sources[_PATH].add(path)
            elif any_source or document.node.parent != "None":
                sources["ref_doc_id"].add(document.node.parent)
    if not sources:
        return {}
    stored: Iterable[Document] = index
    if not any_source:
        stored = (
            document
            for key, values in sources.items()
            for some in batched(values, _SOURCES_AT_ONCE)
            for document in index.get(where=narrow(within, {key: {"$in": some}}))
        )
    seen, heirs = {document.id for document in documents}, {}
    for old in stored:
        if old.node and old.id not in seen and _UUID4.fullmatch(old.id):
            seen.add(old.id)
            if (copies := new.get(_identity(old, any_source))) is not None:
                heirs[old.id] = copies.pop() if copies else None
    return heirs


def _identity(document: Document, any_source: bool) -> Hashable:
    """Return what a node has in common with its copy from another run: all but random ids."""
    assert document.node
    node = json.loads(document.node.content)
    source = node.pop("relationships", {}).get(NodeRelationship.SOURCE.value, {})
    overlooked = any_source or _path_of(document)
    parent = _unless_random(document.node.parent) if overlooked else document.node.parent
    node |= {"id_": None, "index_id": _unless_random(node.get("index_id", ""))}
    return document.text, parent, source.get("hash"), json.dumps(node, sort_keys=True)


def _path_of(document: Document) -> str | None:
    return path if isinstance(path := document.metadata.get(_PATH), str) else None


def _unless_random(id_: str) -> str | None:
    return None if _UUID4.fullmatch(id_) else id_
