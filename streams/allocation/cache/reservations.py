"""How a Koordinator Reservation counts in the ledger."""

from collections.abc import Collection
from dataclasses import replace

from streams.allocation.cache.resident import Resident
from streams.model import Amounts, Pod
from streams.model.device import DeviceAllocation


def unused_part(reserve_pod: Pod, owners: Collection[Resident]) -> Resident:
    """The room that the Reservation's own pods have not taken. Those pods are already counted as residents."""
    shape, allocations = reserve_pod.shape, reserve_pod.allocations
    totals = dict(shape.demand.totals)
    for owner in owners:
        for name, amount in owner.pod.shape.demand.totals:
            totals[name] = totals.get(name, 0) - amount
        for taken in owner.allocations:
            allocations = tuple(_minus(each, taken) for each in allocations)
    demand = shape.demand._replace(totals=tuple((name, amount) for name, amount in totals.items() if amount > 0))
    return Resident(replace(reserve_pod, shape=shape._replace(demand=demand)), reserve_pod.node, allocations, held=True)


def _minus(whole: DeviceAllocation, taken: DeviceAllocation) -> DeviceAllocation:
    if (whole.type, whole.minor) != (taken.type, taken.minor):
        return whole
    left = (max(0, had - gone) for had, gone in zip(whole.amounts, taken.amounts, strict=True))
    return whole._replace(amounts=Amounts(*left))
