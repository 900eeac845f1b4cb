"""Refuses by counting a set of moves whose GPUs could not all be found again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from streams.allocation.account import Resident
from streams.allocation.room import Room
from streams.model import names
from streams.model.pod import Demand


class Slots:
    """A GPU with 60% free has two slots of 25%, one of 50% and none of 75%."""

    def __init__(self, rooms: Iterable[Room]) -> None:
        self._free = Counter(share for room in rooms for share in _free_shares(room))

    def suffice(self, before: Room, after: Room, victims: Sequence[Resident], waiter: Demand) -> bool:
        """`before` and `after` are the victims' node, with and without them."""
        free = self._free.copy()
        free.update(_free_shares(after))
        free.subtract(_free_shares(before))
        asked: Counter[int] = Counter()
        for demand in (waiter, *(victim.pod.shape.demand for victim in victims)):
            if (gpu := demand.devices and demand.devices.gpu) and gpu.share:
                asked[gpu.share] += gpu.number or 1
        return all(_slots(asked, size) <= _slots(free, size) for size in asked)


def _slots(shares: Counter[int], size: int) -> int:
    return sum(share // size * count for share, count in shares.items())


def _free_shares(room: Room) -> Iterator[int]:
    if not room.devices:
        yield max(room.gpu_percent - room.gpu_percent_used, 0)
        return
    for unit, free in zip(room.devices.layout.units, room.devices.free, strict=True):
        if unit.kind == names.GPU and unit.healthy and free.share > 0:
            yield free.share
