"""Events in, decisions out.

Apply the events of an instant in any order, then tick until the engine is no longer busy.
"""

import heapq
from collections.abc import Iterator, Mapping
from functools import partial

from streams.allocation.answers import Answers
from streams.allocation.clearing.clearer import Clearer
from streams.allocation.entry import Entry
from streams.allocation.fitter import Fitter
from streams.allocation.gangs.planner import Planner
from streams.allocation.gangs.upkeep import Upkeep
from streams.allocation.grant import Grant
from streams.allocation.holds import Holds
from streams.allocation.intake import Intake
from streams.allocation.node_table import NodeTable
from streams.allocation.party import party_of
from streams.allocation.placer import Placer
from streams.allocation.plan import Plan
from streams.allocation.preemption import Preemption
from streams.allocation.recorder import Recorder
from streams.allocation.refusal import Refusal
from streams.allocation.rows import all_rows, load_rows
from streams.allocation.sieve import Sieve
from streams.allocation.starvation import Starvation
from streams.allocation.state import State
from streams.allocation.turns import Turns
from streams.model.decision import Decision
from streams.model.fields import Json
from streams.model.instants import SECOND, microseconds
from streams.model.pod import Pod
from streams.model.policy import Policy

DECISIONS_PER_TICK = 500


class Engine:
    def __init__(self, policy: Policy, rows: Mapping[str, Json] | None = None) -> None:
        """`rows` are those that an earlier engine's state gave; this one then decides as that one would."""
        self.policy = policy
        self.state = state = State(policy.scheduler_names, policy.pool_label)
        load_rows(state, rows or {})
        self._table = NodeTable(state.ledger, policy.pool_label)
        self.placer = Placer(self._table, policy.packing, state.learner)
        self.counters = self.placer.counters
        self.fitter = Fitter(state, self._table, self.placer)
        self.planner = Planner(self.fitter)
        self.clearer = clearer = Clearer(self.planner)
        self.answers, self._holds, self._upkeep = Answers(self.planner), Holds(self.fitter), Upkeep(state)
        self._recorder = Recorder(state, microseconds(policy.descheduler.move_timeout))
        self._preemption = Preemption(state, clearer, policy)
        hold_after = None if policy.hold_after is None else microseconds(policy.hold_after)
        self._starvation = Starvation(self.fitter, self.answers, clearer, hold_after)
        self._turns = Turns(self.fitter, self.answers, self._preemption, self._upkeep, self._recorder)
        self._sieve_for = partial(Sieve, self._table, self.placer, self._preemption.cleared)
        self.apply = Intake(state, self.placer, self._holds, self._preemption, self._upkeep).apply

    def under(self, policy: Policy) -> "Engine":
        """The same state with another policy. This engine is spent."""
        engine = Engine(policy, all_rows(self.state))
        engine.state.changed_keys |= self.state.changed_keys
        engine.state.before_reserve = self.state.before_reserve
        return engine

    @property
    def busy(self) -> bool:
        state = self.state
        return bool(state.undos or state.gangs.changed) or state.holds_stirred or state.queue.busy or state.learner.due

    @property
    def next_timer(self) -> int | None:
        """When a tick next has something to do, even if no event comes."""
        state, soonest = self.state, self._starvation.next_timer
        if not (state.holds or state.backing_off or state.earmarks or state.shields or state.gangs.timers):
            return soonest
        timers = (
            *(soonest, *state.backing_off.values(), *state.shields.values(), *state.gangs.timers.values()),
            *(each.until for each in state.holds.values()),
            *(each.until for each in state.earmarks.values()),
        )
        return min((timer for timer in timers if timer is not None), default=None)

    def tick(self, now: int, limit: int = DECISIONS_PER_TICK) -> list[Decision]:
        """It stops once it has `limit` decisions, but never within a gang or a plan. The rest wait for the next."""
        self._begin(now)
        decisions: list[Decision] = []
        for step in self._decide(now, limit):
            decisions += step
            if len(decisions) >= limit:
                break
        return decisions

    def observe(self, now: int) -> None:
        """In place of a tick, where another scheduler decides. It follows the gangs and the mix, and holds no room."""
        state = self.state
        self._begin(now)
        for uid in list(state.earmarks):
            state.drop_earmark(uid)
        while state.gangs.changed:
            for name in sorted(state.gangs.changed):
                self._upkeep.review(name, now)
                state.gangs.changed.discard(name)

    def evict(self, plan: Plan, now: int, dry_run: bool) -> list[Decision]:
        """Holds the plan's room, unless it is a dry run. The plan must have been checked against this very state."""
        self._recorder.set_time(now)
        if not dry_run:
            grace = max(move.pod.tenure.grace_seconds for move in plan.moves) * SECOND
            until = now + grace + microseconds(self.policy.descheduler.move_timeout)
            self._holds.take(plan, self._recorder.next_id(plan.moves[0].pod), until)
        victims = [
            (move.pod, {"node": move.source, "to": move.grant.node, "for_pod": (plan.start or move).pod.full_name})
            for move in plan.moves
        ]
        return self._recorder.evict(victims, plan.reason, dry_run)

    def try_pod(self, pod: Pod) -> Grant | Refusal:
        """Where the pod would go now, or why it would wait; a waiting member goes with its gang. Changes no state."""
        if pod.uid not in self.state.queue:
            return self._holds.answer_to(pod) or self.fitter.answer(pod)
        party = party_of(self.state.entries[pod.uid], self.state)
        if isinstance(answer := self.answers.to(party), Refusal):
            return self._turns.worded(pod, party, answer)
        return next((grant for member, grant in answer if member.uid == pod.uid), None) or self.fitter.answer(pod)

    def gpu_percent(self) -> tuple[int, int]:
        """What is allocated and what there is, counting 100 for each GPU."""
        self._table.catch_up()
        return self._table.gpu_percent_allocated, self._table.gpu_percent

    def free_gpu_nodes(self) -> int:
        """Those with GPUs, of which no pod has any."""
        self._table.catch_up()
        return self._table.free_gpu_nodes

    def not_well_planned(self) -> set[str]:
        """The nodes whose label says so, or whose promise this engine has found broken."""
        labels = {each.row.name: each.row.device.well_planned for each in self.state.ledger.nodes() if each.row.device}
        return {name for name, label in labels.items() if label == "false"} | self.placer.broke_promise

    def _begin(self, now: int) -> None:
        self._recorder.set_time(now)
        self._run_timers(now)
        if self.state.learner.due:
            table = self._table
            table.catch_up()
            self.state.revise_mix(len(table.slots), table.gpu_percent // 100, table.capacity.commonest_gpu_memory())

    def _run_timers(self, now: int) -> None:
        state = self.state
        for uid in [uid for uid, until in state.backing_off.items() if until <= now]:
            entry = state.entries[uid]
            state.set_entry(entry._replace(failures=entry.failures._replace(retry_at=None), tried=False))
            self._holds.stir()
        if state.holds:
            self._holds.expire(now)
        if state.earmarks or state.shields:
            self._preemption.expire(now)
        if state.gangs.timers:
            state.gangs.changed.update(name for name, due in state.gangs.timers.items() if due <= now)

    def _decide(self, now: int, limit: int) -> Iterator[list[Decision]]:
        """The state is whole at each yield, since the tick may end there."""
        state, queue, undos = self.state, self.state.queue, self.state.undos
        for undo in heapq.nsmallest(limit, undos.values(), key=lambda undo: (undo.pod, undo.uid)) if undos else ():
            yield [self._recorder.unreserve(undo)]
        while True:
            if state.gangs.changed:
                yield from self._review_gangs(now)
            for entry, answer in self._holds.settle() if state.holds_stirred else ():
                yield self._record(entry, answer)
            for entry in queue.sweep(self._sieve_for):
                yield self._turns.take(entry, now)
                if state.gangs.changed:
                    yield from self._review_gangs(now)
                if queue.upset or state.holds_stirred:
                    break
            else:
                if not queue.busy:
                    self._starvation.step(now)
                if not (queue.busy or state.gangs.changed):
                    return

    def _review_gangs(self, now: int) -> Iterator[list[Decision]]:
        changed = self.state.gangs.changed
        while changed:
            for name in sorted(changed):
                self._upkeep.review(name, now)
                decisions = self._turns.report_failing(name)
                changed.discard(name)
                yield decisions

    def _record(self, entry: Entry, answer: Grant | Refusal) -> list[Decision]:
        if isinstance(answer, Grant):
            return [self._recorder.reserve(entry, answer)]
        return self._recorder.refuse([entry.pod], answer)
