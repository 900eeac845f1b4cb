"""The part of a Koordinator Reservation that its own pods have not taken."""

from collections.abc import Collection
from dataclasses import replace

from streams.allocation.account import Resident
from streams.model.device import Amounts, Holding
from streams.model.pod import Pod


def remainder(stand_in: Pod, owners: Collection[Resident]) -> Resident:
    """The owners count as the pods that they are, so counting the whole would strand what they hold a second time."""
    demand, holdings = stand_in.shape.demand, stand_in.holdings
    totals = dict(demand.totals)
    for owner in owners:
        for name, amount in owner.pod.shape.demand.totals:
            totals[name] = totals.get(name, 0) - amount
        for taken in owner.holdings:
            holdings = tuple(_less(held, taken) for held in holdings)
    demand = demand._replace(totals=tuple((name, amount) for name, amount in totals.items() if amount > 0))
    return Resident(replace(stand_in, shape=stand_in.shape._replace(demand=demand)), stand_in.node, holdings, held=True)


def _less(held: Holding, taken: Holding) -> Holding:
    if (held.kind, held.minor) != (taken.kind, taken.minor):
        return held
    return held._replace(
        amounts=Amounts(*(max(0, had - gone) for had, gone in zip(held.amounts, taken.amounts, strict=True)))
    )
