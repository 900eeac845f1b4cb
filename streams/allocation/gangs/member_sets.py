"""Chooses which members to start, when a gang has more than its minimum."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from streams.allocation.cycle.unit import PendingGang
from streams.allocation.gangs.in_order import largest_first
from streams.allocation.gangs.membership import placed_members, workers_of
from streams.model import Pod, Shape


def member_sets(
    gang: PendingGang, able: Sequence[Pod], most: Callable[[Shape], int], step: int, largest_too: bool
) -> Iterator[list[Pod]]:
    """Yields the sets to try. Each meets the minimum, has a multiple of `step` workers, and has at `most` of a shape.

    With `largest_too`, the first set has every member that may fit. Then comes the minimum by priority and rank, and
    then the minimum made of the smallest members.
    """
    usable = _within_room(gang, sorted(able, key=lambda pod: -pod.priority), most)
    if len(usable) < sum(gang.needs.values()):
        return
    tried: list[set[str]] = []
    for which in ("largest", "by rank", "smallest") if largest_too else ("by rank", "smallest"):
        order = largest_first(usable[::-1])[::-1] if which == "smallest" else usable
        if (chosen := _choose(gang, order, step, everyone=which == "largest")) and chosen not in tried:
            tried.append(chosen)
            yield [pod for pod in gang.pods if pod.uid in chosen]


def _within_room(gang: PendingGang, order: list[Pod], most: Callable[[Shape], int]) -> list[Pod]:
    """The members that there may be room for. Each gang of a group gets its minimum before any gets spare members."""
    room = {shape: most(shape) for shape in dict.fromkeys(pod.shape for pod in order)}
    short, kept = Counter(gang.needs), set()
    for spares_too in False, True:
        for pod in order:
            assert pod.gang
            if pod.uid not in kept and (spares_too or short[pod.gang.name] > 0) and room[pod.shape] > 0:
                room[pod.shape] -= 1
                short[pod.gang.name] -= 1
                kept.add(pod.uid)
    return [pod for pod in order if pod.uid in kept]


def _choose(gang: PendingGang, order: list[Pod], step: int, everyone: bool) -> set[str] | None:
    short, chosen, spare = Counter(gang.needs), set(), []
    for pod in order:
        assert pod.gang
        if short[pod.gang.name] > 0:
            short[pod.gang.name] -= 1
            chosen.add(pod.uid)
        else:
            spare.append(pod.uid)
    if +short:
        return None
    workers = {pod.uid for pod in workers_of([*placed_members(gang.joins), *order])}
    more = [uid for uid in spare if uid in workers]
    if (to_round_up := -len(workers.difference(more)) % step) > len(more):
        return None
    if everyone:
        return chosen.union(more[: len(more) - (len(more) - to_round_up) % step], set(spare) - workers)
    return chosen.union(more[:to_round_up])
