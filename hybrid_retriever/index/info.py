"""Describes an index, for `HybridIndex.info`, `language` and `repr`. No model is loaded."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from hybrid_retriever.dense.calibration import sample_of
from hybrid_retriever.indexing.model import IndexModel
from hybrid_retriever.models import catalogue
from hybrid_retriever.store.base import Store
from hybrid_retriever.store.logged import LoggedStore
from hybrid_retriever.store.manifest import FORMAT
from hybrid_retriever.types.errors import StoreError


def describe(store: Store, model: IndexModel) -> dict[str, Any]:
    """Return what the index holds and how it was made."""
    documents, manifest = store.count(), store.manifest
    return {
        "documents": documents,
        "place": _place(store),
        "format": FORMAT,
        "model": manifest.model and (manifest.model.name or None),
        "dimension": manifest.model and manifest.model.dimension,
        "language": language(store),
        "analyzer": manifest.analyzer or "built-in",
        "fields": "default" if manifest.fields is None else list(manifest.fields),
        "windows": model.uses_windows(vectors_are_given=False),
        "tuned": deepcopy(manifest.tuned) or None,
        "advice": _advice(store),
    }


def language(store: Store) -> str:
    """Return the language that the user named, or else that of most documents."""
    counts = store.read(None, lambda view: view.terms.languages)
    return store.manifest.language or max(sorted(counts), key=counts.__getitem__, default="en")


def summary(store: Store) -> str:
    """Return one line about the index, even if it is closed or its server is down."""
    size, model = store.size, store.manifest.model
    with suppress(StoreError):
        size = store.count()
    named = f", model {model.name}" if model and model.name else ""
    return f"{size:,} document{'s' * (size != 1)} in {_place(store)}{named}"


def _place(store: Store) -> str:
    if isinstance(store, LoggedStore):
        return str(store.folder or "memory")
    return f"the Chroma collection {store.collection.name}"


def _advice(store: Store) -> str | None:
    model = store.manifest.model
    if not model or model.name not in (catalogue.ENGLISH, catalogue.MINILM):
        return None
    sample = store.read(None, lambda view: sample_of(view, 200))
    if catalogue.is_english([document.text for document in sample]):
        return None
    return (
        "The model reads English, and much of the corpus is in other languages. "
        "index.copy_to(new_folder, reembed=True) moves it to a multilingual model."
    )
