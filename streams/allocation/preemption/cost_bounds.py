"""For every node, a lower bound on what it would cost to clear room for a pod. It only counts, so it is quick."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask, slots_in
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.resident import Resident, gpu_percent_in
from streams.allocation.cache.room import Room
from streams.allocation.claims.counting import DeviceCount, device_counts
from streams.allocation.gangs.copies import MOST_COPIES
from streams.allocation.preemption.victim_policies import NO_PRIORITY, LeastPrice, VictimPolicy
from streams.allocation.work import Counters
from streams.model import Demand
from streams.model.quantity import LARGEST

# The columns of a bound. The first three are as in `Cost`. COPIES is how many such pods would fit if all victims went.
PRIORITY, WORK, POD_COUNT, COPIES = range(4)
_STARTED = 4  # a further column, from which WORK is brought up to the present
_RULED_OUT = NO_PRIORITY, 0, 0, 0, 0
_MOST_TABLES = 64
_GPUS = ""  # stands for the percentage of GPUs, among the names of resources


class _CachedBounds:
    def __init__(self, size: int, *_: Hashable) -> None:
        self.rows: Integers = np.zeros((size, _STARTED + 1), np.int64)
        self.stale: Mask = np.zeros(size, np.bool_)
        self.version = 0
        self.free: dict[str, frozenset[str]] = {}
        self.terms: Mapping[Any, Any] = {}


class CostBounds:
    def __init__(self, table: NodeTable, counters: Counters) -> None:
        self._table, self._counters = table, counters
        self._cached = lru_cache(maxsize=_MOST_TABLES)(_CachedBounds)

    def of(self, demand: Demand, policy: VictimPolicy, among: Mask | None = None) -> Integers:
        """Indexed by slot and then by column, and valid `among` these nodes. Only changed ones are worked out again."""
        table = self._table
        table.refresh()
        cached = self._cached(table.size, demand, policy.key)
        stale = (cached.stale & table.in_use()) | table.changed_since(cached.version)
        if cached.free or policy.free:
            stale |= table.named(name for name, _ in cached.free.items() ^ policy.free.items())
        if cached.version and cached.terms is not policy.terms:
            stale |= table.named(policy.nodes_unlike(cached.terms))
        cached.stale = table.mask() if among is None else stale & ~among
        for slot in slots_in(stale ^ cached.stale):
            self._counters.victim_nodes_bounded += 1
            cached.rows[slot] = _bound(table.nodes[slot], demand, policy)
        cached.version, cached.free, cached.terms = table.version, policy.free, policy.terms
        rows = cached.rows[:, :_STARTED].copy()
        rows[:, WORK] = policy.least_work(rows[:, WORK], cached.rows[:, _STARTED])
        return rows


def could_be_cleared(node: NodeInfo, demand: Demand, policy: VictimPolicy) -> bool:
    """False if counting rules the node out."""
    return _bound(node, demand, policy)[COPIES] > 0


def _bound(node: NodeInfo, demand: Demand, policy: VictimPolicy) -> tuple[int, int, int, int, int]:
    leaving = policy.free.get(node.name, ())
    could_go = [each for uid, each in node.residents.items() if uid not in leaving and policy.could_go(each)]
    if (
        (room := node.room).devices
        and not room.claimable
        and (missing := demand.gpu_percent - room.gpu_percent_free) > 0
    ):
        gone = [*could_go, *filter(None, map(node.residents.get, leaving))]
        if sum(map(Resident.gpu_percent, gone)) < missing:
            return _RULED_OUT
    room = node.without(leaving).room if leaving else room
    # The devices that claims need are counted like further resources.
    claimed = {f" {index}": count for index, count in enumerate(device_counts(room, demand.claims))}
    victims = [(policy.least_price(r), _freed_by(r, claimed)) for r in could_go]
    victims.sort(key=lambda pair: pair[0].priority)
    asked = {name: amount for name, amount in demand.totals if room.free(name) < LARGEST}
    free = {name: room.allocatable.get(name, 0) - room.used.get(name, 0) for name in asked}
    lacks = room.shortages(demand.totals)
    if room.devices and (gpus := demand.gpu_percent):
        # `gpu_percent_free` stops at 0, so it is too high where room is held. That is allowed in a lower bound.
        asked[_GPUS], free[_GPUS] = gpus, room.gpu_percent_free
        lacks |= {_GPUS: missing} if (missing := _gpu_percent_in_the_way(room, demand)) > 0 else {}
    for name, count in claimed.items():
        # Further pods may share a claim, so it must fit once but does not bound their number.
        asked |= {} if any(each.is_shared for each in demand.claims) else {name: count.wanted}
        free[name] = count.free
        lacks |= {name: count.wanted - count.free} if count.wanted > count.free else {}
    copies = min((free[name] + sum(freed.get(name, 0) for _, freed in victims)) // asked[name] for name in asked)

    # The highest priority that must go, if the lowest go first; and then the fewest pods up to that priority.
    priority, pods = NO_PRIORITY, 0
    for name, amount in lacks.items():
        for price, freed in victims:
            if (amount := amount - freed.get(name, 0)) <= 0:
                priority = max(priority, price.priority)
                break
        else:
            return _RULED_OUT
    for name, amount in lacks.items():
        most_by_one = max(freed.get(name, 0) for price, freed in victims if price.priority <= priority)
        pods = max(pods, -(-amount // most_by_one))
    with_gpus = [(price, freed[_GPUS]) for price, freed in victims if freed[_GPUS] and price.priority <= priority]
    of_claims = (100 * lacks.get(name, 0) for name, count in claimed.items() if count.is_of_gpus)
    work, started = _least_work(lacks.get(_GPUS) or max([gpu_percent_in(lacks.items()), *of_claims]), with_gpus)
    return priority, work, pods, max(0, min(MOST_COPIES, copies)), started


def _least_work(missing: int, victims: list[tuple[LeastPrice, int]]) -> tuple[int, int]:
    """The weighted GPUs that must go at least, and the latest that their mean start could be."""
    if not (missing and victims):
        return 0, 0
    left = total = min(max(missing, min(gpus for _, gpus in victims)), sum(gpus for _, gpus in victims))
    starts = 0
    for price, gpus in sorted(victims, key=lambda pair: -pair[0].started):
        starts += price.started * min(gpus, left)
        left -= min(gpus, left)
    return total * min(price.weight for price, _ in victims), -(-starts // total)


def _freed_by(resident: Resident, claimed: dict[str, DeviceCount]) -> dict[str, int]:
    freed = dict(resident.pod.shape.demand.totals) | {_GPUS: resident.gpu_percent()}
    return freed | {name: count.freed_by(resident) for name, count in claimed.items()} if claimed else freed


def _gpu_percent_in_the_way(room: Room, demand: Demand) -> int:
    """The pod would take the emptiest GPUs, so what is free on the others does not help it."""
    assert room.devices
    assert demand.devices
    ask, state = demand.devices.asks[0], room.devices
    lacks = sorted(max(0, ask.share - state.free[position].share) for position in state.layout.healthy_gpus)
    return max(demand.gpu_percent - room.gpu_percent_free, sum(lacks[: ask.number or 1]))
