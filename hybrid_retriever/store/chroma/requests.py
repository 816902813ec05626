"""Requests to one Chroma collection, each of a size that its server takes."""

import json
import re
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import batched, chain
from typing import Any

from hybrid_retriever.store.chroma.client import check_process
from hybrid_retriever.store.chroma.quotas import Quotas, size_of
from hybrid_retriever.support.retries import retrying
from hybrid_retriever.types.errors import ServerError, StoreError

_PAGE, _DEEPEST = 4096, 16_000
# A tenth of what `chroma run` takes by default.
_REQUEST_BYTES = 4 * 2**20
_BYTES_PER_DIMENSION = 6  # in base64
_QUOTA = re.compile(r"(?is)quota(?:.*exceeds limit of (\d+))?")
_BUSY = re.compile(r"(?i)rate ?limit|too many (concurrent )?requests")
# What a server says when a read meets another client's write between its two segments.
_RACE = re.compile("Nothing found on disk|Error finding id")
# How far back a listing looks for its place, after others' deletes have moved the rows up.
_REMEMBERED_PAGES = 16


class ChromaRequests:
    """`quotas` are the user's changes to Chroma Cloud's."""

    def __init__(self, collection: Any, quotas: Mapping[str, int] | None = None) -> None:
        from chromadb.api.models.Collection import Collection

        if not isinstance(collection, Collection):
            raise TypeError(
                f"Expected a chromadb Collection, not {type(collection).__name__}. Get one from "
                "a synchronous client with client.get_collection(name)."
            )
        self.collection = collection
        self.is_embedded = type(collection._client).__name__ == "RustBindingsAPI"
        self._quotas = None if quotas is None else Quotas.raised(quotas)
        self._settled = False
        self._turns: AbstractContextManager[Any] = nullcontext()

    @property
    def quotas(self) -> Quotas | None:
        """None if the server has none."""
        if not self._settled:
            if found := self._quotas or self._ask_for_quotas():
                self._turns = threading.BoundedSemaphore(found.concurrent_requests)
            self._quotas, self._settled = found, True
        return self._quotas

    def _ask_for_quotas(self) -> Quotas | None:
        """Chroma Cloud reports a quota only by refusing, so we ask for too many results."""
        try:
            if not self.is_embedded:
                self.call(self.collection.get, ids=["-"], limit=10**6, include=[])
        except StoreError as error:
            if not (refusal := _QUOTA.search(str(error.__cause__))):
                raise
            return Quotas(results=int(refusal[1])) if refusal[1] else Quotas()
        return None

    def call(self, method: Any, **arguments: Any) -> Any:
        def attempt() -> Any:
            with self._turns:
                return self._send(method, arguments)

        if self.is_embedded:
            check_process()
            return attempt()
        passing = [_BUSY, _RACE] if method.__name__ in ("get", "query") else [_BUSY]
        return retrying(attempt, lambda e: any(p.search(repr(e.__cause__)) for p in passing))

    def _send(self, method: Any, arguments: Mapping[str, Any]) -> Any:
        import httpx

        try:
            return method(**arguments)
        except httpx.TransportError as error:
            url = error.request.url
            raise ServerError(
                f"The Chroma server at {url.host}:{url.port} did not answer ({error})."
            ) from error
        except Exception as error:  # its HTTP client raises bare Exceptions, too
            advice = (
                " Another process has written to this embedded Chroma folder. Reopen it, or share "
                "it through a Chroma server (`chroma run`)."
            ) * (self.is_embedded and "Error finding id" in str(error))
            raise StoreError(
                f"Chroma failed on the collection {self.collection.name!r}: {error}.{advice}"
            ) from error

    def count(self) -> int:
        return int(self.call(self.collection.count))

    @property
    def deepest(self) -> int:
        """The most results that one request may ask for."""
        return self.quotas.results if self.quotas else _DEEPEST

    @property
    def page_size(self) -> int:
        return min(self.deepest, _PAGE)

    def ids(self, where: Any = None, limit: int | None = None) -> list[str]:
        if self.is_embedded:
            return list(self.call(self.collection.get, where=where, limit=limit, include=[])["ids"])
        found: dict[str, None] = {}
        for page in self.pages(where):
            found.update(dict.fromkeys(page))
            if limit is not None and len(found) >= limit:
                break
        return list(found)[:limit]

    def pages(self, where: Any = None) -> Iterator[list[str]]:
        """Ids, until a reply has no more. Each reply starts with one that we have seen: if it does
        not, others have deleted earlier rows, and we step back so as to skip none.
        """
        recent: deque[set[str]] = deque(maxlen=_REMEMBERED_PAGES)
        offset, size = 0, self.page_size
        while True:
            selection = {"where": where, "limit": size, "offset": offset}
            page = self.call(self.collection.get, include=[], **selection)["ids"]
            if offset and not (page and any(page[0] in seen for seen in recent)):
                offset = max(0, offset - size + 1)
                continue
            if new := [id_ for id_ in page if not any(id_ in seen for seen in recent)]:
                recent.append(set(new))
                yield new
            if len(page) < 2:
                return
            offset += len(page) - 1

    def replies(self, ids: Sequence[str], include: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        """What is stored under these ids. What a server's reply lacks is asked for again."""
        quotas = self.quotas
        possible = [i for i in dict.fromkeys(ids) if not quotas or size_of(i) <= quotas.id_bytes]
        for wanted in map(list, batched(possible, self.page_size)):
            while wanted:
                reply = self.call(self.collection.get, ids=wanted, include=list(include))
                yield reply
                got = set(reply["ids"])
                wanted = [i for i in wanted if i not in got] if got and not self.is_embedded else []

    def write(self, method: Any, **columns: Sequence[Any]) -> None:
        """Calls `upsert`, `update` or `delete` with as many of the rows at a time as fit."""
        most = self.quotas.records_per_write if self.quotas else _PAGE
        start = size = 0
        rows = zip(*columns.values(), strict=True)
        sizes = (0 if self.is_embedded else _bytes_of(row) for row in rows)
        # The size at the end stands for a row that never fits, and sends the last batch.
        for at, own in enumerate(chain(sizes, [_REQUEST_BYTES + 1])):
            if at > start and (at - start == most or size + own > _REQUEST_BYTES):
                self.call(method, **{name: list(of[start:at]) for name, of in columns.items()})
                start, size = at, 0
            size += own


def _bytes_of(row: Sequence[Any]) -> int:
    return sum(
        _BYTES_PER_DIMENSION * part.size if hasattr(part, "size") else len(json.dumps(part))
        for part in row
    )
