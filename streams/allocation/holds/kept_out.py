"""Finds the waiting pods that would start, or would preempt, if some holds were gone. It changes nothing."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from streams.allocation.cache.arrays import Mask
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.hold import Hold
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.queue.order import Position


class KeptOut(NamedTuple):
    bucket: list[Position]
    nodes: Mask  # the held nodes that its pods could use
    can_start: bool  # or else they would have to preempt


def kept_out_by(holds: Sequence[Hold], units: UnitPlacer, preemption: Preemption | None, now: int) -> list[KeptOut]:
    """In queue order. The holds are taken away together, since a gang may need the room of several.

    Without `preemption`, only the pods that would start at once are found.
    """
    state, table, names, found = units.state, units.pods.table, {hold.grant.node for hold in holds}, []
    nodes = (state.ledger.nodes[name] for name in names)
    most_idle = max(node.room.gpu_percent - node.gpu_percent_allocated() for node in nodes)
    lowest = min(state.ledger.priorities, default=inf) if preemption else inf
    heads = ((bucket, state.pods[bucket[0][-1]]) for bucket in state.queue.buckets())
    likely = [(b, i) for b, i in heads if i.pod.shape.demand.gpu_percent <= most_idle or i.pod.priority > lowest]
    with Trial(state.ledger, without=[hold.key for hold in holds] if likely else ()):
        table.refresh()
        held = table.named(names)
        for bucket, info in likely:
            unit, shape = unit_of(info, state), info.pod.shape
            if units.prefilter(unit):
                continue
            if _would_start(unit, held, units):
                usable = held if len(names) == 1 else held & (units.gangs.copies.at_most(shape) > 0)
                found.append(KeptOut(bucket, usable, can_start=True))
            elif preemption and _would_preempt(unit, held, units, preemption, now):
                with_victims = table.named(preemption.nodes_with_lower(names, unit.priority))
                found.append(KeptOut(bucket, with_victims & units.pods.shapes.match(shape).mask, can_start=False))
    return found


def _would_start(unit: SchedulingUnit, held: Mask, units: UnitPlacer) -> bool:
    if isinstance(unit, PendingGang):
        return not units.gangs.is_short_by_count(unit) and bool(units.gangs.place(unit))
    return bool(units.pods.place(unit.pods[0], held))


def _would_preempt(unit: SchedulingUnit, held: Mask, units: UnitPlacer, preemption: Preemption, now: int) -> bool:
    """A pod that has a hold itself is left out: its own room is not in the ledger now, and it may have preempted."""
    return not unit.holds(units.state) and preemption.outranks_any(unit) and bool(preemption.find(unit, now, held)[0])
