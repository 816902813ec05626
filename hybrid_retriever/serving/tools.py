"""What `search` and `read` answer. Nothing outside the scope shows, and no absolute path."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hybrid_retriever.filters import Filter, narrow
from hybrid_retriever.filters.tree import HasId
from hybrid_retriever.serving import reading
from hybrid_retriever.serving.corpus import Corpus
from hybrid_retriever.serving.reading import Direction
from hybrid_retriever.stages import Pack
from hybrid_retriever.support import checks
from hybrid_retriever.support.arrays import hash_text
from hybrid_retriever.text.windows import LONG
from hybrid_retriever.types.context import format_passage
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.explain import printable
from hybrid_retriever.types.places import RELATIVE_PATH
from hybrid_retriever.types.results import Hit, Result

# A passage's header and id cost tokens too, so many short ones would double the answer.
_TOKENS_PER_PASSAGE, _LEAST_PASSAGES = 150, 3
_ABSOLUTE_PATH = re.compile(r"(?<!\w)[/\\]")
_WITH_OFFSET = re.compile(r"(?s)(.+)@([0-9]{1,9})")
_NO_SUCH_ID = (
    "No passage has that id. Its file may have changed. Search again, and pass an id exactly as "
    "it is given."
)
_NO_MATCH_YET = "Nothing matches in the files that are read so far."
_NOTHING_PASSES = {
    "glob": "No file matches the glob. It is matched with the whole path, as results show it: "
    "`**/*.md` finds such files at any depth, and `docs/**` all in a folder.",
    "where": "No passage passes the filter. Check its keys and values, or leave it out.",
}


class ArgumentError(ValueError):
    """Its message tells the client what to change, and holds only what the client gave."""


class Tools:
    """`scope` holds for every chunk that is searched or read."""

    def __init__(self, corpus: Corpus, scope: Filter | None) -> None:
        self._corpus, self._scope = corpus, scope
        self._aliased: dict[str, str] = {}
        """The ids that cannot be shown, by what is shown in their place."""

    def search(
        self, query: str, glob: str | None, where: Mapping[str, Any] | None, max_tokens: int
    ) -> str:
        """Any notices, the passages or the refusal, and each passage's id."""
        filters = _checked(query, glob, where)
        k = max(max_tokens // _TOKENS_PER_PASSAGE, _LEAST_PASSAGES)
        chosen = narrow(self._scope, *filters.values())
        result, notices, is_partial = self._corpus.search(query, k, chosen, [Pack(max_tokens)])
        if result:
            text = (replace(result, missing=()) if is_partial else result).as_context()
            return "\n\n".join([*notices, text, self._ids(result)])
        text = _NO_MATCH_YET if is_partial else self._refusal(result, filters)
        return "\n\n".join([*notices, text])

    def _refusal(self, result: Result, filters: Mapping[str, Filter | None]) -> str:
        for name, own in filters.items():
            if own and not self._corpus.get(narrow(self._scope, own), limit=1):
                return _NOTHING_PASSES[name]
        return result.as_context()

    def _ids(self, result: Result) -> str:
        stored = {chunk.id: chunk for chunk in self._get(*(hit.id for hit in result))}
        ids = (self._shown(hit.id, _offset(hit, stored.get(hit.id))) for hit in result)
        return "\n".join(f"id of [{number}]: {id_}" for number, id_ in enumerate(ids, 1))

    def read(self, id_: str, max_tokens: int, direction: Direction) -> str:
        """The stored text around a passage, and the ids from which to read on."""
        chunk, offset = self._found(id_)
        near = reading.near(chunk, max_tokens)
        chunks = self._corpus.get(narrow(self._scope, near)) if near else []
        if all(other.id != chunk.id for other in chunks):  # its file has just changed
            chunks = [chunk]
        spans, before, after = reading.window(chunks, chunk.id, offset, max_tokens, direction)
        parts = [format_passage(n, span.text, span.metadata) for n, span in enumerate(spans, 1)]
        sides = (("before", before), ("after", after))
        ids = [
            f"id of the text {side}: {self._shown(s.chunk.id, s.start)}" for side, s in sides if s
        ]
        return "\n\n".join([*parts, "\n".join(ids)]).rstrip()

    def _found(self, given: str) -> tuple[Document, int]:
        """A hidden id takes the very path that an absent one does."""
        readings = {given: 0}
        if match := _WITH_OFFSET.fullmatch(given):
            readings[match[1]] = int(match[2])
        offsets = {self._aliased.get(id_, id_): offset for id_, offset in readings.items()}
        if not (chunks := self._get(*offsets)):
            raise ArgumentError(_NO_SUCH_ID)
        chunk = min(chunks, key=lambda chunk: offsets[chunk.id])
        return chunk, offsets[chunk.id]

    def _get(self, *ids: str) -> list[Document]:
        return self._corpus.get(narrow(self._scope, HasId(frozenset(ids))))

    def _shown(self, id_: str, offset: int) -> str:
        """A loader may have made ids of absolute paths, and a file's name may hold a line break."""
        if printable(id_) != id_ or _ABSOLUTE_PATH.search(id_):
            alias = f"#{hash_text(id_):016x}"
            self._aliased[alias], id_ = id_, alias
        return f"{id_}@{offset}" if offset else id_


def _checked(
    query: str, glob: str | None, where: Mapping[str, Any] | None
) -> dict[str, Filter | None]:
    """The client's filters, by argument."""
    if not query.strip():
        raise ArgumentError("query is blank. Give a question or some keywords.")
    if glob and glob.startswith(("/", "~", "..", "!")):
        raise ArgumentError(
            "glob names the files to search by their relative paths, as results show them. "
            "Give one such as `docs/**/*.md`."
        )
    try:
        checks.check_query(query)
        by_path = {RELATIVE_PATH: {"$glob": re.sub(r"/\Z", "/**", glob)}} if glob else None
        return {"glob": narrow(by_path), "where": narrow(where)}
    except (TypeError, ValueError) as error:
        raise ArgumentError(printable(str(error))) from None


def _offset(hit: Hit, stored: Document | None) -> int:
    """Where a passage starts in a long document, so that `read` goes there."""
    if stored is None or len(stored.text) <= LONG:
        return 0
    return max(stored.text.find(hit.text.partition("\n")[0][:60]), 0)
