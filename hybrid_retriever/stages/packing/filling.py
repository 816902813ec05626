"""Takes the best units that fit, and makes passages of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from hybrid_retriever.stages.packing.joining import Member, Stretch
from hybrid_retriever.stages.packing.units import Unit
from hybrid_retriever.types.results import Hit

CUT = "[…]"
# In characters. A shorter text, such as "Not supported.", leans on what is around it.
_SHORT = 30
# In this last share of the budget only scraps fit, which are not worth a passage of their own.
_LAST_SHARE = 0.04


@dataclass(eq=False)
class Selection:
    """The units that have been taken from one stretch."""

    stretch: Stretch
    units: Sequence[Unit]
    taken: set[int] = field(default_factory=set)

    def text(self, at: int) -> str:
        return self.stretch.text[self.units[at].start : self.units[at].end]

    def members(self, at: int) -> list[Member]:
        return self.stretch.members_in(self.units[at].start, self.units[at].end)

    def with_needs(self, at: int) -> set[int]:
        """A unit, and all that must be shown with it."""
        found, waiting = set[int](), [at]
        while waiting:
            if (at := waiting.pop()) not in found:
                found.add(at)
                waiting += self.units[at].needs
                if (member := self.members(at)[0]).chunk.must_open and not member.seam.header:
                    waiting.append(
                        next(n for n, u in enumerate(self.units) if u.end > member.start)
                    )
        return found

    def runs(self, taken: Iterable[int]) -> list[list[int]]:
        """The units of each passage. A chunk gives to one at most, so that ids stay distinct."""
        runs: list[list[int]] = []
        for at in sorted(taken):
            last = runs[-1][-1] if runs else None
            if last is not None and (
                last == at - 1
                or self.members(last)[-1] is self.members(at)[0]
                or any(need <= last for need in self.units[at].needs)
            ):
                runs[-1].append(at)
            else:
                runs.append([at])
        return runs

    def passages(self) -> Iterator[tuple[int, Hit]]:
        """Each with the rank of the best hit in it, whose id and score it has."""
        for run in self.runs(self.taken):
            members = [member for at in run for member in self.members(at)]
            ranked = {m.chunk.rank: m.chunk.hit for m in members if m.chunk.rank is not None}
            if ranked:
                yield min(ranked), self._passage(run, ranked[min(ranked)], members)

    def _passage(self, run: list[int], hit: Hit, members: list[Member]) -> Hit:
        whole, units = self.stretch.text, self.units
        text = self.text(run[0])
        for before, at in pairwise(run):
            gap = whole[units[before].end : units[at].start]
            if at > before + 1:
                gap = f"\n{CUT}\n" if "\n" in gap else f" {CUT} "
            text += gap + self.text(at)
        text += f"\n{CUT}" * units[run[-1]].runs_on
        if text == hit.text:
            return hit
        first, start = members[0], units[run[0]].start
        others = dict.fromkeys(m.chunk.hit.id for m in members if m.chunk.hit.id != hit.id)
        note = f"Pack: joined with {', '.join(others)}" if others else "Pack: shortened"
        return replace(
            hit,
            text=text,
            metadata=first.chunk.metadata_at(first.own(start), first.seam.header),
            node=first.chunk.node_at(hit.node, first.own(start), units[run[-1]].end - start),
            notes=(*hit.notes, note),
            find_passage=None,
        )


def fill(
    selections: Sequence[Selection],
    scores: Sequence[Sequence[float]],
    budget: int,
    count: Callable[[str], float],
    k: int,
) -> list[Hit]:
    """At most `k` passages, whose texts count `budget` at most. The best hit's comes first."""
    steps = list(_steps(selections, scores, budget, count, k))
    while True:
        found = sorted((p for s in selections for p in s.passages()), key=lambda pair: pair[0])
        passages = [passage for _, passage in found[:k]]
        # A text may count more than its parts do, so the last word is with the whole.
        if (excess := sum(count(passage.text) for passage in passages) - budget) <= 0:
            return passages
        while excess > 0 and steps:
            selection, added, cost = steps.pop()
            selection.taken -= added
            excess -= cost


def _steps(
    selections: Sequence[Selection],
    scores: Sequence[Sequence[float]],
    room: float,
    count: Callable[[str], float],
    k: int,
) -> Iterator[tuple[Selection, set[int], float]]:
    """Takes units, best first, and tells of each step what it added and what that cost."""
    order, little = sorted(_turns(selections, scores)), _LAST_SHARE * room
    seen: set[tuple[str, ...]] = set()
    left_out: set[tuple[int, int]] = set()
    passages = dict.fromkeys(selections, 0)
    for *_, n, at in order:
        selection = selections[n]
        taken, text = selection.taken, selection.text(at)
        if at in taken or not _stands(selection, at):
            continue
        # A short unit that scores only for being near one that did not fit says nothing alone.
        beside = {(n, at - 1), (n, at + 1)}
        is_stray = len(text) < _SHORT and beside & left_out and taken.isdisjoint((at - 1, at + 1))
        if is_stray or count(text) > room:
            left_out.add((n, at))
            continue
        if room < little and not taken and len(selection.units) > 1:
            continue
        wanted = selection.with_needs(at)
        context = (selection.text(need) for need in selection.units[at].needs)
        if (said := tuple(" ".join(part.split()) for part in (text, *context))) in seen:
            continue
        added = wanted - taken
        if (cost := _cost(selection, added, count)) > room:
            continue
        if k < len(order):
            own = len(selection.runs(taken | added))
            if sum(passages.values()) - passages[selection] + own > k:
                continue
            passages[selection] = own
        if len(text) >= _SHORT:
            seen.add(said)
        taken |= added
        room -= cost
        yield selection, added, cost


def _turns(
    selections: Sequence[Selection], scores: Sequence[Sequence[float]]
) -> Iterator[tuple[float, int, int, int]]:
    """What units are sorted by. A heading's turn comes just after that of the text below it."""
    for n, (selection, own) in enumerate(zip(selections, scores, strict=True)):
        below = len(own) - 1
        for at in reversed(range(len(own))):
            below = below if selection.units[at].is_heading else at
            yield -own[below], below - at, n, at


def _stands(selection: Selection, at: int) -> bool:
    """A neighbour's text only carries a passage on, and a block's opening is nothing alone."""
    unit, units = selection.units[at], selection.units
    if unit.is_heading:
        return at + 1 in selection.taken or all(other.is_heading for other in units)
    is_opening = unit.runs_on and units[at + 1].needs != unit.needs
    if is_opening or (at in unit.needs and selection.text(at).lstrip().startswith(("```", "~~~"))):
        return False
    is_hit = any(member.chunk.rank is not None for member in selection.members(at))
    return is_hit or not selection.taken.isdisjoint((at - 1, at + 1))


def _cost(selection: Selection, added: set[int], count: Callable[[str], float]) -> float:
    """Of the units, the space between them and their neighbours, and the marks of cuts."""
    whole, units, cost = selection.stretch.text, selection.units, 0.0
    taken = selection.taken
    for at in added:
        start = units[at - 1].end if at - 1 in taken or at - 1 in added else units[at].start
        end = units[at + 1].start if at + 1 in taken else units[at].end
        cost += count(whole[start:end])
    return cost + count(f" {CUT} ") * (_cuts(selection, taken | added) - _cuts(selection, taken))


def _cuts(selection: Selection, taken: set[int]) -> int:
    """At most how many marks these units need."""
    ends = [at for at in taken if at + 1 not in taken]
    return len(ends) - 1 + selection.units[max(ends)].runs_on if ends else 0
