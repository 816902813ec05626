"""What the query's identifiers and quoted phrases do to the order, and to what is returned.

The rules exist so that a look-alike is never taken for the code that was asked about. They act
only when the query's statistics or the hits themselves show that this is at stake.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from hybrid_retriever.fusion import constants
from hybrid_retriever.text import identifiers
from hybrid_retriever.text.likeness import Kin, Likeness
from hybrid_retriever.types.mentions import Identifier, Mention
from hybrid_retriever.types.results import Hit, Ranking

type Texts = Callable[[Sequence[str]], Mapping[str, str]]
"""From ids to the documents' texts, with the fields that are searched."""
_LOOK_ALIKES = (Likeness.NEAR, Likeness.RENUMBERED, Likeness.RELABELLED)
_SERIAL = re.compile(r"\d\D*\d\D*\d")


def deciding(mentions: Sequence[Mention], best: Sequence[str], texts: Texts) -> dict[str, float]:
    """The documents that go first, each with the summed rarity of what it holds.

    `best` are the hits that the legs' votes alone would put first.
    """
    held = [m for m in mentions if m.holders and m.identifier.kind != "phrase"]
    codes_lead = _share_of_codes(mentions) >= constants.CODE_SHARE
    chosen = [
        m
        for m in held
        if (codes_lead if m.identifier.kind == "code" else m.share >= constants.NAME_SHARE)
    ]
    chosen += _rivalled([m for m in held if m not in chosen], best, texts)
    rest = [m for m in held if m not in chosen and m.identifier.kind == "code"]
    chosen += [mention._replace(holders=mention.fitting) for mention in rest]
    chosen += [_quoted(m, texts) for m in mentions if m.identifier.kind == "phrase"]
    exact: dict[str, float] = {}
    for mention in chosen:
        for id_ in mention.holders:
            exact[id_] = exact.get(id_, 0.0) + mention.rarity
    return exact


def _share_of_codes(mentions: Iterable[Mention]) -> float:
    by_word = {
        word: mention.share / len(mention.words)
        for mention in sorted(mentions, key=lambda mention: len(mention.words))
        if mention.identifier.kind == "code"
        for word in mention.words
    }
    return sum(by_word.values())


def _rivalled(mentions: Sequence[Mention], best: Sequence[str], texts: Texts) -> list[Mention]:
    """Those for which the rest of the query leads to a look-alike."""
    rivalled: dict[Identifier, Mention] = {}
    for rank, id_ in enumerate(best):
        lacking = {
            m.identifier: m
            for m in mentions
            if id_ not in m.holders and (not rank or m.identifier.kind == "code")
        }
        if lacking and (text := texts(best).get(id_)):
            kin = Kin(lacking).among(identifiers.held(text).values())
            rivalled.update(
                (i, lacking[i])
                for i, like in kin.items()
                if like in _LOOK_ALIKES or (like == Likeness.VARIANT and i.kind == "code")
            )
    return list(rivalled.values())


def _quoted(mention: Mention, texts: Texts) -> Mention:
    phrase, found = mention.identifier.term, texts(sorted(mention.holders))
    holders = (id_ for id_, text in found.items() if phrase in identifiers.wording(text))
    return mention._replace(holders=frozenset(holders))


class AbsentCodes:
    """Judges hits, best first, for a query with codes that no document holds."""

    def __init__(self, mentions: Sequence[Mention], rankings: Sequence[Ranking]) -> None:
        absent = [m for m in mentions if not m.holders and m.identifier.kind == "code"]
        self.codes = [mention.identifier for mention in absent]
        self._kin = Kin(self.codes)
        share = _share_of_codes(absent)
        self._are_the_subject = share >= constants.CODE_SHARE
        # A model may know what i18n stands for, but nothing of a serial number.
        serial = all(_SERIAL.search(code.term) for code in self.codes)
        self._say_nothing = serial and share > 0.999
        # Its tokens bring a query a little nearer to any text, so the model needs more to show.
        weak = (r for r in rankings if (r.evidence or 0.0) < constants.EVIDENCE_BESIDE_A_CODE)
        self._doubted = {r.name for r in weak if r.convincing and serial and self._are_the_subject}
        self._convincing = {r.name: r.convincing for r in rankings if r.convincing is not None}
        self._misled: bool | None = None

    @property
    def reason(self) -> str:
        typed = [code.typed for code in self.codes]
        longest = [t for t in typed if not any(t != other and t in other for other in typed)]
        return f"no document holds {' or '.join(longest)}"

    def admits(self, hit: Hit, text: str) -> bool:
        kin = {} if hit.exact else self._kin.among(identifiers.held(text).values())
        may_be_it = bool(hit.exact) or any(like not in _LOOK_ALIKES for like in kin.values())
        # Beside a description, a slightly different SKU or version may well be what is wanted.
        alike = any(self._are_the_subject or like != Likeness.NEAR for like in kin.values())
        if self._misled is None:
            self._misled = alike and not may_be_it
        if may_be_it:
            return True
        if alike or self._say_nothing or (self._doubted and self._doubted.issuperset(hit.votes)):
            return False
        # What made the query look answerable was a look-alike, so the rest must stand alone.
        if self._misled and self._convincing:
            return any(
                (hit.votes[leg].score or 0.0) >= enough
                for leg, enough in self._convincing.items()
                if leg in hit.votes
            )
        return True
