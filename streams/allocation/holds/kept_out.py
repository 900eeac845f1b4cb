"""Finds the waiting pods that would start if some holds were gone. It changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from streams.allocation.cache.arrays import Mask
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.resident import resident_of
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.unit import PendingGang, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.hold import Hold
from streams.model import Assignment

_MOST_NAMED = 16


class KeptOut(NamedTuple):
    cost: int  # the idle GPUs that they would use, at 100 for each
    first: list[tuple[str, str]]  # the UIDs of the first few in the queue, each with the key of a hold in its way


def kept_out_by(holds: Sequence[Hold], units: UnitPlacer) -> KeptOut:
    state, table, own = units.state, units.pods.table, {hold.pod.uid for hold in holds}
    buckets = [bucket for bucket in state.queue.buckets() if bucket[0][-1] not in own]
    hold_on = {hold.grant.node: hold.key for hold in sorted(holds, key=lambda hold: hold.key)}
    nodes = [state.ledger.nodes[name] for name in hold_on]
    idle = sum(node.room.gpu_percent - node.gpu_percent_allocated() for node in nodes)
    with_gpus = without_gpus = largest_gang = 0
    first: list[tuple[str, str]] = []
    with Trial(state.ledger, without=[hold.key for hold in holds] if buckets else ()):
        table.refresh()
        held = table.named(hold_on)
        for bucket in buckets:
            info, count = state.pods[bucket[0][-1]], len(bucket)
            if (asked := info.pod.shape.demand.gpu_percent) > idle or (asked and with_gpus >= idle):
                continue
            if not (placed := _would_start(info, held, units)):
                continue
            if info.starts_with:  # It may leave GPUs idle on other nodes too.
                largest_gang = max(largest_gang, sum(_cost_of(each, units) for each in placed))
            else:
                count = min(count, int(units.gangs.copies.at_most(info.pod.shape)[held].sum()))
                cost = count * _cost_of(placed[0], units)
                with_gpus += cost if info.pod.shape.demand.gpu else 0
                without_gpus += 0 if info.pod.shape.demand.gpu else cost
            if key := next((hold_on[grant.node] for _, grant in placed if grant.node in hold_on), None):
                first += [(each[-1], key) for each in bucket[: min(count, _MOST_NAMED - len(first))]]
    return KeptOut(max(largest_gang, min(idle, with_gpus) + min(100 * len(nodes), without_gpus)), first)


def _would_start(info: PodInfo, held: Mask, units: UnitPlacer) -> list[Assignment] | None:
    if units.prefilter(unit := unit_of(info, units.state)):
        return None
    if isinstance(unit, PendingGang):
        return None if units.gangs.is_short_by_count(unit) else units.gangs.place(unit)
    grant = units.pods.place(unit.pods[0], held)
    return grant and [Assignment(unit.pods[0], grant)]


def _cost_of(assignment: Assignment, units: UnitPlacer) -> int:
    """For a pod without GPUs, all the CPUs of a node count as one GPU."""
    pod, grant = assignment
    cpus = units.state.ledger.nodes[grant.node].room.allocatable.get("cpu") or 1
    return resident_of(pod, grant).gpu_percent() or max(1, 100 * dict(pod.shape.demand.totals).get("cpu", 0) // cpus)
