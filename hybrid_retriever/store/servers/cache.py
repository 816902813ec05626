"""Keeps the calibration in OpenSearch, so that each client need not make its own."""

import base64
import io
import secrets
from collections.abc import Mapping
from itertools import batched

import numpy as np

from hybrid_retriever.store.cache import Cache
from hybrid_retriever.store.servers.cluster import BULK_BYTES, Cluster
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.errors import ServerError


class ClusterCache:
    """An `ArrayCache` in OpenSearch. A client that may not write there uses its `own` cache.

    An entry holds the stamp, the first part of the arrays, and a token for each further part. Each
    of those parts repeats its token, so that parts from two clients are never joined.
    """

    def __init__(self, cluster: Cluster, own: Cache) -> None:
        self._cluster, self._own = cluster, own

    def load(self, name: str, stamp: str) -> Mapping[str, Array] | None:
        if own := self._own.load(name, stamp):
            return own
        stored, encoded, *tokens = self._cluster.get_metadata(name) or (None, "")
        if stored != stamp:
            return None
        for at, token in enumerate(tokens):
            found, part = self._cluster.get_metadata(f"{name}-{at}") or (None, "")
            if found != token:
                return None
            encoded += part
        return dict(np.load(io.BytesIO(base64.b64decode(encoded)), allow_pickle=False))

    def save(self, name: str, stamp: str, arrays: Mapping[str, Array]) -> None:
        packed, token = io.BytesIO(), secrets.token_hex(8)
        np.savez(packed, allow_pickle=False, **arrays)
        text = base64.b64encode(packed.getvalue()).decode()
        first, *rest = map("".join, batched(text, BULK_BYTES // 2))
        parts = {f"{name}-{at}": [token, part] for at, part in enumerate(rest)}
        try:
            self._cluster.set_metadata({**parts, name: [stamp, first, *[token] * len(rest)]})
            self._own.discard(name)
        except ServerError:
            self._own.save(name, stamp, arrays)
