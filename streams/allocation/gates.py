"""The checks that come before the devices, each one a comparison: a node must have at least so much."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.room import ALL, Room
from streams.model.pod import Demand


class Measure(NamedTuple):
    """What is free of a resource; or, with a `fence`, 0 where that closes the device type and 1 elsewhere."""

    name: str
    fence: str = ""

    def of(self, room: Room) -> int:
        return int(room.fences.get(self.name) != self.fence) if self.fence else room.free(self.name)


class Gate(NamedTuple):
    measure: Measure
    least: int
    cause: str


def _fence_gates(demand: Demand) -> Iterator[Gate]:
    yield Gate(Measure(ALL, causes.fenced(ALL)), 1, causes.fenced(ALL))
    for ask in demand.devices.asks if demand.devices else ():
        for cause in (causes.UNREADABLE_DEVICE, causes.fenced(ask.kind)):
            yield Gate(Measure(ask.kind, cause), 1, cause)


@lru_cache(maxsize=4096)
def gates_of(demand: Demand, with_fences: bool) -> list[Gate]:
    totals = [Gate(Measure(name), amount, causes.insufficient(name)) for name, amount in demand.totals]
    return [*_fence_gates(demand), *totals] if with_fences else totals


def port_objection(room: Room, demand: Demand) -> str | None:
    taken = any(port.collides_with(other) for port in demand.ports for other in room.ports)
    return causes.HOST_PORT if taken else None


def fence_objection(room: Room, demand: Demand) -> str | None:
    return next((cause for measure, least, cause in _fence_gates(demand) if measure.of(room) < least), None)


def objection_before_devices(room: Room, demand: Demand) -> str | None:
    if room.fences and (cause := fence_objection(room, demand)):
        return cause
    for name, amount in demand.totals:
        if room.free(name) < amount:
            return causes.insufficient(name)
    return port_objection(room, demand)
