"""Decides which unschedulable pods are worth another try after an event.

A pod is worth it if it may now fit, may now preempt, or would be told a new cause. `RoomHints` picks buckets from the
queue's index, and `QueueingHints.is_as_before` has a last look at each pod or gang that comes up.
"""

from functools import cached_property, partial

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask, slots_in
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.filters.cause import Cause, Rejection, needs_an_edit
from streams.allocation.filters.relation_causes import HELD_SPREAD, REPELLED
from streams.allocation.gangs.causes import GANG_ROOM
from streams.allocation.holds.hold import HELD_ROOM, Purpose
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.preemption.reclaim import Reclaim
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.order import Position
from streams.allocation.queue.retry import Retry
from streams.allocation.queue.shortages import Shortages
from streams.allocation.queue.unschedulable import UnschedulableBuckets


class QueueingHints:
    """It changes no state."""

    def __init__(self, units: UnitPlacer, preemption: Preemption, reclaim: Reclaim) -> None:
        self._units, self._state, self._shapes = units, units.state, units.pods.shapes
        self._preemption, self._reclaim, self.shortages = preemption, reclaim, Shortages(units)

    def for_sweep(self, buckets: UnschedulableBuckets, retry: Retry) -> "RoomHints":
        return RoomHints(self._units.pods, self._preemption, self.shortages, buckets, retry)

    def is_as_before(self, unit: SchedulingUnit, info: PodInfo, shortage: BucketKey | None) -> bool:
        """True if the unit's result stands, unless it has `nodes_to_clear`. It is true of all that the index skips."""
        state, told = self._state, info.causes or frozenset()
        if isinstance(unit, PendingGang):
            return self._lacks_room_as_before(unit, info) if shortage is None else self._is_as_short(unit, shortage)
        if HELD_ROOM in told and state.holds.find(info.pod.uid, Purpose.PREEMPTION):
            return self._is_nominated_as_before(info)
        if info.needs_more_than_room:
            return False
        if not state.queue.lacks_only_room(info.pod.uid):
            return self._starves_as_before(info) and not self._preemption.outranks_any(unit)
        if needs_an_edit(told):
            return True
        found = self._shapes.causes_on(info.pod.shape, state.queue.retry.nodes)
        return found is not None and found <= told

    def nodes_to_clear(self, unit: SchedulingUnit, info: PodInfo) -> Mask | None:
        """For a unit that `is_as_before`: the nodes that gained room and on which it might now preempt, if any."""
        state, uid = self._state, info.pod.uid
        if not state.queue.lacks_only_room(uid) or uid in state.holds.queued or needs_an_edit(info.causes or ()):
            return None
        nodes = self._preemption.nodes_with_lower(state.queue.retry.nodes, unit)
        return self._shapes.table.named(nodes) if nodes else None

    def _lacks_room_as_before(self, gang: PendingGang, info: PodInfo) -> bool:
        if GANG_ROOM not in (info.causes or ()) or gang.joins or gang.holds(self._state):
            return False
        if self._preemption.outranks_any(gang) or self._units.prefilter(gang):
            return False
        return self._units.gangs.is_short_by_count(gang)

    def _is_as_short(self, gang: PendingGang, key: BucketKey) -> bool:
        state, retry, holds = self._state, self._state.queue.retry, gang.holds(self._state)
        assert key.shortage
        if not key.shortage.members:
            return not holds
        if any(hold.purpose is not Purpose.STARVATION for hold in holds):
            return False
        if key.hears_causes and any(hold.grant.node in retry.nodes for hold in holds):
            return False
        if self.shortages.has_news_on(key, retry.nodes):
            return False
        if holds:
            return self.shortages.outlasts_clearing(key.shortage) and not self._depends_on_quota(gang)
        # With teams it is costly to tell whether it outranks a hold, and that seldom matters.
        if state.teams.active and self.shortages.outlasts_clearing(key.shortage) and not self._depends_on_quota(gang):
            return True
        if self._preemption.outranks_any(gang):
            return not state.teams.active and self.shortages.outlasts_clearing(key.shortage)
        return GANG_ROOM in key.causes or not self._depends_on_quota(gang)

    def _depends_on_quota(self, gang: PendingGang) -> bool:
        """Whether its team has reached a limit, or it may reclaim."""
        if not self._state.teams.active:
            return False
        with gang.without_its_holds(self._state):
            is_over_quota = bool(self._units.over_quota(gang))
        return is_over_quota or self._reclaim.is_entitled(gang)

    def _is_nominated_as_before(self, info: PodInfo) -> bool:
        """Other preemptions respect its room, so they are of no concern to it."""
        retry = self._state.queue.retry
        if not self._state.queue.lacks_only_room(info.pod.uid):
            return not (info.pod.gang or retry.nodes or retry.object_changed or retry.pod_arrived or retry.teams)
        if info.nominated_node in retry.nodes:
            return False
        return self._shapes.causes_on(info.pod.shape, retry.nodes) is not None

    def _starves_as_before(self, info: PodInfo) -> bool:
        """Whether room is held for the pod, that room has not changed, and other nodes have only the known causes."""
        state, shapes, shape, nodes = self._state, self._shapes, info.pod.shape, self._state.queue.retry.nodes
        hold = None if info.pod.gang else state.holds.find(info.pod.uid, Purpose.STARVATION)
        if not hold or hold.grant.node in nodes:
            return False
        matching = (state.ledger.nodes[name] for name in nodes if shapes.matches(shape, name))
        return all(shapes.cause_on(node, shape.demand) in (info.causes or ()) for node in matching)


class RoomHints:
    """For one sweep. A bucket that is made during the sweep has just been tried, so it need not be covered."""

    def __init__(
        self, pods: PodPlacer, preemption: Preemption, shortages: Shortages, buckets: UnschedulableBuckets, retry: Retry
    ) -> None:
        self._pods, self._shapes, self._preemption, self._shortages = pods, pods.shapes, preemption, shortages
        self._buckets, self._retry = buckets, retry
        self._affected: dict[int, Mask] = {}  # by slot: the buckets that are worth trying because of that node
        self._rejections: dict[BucketKey, list[Rejection]] = {}  # by family: those of its own rules about other pods
        self._version = 0
        pods.table.refresh()
        self._counts: Integers = self._woken_anyway().astype(np.int64)  # by bucket: how many reasons it has for a try

    def __call__(self, reached: Position | None) -> Position | None:
        """The head of the next bucket that is worth trying, given the nodes as they are now."""
        table, buckets = self._shapes.table, self._buckets
        if not buckets.has_any_after(reached):
            return None
        # When many victims end at once, their preemptors come up one after another.
        head = buckets.first_after(reached) if buckets.nominees else None
        if head and buckets.nominees.get(head[-1]) in self._retry.nodes:
            return head
        table.refresh()
        changed, self._version = self._gained & table.changed_since(self._version), table.version
        for slot in slots_in(changed):
            self._counts -= self._affected.get(slot, 0)
            self._affected[slot] = self._affected_by(table.nodes[slot])[: len(self._counts)]
            self._counts += self._affected[slot]
        return buckets.first_after(reached, self._counts > 0)

    @cached_property
    def _gained(self) -> Mask:
        return self._shapes.table.named(self._retry.nodes)

    def _woken_anyway(self) -> Mask:
        """The buckets that are worth trying whichever nodes have gained room."""
        retry, buckets = self._retry, self._buckets
        may_displace = buckets.gangs and self._preemption.has_any_below(buckets.top_priority)
        if not (retry.object_changed or retry.selectors or may_displace):
            return np.zeros(buckets.size, np.bool_)
        return buckets.where(self._is_woken_anyway)

    def _is_woken_anyway(self, family: BucketKey) -> bool:
        retry = self._retry
        if family.related:
            return retry.object_changed or family.related.goes_by(retry.selectors)
        if not (shortage := family.shortage) or retry.object_changed:
            return bool(shortage)
        is_woken = shortage.members and (retry.wakes_gangs or (retry.pod_arrived and shortage.needs_more_than_room))
        outranks = is_woken and self._preemption.has_any_below(shortage.priority)
        return bool(outranks and not self._shortages.outlasts_clearing(shortage))

    def _affected_by(self, node: NodeInfo) -> Mask:
        buckets, matches = self._buckets, partial(self._matches, node.name)
        affected = buckets.affected_by(node.room, matches, partial(self._has_new_result, node))
        if cleared := self._preemption.room_if_cleared(node, buckets.top_priority):
            affected |= buckets.could_preempt(*cleared, lambda family: not family.shortage and matches(family))
        if held := self._preemption.room_if_taken_over(node):
            affected |= buckets.could_take_over(*held, matches)
        affected[buckets.nominated_to(node.name)] = True
        return affected

    def _matches(self, node: str, family: BucketKey) -> bool:
        is_hopeless = needs_an_edit(family.causes) or (family.shortage and not family.shortage.members)
        return not is_hopeless and self._shapes.matches(family.shape, node)

    def _has_new_result(self, node: NodeInfo, family: BucketKey) -> bool:
        cause = self._shapes.cause_on(node, (family.shortage or family).shape.demand)
        if not cause and family.shortage and not family.hears_causes:
            return not self._shortages.lasts(family.shortage)
        return family.is_news(cause or self._by_own_rules(node, family))

    def _by_own_rules(self, node: NodeInfo, family: BucketKey) -> Cause | None:
        """The rules of other pods go by labels in which the family's pods may differ, so those are left out."""
        if not family.related:
            return None
        if (rejections := self._rejections.get(family)) is None:
            result = self._pods.filter(family.related.stand_in(family.shape))
            found = (each for each in (result.rejected if result else ()) if each[0] not in (REPELLED, HELD_SPREAD))
            rejections = self._rejections[family] = list(found)
        slot = self._shapes.table.slots[node.name]
        return next((cause for cause, nodes in rejections if nodes[slot]), None)
