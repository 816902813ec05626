"""What Chroma Cloud accepts. The defaults are those of docs.trychroma.com/cloud/quotas-limits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hybrid_retriever.filters.chroma import HIDDEN, OVERFLOWS, TIME
from hybrid_retriever.store.rows import RESERVED
from hybrid_retriever.support import checks
from hybrid_retriever.types.documents import Document


class Quotas(NamedTuple):
    """The limits on a request and on a row."""

    results: int = 300
    records_per_write: int = 300
    predicates: int = 8
    concurrent_requests: int = 10
    id_bytes: int = 128
    document_bytes: int = 16_384
    metadata_keys: int = 32
    metadata_key_bytes: int = 36
    metadata_value_bytes: int = 4_096
    collection_value_bytes: int = 256

    @classmethod
    def raised(cls, given: Mapping[str, int]) -> Quotas:
        """Check the user's `quotas=`, and return the defaults with those changed."""
        if not isinstance(given, Mapping) or given.keys() - cls._fields:
            raise TypeError(f"quotas must be a dict with some of {', '.join(cls._fields)}.")
        if not all(checks.check_size(value, name) > 1 for name, value in given.items()):
            raise ValueError(f"A quota must be at least 2; got {dict(given)}.")
        return cls(**given)

    def fitted(self, row: dict[str, Any]) -> dict[str, Any]:
        """If a row is too large, drop the keys that only help Chroma to filter it.

        The row is flagged instead, so that Chroma always returns it and we apply the filter.
        """
        if self.excess(row) is None:
            return row
        kept = {key: value for key, value in row.items() if not key.startswith((TIME, HIDDEN))}
        return row if len(kept) == len(row) else kept | {OVERFLOWS: True}

    def check(self, document: Document, row: Mapping[str, Any]) -> None:
        """Refuse a document that exceeds a quota, and name the quota."""
        excess = (
            self._over("id_bytes", "Its id", document.id)
            or self._over("document_bytes", "Its text", document.text)
            or self.excess(row)
        )
        if excess:
            what, quota = excess
            raise ValueError(
                f"Cannot store document {document.id!r:.80}. {what}, and Chroma Cloud takes "
                f"{getattr(self, quota):,}. If your quota is higher, open the index with "
                f"quotas={{{quota!r}: ...}}."
            )

    def excess(self, row: Mapping[str, Any]) -> tuple[str, str] | None:
        """Return what is too large in this metadata and the quota's name, or None if it fits."""
        if len(row) > self.metadata_keys:
            ours = sum(key.startswith(RESERVED) for key in row)
            of_them = f" ({ours} of them this library's)" if ours else ""
            return f"It has {len(row)} metadata keys{of_them}", "metadata_keys"
        for key, value in row.items():
            texts = value if isinstance(value, list) else [value]
            longest = max((t for t in texts if isinstance(t, str)), key=size_of, default="")
            if found := (
                self._over("metadata_key_bytes", f"The metadata key {key!r:.80}", key)
                or self._over("metadata_value_bytes", f"The value under {key!r}", longest)
            ):
                return found
        return None

    def _over(self, quota: str, what: str, text: str) -> tuple[str, str] | None:
        size = size_of(text)
        return (f"{what} has {size:,} bytes", quota) if size > getattr(self, quota) else None


def size_of(text: str) -> int:
    """Return the text's size in UTF-8, which is what the quotas count."""
    return len(text.encode())
