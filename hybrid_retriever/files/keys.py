"""The metadata keys that `add_files` writes on every chunk."""

from hybrid_retriever.types.places import HEADINGS, RELATIVE_PATH, STAMP

SOURCE = "source"
"""The key of a file's path as the user gave it."""
PATH = "path"
"""The key of a file's absolute path, with links resolved."""
RESERVED = frozenset({SOURCE, PATH, RELATIVE_PATH, STAMP, HEADINGS, "line"})
"""The keys that neither a file's own fields nor `metadata=` may set."""
