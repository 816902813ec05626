"""A check without labels: it asks the queries that test sets forget."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hybrid_retriever.dense.calibration import sample_of
from hybrid_retriever.index import HybridIndex
from hybrid_retriever.text import identifiers
from hybrid_retriever.types.documents import Document
from hybrid_retriever.types.explain import printable
from hybrid_retriever.types.mentions import Identifier

_SAMPLED_DOCUMENTS, _CODES = 2000, 50
# Not the calibration's probes, which would pass by construction.
_OFF_TOPIC = (
    "how do I fold an origami crane",
    "which wine goes with grilled sardines",
    "rules for scoring in badminton doubles",
    "why do flamingos stand on one leg",
    "how to tune a cello by ear",
    "what caused the fall of the Aztec empire",
    "how often should a cactus be repotted",
    "best season to see the northern lights in Lapland",
    "how to remove candle wax from a tablecloth",
    "who wrote the libretto of The Magic Flute",
    "teaching a parrot to talk",
    "difference between stalactites and stalagmites",
)


@dataclass(frozen=True, repr=False)
class CheckUp:
    documents: int
    sampled: int
    language: str
    model: str | None
    advice: str | None
    """What to do if the corpus has outgrown the model."""
    trust: float | None
    """From 0 to 1, the weight that the dense leg has earned. None without an embedder."""
    overrunning: int | None
    """Sampled documents that the model read only in part. None if the window is unknown."""
    codes: int
    """How many confusable identifiers were asked for."""
    dense_alone_right: int | None
    wrong_codes: list[str]
    """Identifiers whose first hit did not hold them."""
    absent_codes: int
    absent_answered: list[str]
    """Made-up neighbours of those identifiers that returned a real one's document."""
    off_topic_answered: list[str]

    @property
    def failures(self) -> list[str]:
        return [*self.wrong_codes, *self.absent_answered, *self.off_topic_answered]

    def __repr__(self) -> str:
        def line(passed: str, total: int, failed: list[str]) -> str:
            names = f" Not: {'; '.join(map(printable, failed[:5]))}" if failed else ""
            return f"{total - len(failed)} of {total} {passed}.{names}"

        lines = [f"{self.documents} documents, language {self.language!r}."]
        if self.trust is not None:
            advice = " Try a model made for this language or field." * (self.trust < 0.5)
            lines.append(f"The model {self.model} is trusted at {self.trust:.0%}.{advice}")
        if self.advice:
            lines.append(self.advice)
        if self.overrunning is not None:
            advice = " Only keyword search sees their ends." * (self.overrunning > 0)
            lines.append(
                f"{self.overrunning} of {self.sampled} overrun the model's window.{advice}"
            )
        if self.codes:
            lines.append(line("confusable identifiers come first", self.codes, self.wrong_codes))
            if self.dense_alone_right is not None:
                lines.append(f"The dense leg alone gets {self.dense_alone_right} of them right.")
            lines.append(
                line("absent codes return no neighbour", self.absent_codes, self.absent_answered)
            )
        if self.trust is not None:
            lines.append(
                line("off-topic questions return nothing", len(_OFF_TOPIC), self.off_topic_answered)
            )
        return "\n".join(lines)


def check_up(index: HybridIndex) -> CheckUp:
    """Looks at up to 2,000 documents, and embeds up to about 160 queries."""
    sample = index.store.read(None, lambda view: sample_of(view, _SAMPLED_DOCUMENTS))
    model, calibration = index.model.embedder, index.calibrate()
    overruns = model.overruns if model and sample else None
    rows, codes = index.store.rows([document.id for document in sample]), _confusable(sample)

    def first_holds(asked: Sequence[Identifier], terms: Sequence[str], mode: str) -> list[bool]:
        options = {"abstain": False} if mode == "dense" else {}
        results = index.search_many([code.typed for code in asked], 1, mode=mode, **options)  # type: ignore[arg-type]
        pairs = zip(results, terms, strict=True)
        return [bool(result) and term in identifiers.held(result[0].text) for result, term in pairs]

    mode, terms = "hybrid" if model else "lexical", [code.term for code in codes]
    right = first_holds(codes, terms, mode)
    absent = {made: code.term for code in codes if (made := _absent_neighbour(index, code))}
    misled = first_holds(list(absent), list(absent.values()), mode)
    answered = [r.query for r in index.search_many(_OFF_TOPIC) if r] if model else []
    return CheckUp(
        len(index),
        len(sample),
        index.language,
        (info := index.info())["model"],
        info["advice"],
        calibration.trust if calibration else None,
        sum(overruns(row.document.text) for row in rows if not row.windows) if overruns else None,
        len(codes),
        sum(first_holds(codes, terms, "dense")) if model else None,
        [code.typed for code, good in zip(codes, right, strict=True) if not good],
        len(absent),
        [code.typed for code, bad in zip(absent, misled, strict=True) if bad],
        answered,
    )


def _confusable(documents: Sequence[Document]) -> list[Identifier]:
    """Codes that differ from another only in their digits, from the largest families first."""
    families: defaultdict[str, dict[str, Identifier]] = defaultdict(dict)
    for document in documents:
        for code in identifiers.held(document.text).values():
            # A short number is mostly part of another code.
            if (
                code.kind == "code"
                and not re.fullmatch(r"\d{4}", code.term)
                and identifiers.asked(code.typed) == [code]
            ):
                families[re.sub(r"\d+", "#", code.term)][code.term] = code
    ranked = sorted((f for f in families.values() if len(f) > 1), key=len, reverse=True)
    share = max(5, _CODES // max(len(ranked), 1))
    return [code for family in ranked for code in list(family.values())[:share]][:_CODES]


def _absent_neighbour(index: HybridIndex, code: Identifier) -> Identifier | None:
    for digit in "9876543210":
        for made in identifiers.asked(re.sub(r"\d(?=\D*$)", digit, code.typed))[:1]:
            if made.kind == "code" and not _is_held(index, made.term):
                return made
    return None


def _is_held(index: HybridIndex, term: str) -> bool:
    return any(index.store.read(None, lambda view: view.terms.frequencies([term])))
