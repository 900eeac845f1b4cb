"""A lower bound, by counting, on how many pods must leave a node before another fits."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import ceil, inf, lcm
from typing import NamedTuple

from streams.allocation.account import Resident
from streams.allocation.room import DeviceState, Room
from streams.model.device import GPU, Amounts, with_both_memory_forms
from streams.model.device_request import Ask
from streams.model.pod import Demand
from streams.model.selectors import selects


class _Lack(NamedTuple):
    amount: int
    relief: list[tuple[int, int]]  # what each pod frees, and its index; most first

    def fewest(self, taken: Sequence[int], first_open: int) -> float:
        missing = self.amount - sum(freed for freed, index in self.relief if index in taken)
        if missing <= 0:
            return 0
        totals = accumulate(freed for freed, index in self.relief if index >= first_open)
        return next((count for count, total in enumerate(totals, 1) if total >= missing), inf)


class _DeviceLack(NamedTuple):
    number: int  # of devices that must be cleared
    by_unit: list[_Lack]
    spans: list[int]  # how many devices of the type each pod holds

    def fewest(self, taken: Sequence[int], first_open: int) -> float:
        """A pod on four GPUs counts a quarter on each."""
        whole, costs = lcm(*filter(None, self.spans)), []
        for lack in self.by_unit:
            if (count := lack.fewest(taken, first_open)) != inf:
                parts = sorted(whole // self.spans[index] for _, index in lack.relief if index >= first_open)
                costs.append(sum(parts[: int(count)]))
        return ceil(sum(sorted(costs)[: self.number]) / whole) if len(costs) >= self.number else inf


class Shortfall:
    def __init__(self, room: Room, demand: Demand, pods: Sequence[Resident], can_leave: Sequence[bool]) -> None:
        """A pod that cannot leave the node may still change devices on it, which frees no total."""
        leavers = [(index, pod) for index, pod in enumerate(pods) if can_leave[index]]
        self._lacks: list[_Lack | _DeviceLack] = []
        if (missing := gpu_percent_missing(room, demand)) > 0:
            self._lacks.append(_lack(missing, ((pod.gpu_percent(), index) for index, pod in leavers)))
        for name, amount in demand.totals:
            if name in room.allocatable and (missing := room.used.get(name, 0) + amount - room.allocatable[name]) > 0:
                freed = ((dict(pod.pod.shape.demand.totals).get(name, 0), index) for index, pod in leavers)
                self._lacks.append(_lack(missing, freed))
        for ask in demand.devices.asks if demand.devices and room.devices else ():
            assert room.devices
            by_unit = list(_unit_lacks(ask, room.devices, pods))
            spans = [sum(holding.kind == ask.kind for holding in pod.holdings) for pod in pods]
            self._lacks.append(_DeviceLack(ask.number or len(by_unit), by_unit, spans))

    def fewest(self, taken: Sequence[int], first_open: int) -> float:
        """How many more must go, out of the pods from index `first_open` on; inf if they are not enough."""
        most: float = 0
        for lack in self._lacks:
            if (most := max(most, lack.fewest(taken, first_open))) == inf:
                break
        return most


def could_relieve(resident: Resident, room: Room, demand: Demand) -> bool:
    """Whether its leaving might bring the node any nearer to taking the demand."""
    frees = resident.pod.shape.demand
    if resident.holdings or resident.fences() or frees.devices or (frees.ports and demand.ports):
        return True
    short = {name for name, amount in demand.totals if room.used.get(name, 0) + amount > room.allocatable.get(name, 0)}
    return not short.isdisjoint(name for name, _ in frees.totals)


def gpu_percent_asked(demand: Demand) -> int:
    """0 for a request in bytes, whose share depends on the GPU."""
    gpu = demand.devices.gpu if demand.devices else None
    return (gpu.number or 1) * gpu.share if gpu else 0


def gpu_percent_missing(room: Room, demand: Demand) -> int:
    return gpu_percent_asked(demand) - room.gpu_percent_free


def _lack(amount: int, relief: Iterable[tuple[int, int]]) -> _Lack:
    return _Lack(amount, sorted((each for each in relief if each[0] > 0), reverse=True))


def _unit_lacks(ask: Ask, devices: DeviceState, pods: Sequence[Resident]) -> Iterator[_Lack]:
    """For each device that could serve the ask, the share that is missing, or else the bytes."""
    holders: dict[int, list[tuple[Amounts, int]]] = {}
    for index, pod in enumerate(pods):
        for holding in pod.holdings:
            if holding.kind == ask.kind:
                holders.setdefault(holding.minor, []).append((holding.amounts, index))
    asked = Amounts(ask.share, ask.core or 0, ask.memory)
    for unit, free in zip(devices.layout.units, devices.free, strict=True):
        if unit.kind == ask.kind and unit.healthy and selects(ask.selector, dict(unit.labels)):
            charge = with_both_memory_forms(asked, unit)
            held = [(with_both_memory_forms(amounts, unit), index) for amounts, index in holders.get(unit.minor, ())]
            if ask.kind == GPU and charge.share <= free.share:
                yield _lack(charge.memory - free.memory, ((amounts.memory, index) for amounts, index in held))
            else:
                yield _lack(charge.share - free.share, ((amounts.share, index) for amounts, index in held))
