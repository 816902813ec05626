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

_PAGE, _MOST_RESULTS = 4096, 16_000
# A request is at most a tenth of what `chroma run` takes by default.
_REQUEST_BYTES = 4 * 2**20
_BYTES_PER_DIMENSION = 6  # A float32 takes about this much in base64.
_QUOTA = re.compile(r"(?is)quota(?:.*exceeds limit of (\d+))?")
_BUSY = re.compile(r"(?i)rate ?limit|too many (concurrent )?requests")
# A server says this when a read races with another client's write. A retry succeeds.
_RACE = re.compile("Nothing found on disk|Error finding id")
# A listing remembers this many pages, to find its place again after others have deleted rows.
_REMEMBERED_PAGES = 16


class ChromaRequests:
    """Sends requests with retries, paging and our own errors.

    `quotas` are those that the user says Chroma Cloud has raised.
    """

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
        self._knows_quotas = False
        self._slots: AbstractContextManager[Any] = nullcontext()

    @property
    def quotas(self) -> Quotas | None:
        """The server's quotas, or None if it has none. The first use asks the server."""
        if not self._knows_quotas:
            if found := self._quotas or self._ask_for_quotas():
                self._slots = threading.BoundedSemaphore(found.concurrent_requests)
            self._quotas, self._knows_quotas = found, True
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
        """Call one of Chroma's methods, and repeat it while the server is busy."""

        def attempt() -> Any:
            with self._slots:
                return self._send(method, arguments)

        if self.is_embedded:
            check_process()
            return attempt()
        transient = [_BUSY, _RACE] if method.__name__ in ("get", "query") else [_BUSY]
        return retrying(attempt, lambda e: any(p.search(repr(e.__cause__)) for p in transient))

    def _send(self, method: Any, arguments: Mapping[str, Any]) -> Any:
        import httpx

        try:
            return method(**arguments)
        except httpx.TransportError as error:
            url = error.request.url
            raise ServerError(
                f"The Chroma server at {url.host}:{url.port} did not answer ({error})."
            ) from error
        except Exception as error:  # Chroma's HTTP client also raises bare `Exception`s.
            advice = (
                " Another process has written to this embedded Chroma folder. Reopen it, or share "
                "it through a Chroma server (`chroma run`)."
            ) * (self.is_embedded and "Error finding id" in str(error))
            raise StoreError(
                f"Chroma failed on the collection {self.collection.name!r}: {error}.{advice}"
            ) from error

    def count(self) -> int:
        """Return the number of rows."""
        return int(self.call(self.collection.count))

    @property
    def most_results(self) -> int:
        """The most results that one request may ask for."""
        return self.quotas.results if self.quotas else _MOST_RESULTS

    @property
    def page_size(self) -> int:
        """How many rows to read in one request."""
        return min(self.most_results, _PAGE)

    def ids(self, where: Any = None, limit: int | None = None) -> list[str]:
        """List the ids of the rows that pass one of Chroma's own filters."""
        if self.is_embedded:
            return list(self.call(self.collection.get, where=where, limit=limit, include=[])["ids"])
        found: dict[str, None] = {}
        for page in self.pages(where):
            found.update(dict.fromkeys(page))
            if limit is not None and len(found) >= limit:
                break
        return list(found)[:limit]

    def pages(self, where: Any = None) -> Iterator[list[str]]:
        """Yield the ids page by page, and skip none even while others delete rows.

        Pages overlap by one id. If a page starts with an id that we have not seen, earlier rows
        were deleted, so we step back.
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
        """Yield Chroma's replies for these ids. What a short reply lacks is asked for again."""
        quotas = self.quotas
        possible = [i for i in dict.fromkeys(ids) if not quotas or size_of(i) <= quotas.id_bytes]
        for wanted in map(list, batched(possible, self.page_size)):
            while wanted:
                reply = self.call(self.collection.get, ids=wanted, include=list(include))
                yield reply
                got = set(reply["ids"])
                wanted = [i for i in wanted if i not in got] if got and not self.is_embedded else []

    def write(self, method: Any, **columns: Sequence[Any]) -> None:
        """Call `upsert`, `update` or `delete` with as many of the rows at a time as fit."""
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
