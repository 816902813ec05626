"""What the query's identifiers and quoted phrases do to the order, and to what is returned.

The rules exist so that a look-alike is never taken for the code that was asked about. A long query,
such as a pasted issue, is full of identifiers that it does not ask about, so there they do little.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hybrid_retriever.fusion import constants
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.analyzer import Analyzer
from hybrid_retriever.text.lookalikes import Relation, Relatives
from hybrid_retriever.text.terms import STOP
from hybrid_retriever.text.words import outermost
from hybrid_retriever.types.mentions import Identifier, Mention
from hybrid_retriever.types.results import Hit, Ranking

type Texts = Callable[[Sequence[str]], Mapping[str, str]]
"""From ids to the documents' texts, with the fields that are searched."""
_SAME_SERIES = (Relation.RENUMBERED, Relation.RELABELLED)
_LOOK_ALIKES = (Relation.NEAR, *_SAME_SERIES)
_SERIAL = re.compile(r"\d\D*\d\D*\d")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_OPENING_CHARACTERS = 60


class Precedence(NamedTuple):
    """The documents that the rules for identifiers and phrases move up."""

    first: dict[str, float]
    """The documents that go first, each with the summed IDF of what it holds."""
    above: list[tuple[str, str]]
    """Pairs of a document and the look-alike that it has to be above."""


def is_short(query: str, mentions: Iterable[Mention]) -> bool:
    """Whether it was typed, not pasted. A phrase or a number in groups counts as one word."""
    # The longest is replaced first, as its groups may be mentions too.
    for typed in sorted((mention.identifier.typed for mention in mentions), key=len, reverse=True):
        query = query.replace(typed, "_")
    return len(query.split()) <= constants.SHORT_QUERY_WORDS


def precedence(
    query: str, mentions: Sequence[Mention], order: Sequence[str], texts: Texts
) -> Precedence:
    """Which documents the rules move up, from the `order` that the evidence alone gives."""
    if not mentions:
        return Precedence({}, [])
    held = [m for m in mentions if m.holders and m.identifier.kind != "phrase"]
    if not is_short(query, mentions):
        codes = [mention for mention in held if mention.identifier.kind == "code"]
        rivals = _rivals(codes, order[: constants.RIVALS], texts)
        holders = ((next((i for i in order if i in m.holders), None), r) for m, r in rivals)
        return Precedence({}, [(holder, rival) for holder, rival in holders if holder])
    codes_lead = _share_of_codes(mentions) >= constants.CODE_SHARE
    chosen = [
        m
        for m in held
        if (codes_lead if m.identifier.kind == "code" else m.share >= constants.NAME_SHARE)
    ]
    rivals = _rivals([m for m in held if m not in chosen], order[: constants.RIVALS], texts)
    chosen += dict.fromkeys(mention for mention, _ in rivals)
    chosen += [_quoted(m, texts) for m in mentions if m.identifier.kind == "phrase"]
    first: dict[str, float] = {}
    for mention in chosen:
        for id_ in mention.holders:
            first[id_] = round(first.get(id_, 0.0) + mention.idf, 6)
    return Precedence(first, [])


def _share_of_codes(mentions: Iterable[Mention]) -> float:
    by_word = {
        word: mention.share / len(mention.words)
        for mention in sorted(mentions, key=lambda mention: len(mention.words))
        if mention.identifier.kind == "code"
        for word in mention.words
    }
    return sum(by_word.values())


def _rivals(
    mentions: Sequence[Mention], best: Sequence[str], texts: Texts
) -> Iterator[tuple[Mention, str]]:
    """Each of the best hits that holds a mention's look-alike in place of it."""
    for rank, id_ in enumerate(best):
        lacking = {
            m.identifier: m
            for m in mentions
            if id_ not in m.holders and (not rank or m.identifier.kind == "code")
        }
        if lacking and (text := texts(best).get(id_)):
            for own, like in Relatives(lacking).among(identifiers.held(text).values()).items():
                if like in _LOOK_ALIKES or (like == Relation.VARIANT and own.kind == "code"):
                    yield lacking[own], id_


def _quoted(mention: Mention, texts: Texts) -> Mention:
    phrase, found = mention.identifier.term, texts(sorted(mention.holders))
    holders = (id_ for id_, text in found.items() if phrase in identifiers.wording(text))
    return mention._replace(holders=frozenset(holders))


def _is_serial(code: Identifier) -> bool:
    """Whether a code is a serial number. A model may know i18n or FY2023, but none of those."""
    return bool(_SERIAL.search(code.term)) and not _YEAR.search(code.typed)


class AbsentCodes:
    """Judges hits, best first, for a query with codes that no document holds.

    A hit goes only if its claim rests on a look-alike of such a code.
    """

    def __init__(self, query: str, mentions: Sequence[Mention], legs: Sequence[Ranking]) -> None:
        absent = [m for m in mentions if not m.holders and m.identifier.kind == "code"]
        self.codes = [mention.identifier for mention in absent]
        self._relatives, self._query = Relatives(self.codes), query
        share, self._is_short = _share_of_codes(absent), is_short(query, mentions)
        self._are_the_subject = self._is_short and share >= constants.CODE_SHARE
        serial = all(_SERIAL.search(code.term) for code in self.codes)
        self._say_nothing = serial and share > 0.999
        self._doubts_models = serial and self._are_the_subject
        # A code's tokens bring a query a little nearer to any text, so a model needs twice as much.
        models = ((leg.name, leg.dense) for leg in legs if leg.dense)
        self._enough = {name: 2 * near.convincing - near.chance for name, near in models}
        self._misled: bool | None = None

    @property
    def reason(self) -> str:
        return f"no document holds {' or '.join(outermost([code.typed for code in self.codes]))}"

    def admits(self, hit: Hit, text: str) -> bool:
        """Whether the hit may be returned. Call it in order, as the first hit affects the rest."""
        related = {} if hit.exact else self._relatives.among(identifiers.held(text).values())
        may_be_it = (
            bool(hit.exact)
            or any(like not in _LOOK_ALIKES for like in related.values())
            or any(_has_its_number(text, code) for code in self.codes)
        )
        alike = not may_be_it and bool(related) and self._rests_on(related, text)
        if self._misled is None:
            self._misled = alike and self._is_short
        if may_be_it:
            return True
        if alike or self._say_nothing:
            return False
        # Where a look-alike or a model alone made the query look answerable, a hit must convince.
        if self._enough and (
            self._misled or (self._doubts_models and hit.votes.keys() <= self._enough.keys())
        ):
            votes = hit.votes.items()
            return any((vote.score or 0) >= self._enough.get(leg, math.inf) for leg, vote in votes)
        return True

    def _rests_on(self, related: Mapping[Identifier, Relation], text: str) -> bool:
        """Whether the hit matches only by a look-alike. Beside a description, a slightly different
        SKU, version or year may be just what is wanted.
        """
        if self._are_the_subject:
            return True
        if not (
            serials := [c for c, like in related.items() if like in _SAME_SERIES and _is_serial(c)]
        ):
            return False
        # A page that opens with the look-alike is about that one.
        opening = Relatives(serials).among(identifiers.held(text[:_OPENING_CHARACTERS]).values())
        if self._is_short and any(like in _SAME_SERIES for like in opening.values()):
            return True
        shared = set(Analyzer()(self._query)).intersection(Analyzer()(text))
        words = [term for term in shared if term.partition("/")[0].isalpha() and term[0] != STOP]
        return len(words) <= constants.INCIDENTAL_WORDS


def _has_its_number(text: str, code: Identifier) -> bool:
    """Whether the text has the code's number on its own, as "Form 1099" has that of IRS-1099.

    In WARN-1099 the number belongs to another code.
    """
    number = re.sub(r"^\D+", "", code.term)
    alone = rf"(?<![\w.-]){number}(?![\w]|\.\d)"
    return len(number) > 2 and number.isdigit() and number in text and bool(re.search(alone, text))
