"""How one identifier relates to another: a longer or shorter form of it, or a look-alike."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from enum import IntEnum

from hybrid_retriever.text import words
from hybrid_retriever.types.mentions import Identifier

_DIGITS = re.compile(r"\d+")
SHORTEST_FRAGMENT = 5


class Relation(IntEnum):
    """How two identifiers relate. If a text holds several relatives of one, the highest counts."""

    NONE = 0
    NEAR = 1
    """Of one series or form, or a character or two apart: AB12X and AB12Y, 2.1.3 and 2.2.0."""
    RENUMBERED = 2
    """ERR-4013 and ERR-4012."""
    UNLABELLED = 3
    """ERR-4013 and "code 4013", which may well be the same."""
    RELABELLED = 4
    """ERR-4013 and WARN-4013."""
    VARIANT = 5
    """One is the other with something left off, as a SKU without its colour."""


def abbreviates(short: str, long: str) -> bool:
    """Whether one term is the start or the end of another. ERR-401 is not short for ERR-4012."""
    before, found, after = long.partition(short)
    if not found or before[-1:].isdigit() or (before and len(short) < SHORTEST_FRAGMENT):
        return False
    cuts_a_number = after[:1].isdigit() and short[-1].isdigit()
    return not cuts_a_number or (len(after) >= 3 and len(short) > SHORTEST_FRAGMENT)


def relation(asked: Identifier, other: Identifier) -> Relation:
    """How an identifier in a document is related to the one that was asked for."""
    a, b = asked.term, other.term
    numbers = _DIGITS.findall(a)
    if not numbers:
        return Relation.NEAR if _names_are_near(asked, other) else Relation.NONE
    same_numbers = numbers == _DIGITS.findall(b) and len("".join(numbers)) >= 3
    if same_numbers:
        if not (_label(asked) and _label(other)) and _tail(a) == _tail(b):
            return Relation.UNLABELLED
        short, long = sorted((_head(a), _head(b)), key=len)
        if _tail(a) == _tail(b) and short not in long:
            return Relation.RELABELLED
    short, long = sorted((a, b), key=len)
    if len(short) >= 4 and abbreviates(short, long):
        return Relation.VARIANT
    if _DIGITS.sub("#", a) == _DIGITS.sub("#", b):
        if _label(asked):
            return Relation.RENUMBERED
        return Relation.NEAR if abs(len(a) - len(b)) <= 1 else Relation.NONE
    same_series = len(_head(a)) >= 3 and _head(a) == _head(b) and bool(_label(other))
    return Relation.NEAR if same_numbers or same_series or _two_apart(a, b) else Relation.NONE


def _label(identifier: Identifier) -> str:
    """The letters of a code. In "ticket 4013" they are just the word before it."""
    first, space, _ = identifier.typed.partition(" ")
    return "" if space and not first.isupper() else re.sub(r"[\d.]", "", identifier.term)


def _head(term: str) -> str:
    return _DIGITS.split(term)[0]


def _tail(term: str) -> str:
    return re.sub(r"^\D+", "", term)


def _two_apart(a: str, b: str) -> bool:
    return len(a) == len(b) >= 5 and sum(x != y for x, y in zip(a, b, strict=True)) <= 2


def _names_are_near(asked: Identifier, other: Identifier) -> bool:
    short, long = sorted((asked.term.casefold(), other.term.casefold()), key=len)
    if long.startswith(short) and len(long) - len(short) <= 1:
        return True
    ours, theirs = (words.compound(identifier.typed).parts for identifier in (asked, other))
    if len(ours) != len(theirs) or sum(x != y for x, y in zip(ours, theirs, strict=True)) != 1:
        return False
    # KeyError and TypeError are two of a kind. GitHub and GitLab, or MySQL and PostgreSQL, are
    # different words to any model.
    return len(ours) > 2 or (ours[-1] == theirs[-1] and ours[-1].istitle())


class Relatives:
    """Compares some identifiers with those of a text, in time linear in the text."""

    def __init__(self, asked: Iterable[Identifier]) -> None:
        self._by_trait: defaultdict[Hashable, list[Identifier]] = defaultdict(list)
        for identifier in asked:
            for trait in _traits(identifier.term):
                self._by_trait[trait].append(identifier)

    def among(self, held: Iterable[Identifier]) -> dict[Identifier, Relation]:
        """For each asked identifier that has relatives among `held`, the highest relation."""
        found: dict[Identifier, Relation] = {}
        for other in held:
            for trait in _traits(other.term):
                for ours in self._by_trait.get(trait, ())[:_COMPARED_BY_TRAIT]:
                    if ours.term != other.term and (like := relation(ours, other)):
                        found[ours] = max(like, found.get(ours, like))
        return found


# Codes that share a trait are of one family, so a few stand for the rest.
_COMPARED_BY_TRAIT = 2


def _traits(term: str) -> Iterator[Hashable]:
    """Keys of which any two related identifiers share at least one."""
    yield "shape", _DIGITS.sub("#", term).casefold()
    yield "start", term[:4]
    yield "end", term[-3:]
    if numbers := _DIGITS.findall(term):
        yield "numbers", *numbers
