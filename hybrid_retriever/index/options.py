"""The keyword options of an index and of a search: their meaning, checks and precedence."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from hybrid_retriever.filters import Where
from hybrid_retriever.fusion import RRF, EvidenceRRF, Fusion, Weights
from hybrid_retriever.fusion.fuse import check_weights
from hybrid_retriever.models.embedders import Model
from hybrid_retriever.search.indexed import LEGS
from hybrid_retriever.search.request import Mode, Request, check_k
from hybrid_retriever.stages import Stage
from hybrid_retriever.store.manifest import StoreOptions
from hybrid_retriever.support import checks

_STORABLE_FUSIONS: dict[str, type[RRF | EvidenceRRF]] = {"RRF": RRF, "EvidenceRRF": EvidenceRRF}


class IndexOptions(TypedDict, total=False):
    """The keyword options of `HybridIndex`, `from_chroma` and `from_servers`."""

    analyzer: Any
    """A function from a text to its terms, in place of the built-in analyzer."""
    language: str | None
    """The language of every document, such as "de" or "german". By default, each has its own."""
    fields: Sequence[str] | None
    """The metadata keys that keyword search reads; by default titles, headings and file names."""
    windows: bool | None
    """Whether a long text is embedded in several windows; by default, if the model is local."""
    batch_size: int | None
    """The most texts in one call to the embedder; by default 32, or 128 if the model is local."""
    min_similarity: float | None
    """A hit that only the dense leg found is left out if its cosine is under this."""
    weights: Weights | None
    """The default `weights` of every search."""
    fusion: Fusion | None
    """The default `fusion` of every search."""
    stages: Sequence[Stage] | None
    """The default `stages` of every search."""
    min_score: float | None
    """The default `min_score` of every search."""


class SearchOptions(TypedDict, total=False):
    """The keyword options of `HybridIndex.search`, `search_many` and `asearch`."""

    mode: Mode | None
    """Which legs run: "hybrid" (the default), "lexical" or "dense"."""
    abstain: bool | None
    """Pass False to get `k` hits whenever the corpus and the filter allow it."""
    weights: Weights | None
    """The weight of each leg, as `[lexical, dense]` or as a dict by the leg's name."""
    fusion: Fusion | None
    """How the legs' rankings are joined: `EvidenceRRF()`, the default, or `RRF()`."""
    stages: Sequence[Stage] | None
    """Steps such as `Rerank()` and `MMR()` that are applied to the hits, in order."""
    min_score: float | None
    """Hits that score less than this, from 0 to 1, are left out. Nothing else changes."""
    history: Iterable[Any] | None
    """A chat's earlier turns: texts, `{"role", "content"}` dicts, or a framework's messages."""
    offset: int | None
    """How many hits to skip, to get the next page of the same ranking."""


class Settings:
    """An index's embedder and `IndexOptions`, checked once and split by the part that uses them."""

    def __init__(self, embedder: Any, options: IndexOptions) -> None:
        _check_names(options, IndexOptions.__annotations__)
        self.options, self.batch_size = options, check_batch_size(options.get("batch_size"))
        is_absent = embedder is None or embedder is False
        self.model: Any = embedder if is_absent else Model(embedder, self.batch_size)
        if (floor := options.get("min_similarity")) is not None:
            floor = checks.check_number(floor, "min_similarity", -1, 1)
        self._min_similarity = floor
        self._search_defaults: dict[str, Any] = {
            name: options.get(name) for name in ("weights", "fusion", "stages", "min_score")
        }
        check_weights(self._defaults({}).weights, LEGS)
        self._settled: tuple[object, Request] = (None, Request())
        """The stored tuning as last seen, and the defaults that follow from it."""
        self.store = StoreOptions(
            options.get("analyzer"),
            options.get("language"),
            options.get("fields"),
            options.get("windows"),
        )

    def request(
        self, tuned: Mapping[str, Any], k: int, where: Where | None, options: SearchOptions
    ) -> Request:
        """Settle one search. Its options override the index's, which override the tuned ones."""
        made_from, defaults = self._settled
        if made_from is not tuned:
            self._settled = tuned, (defaults := self._defaults(tuned))
        _check_names(options, SearchOptions.__annotations__)
        return defaults.but(check_k(k), where, **options)

    def _defaults(self, tuned: Mapping[str, Any]) -> Request:
        fusion = _STORABLE_FUSIONS[tuned["fusion"]](tuned["k"]) if tuned else None
        base = Request(min_similarity=self._min_similarity)
        return base.but(weights=tuned.get("weights"), fusion=fusion).but(**self._search_defaults)


def tuning_to_json(weights: Weights | None, fusion: RRF | EvidenceRRF | None) -> dict[str, Any]:
    """Check tuned settings, and return them as the manifest stores them."""
    if weights is None and fusion is None:
        return {}
    fusion = EvidenceRRF() if fusion is None else fusion
    if _STORABLE_FUSIONS.get(type(fusion).__name__) is not type(fusion) or not fusion.abstain:
        raise ValueError(f"Only EvidenceRRF(k) or RRF(k) can be stored, not {fusion!r}.")
    checked = None if weights is None else check_weights(weights, LEGS)
    return {"weights": checked, "fusion": type(fusion).__name__, "k": float(fusion.k)}


def check_batch_size(given: int | None) -> int | None:
    """Refuse a `batch_size` that is neither None nor a positive whole number."""
    return None if given is None else checks.check_count(given, "batch_size")


def _check_names(given: Mapping[str, Any], known: Iterable[str]) -> None:
    if given and (unknown := given.keys() - known):
        raise TypeError(
            f"Unexpected keyword argument {min(unknown)!r}. "
            f"The options are {', '.join(known)}; a filter is given as where=."
        )
