"""A check without labels, of two things that test sets often lack: codes and off-topic queries."""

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
# These differ from the calibration's probe queries, which would pass by construction.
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
    """What `check_up` found. Print it for a summary."""

    documents: int
    """How many documents the index holds."""
    sampled: int
    """How many of them were looked at."""
    language: str
    """The code of the corpus's main language."""
    model: str | None
    """The embedding model's name, if the index has one."""
    advice: str | None
    """What to do if the model no longer suits the corpus."""
    trust: float | None
    """From 0 to 1, how well the model suits the corpus. None without an embedder."""
    overrunning: int | None
    """How many sampled documents the model read only in part. None if that is unknown."""
    codes: int
    """How many identifiers were asked for, each differing from another only in its digits."""
    dense_alone_right: int | None
    """How many of them embedding search alone put first. None without an embedder."""
    wrong_codes: list[str]
    """The identifiers whose first hit did not hold them."""
    absent_codes: int
    """How many made-up variants of those identifiers were asked for."""
    absent_answered: list[str]
    """The made-up identifiers that returned the real one's document."""
    off_topic_answered: list[str]
    """The off-topic questions that got hits."""

    @property
    def failures(self) -> list[str]:
        """Every query that was answered wrongly."""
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
    """Checks an index without labels, by asking queries whose right answers are known.

    It asks for identifiers that look alike, for made-up ones, and for off-topic questions. It looks
    at up to 2,000 documents, and embeds up to about 160 queries.
    """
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
    """Returns codes that differ from another only in digits, from the largest families first."""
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
    """Changes a code's last digit until no document holds the result."""
    for digit in "9876543210":
        for made in identifiers.asked(re.sub(r"\d(?=\D*$)", digit, code.typed))[:1]:
            if made.kind == "code" and not _is_held(index, made.term):
                return made
    return None


def _is_held(index: HybridIndex, term: str) -> bool:
    return any(index.store.read(None, lambda view: view.terms.doc_freqs([term])))
