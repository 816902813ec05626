"""Keeps the calibration in OpenSearch, so that each client need not make its own."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from hybrid_retriever.store.servers.cluster import Cluster
from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types.errors import ServerError


class ClusterShelf:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def load(self, name: str, stamp: str) -> Mapping[str, Array] | None:
        for stored, encoded in self._cluster.kept([name]):
            if stored == stamp:
                return dict(np.load(io.BytesIO(base64.b64decode(encoded)), allow_pickle=False))
        return None

    def save(self, name: str, stamp: str, arrays: Mapping[str, Array]) -> None:
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        with suppress(ServerError):  # a client that may only read keeps it to itself
            self._cluster.write(
                {name: {"kept": [stamp, base64.b64encode(packed.getvalue()).decode()]}}
            )
