"""Stages that filter or weight hits by the dates, versions and other values in their metadata."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from hybrid_retriever.filters import dates, parse
from hybrid_retriever.filters.tree import Scalar, number, scalar
from hybrid_retriever.stages.base import Corpus, Stage, noted, reordered, weighted
from hybrid_retriever.support.checks import check_number
from hybrid_retriever.types.results import Hit

_CANDIDATES = 40
_VERSION = re.compile(r"[^\d]*(\d+(?:\.\d+)*)([-.]?[a-z][\w.]*)?", re.IGNORECASE)


def _moment(value: object, what: str) -> int:
    if (at := dates.moment(value)) is None:
        raise ValueError(f"{what} must be a date or ISO text such as '2024-06-30', not {value!r}.")
    return at


class AsOf(Stage):
    """Searches only the documents that are valid on a date.

    Both ends of a document's period count, and either may be missing.

    Args:
        when: A date or ISO text. The default is the time of each search.
        start: The metadata key of the first valid day.
        end: The metadata key of the last valid day.
    """

    def __init__(
        self, when: date | str | None = None, start: str = "valid_from", end: str = "valid_to"
    ) -> None:
        if when is not None:
            _moment(when, "AsOf's date")
        self._when, self._start, self._end = when, start, end

    @property
    def where(self) -> Any:  # type: ignore[override]
        """The filter for the date."""
        when = self._when or datetime.now(UTC).replace(second=59, microsecond=0)
        # An end given as a date lasts through that day, so the end is compared by day.
        day = date.fromordinal(719_163 + _moment(when, "The date") // dates.DAY)
        return parse({"$not": {"$or": [{self._start: {"$gt": when}}, {self._end: {"$lt": day}}]}})

    def describe(self) -> str:
        return f"AsOf: only documents valid on {self._when or 'this day'} were searched"


class Latest(Stage):
    """Keeps only the newest version of each document.

    If an older version matched better, the best chunk of the newest takes its place.

    Args:
        key: The metadata key whose value all versions of a document share.
        version: The metadata key of the version: a number, a date, or text such as "v2.10".
    """

    def __init__(self, key: str = "source", version: str = "version") -> None:
        self.key, self.version = key, version

    def candidates(self, k: int) -> int:
        return max(_CANDIDATES, 2 * k)

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        groups = {group for hit in hits if (group := self._group(hit.metadata))}
        if not groups:
            return hits
        newest: dict[Scalar, Any] = {}
        for document in corpus.documents({self.key: {"$in": [name for _, name in groups]}}):
            if group := self._group(document.metadata):
                version = document.metadata[self.version]
                newest[group] = max(newest.get(group, version), version, key=self._order)
        kept: dict[str, Hit] = {}
        seen: set[Scalar] = set()
        for hit in hits:
            group = self._group(hit.metadata)
            version = hit.metadata.get(self.version)
            if group is None or self._order(version) >= self._order(newest.get(group, version)):
                kept.setdefault(hit.id, hit)
            elif group not in seen:
                where = {self.key: group[1], self.version: newest[group]}
                for successor in corpus.search(query, 1, where, abstain=False):
                    note = f"Latest: version {newest[group]} replaces {hit.id} ({version})"
                    own = next((h for h in hits if h.id == successor.id), None)
                    successor = replace(successor, exact=own.exact if own else 0.0)
                    kept.setdefault(successor.id, noted(successor, note, hit.score))
            if group:
                seen.add(group)
        # A successor may lack the identifier that put the old version first.
        return sorted(kept.values(), key=lambda hit: -hit.exact)

    def _group(self, metadata: Mapping[str, Any]) -> Scalar | None:
        return None if metadata.get(self.version) is None else scalar(metadata.get(self.key))

    def _order(self, version: Any) -> tuple[tuple[float, ...], bool, str]:
        if (at := dates.moment(version)) is not None:
            return (at,), True, ""
        if (value := number(version)) is not None:
            return (value,), True, ""
        if not (match := _VERSION.fullmatch(str(version))):
            raise ValueError(
                f"Latest cannot order the {self.version!r} {version!r}. Use numbers, ISO dates, "
                "or text such as 'v2.10'."
            )
        parts = re.sub(r"(\.0+)+$", "", match[1]).split(".")
        return tuple(map(int, parts)), not match[2], match[2] or ""  # 2.0-rc1 comes before 2.0


class _Weighting(Stage):
    """Multiplies each hit's votes by a factor that its metadata gives."""

    field: str

    def factor(self, value: Any) -> float:
        """Returns the factor for a hit that has this value in the field."""
        raise NotImplementedError

    def candidates(self, k: int) -> int:
        return max(_CANDIDATES, 2 * k)

    def apply(self, query: str, hits: Sequence[Hit], k: int, corpus: Corpus) -> Sequence[Hit]:
        return reordered(map(self._weighted, hits))

    def _weighted(self, hit: Hit) -> Hit:
        value = hit.metadata.get(self.field)
        if value is None or (factor := self.factor(value)) == 1:
            return hit
        note = f"{type(self).__name__}: x{factor:.3g} for {self.field} = {value}"
        return weighted(hit, factor, note)


class Recency(_Weighting):
    """Halves a hit's weight for each half-life of its age.

    Args:
        field: The metadata key of a date, ISO text or Unix seconds. A hit without it is left alone.
        half_life_days: The age at which a hit's weight is halved.
        now: The date that ages are counted from. The default is the time of each search.
    """

    def __init__(
        self, field: str = "date", half_life_days: float = 365, now: date | str | None = None
    ) -> None:
        self.field = field
        self._half_life = check_number(half_life_days, "half_life_days", low=1e-6) * dates.DAY
        self._now = None if now is None else _moment(now, "now")

    def factor(self, value: Any) -> float:
        seconds = number(value)
        at = _moment(value, f"The {self.field!r} field") if seconds is None else seconds * 1e6
        now = _moment(datetime.now(UTC), "now") if self._now is None else self._now
        return float(0.5 ** (max(now - at, 0) / self._half_life))


class Boost(_Weighting):
    """Multiplies a hit's weight by a factor that its metadata gives.

    Args:
        field: The metadata key. A hit without it is left alone.
        factors: Maps the field's values to factors. Without it, the field's own number is the
            factor.
    """

    def __init__(self, field: str, factors: Mapping[Any, float] | None = None) -> None:
        self.field = field
        self._factors = factors and {
            scalar(value): check_number(factor, "A factor") for value, factor in factors.items()
        }

    def factor(self, value: Any) -> float:
        if self._factors is None:
            return check_number(value, f"The {self.field!r} field, used as a factor,")
        values = value if isinstance(value, list | tuple) else [value]
        listed = [self._factors[found] for v in values if (found := scalar(v)) in self._factors]
        return max(listed, default=1.0)
