"""Lets keyword retrievers that release 0.2 pickled be loaded.

Their pickles hold an index, made of private classes. Those that are gone since are loaded as bare
objects, and the retriever's `__setstate__` then indexes its documents again.
"""

import sys
from importlib import import_module
from types import ModuleType

_PICKLED = {
    "dense.vectors": "Vectors",
    "filters.columns": "Column Columns",
    "lexical.bm25": "Rows",
    "lexical.local": "LocalTerms",
    "lexical.postings": "Postings Segment",
    "lexical.vocabulary": "Vocabulary",
    "store.mirror": "Mirror",
    "support.arrays": "Growable",
}


class _Gone:
    """Takes any arguments and any state."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


for _path, _names in _PICKLED.items():
    try:
        _module = import_module(_path := f"hybrid_retriever.{_path}")
    except ModuleNotFoundError:
        _module = sys.modules[_path] = ModuleType(_path)
    for _name in _names.split():
        vars(_module).setdefault(_name, _Gone)
