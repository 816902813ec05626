"""One OpenSearch index: its layout, and requests whose every part is checked."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import Any

from xxhash import xxh3_128_hexdigest

from hybrid_retriever.fusion.constants import K1, B
from hybrid_retriever.support.retries import retrying
from hybrid_retriever.types.errors import MismatchError, ServerError, require

_TOKENS = {"type": "text", "analyzer": "whitespace", "index_options": "freqs", "similarity": "ours"}
_MAPPINGS = {
    "dynamic": False,
    "_source": {"includes": ["kept"]},
    "properties": {
        "id": {"type": "keyword"},
        "stamp": {"type": "keyword", "index": False},
        "length": {"type": "integer"},
        "tie": {"type": "integer"},
        "words": _TOKENS,
        "word_order": {"type": "text", "index": False, "store": True},
        "stops": _TOKENS,
        "marks": {**_TOKENS, "norms": False},
        "vocabulary": {"type": "keyword"},
        "language": {"type": "keyword"},
        "facts": {"type": "keyword", "doc_values": False},
    },
}
_PAGE = 5000
_NOT_OFFERED = (400, 403, 404, 405, 501)
_POLL_SECONDS = 0.25
_READER = (
    " A client that only reads can open the index once one that may write has opened it with the "
    "same release."
)
# Amazon's smaller instances refuse a request of over 10 MB.
BULK_BYTES = 5 * 2**20

type Json = dict[str, Any]


def key_of(id_: str) -> str:
    """Return a document's id in OpenSearch. It is a hash, as those are limited to 512 bytes."""
    return xxh3_128_hexdigest(id_.encode())


class Cluster:
    """Sends requests to one OpenSearch index, and turns every failure into a `ServerError`."""

    def __init__(self, client: Any, name: str, seconds: float) -> None:
        self._library = require("opensearchpy", "opensearch")
        if not isinstance(client, self._library.OpenSearch):
            raise TypeError(f"Expected an opensearchpy.OpenSearch, not {type(client).__name__}.")
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,240}", name):
            raise ValueError(
                f"opensearch_index must be lower-case letters, digits, . _ -, not {name!r}."
            )
        self._client, self.name, self._seconds = client, name, seconds
        self._may_refresh = True

    def _call(self, method: Any, **arguments: Any) -> Json:
        try:
            return dict(method(request_timeout=self._seconds, **arguments))
        except self._library.OpenSearchException as error:
            advice = _READER * (getattr(error, "status_code", None) == 403)
            raise self._failure(f"{type(error).__name__}: {str(error)[:500]}{advice}") from error

    def _read(self, method: Any, **arguments: Any) -> Json:
        """Send a read, and repeat it while a node is overloaded or a new index is starting."""
        attempt = partial(self._call, method, index=self.name, **arguments)
        return retrying(attempt, lambda error: _status(error) in (429, 503))

    def _failure(self, what: str) -> ServerError:
        # Only host and port are named, as the client's other settings may hold credentials.
        hosts = self._client.transport.hosts
        where = ", ".join(f"{h.get('host', 'localhost')}:{h.get('port', 9200)}" for h in hosts)
        return ServerError(f"OpenSearch at {where} failed on the index {self.name!r}: {what}")

    def ensure(self, layout: Mapping[str, int], collection: str) -> None:
        """Create the index unless it exists. Writes go through an alias, since OpenSearch would
        otherwise answer a write to a deleted index by making one with the wrong layout.

        The collection's id is also stored as metadata, as a read-only role cannot see the mapping.
        """
        if self.get_metadata("collection") == collection:
            return
        indices = self._client.indices
        found = self._call(indices.get_mapping, index=self.name, ignore=404)
        if found.get("status") == 404:
            body = {
                "settings": {**layout, "similarity": {"ours": {"type": "BM25", "k1": K1, "b": B}}},
                "mappings": {**_MAPPINGS, "_meta": {"collection": collection}},
                "aliases": {self.name: {}},
            }
            reply = self._call(indices.create, index=f"{self.name}-terms", body=body, ignore=400)
            if "error" in reply and reply["error"]["type"] != "resource_already_exists_exception":
                raise self._failure(reply["error"]["reason"])
        elif [m["mappings"].get("_meta") for m in found.values()] != [{"collection": collection}]:
            raise MismatchError(
                f"The OpenSearch index {self.name!r} was not made for this Chroma collection. "
                "Delete it, or choose another opensearch_index=."
            )
        with suppress(ServerError):  # Only read-only clients need this.
            self.set_metadata({"collection": collection})

    def update_mappings(self) -> None:
        """Give an index from an earlier release the fields that it lacks."""
        body = {"properties": _MAPPINGS["properties"]}
        self._call(self._client.indices.put_mapping, index=self.name, body=body)

    def expunge(self) -> None:
        """Ask OpenSearch to rewrite the index without its deleted documents."""
        indices = self._client.indices
        self._call(indices.flush, index=self.name)
        self._call(indices.forcemerge, index=self.name, max_num_segments=1)
        self._call(indices.refresh, index=self.name)

    def search(self, body: Json, **options: Any) -> Json:
        """Run a search. A failed shard is an error, never a shorter list."""
        reply = self._read(
            self._client.search,
            body=body,
            allow_partial_search_results=False,
            filter_path="-hits.hits._index",
            **options,
        )
        shards = reply["_shards"]
        if reply["timed_out"] or shards["successful"] < shards["total"]:
            raise self._failure(f"only {shards['successful']} of {shards['total']} shards answered")
        reply.setdefault("hits", {}).setdefault("hits", [])  # filter_path drops an empty list.
        return reply

    def scan(self, query: Json) -> Iterator[dict[str, str]]:
        """Yield pages of the matching documents, as a dict from each id to its stamp."""
        body = {
            "query": query,
            "size": _PAGE,
            "sort": ["id"],
            "_source": False,
            "docvalue_fields": ["stamp"],
        }
        while hits := self.search(body)["hits"]["hits"]:
            yield {hit["sort"][0]: hit["fields"]["stamp"][0] for hit in hits}
            if len(hits) < _PAGE:
                return
            body["search_after"] = hits[-1]["sort"]

    def copies(self, keys: Sequence[str]) -> list[Any]:
        """Return OpenSearch's own copies of the documents that have these keys."""
        return [hit["_source"]["kept"] for hit in self._hits(keys)]

    def word_orders(self, ids: Sequence[str]) -> list[list[str]]:
        """Return each document's stored `word_order`, which is empty if it is not there."""
        hits = self._hits(keys := list(map(key_of, ids)), stored_fields=["word_order"])
        found = {hit["_id"]: hit["fields"]["word_order"][0] for hit in hits if "fields" in hit}
        return [found.get(key, "").split() for key in keys]

    def _hits(
        self, keys: Sequence[str], preference: str | None = None, **options: Any
    ) -> list[Json]:
        bodies = (
            {"query": {"ids": {"values": list(batch)}}, "size": len(batch), **options}
            for batch in batched(keys, _PAGE)
        )
        replies = (self.search(body, preference=preference) for body in bodies)
        return [hit for reply in replies for hit in reply["hits"]["hits"]]

    def get_metadata(self, key: str) -> Any:
        """Return the value that `set_metadata` stored under this key, or None."""
        return self._read(self._client.get, id=key, ignore=404).get("_source", {}).get("kept")

    def set_metadata(self, values: Mapping[str, Any]) -> None:
        """Store values as documents without terms, which no search finds."""
        self._bulk({key: {"kept": value} for key, value in values.items()})

    def write(self, changes: Mapping[str, Json | None]) -> None:
        """Index each key's body, or delete it where that is None. Searches see it on return."""
        if not (versions := self._bulk(changes)):
            return
        if self._may_refresh:
            try:
                if self._call(self._client.indices.refresh, index=self.name)["_shards"]["failed"]:
                    raise self._failure("a shard could not make the write visible")
                return
            except ServerError as error:
                if _status(error) not in _NOT_OFFERED:
                    raise
                self._may_refresh = False
        written = {key for key, body in changes.items() if body is not None}
        # Each copy of a shard refreshes at its own time, and a search may go to any of them.
        for copy in ("_primary_first", "_replica_first"):
            self._await(versions, written, copy)

    def _await(self, versions: Mapping[str, int], written: set[str], copy: str) -> None:
        """Wait until the changes are visible, on a service or role that lacks `_refresh`."""
        waiting, deadline = list(versions), time.monotonic() + self._seconds
        while True:
            hits = self._hits(waiting, copy, version=True, _source=False)
            seen = {hit["_id"]: hit["_version"] for hit in hits}
            waiting = [k for k in waiting if (seen[k] < versions[k] if k in seen else k in written)]
            if not waiting:
                return
            if time.monotonic() > deadline:
                raise self._failure(f"the write did not show within {self._seconds:g} s")
            time.sleep(_POLL_SECONDS)

    def _bulk(self, changes: Mapping[str, Json | None]) -> dict[str, int]:
        """Send the changes, and return each key's new version."""
        actions = (
            {"_id": key, "_op_type": "delete"} if body is None else {"_id": key, "_source": body}
            for key, body in changes.items()
        )

        def send(**options: Any) -> Json:
            """Send the bulk requests. Only items that were refused for overload are repeated."""
            helpers = self._library.helpers
            outcomes = helpers.streaming_bulk(
                self._client, actions, raise_on_error=False, **options
            )
            return {"items": [item for _, outcome in outcomes for item in outcome.values()]}

        limits = {"max_chunk_bytes": BULK_BYTES, "max_retries": 5, "initial_backoff": 0.1}
        items = self._call(send, index=self.name, require_alias=True, **limits)["items"]
        if failed := [item["error"] for item in items if "error" in item]:
            raise self._failure(f"{len(failed)} item(s) refused: {failed[0]['reason']}")
        return {item["_id"]: item["_version"] for item in items}


def _status(error: BaseException) -> object:
    return getattr(error.__cause__, "status_code", None)
