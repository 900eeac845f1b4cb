"""Decides which unschedulable pods are worth another try after an event.

A pod is worth it if it may now fit, may now preempt, or would be told a new cause. `RoomHints` picks buckets from the
queue's index, and `QueueingHints.is_as_before` has a last look at each pod or gang that comes up.
"""

from collections.abc import Callable, Hashable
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
from streams.allocation.holds.rollouts import passable_holds
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.preemption.reclaim import Reclaim
from streams.allocation.queue.alike_gangs import GangWatch
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.order import Position
from streams.allocation.queue.retry import Retry
from streams.allocation.queue.shortages import Shortages
from streams.allocation.queue.unschedulable import UnschedulableBuckets
from streams.allocation.teams.team import Team
from streams.model import NodeRules, Shape

_FEW_NODES = 3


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
            if shortage is None:
                return self._lacks_room_as_before(unit, info)
            return self._is_as_short(unit, shortage, partial(self._depends_on_quota, unit))
        if HELD_ROOM in told and state.holds.find(info.pod.uid, Purpose.PREEMPTION):
            return self._is_nominated_as_before(info)
        if info.needs_more_than_room:
            return False
        if not state.queue.lacks_only_room(info.pod.uid):
            return self._starves_as_before(info) and not self._preemption.outranks_any(unit)
        if needs_an_edit(told):
            return True
        found = self._causes_on_gained(info.pod.shape)
        return found is not None and found <= told

    def watch(self, gang: PendingGang, key: BucketKey) -> GangWatch:
        """For parking a gang where there are teams. It must have this shortage. One with a hold is like no other."""
        (teams := self._state.teams).refresh()
        members = tuple((pod.shape, pod.priority, teams.is_non_preemptible(pod)) for pod in gang.pods)
        shared = key if gang.holds(self._state) else key._replace(own=None)
        likeness = shared, members, gang.needed, self._state.gangs.workers_of(gang.pods)[0].shape
        return GangWatch(likeness, partial(self._stays_parked, gang, key, teams.of(gang.pods[0]), {}))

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

    def _stays_parked(self, gang: PendingGang, key: BucketKey, team: Team, known: dict[Hashable, bool]) -> bool:
        """`is_as_before`, without working out the shortage again. `known` keeps the latest answer about its quota."""
        teams, shortage = self._state.teams, key.shortage
        assert shortage
        self._shapes.devices.counters.queue_checks += 1
        # Held quota applies to some gangs of a team and not to others.
        if teams.quota_holders and any(level.key in teams.quota_holders for level in team.path):
            return False
        if self._state.queue.retry.object_changed or (shortage.members and not self.shortages.lasts(shortage)):
            return False

        def depends_on_quota() -> bool:
            if (version := teams.version_of(team)) is None:
                return self._depends_on_quota(gang)
            if (question := (version, self._shapes.table.generation)) not in known:
                known.clear()
                known[question] = self._depends_on_quota(gang)
            return known[question]

        return self._is_as_short(gang, key, depends_on_quota)

    def _is_as_short(self, gang: PendingGang, key: BucketKey, depends_on_quota: Callable[[], bool]) -> bool:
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
            return self.shortages.outlasts_clearing(key.shortage) and not depends_on_quota()
        # With teams it is costly to tell whether it outranks a hold, and that seldom matters.
        if state.teams.active and self.shortages.outlasts_clearing(key.shortage) and not depends_on_quota():
            return True
        if self._preemption.outranks_any(gang):
            return not state.teams.active and self.shortages.outlasts_clearing(key.shortage)
        return GANG_ROOM in key.causes or not depends_on_quota()

    def _depends_on_quota(self, gang: PendingGang) -> bool:
        """Whether its team has reached a limit, or it may reclaim."""
        if not self._state.teams.active:
            return False
        # Its own holds only add to its team's total, so a trial without them is seldom needed.
        if self._units.over_quota(gang):
            with gang.without_its_holds(self._state):
                if self._units.over_quota(gang):
                    return True
        return self._reclaim.is_entitled(gang)

    def _is_nominated_as_before(self, info: PodInfo) -> bool:
        """Other preemptions respect its room, so they are of no concern to it."""
        retry = self._state.queue.retry
        if not self._state.queue.lacks_only_room(info.pod.uid):
            return not (info.pod.gang or retry.nodes or retry.object_changed or retry.pod_arrived or retry.teams)
        if info.nominated_node in retry.nodes and not self._needs_its_victims(info):
            return False
        return self._causes_on_gained(info.pod.shape) is not None

    def _needs_its_victims(self, info: PodInfo) -> bool:
        """Whether it fits on its node once its blockers have gone, and not before. False if copies cannot tell."""
        state, pod, fits_in = self._state, info.pod, self._shapes.fits_in
        hold = state.holds.find(pod.uid, Purpose.PREEMPTION)
        if not hold or not (node := state.ledger.nodes.get(hold.grant.node)) or not node.row.node:
            return False
        if state.ledger.reservations or state.teams.tree.unlent or passable_holds([pod], state):
            return False
        if node.residents.keys().isdisjoint(hold.blockers) or self._units.pods.plugins_for(pod):
            return False
        if node.name != info.nominated_node or not self._shapes.matches(pod.shape, node.name):
            return False
        return not fits_in(now := node.without([hold.key]), pod.shape) and fits_in(
            now.without(hold.blockers), pod.shape
        )

    def _causes_on_gained(self, shape: Shape) -> set[Cause] | None:
        """Why the nodes that gained room reject the shape, or None if one takes it. A few are quicker one by one."""
        state, shapes, names = self._state, self._shapes, self._state.queue.retry.nodes
        if len(names) > _FEW_NODES or shape.demand.claims or not all(shapes.matches(shape, name) for name in names):
            return shapes.causes_on(shape, names)
        found = {shapes.cause_on(state.ledger.nodes[name], shape.demand) for name in names}
        return None if None in found else set(filter(None, found))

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
            self._affected[slot] = self._affected_by(slot)[: len(self._counts)]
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

    def _affected_by(self, slot: int) -> Mask:
        """The buckets that the node would now take, would reject for a new cause, or might be cleared for."""
        buckets, table = self._buckets, self._shapes.table
        fitting, affected = buckets.by_totals((node := table.nodes[slot]).room)
        if cleared := self._preemption.room_if_cleared(node, buckets.top_priority):
            affected |= buckets.could_preempt(*cleared)
        if held := self._preemption.room_if_taken_over(node):
            affected |= buckets.could_take_over(*held)
        admitted = buckets.admitted_by(slot, table, self._nodes_for, fitting | affected)
        affected &= admitted
        affected |= buckets.where_on(node.room, fitting & admitted & ~affected, partial(self._has_new_result, node))
        if nominated := buckets.nominated_to(node.name):
            affected[nominated] = True
        return affected

    def _nodes_for(self, rules: NodeRules) -> Mask:
        self._shapes.devices.counters.queue_checks += 1
        return self._shapes.match(Shape(rules=rules)).mask

    def _has_new_result(self, node: NodeInfo, family: BucketKey) -> bool:
        self._shapes.devices.counters.queue_checks += 1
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
