"""Takes the best units that fit the budget, and assembles them into passages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import itemgetter

from hybrid_retriever.stages.packing.chunks import Chunk
from hybrid_retriever.stages.packing.units import Unit
from hybrid_retriever.types.results import Hit

type Count = Callable[[str], float]

CUT = "[…]"
"""The mark for text that is left out of a passage."""
# A unit with fewer characters than this, such as "Not supported.", means little without context.
_SHORT = 30
# Only fragments fit in this last share of the budget, so no new passage is started in it.
_LAST_SHARE = 0.04


@dataclass(eq=False)
class Selection:
    """A merged text with its units, and the indexes of those that have been taken."""

    text: str
    units: Sequence[Unit]
    taken: set[int] = field(default_factory=set)

    def can_take(self, at: int) -> bool:
        """Whether a unit may be taken for its own sake.

        A heading or a block's opening line says nothing alone, and a neighbour's text may only
        extend a passage.
        """
        unit, units = self.units[at], self.units
        if unit.is_heading:
            return at + 1 in self.taken or all(other.is_heading for other in units)
        is_opening = unit.is_continued and units[at + 1].needs != unit.needs
        if is_opening or (at in unit.needs and unit.text.lstrip().startswith(("```", "~~~"))):
            return False
        return self.adjoins(at) or any(member.chunk.rank is not None for member in unit.members)

    def adjoins(self, at: int) -> bool:
        """Whether the unit before or after this one has been taken."""
        return at - 1 in self.taken or at + 1 in self.taken

    def with_needs(self, at: int) -> set[int]:
        """Returns a unit together with all that must be shown with it."""
        found, waiting = set[int](), [at]
        while waiting:
            if (at := waiting.pop()) not in found:
                found.add(at)
                waiting += self.units[at].needs
                member = self.units[at].members[0]
                if member.chunk.needs_opening and not member.joint.header:
                    inside = (n for n, unit in enumerate(self.units) if unit.end > member.start)
                    waiting.append(next(inside))
        return found

    def cost(self, added: set[int], count: Count, cut_cost: float) -> float:
        """Returns the cost of adding units: their text, the space around them and cut marks."""
        units, taken = self.units, self.taken
        cost = cut_cost * (self._most_cuts(taken | added) - self._most_cuts(taken))
        for at in added:
            start = units[at - 1].end if at - 1 in taken or at - 1 in added else units[at].start
            end = units[at + 1].start if at + 1 in taken else units[at].end
            cost += count(self.text[start:end])
        return cost

    def _most_cuts(self, taken: set[int]) -> int:
        ends = [at for at in taken if at + 1 not in taken]
        return len(ends) - 1 + self.units[max(ends)].is_continued if ends else 0

    def runs(self, taken: Iterable[int]) -> list[list[int]]:
        """Groups units into passages. A chunk feeds only one, so that ids stay distinct."""
        runs: list[list[int]] = []
        for at in sorted(taken):
            last, unit = runs[-1][-1] if runs else None, self.units[at]
            if last is not None and (
                last == at - 1
                or self.units[last].members[-1] is unit.members[0]
                or any(need <= last for need in unit.needs)
            ):
                runs[-1].append(at)
            else:
                runs.append([at])
        return runs

    def passages(self) -> Iterator[tuple[int, Hit]]:
        """Yields each passage with the rank of its best hit, whose id and score it has."""
        for run in self.runs(self.taken):
            chunks = [member.chunk for at in run for member in self.units[at].members]
            if ranked := {chunk.rank: chunk.hit for chunk in chunks if chunk.rank is not None}:
                yield min(ranked), self._passage(run, ranked[min(ranked)], chunks)

    def _passage(self, run: list[int], hit: Hit, chunks: list[Chunk]) -> Hit:
        """Makes one hit of a run of chosen units, with a mark wherever text was left out."""
        units, first, last = self.units, self.units[run[0]], self.units[run[-1]]
        text = first.text
        for before, at in pairwise(run):
            gap = self.text[units[before].end : units[at].start]
            if at > before + 1:
                gap = f"\n{CUT}\n" if "\n" in gap else f" {CUT} "
            text += gap + units[at].text
        text += f"\n{CUT}" * last.is_continued
        if text == hit.text:
            return hit
        others = dict.fromkeys(chunk.hit.id for chunk in chunks if chunk.hit.id != hit.id)
        note = f"Pack: joined with {', '.join(others)}" if others else "Pack: shortened"
        member = first.members[0]
        start = member.chunk_offset(first.start)
        return replace(
            hit,
            text=text,
            metadata=member.chunk.metadata_at(start, member.joint.header),
            node=member.chunk.node_at(hit.node, start, last.end - first.start),
            notes=(*hit.notes, note),
            find_passage=None,
        )


def fill(selections: Sequence[Selection], budget: int, count: Count, k: int) -> list[Hit]:
    """Returns up to `k` passages that count at most `budget`, in the order of their hits."""
    steps = list(_take_greedily(selections, budget, count, k))
    while True:
        found = (pair for own in selections if own.taken for pair in own.passages())
        passages = [passage for _, passage in sorted(found, key=itemgetter(0))[:k]]
        # A passage may count more than the sum of its units, so the total is checked again.
        if (excess := sum(count(passage.text) for passage in passages) - budget) <= 0:
            return passages
        while excess > 0 and steps:
            selection, added, cost = steps.pop()
            selection.taken -= added
            excess -= cost


def _take_greedily(
    selections: Sequence[Selection], room: float, count: Count, k: int
) -> Iterator[tuple[Selection, set[int], float]]:
    """Takes units, best first. Yields what each step added and cost, so that it can be undone."""
    order, little, cut_cost = _best_first(selections), _LAST_SHARE * room, count(f" {CUT} ")
    seen: set[tuple[str, ...]] = set()
    left_out: set[tuple[Selection, int]] = set()
    passages = dict.fromkeys(selections, 0)
    for selection, at in order:
        taken, units, text = selection.taken, selection.units, selection.units[at].text
        is_too_late = room < little and not taken and len(units) > 1
        if at in taken or is_too_late or not selection.can_take(at):
            continue
        # A short unit that scores only for being near one that did not fit says nothing alone.
        is_stray = (
            len(text) < _SHORT
            and not left_out.isdisjoint(((selection, at - 1), (selection, at + 1)))
            and not selection.adjoins(at)
        )
        if is_stray or count(text) > room:
            left_out.add((selection, at))
            continue
        said = tuple(" ".join(units[n].text.split()) for n in (at, *units[at].needs))
        added = selection.with_needs(at) - taken
        if said in seen or (cost := selection.cost(added, count, cut_cost)) > room:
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


def _best_first(selections: Sequence[Selection]) -> list[tuple[Selection, int]]:
    """Orders all units by score. A heading comes just after the text below it."""
    keys = []
    for n, selection in enumerate(selections):
        below = len(units := selection.units) - 1
        for at in reversed(range(len(units))):
            below = below if units[at].is_heading else at
            keys.append((-units[below].score, below - at, n, at))
    return [(selections[n], at) for _, _, n, at in sorted(keys)]
