"""Takes the best units that fit the budget, and assembles them into passages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from hybrid_retriever.stages.packing.merging import Member, MergedText
from hybrid_retriever.stages.packing.units import Unit
from hybrid_retriever.types.results import Hit

CUT = "[…]"
"""The mark for text that is left out of a passage."""
# A unit with fewer characters than this, such as "Not supported.", means little without context.
_SHORT = 30
# Only fragments fit in this last share of the budget, so no new passage is started in it.
_LAST_SHARE = 0.04


@dataclass(eq=False)
class Selection:
    """The units of one merged text, and the indexes of those that have been taken."""

    merged: MergedText
    units: Sequence[Unit]
    taken: set[int] = field(default_factory=set)

    def text(self, at: int) -> str:
        """Returns the text of a unit."""
        return self.merged.text[self.units[at].start : self.units[at].end]

    def members(self, at: int) -> list[Member]:
        """Returns the chunks that a unit's text comes from."""
        return self.merged.members_in(self.units[at].start, self.units[at].end)

    def with_needs(self, at: int) -> set[int]:
        """Returns a unit together with all that must be shown with it."""
        found, waiting = set[int](), [at]
        while waiting:
            if (at := waiting.pop()) not in found:
                found.add(at)
                waiting += self.units[at].needs
                if (member := self.members(at)[0]).chunk.needs_opening and not member.joint.header:
                    waiting.append(
                        next(n for n, u in enumerate(self.units) if u.end > member.start)
                    )
        return found

    def runs(self, taken: Iterable[int]) -> list[list[int]]:
        """Groups units into passages. A chunk feeds only one, so that ids stay distinct."""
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
        """Yields each passage with the rank of its best hit, whose id and score it has."""
        for run in self.runs(self.taken):
            members = [member for at in run for member in self.members(at)]
            ranked = {m.chunk.rank: m.chunk.hit for m in members if m.chunk.rank is not None}
            if ranked:
                yield min(ranked), self._passage(run, ranked[min(ranked)], members)

    def _passage(self, run: list[int], hit: Hit, members: list[Member]) -> Hit:
        whole, units = self.merged.text, self.units
        text = self.text(run[0])
        for before, at in pairwise(run):
            gap = whole[units[before].end : units[at].start]
            if at > before + 1:
                gap = f"\n{CUT}\n" if "\n" in gap else f" {CUT} "
            text += gap + self.text(at)
        text += f"\n{CUT}" * units[run[-1]].is_continued
        if text == hit.text:
            return hit
        first, start = members[0], units[run[0]].start
        others = dict.fromkeys(m.chunk.hit.id for m in members if m.chunk.hit.id != hit.id)
        note = f"Pack: joined with {', '.join(others)}" if others else "Pack: shortened"
        return replace(
            hit,
            text=text,
            metadata=first.chunk.metadata_at(first.chunk_offset(start), first.joint.header),
            node=first.chunk.node_at(
                hit.node, first.chunk_offset(start), units[run[-1]].end - start
            ),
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
    """Returns up to `k` passages that count at most `budget`, in the order of their hits."""
    steps = list(_take_greedily(selections, scores, budget, count, k))
    while True:
        found = sorted(
            (p for s in selections if s.taken for p in s.passages()), key=lambda pair: pair[0]
        )
        passages = [passage for _, passage in found[:k]]
        # A passage may count more than the sum of its units, so the total is checked again.
        if (excess := sum(count(passage.text) for passage in passages) - budget) <= 0:
            return passages
        while excess > 0 and steps:
            selection, added, cost = steps.pop()
            selection.taken -= added
            excess -= cost


def _take_greedily(
    selections: Sequence[Selection],
    scores: Sequence[Sequence[float]],
    room: float,
    count: Callable[[str], float],
    k: int,
) -> Iterator[tuple[Selection, set[int], float]]:
    """Takes units, best first. Yields what each step added and cost, so that it can be undone."""
    order, little = sorted(_sort_keys(selections, scores)), _LAST_SHARE * room
    seen: set[tuple[str, ...]] = set()
    left_out: set[tuple[int, int]] = set()
    passages = dict.fromkeys(selections, 0)
    for *_, n, at in order:
        selection = selections[n]
        taken = selection.taken
        if at in taken or (room < little and not taken and len(selection.units) > 1):
            continue
        if not _can_stand(selection, at):
            continue
        text = selection.text(at)
        # A short unit that scores only for being near one that did not fit says nothing alone.
        is_stray = (
            len(text) < _SHORT
            and not left_out.isdisjoint(((n, at - 1), (n, at + 1)))
            and taken.isdisjoint((at - 1, at + 1))
        )
        if is_stray or count(text) > room:
            left_out.add((n, at))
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


def _sort_keys(
    selections: Sequence[Selection], scores: Sequence[Sequence[float]]
) -> Iterator[tuple[float, int, int, int]]:
    """Yields a sort key for each unit. A heading sorts just after the text below it."""
    for n, (selection, own) in enumerate(zip(selections, scores, strict=True)):
        below = len(own) - 1
        for at in reversed(range(len(own))):
            below = below if selection.units[at].is_heading else at
            yield -own[below], below - at, n, at


def _can_stand(selection: Selection, at: int) -> bool:
    """Whether a unit may be taken for its own sake.

    A heading or a block's opening line says nothing alone, and a neighbour's text may only extend a
    passage.
    """
    unit, units = selection.units[at], selection.units
    if unit.is_heading:
        return at + 1 in selection.taken or all(other.is_heading for other in units)
    is_opening = unit.is_continued and units[at + 1].needs != unit.needs
    if is_opening or (at in unit.needs and selection.text(at).lstrip().startswith(("```", "~~~"))):
        return False
    if len(selection.merged.members) == 1 or not selection.taken.isdisjoint((at - 1, at + 1)):
        return True
    return any(member.chunk.rank is not None for member in selection.members(at))


def _cost(selection: Selection, added: set[int], count: Callable[[str], float]) -> float:
    """Returns the cost of adding units: their text, the space around them and any cut marks."""
    whole, units, cost = selection.merged.text, selection.units, 0.0
    taken = selection.taken
    for at in added:
        start = units[at - 1].end if at - 1 in taken or at - 1 in added else units[at].start
        end = units[at + 1].start if at + 1 in taken else units[at].end
        cost += count(whole[start:end])
    return cost + count(f" {CUT} ") * (_cuts(selection, taken | added) - _cuts(selection, taken))


def _cuts(selection: Selection, taken: set[int]) -> int:
    """Returns an upper bound on the number of cut marks that these units need."""
    ends = [at for at in taken if at + 1 not in taken]
    return len(ends) - 1 + selection.units[max(ends)].is_continued if ends else 0
