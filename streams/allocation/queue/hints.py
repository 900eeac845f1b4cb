"""Decides which unschedulable pods are worth another try after some nodes gained room.

A pod is worth it if it may now fit, may now preempt, or would be told a new cause. These tests only save work: trying
every pod would give the same decisions.
"""

from collections.abc import Collection
from functools import cached_property, partial

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask, slots_in
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.state import State
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.filters.cause import needs_an_edit
from streams.allocation.gangs.causes import GANG_ROOM
from streams.allocation.holds.hold import HELD_ROOM, Purpose
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.queue.order import Position
from streams.allocation.queue.unschedulable import BucketKey, UnschedulableBuckets


class RoomHints:
    """For one sweep. A bucket that is made during the sweep has just been tried, so it need not be covered."""

    def __init__(
        self, shapes: ShapePlacer, preemption: Preemption, buckets: UnschedulableBuckets, nodes: Collection[str]
    ) -> None:
        shapes.table.refresh()
        self._shapes, self._preemption, self._buckets = shapes, preemption, buckets
        self._names = nodes
        self._affected: dict[int, Mask] = {}  # by slot: the buckets that are worth trying because of that node
        self._counts: Integers = np.zeros(buckets.size, np.int64)  # by bucket: how many nodes make it worth trying
        self._version = 0

    @cached_property
    def _nodes(self) -> Mask:
        return self._shapes.table.named(self._names)

    def __call__(self, reached: Position | None) -> Position | None:
        """The head of the next bucket that is worth trying, given the nodes as they are now."""
        table, buckets = self._shapes.table, self._buckets
        if not buckets.has_any_after(reached):
            return None
        # When many victims end at once, their preemptors come up one after another.
        if (
            buckets.nominees
            and (head := buckets.first_after(reached))
            and buckets.nominees.get(head[-1]) in self._names
        ):
            return head
        table.refresh()
        changed, self._version = self._nodes & table.changed_since(self._version), table.version
        for slot in slots_in(changed):
            node = table.nodes[slot]
            matches = partial(self._matches, node.name)
            affected = buckets.affected_by(node.room, matches, partial(self._has_new_result, node))
            if cleared := self._preemption.room_if_cleared(node, buckets.top_priority):
                affected |= buckets.could_preempt(*cleared, matches)
            if held := self._preemption.room_if_taken_over(node):
                affected |= buckets.could_take_over(*held, matches)
            affected[buckets.nominated_to(node.name)] = True
            self._counts -= self._affected.get(slot, 0)
            self._affected[slot] = affected[: len(self._counts)]
            self._counts += self._affected[slot]
        return buckets.first_after(reached, self._counts > 0)

    def _matches(self, node: str, family: BucketKey) -> bool:
        return not needs_an_edit(family.causes) and self._shapes.matches(family.shape, node)

    def _has_new_result(self, node: NodeInfo, family: BucketKey) -> bool:
        return family.is_news(self._shapes.cause_on(node, family.shape.demand))


def is_as_before(unit: SchedulingUnit, info: PodInfo, units: UnitPlacer, preemption: Preemption) -> bool:
    """A last, cheap test before a full cycle: True if the unit's result stands, unless it has `nodes_to_clear`."""
    state, shapes, told = units.state, units.pods.shapes, info.causes or frozenset()
    if isinstance(unit, PendingGang):
        if GANG_ROOM not in told or unit.joins or unit.holds(state) or preemption.outranks_any(unit):
            return False
        return not units.prefilter(unit) and units.gangs.is_short_by_count(unit)
    if HELD_ROOM in told and state.holds.find(info.pod.uid, Purpose.PREEMPTION):
        return _is_nominated_as_before(info, state, shapes)
    if not state.queue.lacks_only_room(info.pod.uid):
        return _starves_as_before(info, state, shapes) and not preemption.outranks_any(unit)
    if needs_an_edit(told):
        return True
    found = shapes.causes_on(info.pod.shape, state.queue.retry.nodes)
    return found is not None and found <= told


def nodes_to_clear(unit: SchedulingUnit, info: PodInfo, units: UnitPlacer, preemption: Preemption) -> Mask | None:
    """For a unit that `is_as_before`: the nodes that gained room and on which it might now preempt, if any."""
    state, uid = units.state, info.pod.uid
    if not state.queue.lacks_only_room(uid) or uid in state.holds.queued or needs_an_edit(info.causes or ()):
        return None
    nodes = preemption.nodes_with_lower(state.queue.retry.nodes, unit)
    return units.pods.table.named(nodes) if nodes else None


def _is_nominated_as_before(info: PodInfo, state: State, shapes: ShapePlacer) -> bool:
    """Other preemptions respect its room, so they are of no concern to it."""
    retry = state.queue.retry
    if not state.queue.lacks_only_room(info.pod.uid):
        return not (info.pod.gang or retry.nodes or retry.object_changed or retry.pod_arrived or retry.teams)
    return info.nominated_node not in retry.nodes and shapes.causes_on(info.pod.shape, retry.nodes) is not None


def _starves_as_before(info: PodInfo, state: State, shapes: ShapePlacer) -> bool:
    """Whether room is held for the pod, that room has not changed, and the other nodes have only the known causes."""
    shape, nodes = info.pod.shape, state.queue.retry.nodes
    hold = None if info.needs_more_than_room or info.pod.gang else state.holds.find(info.pod.uid, Purpose.STARVATION)
    if not hold or hold.grant.node in nodes:
        return False
    matching = (state.ledger.nodes[name] for name in nodes if shapes.matches(shape, name))
    return all(shapes.cause_on(node, shape.demand) in (info.causes or ()) for node in matching)
