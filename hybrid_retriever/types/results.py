"""What passes between the parts: a `Ranking` before fusion, `Hit`s in a `Result` after it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from hybrid_retriever.support.arrays import Array
from hybrid_retriever.types import context, explain
from hybrid_retriever.types.documents import Node
from hybrid_retriever.types.evidence import DenseEvidence, LexicalEvidence
from hybrid_retriever.types.mentions import Mention


@dataclass(frozen=True, slots=True, eq=False)
class Ranking:
    """One leg's answer, best first. Only `name` and `ids` are needed; the rest sharpens fusion."""

    name: str
    ids: Sequence[str] = ()
    scores: Sequence[float] | Array | None = None
    reason: str | None = None
    """Why the ranking is empty, or why it would abstain."""
    floor: float | None = 0.0
    """Hits that score this or less carry no signal. None when the scale has no such point, as is
    assumed of the default if every score is negative.
    """
    background: float | None = None
    """What an unrelated document scores. It stands in for the missing tail of a short list."""
    noise: float | None = None
    """Score differences much smaller than this mean nothing."""
    trust: float = 1.0
    """From 0 to 1, how well the leg suits the corpus. It scales the leg's votes."""
    strength: float = 1.0
    """How good the best hit is in itself, whatever the others score. It scales them too."""
    exact: Mapping[str, float] = field(default_factory=dict)
    """Id -> a number above zero, for documents that go first whatever the votes; highest first."""
    mentions: Sequence[Mention] = ()
    """The query's identifiers and quoted phrases, with the documents that hold them."""
    variant: str = ""
    """The rewritten query that was asked, if it was not the user's own."""
    lexical: LexicalEvidence | None = None
    """@private What our own lexical leg knows beside its scores."""
    dense: DenseEvidence | None = None
    """@private What our own dense leg knows beside its scores."""

    def __post_init__(self) -> None:
        if isinstance(self.ids, str):
            raise TypeError("A Ranking takes its name first, then a list of ids.")
        if self.scores is not None and len(self.scores) != len(self.ids):
            raise ValueError(
                f"Ranking {self.name!r} has {len(self.ids)} ids and {len(self.scores)} scores."
            )

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, slots=True)
class Vote:
    """One leg's vote for one hit."""

    rank: int
    """The hit's rank in that leg, from 1."""
    score: float | None
    """The leg's own score, such as BM25 or a cosine."""
    share: float
    """That leg's share of the hit's fused vote, from 0 to 1."""


@dataclass(frozen=True, slots=True)
class Hit:
    """A document that a search found, with each leg's vote by name.

    Its score lies in (0, 1]. With the default fusion it is about the chance that it is relevant.
    """

    id: str
    text: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    score: float = 1.0
    """It never rises down a result."""
    votes: Mapping[str, Vote] = field(default_factory=dict)
    """Each leg's vote, under a name such as "lexical" or "dense"."""
    exact: float = 0.0
    """Above zero when it holds the identifier or phrase asked about. Such hits stay first."""
    notes: tuple[str, ...] = ()
    """What each stage did to this hit."""
    node: Node | None = field(default=None, repr=False)
    find_passage: Callable[[Hit], tuple[int, int]] | None = field(
        default=None, repr=False, compare=False
    )
    """@private"""
    parts: Mapping[str, float] = field(default_factory=dict, repr=False, compare=False)
    """What each feature adds to the log odds of its score, before any stage."""

    @property
    def passage(self) -> tuple[int, int]:
        """Where the part that best answers the query starts and ends: `hit.text[start:end]`.

        A text of up to 1,000 characters is its own passage.
        """
        return self.find_passage(self) if self.find_passage else (0, len(self.text))


@dataclass(frozen=True, slots=True)
class Result(Sequence[Hit]):
    """Hits, best first, with the reasons for whatever is not there."""

    query: str = ""
    hits: tuple[Hit, ...] = ()
    abstained: Mapping[str, str] = field(default_factory=dict)
    """Leg name -> reason, for each leg that cast no vote."""
    notes: tuple[str, ...] = ()
    """Hits that were dropped, and what the stages did."""
    missing: tuple[str, ...] = ()
    """The query's subjects that no document inside the filter holds, as they were typed."""
    offset: int = 0
    """How many hits were passed over to reach this page."""

    def __len__(self) -> int:
        return len(self.hits)

    def __iter__(self) -> Iterator[Hit]:
        return iter(self.hits)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | Sequence[Hit]:
        return self.hits[index]

    @property
    def refusal(self) -> str | None:
        """For an empty result, a message that tells a person or an agent why. Otherwise None."""
        return None if self.hits else explain.refusal(self)

    def as_context(self) -> str:
        """Text for a prompt: what is missing, then numbered passages, or else the refusal.

        Each passage has its file's name, headings and place, and no other metadata.
        """
        return context.as_context(self)

    def explain(self) -> explain.Explanation:
        """Why each hit ranks where it does: text, which a notebook shows as a table."""
        return explain.explain(self)

    def _repr_html_(self) -> str:
        return self.explain().html
