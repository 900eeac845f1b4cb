"""Which of a party's members to start."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from streams.allocation.gangs.anchor import placed_members
from streams.allocation.gangs.network import ranked
from streams.allocation.gangs.seating import largest_first
from streams.allocation.party import Party
from streams.model.pod import Pod, Shape


def teams_of(
    party: Party, able: Sequence[Pod], most: Callable[[Shape], int], step: int, in_full: bool
) -> Iterator[list[Pod]]:
    """Each has the party's minimum, in whole multiples of `step`, and at `most` so many of a shape.

    With `in_full` the first has all that may fit. Then come the first by priority and rank, and then the smallest.
    """
    usable = _within_room(party, sorted(able, key=lambda pod: -pod.priority), most)
    if len(usable) < sum((party.needs or {}).values()):
        return
    tried: list[set[str]] = []
    smallest = largest_first(usable[::-1])[::-1]
    for order, everyone in (*([(usable, True)] if in_full else []), (usable, False), (smallest, False)):
        if (chosen := _choose(party, order, step, everyone)) and chosen not in tried:
            tried.append(chosen)
            yield [pod for pod in party.pods if pod.uid in chosen]


def _within_room(party: Party, order: list[Pod], most: Callable[[Shape], int]) -> list[Pod]:
    """Every gang's minimum is counted before any gang's spare members."""
    room = {shape: most(shape) for shape in dict.fromkeys(pod.shape for pod in order)}
    short, kept = Counter(party.needs), set()
    for spares_too in False, True:
        for pod in order:
            assert pod.gang
            if room[pod.shape] > 0 and pod.uid not in kept and (spares_too or short[pod.gang.name] > 0):
                room[pod.shape] -= 1
                short[pod.gang.name] -= 1
                kept.add(pod.uid)
    return [pod for pod in order if pod.uid in kept]


def _choose(party: Party, order: list[Pod], step: int, everyone: bool) -> set[str] | None:
    short, chosen, spare = Counter(party.needs), set(), []
    for pod in order:
        assert pod.gang
        if short[pod.gang.name] > 0:
            short[pod.gang.name] -= 1
            chosen.add(pod.uid)
        else:
            spare.append(pod.uid)
    if +short:
        return None
    placed = placed_members(party.placed)
    counted = {pod.uid for pod in ranked([*placed, *order])}
    more = [uid for uid in spare if uid in counted]
    count = -len(counted.difference(more)) % step
    if count > len(more):
        return None
    if everyone:
        return chosen.union(more[: len(more) - (len(more) - count) % step], set(spare) - counted)
    return chosen.union(more[:count])
