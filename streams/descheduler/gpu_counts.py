"""A quick count that rules out a set of moves whose pods could not all get GPUs again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from streams.allocation import Resident, Room
from streams.model import Demand
from streams.model.device import GPU


class GpuCounts:
    """Counts how many requests of each size the cluster could take.

    A GPU with 60% free takes two requests of 25% and none of 75%. A node with five idle GPUs takes two requests for
    two GPUs.
    """

    def __init__(self, rooms: Iterable[Room]) -> None:
        self._shares: Counter[int] = Counter()  # the number of GPUs with each free share
        self._idle: Counter[int] = Counter()  # the number of nodes with each count of idle GPUs
        alike: dict[object, list[Room]] = {}
        for room in rooms:
            alike.setdefault(room.devices or room.gpu_percent_free, []).append(room)
        for group in alike.values():
            _count(group[0], len(group), self._shares, self._idle)

    def suffice(self, before: Room, after: Room, victims: Sequence[Resident], waiting_pod: Demand) -> bool:
        """`before` and `after` are the victims' node, with and without them."""
        shares, idle = self._shares.copy(), self._idle.copy()
        _count(after, 1, shares, idle)
        _count(before, -1, shares, idle)
        shares_asked: Counter[int] = Counter()
        idle_asked: Counter[int] = Counter()
        for demand in (waiting_pod, *(victim.pod.shape.demand for victim in victims)):
            if (gpu := demand.devices and demand.devices.gpu) and gpu.share:
                shares_asked[gpu.share] += gpu.number or 1
                if gpu.whole:
                    idle_asked[gpu.number or 1] += 1
        pairs = (shares_asked, shares), (idle_asked, idle)
        return all(_how_many_fit(asked, size) <= _how_many_fit(free, size) for asked, free in pairs for size in asked)


def _count(room: Room, times: int, shares: Counter[int], idle: Counter[int]) -> None:
    free = list(_free_shares(room))
    for share in free:
        shares[share] += times
    idle[sum(share // 100 for share in free)] += times


def _how_many_fit(shares: Counter[int], size: int) -> int:
    return sum(share // size * count for share, count in shares.items())


def _free_shares(room: Room) -> Iterator[int]:
    if not room.devices:
        yield room.gpu_percent_free
        return
    for info, free in zip(room.devices.layout.infos, room.devices.free, strict=True):
        if info.type == GPU and info.healthy and free.share > 0:
            yield free.share
