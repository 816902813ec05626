"""A search's settings, checked once."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from hybrid_retriever.filters import Filter, Where, narrow
from hybrid_retriever.fusion import EvidenceRRF, Fusion, Weights, constants
from hybrid_retriever.fusion.fuse import check_fusion
from hybrid_retriever.search.history import user_turns
from hybrid_retriever.stages.base import Stage, check_stages
from hybrid_retriever.stages.packing import Pack
from hybrid_retriever.support.checks import MAX_K, check_count, check_number, check_size

type Mode = Literal["hybrid", "lexical", "dense"]


class DefaultK(int):
    """A `k` that the caller did not choose, and that therefore does not cap `Pack`."""


DEFAULT_K = DefaultK(4)


def check_k(k: object, what: str = "k") -> int:
    """A number of hits. A default stays known as one."""
    return k if isinstance(k, DefaultK) else check_count(k, what)


@dataclass(frozen=True)
class Request:
    """A search's settings. `but` checks new values and makes a changed copy."""

    k: int = DEFAULT_K
    where: Filter | None = None
    mode: Mode = "hybrid"
    abstain: bool = True
    weights: Weights | None = None
    fusion: Fusion = field(default_factory=EvidenceRRF)
    stages: tuple[Stage, ...] = ()
    min_score: float = 0.0
    min_similarity: float | None = None
    history: tuple[str, ...] = ()
    """The user's last turns."""
    offset: int = 0
    may_hide_hits: bool = False
    """Whether the caller may hide some hits, so that nothing may tell of other documents."""

    def __post_init__(self) -> None:
        if self.offset and self.packs:
            raise ValueError(
                "offset cannot be used with Pack, whose passages have no pages. "
                "Give Pack a larger max_tokens, or leave it out."
            )

    def but(
        self,
        k: int | None = None,
        where: Where | None = None,
        mode: Mode | None = None,
        abstain: bool | None = None,
        weights: Weights | None = None,
        fusion: Fusion | None = None,
        stages: Any = None,
        min_score: float | None = None,
        history: Iterable[Any] | None = None,
        offset: int | None = None,
    ) -> Request:
        """These settings with some replaced. A filter is never replaced, only narrowed."""
        if mode is not None and mode not in get_args(Mode.__value__):
            raise ValueError(f"mode must be 'hybrid', 'lexical' or 'dense', not {mode!r}.")
        if abstain is not None and not isinstance(abstain, bool):
            raise TypeError(f"abstain must be True or False, not {abstain!r}.")
        return Request(
            self.k if k is None else check_k(k),
            narrow(self.where, where),
            mode or self.mode,
            self.abstain if abstain is None else abstain,
            self.weights if weights is None else weights,
            self.fusion if fusion is None else check_fusion(fusion),
            self.stages if stages is None else _pack_last(check_stages(stages)),
            self.min_score if min_score is None else check_number(min_score, "min_score", high=1),
            self.min_similarity,
            self.history if history is None else user_turns(history),
            self.offset if offset is None else _check_offset(offset),
            self.may_hide_hits,
        )

    def staged(self) -> Request:
        """These settings, narrowed by the stages' own filters."""
        wheres = [where for stage in self.stages if (where := stage.where) is not None]
        return replace(self, where=narrow(self.where, *wheres)) if wheres else self

    @property
    def packs(self) -> bool:
        """Whether a budget decides how many hits come back."""
        return any(isinstance(stage, Pack) for stage in self.stages)

    @property
    def goes_beyond_fusion(self) -> bool:
        """Whether anything is done to the fused hits, which reading the legs would leave out."""
        return bool(self.stages or self.min_score or self.offset) or self.min_similarity is not None

    @property
    def wanted(self) -> int:
        """How many fused hits the stages need."""
        return max([self.offset + self.k, *(stage.candidates(self.k) for stage in self.stages)])

    @property
    def depth(self) -> int:
        """How many hits to ask of each leg."""
        return max(constants.DEPTH, self.wanted)


def _pack_last(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """`Pack` goes last, as a stage after it could add text to a full budget."""
    return tuple(sorted(stages, key=lambda stage: isinstance(stage, Pack)))


def _check_offset(offset: object) -> int:
    if (checked := check_size(offset, "offset")) > MAX_K:
        raise ValueError(f"offset must be at most {MAX_K:,}, not {offset}.")
    return checked
