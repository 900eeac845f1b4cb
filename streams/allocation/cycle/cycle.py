"""One scheduling cycle: the pod or gang is reserved, or preempts, or is told why it waits."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cycle.decisions import report_unschedulable
from streams.allocation.cycle.diagnosis import Diagnosis
from streams.allocation.cycle.reserve import reserve
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.filters.resource_claims import without_allocated
from streams.allocation.gangs.diagnosis import diagnose_overdue
from streams.allocation.gangs.tracker import GangTracker
from streams.allocation.holds.backfill import Backfill, EarlyStart, note_early_start
from streams.allocation.holds.hold import HELD_ROOM
from streams.allocation.holds.rollouts import note_passes
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.preemption.reclaim import Reclaim
from streams.allocation.preemption.victim_search import VictimSet
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.hints import QueueingHints
from streams.allocation.teams.causes import quota_cause
from streams.allocation.teams.overtaking import overtakings
from streams.allocation.teams.upkeep import TeamUpkeep
from streams.model import Assignment, Decision, Json, Pod
from streams.model.decision import PREEMPT, RECLAIM


class SchedulingCycle:
    def __init__(
        self,
        state: MutableState,
        units: UnitPlacer,
        preemption: Preemption,
        reclaim: Reclaim,
        tracker: GangTracker,
        upkeep: TeamUpkeep,
        backfill: Backfill,
    ) -> None:
        self._state, self._units, self._preemption, self._reclaim = state, units, preemption, reclaim
        self._tracker, self._upkeep, self._backfill = tracker, upkeep, backfill
        self.hints = QueueingHints(units, preemption, reclaim)
        self._counters = units.pods.shapes.devices.counters

    def run(self, info: PodInfo, now: int) -> list[Decision] | None:
        """`info` is the pod that came up in the queue. It stands for its whole gang, if they start together.

        None if a quick test shows that it needs no cycle.
        """
        if not (self._state.teams.active and self._state.teams.tree.unlent):
            return self._run(info, now)
        with self._noting_unlent(info.pod):
            return self._run(info, now)

    def backfill(self, now: int) -> list[Decision]:
        """Starts one waiting pod or gang in held room, if any can."""
        if not (start := self._backfill.for_the_queue(now)):
            self._state.may_backfill = False
            return []
        with self._noting_unlent(start.unit.pods[0]) if self._state.teams.active else nullcontext():
            return self._start_early(start, now)

    def park(self, name: str) -> None:
        """For a gang that has changed: lets the queue pass over it for as long as counting shows that it must wait."""
        info = self._state.queue.first_of_gang(name)
        if info and isinstance(gang := unit_of(info, self._state), PendingGang):
            self._park(gang, info)
        else:
            self._state.queue.park(name, None)

    def _park(self, gang: PendingGang, info: PodInfo) -> BucketKey | None:
        shortage = self.hints.shortages.of(gang, info)
        if self._state.teams.active:
            self._state.queue.park(gang.name, shortage, shortage and self.hints.watch(gang, shortage))
        else:
            self._state.queue.park(gang.name, None if gang.holds(self._state) else shortage)
        return shortage

    @contextmanager
    def _noting_unlent(self, pod: Pod) -> Iterator[None]:
        teams = self._state.teams
        kept = teams.kept_idle(root := teams.of(pod).root)
        yield
        if kept - teams.kept_idle(root):  # The size of the pool is then no longer a limit.
            self._state.queue.note_quota(root.key)

    def _run(self, info: PodInfo, now: int) -> list[Decision] | None:
        state, units, preemption = self._state, self._units, self._preemption
        unit = unit_of(info, state)
        self._counters.pods_woken += len(unit.pods)
        shortage = self._park(unit, info) if info.tried and isinstance(unit, PendingGang) else None
        if info.tried and not state.queue.needs_a_full_cycle(info) and self.hints.is_as_before(unit, info, shortage):
            if (nodes := self.hints.nodes_to_clear(unit, info)) is None:
                return None
            if not (units.prefilter(unit) or any(preemption.find(unit, now, nodes))):
                return []
        self._counters.pods_tried += len(unit.pods)
        return self._schedule(unit, info, now)

    def _schedule(self, unit: SchedulingUnit, info: PodInfo, now: int) -> list[Decision]:
        state, units, preemption = self._state, self._units, self._preemption

        # Filter and score.
        result, blocked_by_plugin = units.place(unit), False
        evictions: list[Decision] = []
        nomination: Json = {}

        # Reclaim or preempt, if it fits nowhere and is not just waiting for its earlier victims to end.
        if isinstance(result, Diagnosis) and HELD_ROOM not in result.rejections:
            victims, reason, blocked_by_plugin = self._find_victims(unit, now)
            # A pod that has waited is backfilled only after the sweep, which gives small pods their turn first.
            may_backfill = victims.victims and self._backfill.adds_no_risk(unit, now) if victims else not info.tried
            if may_backfill and state.holds.queued and (start := self._backfill.for_unit(unit, now)):
                return self._start_early(start, now)
            if victims:
                evictions, nomination = preemption.carry_out(unit, victims, now, reason)
                result = units.place(unit)

        if isinstance(result, Diagnosis):
            decisions = evictions + self._report(unit, info.pod, result, blocked_by_plugin, now)
            # The binder needs the nomination even if the pods in the way are leaving already.
            return [replace(decisions[0], **nomination), *decisions[1:]] if nomination and decisions else decisions
        return evictions + self._reserve(unit, result, now)

    def _find_victims(self, unit: SchedulingUnit, now: int) -> tuple[VictimSet | None, str, bool]:
        """Also gives the reason for their evictions, and whether there are none only because of a pod plugin."""
        reclaims = self._state.teams.active and self._reclaim.is_entitled(unit)
        if not self._preemption.may_preempt(unit, self._units.prefilter, now, reclaims):
            return None, PREEMPT, False
        if reclaims:
            found, matures_at = self._reclaim.find(unit, now)
            if found:
                return found, RECLAIM, False
            self._upkeep.note_no_victims(now, matures_at)
            if not self._preemption.outranks_any(unit):
                return None, PREEMPT, False
        found, blocked_by_plugin = self._preemption.find(unit, now)
        return found, PREEMPT, blocked_by_plugin

    def _reserve(self, unit: SchedulingUnit, assignments: list[Assignment], now: int) -> list[Decision]:
        state, grants = self._state, {pod.uid: grant for pod, grant in assignments}
        if state.holds.queued:
            note_passes(state, assignments)
        members = [state.pods[pod.uid] for pod in unit.pods if pod.uid in grants]
        passing = overtakings(unit, assignments, state, self._units.pods.table) if state.teams.active else {}
        decisions = [reserve(state, info, grants[info.pod.uid], now, passing.get(info.pod.uid)) for info in members]
        if unit.pods[0].gang:
            self._tracker.members_reserved(unit, assignments)
        return decisions

    def _start_early(self, start: EarlyStart, now: int) -> list[Decision]:
        decisions = self._reserve(start.unit, start.assignments, now)
        note_early_start(self._state, start, now)
        return decisions

    def _report(
        self, unit: SchedulingUnit, pod: Pod, diagnosis: Diagnosis, blocked_by_plugin: bool, now: int
    ) -> list[Decision]:
        pods, needs_more = unit.pods, blocked_by_plugin or diagnosis.needs_more_than_room
        # The queue goes by a pod's whole shape, which is too large if it only has to join some of its claims.
        needs_more |= bool(pod.resolution) and without_allocated(pod, self._state) is not pod
        if isinstance(unit, PendingGang):
            # The other gangs of its group come up in the queue by themselves.
            pods = [each for each in pods if each.gang and each.gang.name == unit.name]
        if isinstance(unit, PendingGang) or HELD_ROOM in diagnosis.rejections:
            # These diagnoses do not show every cause, so an affinity or a spread may be hidden behind them.
            needs_more |= any(each.relations for each in unit.pods)
        if self._state.teams.active and quota_cause(diagnosis.rejections):
            self._upkeep.note_over_quota(now)
        return report_unschedulable(self._state, pods, self._units.with_context(pod, unit, diagnosis), now, needs_more)

    def report_failing_members(self, name: str, now: int) -> list[Decision]:
        """Members that are backing off never come up in the queue, so they are told here if their gang is overdue."""
        state, gang, why = self._state, self._state.gangs[name], "Binding this member keeps failing."
        if not gang.failing or not (diagnosis := diagnose_overdue(name, why, state, self._units.pods.table)):
            return []
        pods = [gang.members[uid] for uid in sorted(gang.failing & state.backing_off.keys())]
        return report_unschedulable(state, pods, diagnosis, now)
