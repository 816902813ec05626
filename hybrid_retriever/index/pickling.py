"""What the pickle of an index holds.

The state is plain values and the user's own objects. It names none of our private classes, so they
can be renamed without breaking stored pickles. A log's image is migrated like a folder's log.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hybrid_retriever.index.options import Settings
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.logged import LoggedStore


def to_state(settings: Settings, store: Store, model: IndexModel) -> dict[str, Any]:
    """Return the folder's path or the image of a log in memory, the embedder and the options."""
    if not isinstance(store, LoggedStore):
        raise TypeError("An index over your own Chroma client cannot be pickled. Open it again.")
    return {
        "folder": store.folder and str(store.folder),
        "log": None if store.folder else store.image(),
        "embedder": model.given._embedder if isinstance(model.given, Model) else model.given,
        "options": settings.options,
    }


def from_state(state: Mapping[str, Any]) -> tuple[Settings, LoggedStore]:
    """Open the store that a state describes."""
    if "store" in state:  # Release 0.2 pickled the parts themselves, so they are open already.
        return Settings(state["model"].given, state["_options"]), state["store"]
    settings = Settings(state["embedder"], state["options"])
    folder = state["folder"] and Path(state["folder"])
    return settings, LoggedStore(folder, settings.store, state["log"])
