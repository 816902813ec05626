"""Errors of our own. Bad arguments raise TypeError or ValueError."""

import importlib
from types import ModuleType


class ModelError(RuntimeError):
    """A model could not be loaded, or returned something unusable."""


class MismatchError(ValueError):
    """Stored data was made with another model, analyzer or format than the one given."""


class StoreError(RuntimeError):
    """The store could not be read or written."""


class ServerError(StoreError, ConnectionError):
    """A Chroma or OpenSearch server failed or did not answer. The message names which."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} is needed for this and could not be imported ({error}). "
            f'Install the extra: pip install "hybrid-retriever[{extra}]"'
        ) from error
