"""For every node, by counting: the least that it could cost to clear room for a pod."""

from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from streams.allocation.account import Account, Resident
from streams.allocation.capacity import Integers
from streams.allocation.clearing.shortfall import gpu_percent_asked, gpu_percent_missing
from streams.allocation.clearing.terms import NO_PRIORITY, Terms
from streams.allocation.gangs.seats import MOST_SEATS
from streams.allocation.node_table import NodeTable
from streams.allocation.room import Room
from streams.model.pod import Demand
from streams.model.quantity import LARGEST

# The columns. The first three are those of a Cost, and the last says how many would fit if all that could go went.
PRIORITY, GPU_PERCENT, PODS, SEATS = range(4)

_MOST_TABLES = 64
_GPUS = ""  # stands among the names of resources for the per cent of GPUs


class _Known:
    def __init__(self, size: int, *_: Hashable) -> None:
        self.rows: Integers = np.zeros((size, SEATS + 1), np.int64)
        self.version = 0
        self.gone: dict[str, frozenset[str]] = {}


class Prospects:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._known = lru_cache(maxsize=_MOST_TABLES)(_Known)

    def of(self, demand: Demand, terms: Terms) -> Integers:
        """By slot, and then by column. Only the nodes that changed are worked out again."""
        table = self._table
        table.catch_up()
        known = self._known(len(table.versions), demand, terms.key)
        stale = table.versions > known.version
        stale |= table.named(node for node, _ in known.gone.items() ^ terms.gone.items())
        for slot in stale.nonzero()[0].tolist():
            account = table.accounts[slot]
            gone = terms.gone.get(account.row.name)
            known.rows[slot] = _prospect(account.without(gone) if gone else account, demand, terms)
        known.version, known.gone = table.version, terms.gone
        return known.rows


def _prospect(account: Account, demand: Demand, terms: Terms) -> tuple[int, int, int, int]:
    room = account.room
    priced = [(terms.price(each), each) for each in account.residents.values() if terms.could_go(each)]
    priced.sort(key=lambda pair: pair[0].priority)
    asked = {name: amount for name, amount in demand.totals if room.free(name) < LARGEST}
    free = {name: room.allocatable.get(name, 0) - room.used.get(name, 0) for name in asked}
    missing = {name: asked[name] - free[name] for name in asked}
    if room.devices and (gpus := gpu_percent_asked(demand)):
        # The room's figure stops at 0, so it overstates what is free where room is held. A bound may do that.
        asked[_GPUS], free[_GPUS], missing[_GPUS] = gpus, room.gpu_percent_free, _gpu_percent_in_the_way(room, demand)
    reliefs = [_relief(resident) for _, resident in priced]
    seats = min((free[name] + sum(each.get(name, 0) for each in reliefs)) // asked[name] for name in asked)
    priority, pods = NO_PRIORITY, 0
    lacks = {name: amount for name, amount in missing.items() if amount > 0}
    for name, amount in lacks.items():
        for (price, _), relief in zip(priced, reliefs, strict=True):
            if (amount := amount - relief.get(name, 0)) <= 0:
                priority = max(priority, price.priority)
                break
        else:
            return NO_PRIORITY, 0, 0, 0
    for name, amount in lacks.items():
        cheap = (
            relief.get(name, 0)
            for (price, _), relief in zip(priced, reliefs, strict=True)
            if price.priority <= priority
        )
        pods = max(pods, -(-amount // max(cheap)))
    weighs_gpus = any(price.gpu_percent for price, _ in priced)
    return priority, lacks.get(_GPUS, 0) if weighs_gpus else 0, pods, max(0, min(MOST_SEATS, seats))


def _relief(resident: Resident) -> dict[str, int]:
    return dict(resident.pod.shape.demand.totals) | {_GPUS: resident.gpu_percent()}


def _gpu_percent_in_the_way(room: Room, demand: Demand) -> int:
    """What is free on other GPUs than the emptiest does not help."""
    assert room.devices
    assert demand.devices
    ask, state = demand.devices.asks[0], room.devices
    lacks = sorted(max(0, ask.share - state.free[position].share) for position in state.layout.healthy_gpus)
    return max(gpu_percent_missing(room, demand), sum(lacks[: ask.number or 1]))
