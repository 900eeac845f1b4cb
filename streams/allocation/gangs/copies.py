"""Counts how many pods of one shape each node could take, so that few domains need to be tried for a gang."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from streams.allocation.cache.arrays import Integers, slots_in
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.resident import resident_of, stand_in_for
from streams.allocation.cache.room import DeviceState, Room
from streams.allocation.claims.allocator import choose_for_claims
from streams.allocation.claims.counting import claims_state, device_counts
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.devices.candidates import supply_for
from streams.allocation.devices.causes import DEVICE_SEARCH_GAVE_UP
from streams.allocation.filters.cause import Cause
from streams.allocation.filters.registry import check_room
from streams.model import Demand, DeviceAsk, DeviceRequest, Pod, Shape

MOST_COPIES = 1024  # on one node
_MOST_DEMANDS = 256
_MOST_EXACT_COUNTS = 2**14


class _CachedCopies:
    def __init__(self, size: int, _: Demand) -> None:
        self.copies: Integers = np.zeros(size, np.int64)
        self.version = 0


class Copies:
    def __init__(self, shapes: ShapePlacer) -> None:
        self._table, self._shapes = shapes.table, shapes
        self._cached = lru_cache(maxsize=_MOST_DEMANDS)(_CachedCopies)
        self._latest: dict[Shape, Integers] = {}  # cached until any node changes
        self._latest_at = 0
        self._exact: dict[object, int] = {}

    def at_most(self, shape: Shape) -> Integers:
        """An upper bound for each node, which is 0 exactly where the pod has no room. Do not change the array.

        Claims that pods may share are left out, since one allocation may serve them all.
        """
        table, matching = self._table, self._shapes.match(shape).mask
        if self._latest_at != table.version:
            self._latest_at, self._latest = table.version, {}
        if (copies := self._latest.get(shape)) is None:
            cached = self._cached(table.size, demand := _repeated_part(shape.demand))
            stale = slots_in(table.changed_since(cached.version))
            cached.copies[stale] = [self._without_totals(table.free.rooms[slot], demand) for slot in stale]
            cached.version, copies = table.version, cached.copies * matching
            for name, amount in shape.demand.totals:
                copies = np.minimum(copies, table.free.amounts(name) // amount)
            self._latest[shape] = copies
        return copies

    def exactly(self, pod: Pod, bounds: Integers) -> Integers:
        """Lowers those bounds to the number that the device search would really place."""
        exact = bounds.copy()
        demand = _repeated_part(pod.shape.demand)
        for slot in slots_in(bounds > 1) if demand.devices or demand.claims else ():
            node = self._table.nodes[slot]
            state, request = node.room.devices, demand.devices
            if demand.claims or (state and request and not _bound_is_exact(state, request)):
                exact[slot] = self._count_by_placing(node, pod, demand, int(bounds[slot]))
        return exact

    def _without_totals(self, room: Room, demand: Demand) -> int:
        if check_room(room, demand):
            return 0
        most = 1 if demand.ports else MOST_COPIES
        if room.devices and demand.devices:
            most = min(most, _at_most(room.devices, demand.devices))
        if demand.claims:
            most = min([most, *(each.free // each.wanted for each in device_counts(room, demand.claims))])
            found = choose_for_claims(room, demand) if most else None
            most = 0 if isinstance(found, Cause) and found is not DEVICE_SEARCH_GAVE_UP else most
        return 0 if not most or self._shapes.devices.cause_on(room.devices, demand.devices) else most

    def _count_by_placing(self, node: NodeInfo, pod: Pod, demand: Demand, most: int) -> int:
        shape, claims = Shape(demand), claims_state(node.room, demand.claims)
        key = node.room.devices, node.free_vfs(), demand.devices, claims, most, self._shapes.devices.preference
        if key not in self._exact:
            if len(self._exact) >= _MOST_EXACT_COUNTS:
                self._exact.clear()
            filled, count = node.without(), 0
            while count < most and (grant := self._shapes.grant_in(filled, shape)):
                filled.add(resident_of(replace(stand_in_for(pod, f"copy {count}"), shape=shape), grant))
                count += 1
            self._exact[key] = count
        return self._exact[key]


def _repeated_part(demand: Demand) -> Demand:
    """Without its totals, which are counted apart, and without what further pods may share."""
    return demand._replace(totals=(), claims=tuple(each for each in demand.claims if not each.is_shared))


def _bound_is_exact(state: DeviceState, request: DeviceRequest) -> bool:
    gpu = request.asks[0]
    return request.is_plain and not state.layout.must_partition and (gpu.whole or gpu.number == 1)


@lru_cache(maxsize=16384)
def _at_most(state: DeviceState, request: DeviceRequest) -> int:
    return min(_at_most_for(ask, state) for ask in request.asks)


def _at_most_for(ask: DeviceAsk, state: DeviceState) -> int:
    if (supply := supply_for(ask, state)).shortage:
        return 0
    times = []  # how many such pods each device could serve
    for each in supply.candidates:
        pairs = zip(state.free[each.position], each.charge, strict=True)
        times.append(min((free // taken for free, taken in pairs if taken), default=MOST_COPIES))
    # A pod never takes the same device twice, so no device can be used more often than there are pods.
    copies = min(MOST_COPIES, sum(times) // supply.number)
    while (usable := sum(min(each, copies) for each in times) // supply.number) < copies:
        copies = usable
    return copies
