"""The engine takes events and returns decisions.

Apply the events of an instant, in any order, and then call `tick` until the engine is no longer busy.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.rows import Rows
from streams.allocation.cache.state import State
from streams.allocation.cycle.cycle import SchedulingCycle
from streams.allocation.cycle.decisions import report_unschedulable
from streams.allocation.cycle.diagnosis import Diagnosis
from streams.allocation.cycle.event_handlers import EventHandlers
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.reserve import reserve, unreserve
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.cycle.suspicion import expiry_times, has_new_suspects, review_suspects
from streams.allocation.cycle.unit import SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.gangs.gang_placer import GangPlacer
from streams.allocation.gangs.half_bound import evict_if_overdue
from streams.allocation.gangs.tracker import GangTracker
from streams.allocation.holds.backfill import Backfill
from streams.allocation.holds.expiry import expire
from streams.allocation.holds.hold import StarvationScan, SurveyClock
from streams.allocation.holds.lapses import Lapses
from streams.allocation.holds.moves import Moves
from streams.allocation.holds.overruns import check_overruns
from streams.allocation.holds.plan import Plan, Rounds
from streams.allocation.holds.starvation import Starvation
from streams.allocation.holds.starvation_rules import StarvationRules
from streams.allocation.holds.starvation_timer import StarvationTimer
from streams.allocation.holds.survey import Survey
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.preemption.reclaim import Reclaim, Reclaimed
from streams.allocation.preemption.restraint import end_pauses
from streams.allocation.preemption.victim_search import VictimSearch, VictimSet
from streams.allocation.run_times.learning import date_runs
from streams.allocation.teams.upkeep import TeamUpkeep
from streams.allocation.work import TickBudget
from streams.model import Decision, Grant, Json, Pod, Policy
from streams.model.instants import microseconds

DECISIONS_PER_TICK = 500


class Engine:
    def __init__(self, policy: Policy, rows: Mapping[str, Json] | None = None, decisions_made: int = 0) -> None:
        """Given the `rows` of an earlier engine, it decides as that one would. If not, ids follow `decisions_made`."""
        self._state = state = MutableState(policy)
        state.decisions_made = decisions_made
        self.policy, self.rows = policy, Rows(state)
        self.rows.load(rows or {})
        state.choose_queue()

        # These only answer questions, so code outside the engine may use them.
        self.state: State = state
        self.table = NodeTable(state.ledger, policy.pool_label)
        self.shape_placer = ShapePlacer(self.table, policy.packing, state.learner)
        self.pod_placer = PodPlacer(state, self.shape_placer)
        gang_placer = GangPlacer(self.pod_placer)
        self.unit_placer, self.victim_search = UnitPlacer(gang_placer), VictimSearch(gang_placer)
        self.backfill = Backfill(self.unit_placer, policy)
        self.copies, self.counters = gang_placer.copies, self.shape_placer.devices.counters

        # These change the state.
        self._moves, self._tracker = Moves(state, self.pod_placer), GangTracker(state)
        self._preemption = Preemption(state, self.victim_search, self.pod_placer, policy)
        self._reclaim = Reclaim(self._preemption, self.victim_search, self.pod_placer, policy)
        self._upkeep = TeamUpkeep(state, self.unit_placer, self.victim_search, policy)
        self._survey = Survey(state, self.unit_placer, self._preemption, policy)
        self._lapses = Lapses(state, self._survey)
        rules = StarvationRules(self.unit_placer, self.victim_search, self._lapses, policy)
        self._starvation = Starvation(state, self.unit_placer, rules, policy)
        self._starvation_timer = StarvationTimer(state, rules, self._lapses, policy)
        self._budget = TickBudget(self.counters)
        self._cycle = SchedulingCycle(
            state, self.unit_placer, self._preemption, self._reclaim, self._tracker, self._upkeep, self.backfill
        )
        self.apply = EventHandlers(state, self.shape_placer.devices, self._moves, self._preemption, self._tracker).apply

    @property
    def busy(self) -> bool:
        state = self._state
        has_changes = state.unreserves or state.gangs.changed or state.plans_changed or state.may_backfill
        has_changes = has_changes or (bool(state.suspects) and has_new_suspects(state))
        has_changes = has_changes or state.learner.due or state.learner.hosts_due
        return bool(has_changes or state.queue.busy or (state.teams.active and self._upkeep.busy))

    @property
    def next_timer(self) -> int | None:
        """When a tick next has something to do, even if no event comes."""
        state, soonest = self._state, self._starvation_timer.next_timer
        if state.teams.active and (timer := self._upkeep.next_timer) is not None:
            soonest = timer if soonest is None else min(timer, soonest)
        if deadlines := state.run_times.deadlines:
            soonest = min(deadlines.values()) if soonest is None else min(soonest, *deadlines.values())
        is_any_held = state.holds.queued or state.holds.planned
        has_timers = state.backing_off or state.victims or is_any_held or state.protected_until or state.paused_until
        if not (has_timers or state.gangs.timers or state.suspects or state.survey.is_outdated):
            return soonest
        timers = soonest, *state.backing_off.values(), *state.protected_until.values(), *state.gangs.timers.values()
        timers += state.holds.first_end, state.victims.first_deadline
        timers += *state.paused_until.values(), *expiry_times(state)
        timers += self._survey.next_timer, self._lapses.next_timer
        return min((timer for timer in timers if timer is not None), default=None)

    @property
    def cut_after(self) -> int | None:
        """If the latest tick ran out of work, the `cycles` with which any engine in that state would stop there too."""
        return self._budget.cut_after

    def tick(self, now: int, limit: int = DECISIONS_PER_TICK, cycles: int | None = None) -> list[Decision]:
        """Stops once it has `limit` decisions or has done enough work, but never within a gang or a plan.

        The next tick goes on from there. A number of `cycles` takes the place of the bound on work, and 0 lifts it.
        """
        work_before = self.counters.work
        self._run_timers(now)
        self._budget.begin(cycles, work_before, starts_over=not self._state.queue.retry.is_under_way)
        decisions: list[Decision] = []
        for step in self._decide(now, limit):
            decisions += step
            if len(decisions) >= limit:
                break
        return decisions

    def observe(self, now: int) -> None:
        """Takes the place of `tick` where another scheduler decides. It follows the gangs, and holds no room."""
        state = self._state
        self._run_timers(now)
        for hold in list(state.holds):
            state.drop_hold(hold)
        for uid in list(state.teams.quota_holds):
            state.set_quota_hold(uid, None)
        state.queue.retry.teams.clear()
        state.may_backfill = False
        while state.gangs.changed:
            for name in sorted(state.gangs.changed):
                self._tracker.review(name, now)
                state.gangs.changed.discard(name)

    def carry_out(self, plans: Sequence[Plan], rounds: Rounds, now: int) -> list[Decision]:
        """Evicts for one round of the descheduler, whose plans must have been checked against this very state."""
        self._state.set_rounds(rounds)
        return self._moves.carry_out(plans, self.policy.descheduler, now)

    def with_policy(self, policy: Policy) -> "Engine":
        """A new engine with the same state. This one must not be used again."""
        engine = Engine(policy, self.rows.all())
        engine.rows.mark_changed(self._state.changed_keys)
        engine.watch_reserves(self._state.before_reserve)
        return engine

    def follow(self, rows: Mapping[str, Json | None]) -> None:
        """Takes the rows that another engine has changed. It then decides as that one would."""
        self.rows.load(rows)
        self._state.choose_queue()
        self.table.refresh()

    def copy(self, policy: Policy | None = None) -> "Engine":
        """An engine that decides as this one would. Pods and nodes never change in place, so the two share them."""
        engine = Engine(policy or self.policy)
        engine.rows.restore({key: self.rows.snapshot(key) for key in self.rows.all_keys()})
        engine._state.gangs.changed.update(self._state.gangs.changed)
        engine._state.choose_queue()
        return engine

    def reconsider(self) -> None:
        """Has every waiting pod and every hold looked at again, as is needed after a change of policy."""
        state = self._state
        for _, hold in sorted(state.holds.queued.items()):
            if not state.is_ours(hold.pod):
                state.release_hold(hold)
        for info in state.waiting():
            state.activate(info.pod.uid)
        state.starvation, state.survey = StarvationScan(), SurveyClock()
        state.gangs.review_overdue()
        state.queue.note_quota_change()
        self._moves.note_change()

    def move_reserves(self, made_at: int, to: int) -> None:
        """Makes the pods that were reserved at one time count as reserved at another."""
        for info in [info for info in self._state.pods.values() if info.grant and info.reserved_at == made_at]:
            self._state.set_pod(info._replace(reserved_at=to))

    def watch_reserves(self, callback: Callable[[PodInfo, str], None] | None) -> None:
        """`callback` gets the pod and the decision's id just before each reserve, while the state is as it was."""
        self._state.before_reserve = callback

    def try_pod(self, pod: Pod) -> Grant | Diagnosis:
        """Where the pod would go now, or why it would wait. A waiting member goes with its gang. It changes nothing."""
        if pod.uid not in self._state.queue:
            return self._moves.try_pod(pod) or self.pod_placer.schedule(pod)
        unit = self.unit_of(pod.uid)
        if isinstance(result := self.unit_placer.place(unit), Diagnosis):
            return self.unit_placer.with_context(pod, unit, result)
        return next((grant for member, grant in result if member.uid == pod.uid), None) or self.pod_placer.schedule(pod)

    def diagnose_waiting(self) -> Iterator[tuple[Pod, Diagnosis]]:
        """`try_pod` for each waiting pod that would still wait, in queue order. A gang is tried once for all."""
        known: dict[str, Diagnosis] = {}  # by the gang's name, or else the pod's UID
        for info in self._state.waiting():
            unit = (info.pod.uid in self._state.queue and info.starts_with) or info.pod.uid
            if isinstance(answer := known.get(unit) or self.try_pod(info.pod), Diagnosis):
                known[unit] = answer
                yield info.pod, answer

    def try_preempting(self, unit: SchedulingUnit, now: int) -> VictimSet | None:
        """What the unit would evict if the policy allowed preemption. It changes nothing."""
        return self._preemption.find(unit, now, force=True)[0]

    def try_reclaiming(self, unit: SchedulingUnit, now: int) -> Reclaimed | None:
        """What the unit would evict for its team's guarantee. None if it has no right to. It changes nothing."""
        return self._reclaim.find(unit, now) if self._state.teams.active and self._reclaim.is_entitled(unit) else None

    def unit_of(self, uid: str) -> SchedulingUnit:
        return unit_of(self._state.pods[uid], self._state)

    def gpu_percent(self) -> tuple[int, int]:
        """What is allocated and what there is, counting 100 for each GPU."""
        self.table.refresh()
        return self.table.gpu_percent_allocated, self.table.gpu_percent

    def free_gpu_nodes(self) -> int:
        """The number of GPU nodes on which no pod has a GPU."""
        self.table.refresh()
        return self.table.free_gpu_nodes

    def failed_gpus(self) -> dict[str, int]:
        """How many GPUs are unhealthy, on each node that has any."""
        return {node.name: node.failed.number for node in self._state.ledger.existing_nodes() if node.failed}

    def not_well_planned(self) -> set[str]:
        """The nodes whose well-planned label says "false", or says "true" but has proved false."""
        rows = (node.row for node in self._state.ledger.existing_nodes())
        declared = {row.name for row in rows if row.device and row.device.well_planned == "false"}
        return declared | self.shape_placer.devices.wrongly_labelled

    def _run_timers(self, now: int) -> None:
        state = self._state
        if state.queue.retry.labels:
            state.review_labels()
        if state.teams.active or state.queue.retry.quotas_changed:
            self._upkeep.run_timers(now)
        for uid in [uid for uid, until in state.backing_off.items() if until <= now]:
            info = state.pods[uid]
            state.set_pod(info._replace(failures=info.failures._replace(retry_at=None), tried=False))
            self._moves.note_change()
        is_any_held = state.holds.queued or state.holds.planned
        if (is_any_held or state.victims or state.protected_until) and expire(state, now):
            self._moves.note_change()
        if state.ledger.claims.users or state.releasing_since:
            state.date_releases(now)
        if state.run_times.undated:
            date_runs(state, now)
        if state.paused_until:
            end_pauses(state, now)
        if state.gangs.timers:
            state.gangs.changed.update(name for name, due in state.gangs.timers.items() if due <= now)
        if state.suspects:
            review_suspects(state, now)
        if state.learner.due:
            self.counters.sizes_revised += len(state.learner.weights)
            state.revise_mix(self.table.count(), self.table.gpu_percent // 100, self.table.free.commonest_gpu_memory())
        if state.learner.hosts_due:
            state.revise_host_mix(self.table.count(), self.table.free.has_node_without_gpus())

    def _decide(self, now: int, limit: int) -> Iterator[list[Decision]]:
        """The main loop. The state is consistent at each yield, because the tick may end there."""
        state, queue, owed = self._state, self._state.queue, self._state.unreserves
        for each in heapq.nsmallest(limit, owed.values(), key=lambda each: (each.full_name, each.uid)) if owed else ():
            yield [unreserve(state, each, now)]
        if state.run_times.deadlines:
            yield from check_overruns(state, self.policy, now)
        while True:
            if state.gangs.changed:
                yield from self._review_gangs(now)
            for info, result in self._moves.serve_recipients() if state.plans_changed else ():
                if isinstance(result, Grant):
                    yield [reserve(state, info, result, now)]
                else:
                    yield report_unschedulable(state, [info.pod], result, now)
            if state.teams.active:
                self._upkeep.step(now)
            for info in queue.sweep(self._cycle.hints.for_sweep):
                if (decisions := self._cycle.run(info, now)) is not None:
                    yield decisions
                    if self._budget.ends_after_cycle(bool(decisions), queue.can_resume):
                        return
                if state.teams.active:
                    self._upkeep.step(now)
                if state.gangs.changed:
                    yield from self._review_gangs(now)
                if queue.sweep_is_stale or state.plans_changed:
                    break
            else:
                if state.teams.active and not queue.busy:
                    self._upkeep.review_holds(now)
                has_holds = state.hold_budgets or state.hold_histories or state.survey.due or state.may_backfill
                if (queue or has_holds) and not queue.busy and (started := self._review_holds(now)):
                    yield started
                    if self._budget.ends_after_cycle(has_decided=True, can_resume=True):
                        return
                if not (queue.busy or state.gangs.changed or state.may_backfill):
                    self._budget.note_rest()
                    return

    def _review_holds(self, now: int) -> list[Decision]:
        """Each step needs every waiting pod to have been tried, and may itself give some of them another turn."""
        state = self._state
        if state.hold_budgets or state.hold_histories:
            self._lapses.step(now)
            if state.queue.busy:
                return []
        self._starvation.step(now)
        is_at_rest = not (state.queue.busy or state.gangs.changed)
        if state.may_backfill and is_at_rest and (started := self._cycle.backfill(now)):
            return started
        has_work = state.holds.queued or state.holds.planned or state.hold_budgets or state.survey.due
        if has_work and not (state.queue.busy or state.may_backfill):
            self._survey.step(now)
        return []

    def _review_gangs(self, now: int) -> Iterator[list[Decision]]:
        changed = self._state.gangs.changed
        while changed:
            for name in sorted(changed):
                self._tracker.review(name, now)
                self.counters.gangs_reviewed += 1
                decisions = self._cycle.report_failing_members(name, now)
                changed.discard(name)
                self._cycle.park(name)
                if self.policy.gangs.evict_half_bound:
                    timeout = microseconds(self.policy.descheduler.move_timeout)
                    decisions += evict_if_overdue(self._state, name, now, timeout)
                yield decisions
