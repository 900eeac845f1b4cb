"""Finds the waiting pods that would start, or would preempt, if some holds were gone. It changes nothing."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from streams.allocation.cache.arrays import Mask, slots_in
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.room import Room
from streams.allocation.cache.state import State
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.hold import Hold
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.queue.order import Position
from streams.model.device import GPU


class KeptOut(NamedTuple):
    bucket: list[Position]
    nodes: Mask  # the held nodes that its pods could use
    can_start: bool  # or else they would have to preempt


def kept_out_by(holds: Sequence[Hold], units: UnitPlacer, preemption: Preemption | None, now: int) -> list[KeptOut]:
    """In queue order. The holds are taken away together, since a gang may need the room of several.

    Without `preemption`, only the pods that would start at once are found.
    """
    state, table, names, found = units.state, units.pods.table, {hold.grant.node for hold in holds}, []
    lowest = min(state.ledger.priorities, default=inf) if preemption else inf
    # Usually nothing could start there even so, and a trial without thousands of holds is costly.
    if not _worth_a_try(state, max((_most_idle(state.ledger.nodes[name]) for name in names), default=0), lowest):
        return []
    with Trial(state.ledger, without=[hold.key for hold in holds]):
        table.refresh()
        held = table.named(names)
        most_idle = max((_idle(table.free.rooms[slot]) for slot in slots_in(held)), default=0)
        for bucket, info in _worth_a_try(state, most_idle, lowest):
            unit, shape = unit_of(info, state), info.pod.shape
            if units.prefilter(unit):
                continue
            if _would_start(unit, held, units):
                usable = held if len(names) == 1 else held & (units.gangs.copies.at_most(shape) > 0)
                found.append(KeptOut(bucket, usable, can_start=True))
            elif preemption and _would_preempt(unit, held, units, preemption, now):
                with_victims = table.named(preemption.nodes_with_lower(names, unit))
                found.append(KeptOut(bucket, with_victims & units.pods.shapes.match(shape).mask, can_start=False))
    return found


def _worth_a_try(state: State, most_idle: float, lowest: float) -> list[tuple[list[Position], PodInfo]]:
    """The buckets whose first pod asks for no more GPUs than that, or has a higher priority than that."""
    firsts = ((bucket, state.pods[bucket[0][-1]]) for bucket in state.queue.buckets())
    return [
        each for each in firsts if (pod := each[1].pod).shape.demand.gpu_percent <= most_idle or pod.priority > lowest
    ]


def _most_idle(node: NodeInfo) -> float:
    """An upper bound on `_idle` without the node's holds."""
    if not (state := node.room.devices):
        return inf if node.room.claimable else node.room.gpu_percent - node.gpu_percent_allocated()
    left = {(info := state.layout.infos[at]).minor: info.capacity.share for at in state.layout.healthy_gpus}
    for resident in node.residents.values():
        for each in () if resident.held else resident.allocations:
            if each.type == GPU and each.minor in left:
                left[each.minor] -= each.amounts.share
    return sum(share for share in left.values() if share > 0)


def _idle(room: Room) -> int:
    """It goes by the single GPUs where it can, since one that is overcommitted would hide another that is free."""
    if not (state := room.devices):
        return room.gpu_percent_free
    return sum(max(0, state.free[position].share) for position in state.layout.healthy_gpus)


def _would_start(unit: SchedulingUnit, held: Mask, units: UnitPlacer) -> bool:
    if isinstance(unit, PendingGang):
        return not units.gangs.is_short_by_count(unit) and bool(units.gangs.place(unit))
    return bool(units.pods.place(unit.pods[0], held))


def _would_preempt(unit: SchedulingUnit, held: Mask, units: UnitPlacer, preemption: Preemption, now: int) -> bool:
    """A pod that has a hold itself is left out: its own room is not in the ledger now, and it may have preempted."""
    return not unit.holds(units.state) and preemption.outranks_any(unit) and bool(preemption.find(unit, now, held)[0])
