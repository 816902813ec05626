"""What this machine keeps about a collection between runs, so that no model is paid twice."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import numpy as np
import platformdirs

from hybrid_retriever.models.identity import ModelIdentity
from hybrid_retriever.store.cache import Cache
from hybrid_retriever.store.chroma.requests import ChromaRequests
from hybrid_retriever.store.snapshot import Snapshot
from hybrid_retriever.support.arrays import Array

CACHE_VARIABLE = "HYBRID_RETRIEVER_COLLECTION_CACHE"
# How many vectors are kept, to tell whether a collection has been filled anew by another model.
_SAMPLE_SIZE = 16


class CollectionCache(Cache):
    """An `ArrayCache` in the user's cache folder. For a collection in memory it keeps nothing."""

    def __init__(self, chroma: ChromaRequests) -> None:
        collection = chroma.collection
        lasts = not chroma.is_embedded or collection._client.get_settings().is_persistent
        usual = platformdirs.user_cache_path("hybrid-retriever") / "collections"
        root = Path(os.environ.get(CACHE_VARIABLE) or usual)
        self._home = root / str(collection.id) if lasts else None
        super().__init__(self._home)

    def save(self, name: str, stamp: str, arrays: Mapping[str, Array]) -> bool:
        if self._home:
            with suppress(OSError):
                self._home.mkdir(0o700, parents=True, exist_ok=True)
        return super().save(name, stamp, arrays)

    def write_count(self, snapshot: Snapshot) -> int:
        """Return the last run's count of writes, plus the documents that have changed since."""
        now = np.array([snapshot.digest(id_) for id_ in snapshot.ids.table], np.uint64)
        last = self.load("contents", "") or {"digests": now[:0], "age": np.array(0)}
        same = int(np.isin(now, last["digests"]).sum())
        changes = max(len(now), len(last["digests"])) - same
        age = int(last["age"]) + changes
        if changes:
            self.save("contents", "", {"digests": now, "age": np.array(age)})
        return age

    def save_model(self, model: ModelIdentity, snapshot: Snapshot) -> None:
        """Remember that this model made the collection's vectors, with a sample of them."""
        units = snapshot.unit_vectors(list(islice(snapshot.ids.table, _SAMPLE_SIZE)))
        noted = np.frombuffer(json.dumps([asdict(model), list(units)]).encode(), np.uint8)
        self.save("model", model.name, {"noted": noted, "units": np.array(list(units.values()))})

    def load_model(self, name: str, snapshot: Snapshot) -> ModelIdentity | None:
        """Return the remembered model of this name, if most of the sample is unchanged."""
        if not (last := self.load("model", name)):
            return None
        model, ids = json.loads(last["noted"].tobytes())
        now = snapshot.unit_vectors(ids)
        pairs = [(now[i], then) for i, then in zip(ids, last["units"], strict=True) if i in now]
        same = sum(a.shape == b.shape and np.allclose(a, b, atol=1e-4) for a, b in pairs)
        return ModelIdentity(**model) if 2 * same > len(ids) else None
