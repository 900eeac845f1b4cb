"""How many pods of one shape each node could take, counting the devices that they take from each other."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from streams.allocation.account import Account
from streams.allocation.capacity import Integers
from streams.allocation.column import request_of
from streams.allocation.filters import is_plain
from streams.allocation.gates import fence_objection, port_objection
from streams.allocation.grant import resident_of
from streams.allocation.node_table import NodeTable
from streams.allocation.placer import Placer
from streams.allocation.room import DeviceState, Room
from streams.allocation.search.candidates import Taste, supply_for
from streams.model.device_request import Ask, DeviceRequest
from streams.model.pod import Demand, Pod, Shape

MOST_SEATS = 1024  # on one node

_MOST_COLUMNS = 256
_MOST_COUNTS = 2**14


class _Column:
    def __init__(self, size: int, _: Demand) -> None:
        self.seats: Integers = np.zeros(size, np.int64)
        self.version = 0


class Seats:
    def __init__(self, table: NodeTable, placer: Placer) -> None:
        self._table, self._placer = table, placer
        self._column = lru_cache(maxsize=_MOST_COLUMNS)(_Column)
        self._latest: dict[Shape, Integers] = {}  # until any node changes
        self._latest_at = 0
        self._counted: dict[object, int] = {}

    def at_most(self, shape: Shape) -> Integers:
        """By slot, by arithmetic. It is 0 exactly where the pod has no room. The caller must not change it."""
        table, admits = self._table, self._placer.admission(shape).admits
        if self._latest_at != table.version:
            self._latest_at, self._latest = table.version, {}
        if (seats := self._latest.get(shape)) is None:
            demand = request_of(shape.demand).demand
            column = self._column(len(admits), demand)
            (stale,) = (table.versions > column.version).nonzero()
            column.seats[stale] = [self._by_devices(table.capacity.rooms[slot], demand) for slot in stale.tolist()]
            column.version, seats = table.version, column.seats * admits
            for free, amount in self._placer.totals_free(shape.demand):
                seats = np.minimum(seats, free // amount)
            self._latest[shape] = seats
        return seats

    def exactly(self, pod: Pod, seats: Integers) -> Integers:
        """Lowers those counts to what the device search would really seat."""
        request, exact = pod.shape.demand.devices, seats.copy()
        for slot in (seats > 1).nonzero()[0].tolist() if request else ():
            assert request
            account = self._table.accounts[slot]
            if (state := account.room.devices) and not _can_be_counted(state, request):
                exact[slot] = self._seat(account, pod, int(seats[slot]))
        return exact

    def _by_devices(self, room: Room, demand: Demand) -> int:
        if (room.fences and fence_objection(room, demand)) or port_objection(room, demand):
            return 0
        most = 1 if demand.ports else MOST_SEATS
        if room.devices and demand.devices:
            most = min(most, _at_most(room.devices, demand.devices))
        return most if most and self._placer.can_serve(room.devices, demand.devices) else 0

    def _seat(self, account: Account, pod: Pod, most: int) -> int:
        shape = Shape(request_of(pod.shape.demand).demand)
        key = account.room.devices, account.free_vfs(), shape.demand.devices, most, self._placer.taste
        if key not in self._counted:
            if len(self._counted) >= _MOST_COUNTS:
                self._counted.clear()
            copy, count = account.without(()), 0
            while count < most and (grant := self._placer.grant_in(copy, shape)):
                copy.add(resident_of(replace(pod, uid=f"seat {count}", shape=shape), grant))
                count += 1
            self._counted[key] = count
        return self._counted[key]


def _can_be_counted(state: DeviceState, request: DeviceRequest) -> bool:
    gpu = request.asks[0]
    return is_plain(request) and not state.layout.must_partition and (gpu.whole or gpu.number == 1)


@lru_cache(maxsize=16384)
def _at_most(state: DeviceState, request: DeviceRequest) -> int:
    return min(_at_most_for(ask, state) for ask in request.asks)


def _at_most_for(ask: Ask, state: DeviceState) -> int:
    supply = supply_for(ask, state, Taste())
    if supply.shortage:
        return 0
    times = []
    for each in supply.candidates:
        pairs = zip(state.free[each.position], each.charge, strict=True)
        times.append(min((free // taken for free, taken in pairs if taken), default=MOST_SEATS))
    # A pod takes no device twice, so a roomy device can serve it only once.
    seats = min(MOST_SEATS, sum(times) // supply.number)
    while (usable := sum(min(each, seats) for each in times) // supply.number) < seats:
        seats = usable
    return seats
