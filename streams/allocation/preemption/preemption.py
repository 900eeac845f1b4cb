"""Makes room for a pod or gang by evicting pods of a lower priority. It is kube-scheduler's PostFilter.

The room is held for the preemptor until its victims have gone. kube-scheduler calls that a nomination.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from streams.allocation.cache.arrays import Mask, both, slots_in
from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.room import Room
from streams.allocation.cycle.decisions import evict, held_room, next_id
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.holds.expiry import give_up
from streams.allocation.holds.hold import Purpose
from streams.allocation.holds.plan import Victim
from streams.allocation.holds.rollouts import passable_holds
from streams.allocation.preemption.cost_bounds import could_be_cleared
from streams.allocation.preemption.quota_search import QuotaSearch
from streams.allocation.preemption.restraint import denied_nodes, excuse, note_attempt, note_denial, restraint_on
from streams.allocation.preemption.takeover import TeamTakeover, can_be_taken, gives_way
from streams.allocation.preemption.team_policies import PreemptAboveGuarantees, TeamVictims
from streams.allocation.preemption.victim_policies import EvictLowerPriority, Reach
from streams.allocation.preemption.victim_search import VictimSearch, VictimSet
from streams.model import Decision, Json, Pod, Policy
from streams.model.decision import PREEMPT, RECLAIM
from streams.model.events import BindFailed, EvictFailed
from streams.model.instants import SECOND, microseconds

PROTECTION_TIME = 30 * SECOND  # how long a pod is not chosen again after the API server refused to evict it
_DEFAULT_SCHEDULER = "default-scheduler"
_FEW_NODES = 4


class Preemption:
    def __init__(self, state: MutableState, search: VictimSearch, pods: PodPlacer, policy: Policy) -> None:
        self._state, self._search, self._enabled = state, search, policy.preemption
        self._limits, self._quota_search = pods.limits, QuotaSearch(search, pods)
        self._timeout = microseconds(policy.descheduler.move_timeout)

    def outranks_any(self, unit: SchedulingUnit) -> bool:
        """A cheap test of whether there is any pod or hold that the unit could displace."""
        if unit.repairs and self._state.holds.with_purpose(Purpose.STARVATION):
            return True
        return self.has_any_below(unit.priority) or (self._state.teams.active and any(self._held_out_of_turn(unit)))

    def has_any_below(self, priority: int) -> bool:
        """Whether there is any pod or hold that this priority could displace."""
        priorities, holds, enabled = self._state.ledger.priorities, self._state.holds, self._enabled
        if enabled and priorities and min(priorities) < priority:
            return True
        lower = (hold for hold in holds if hold.pod.priority < priority) if holds.has_any_below(priority) else ()
        return any(can_be_taken(hold, enabled) for hold in lower)

    def nodes_with_lower(self, names: Collection[str], unit: SchedulingUnit) -> list[str]:
        """Those of the nodes that have a pod or hold which the unit could displace."""
        nodes = self._state.ledger.nodes
        found = set(self._held_out_of_turn(unit, names) if self._state.teams.active else ())
        if self.has_any_below(unit.priority):
            found.update(name for name in names if name in nodes and self._below(nodes[name], unit.priority))
        return [name for name in names if name in found] if found else []

    def room_if_taken_over(self, node: NodeInfo) -> tuple[Room, int] | None:
        """The node's room without its holds against starvation, and the least that one of those has of GPUs."""
        state = self._state
        if not (state.teams.active and state.holds.queued and (keys := state.starving_on([node.name]))):
            return None
        return node.without(keys).room, min(state.accelerators_of(node.residents[key]) for key in keys)

    def room_if_cleared(self, node: NodeInfo, priority: int) -> tuple[Room, int] | None:
        """The most room that a pod of this priority could make on the node, and the lowest priority that would go."""
        if not self.has_any_below(priority) or not (lower := self._below(node, priority)):
            return None
        gone = {pod.uid for pod in (*lower, *self._state.leaving(node.name))}
        return node.without(gone).room, min(pod.priority for pod in lower)

    def find(
        self, unit: SchedulingUnit, now: int, within: Mask | None = None, force: bool = False
    ) -> tuple[VictimSet | None, bool]:
        """Chooses victims, and changes nothing. With `force` it does so even if the policy turns preemption off.

        The second result is True if there are none, but would be if a pod plugin did not reject some node.
        """
        if within is not None and not self._might_clear(unit, now, within, force):
            return None, False
        with self.clearing(unit, now, force) as (free, reach):
            found = self.search(unit, self._policy_for(unit, free, reach, now), within)
        return found, not found and self._search.blocked_by_plugin

    def _might_clear(self, unit: SchedulingUnit, now: int, within: Mask, force: bool) -> bool:
        """Nearly every search on the few nodes that gained room fails. Counting on those alone shows that sooner."""
        table = self._search.table
        if isinstance(unit, PendingGang) or len(slots := slots_in(within)) > _FEW_NODES:
            return True
        nodes = [table.nodes[slot] for slot in slots if slot in table.nodes]
        with self.clearing(unit, now, force, {node.name for node in nodes}) as (free, reach):
            policy = self._policy_for(unit, free, reach, now)
            return any(could_be_cleared(node, unit.pods[0].shape.demand, policy) for node in nodes)

    def _policy_for(self, unit: SchedulingUnit, free: list[Resident], reach: Reach, now: int) -> EvictLowerPriority:
        policy = PreemptAboveGuarantees if self._state.teams.active else EvictLowerPriority
        return policy(self._state, unit, free, reach, self._search.lost_work(now))

    @contextmanager
    def clearing(
        self, unit: SchedulingUnit, now: int, force: bool = False, only_on: Collection[str] | None = None
    ) -> Iterator[tuple[list[Resident], Reach]]:
        """Frees the unit's own holds for a search. Gives what else costs nothing to clear, and whom it may evict."""
        state, own = self._state, {hold.key for hold in unit.holds(self._state)}
        restraint = restraint_on(unit, state)
        evicts = (self._enabled or force) and all(pod.shape.preempts for pod in unit.pods)
        evicts &= all(self._state.gangs[name].settings.preempts for name in {p.gang.name for p in unit.pods if p.gang})
        evicts = evicts and (not restraint or restraint.may_evict_ours)
        passed = {hold.pod.uid for hold in passable_holds(unit.pods, state)}
        may_displace = passed or unit.repairs or state.teams.active or state.holds.has_any_below(unit.priority)
        others = [hold for hold in state.holds if hold.key not in own] if may_displace else []
        others = others if only_on is None else [hold for hold in others if hold.grant.node in only_on]
        has_teams = others and state.teams.active
        may_take = TeamTakeover(state, self._limits, unit).gives_way if has_teams else partial(gives_way, unit=unit)
        taken = (hold for hold in others if hold.pod.uid in passed or may_take(hold, evicts=evicts))
        free = [state.ledger.residents.get(hold.key) or hold.resident() for hold in taken]
        with unit.without_its_holds(state):
            if evicts:
                ending = map(state.ledger.residents.__getitem__, state.ending_soon(now, self._timeout, unit.priority))
                free += ending if only_on is None else (each for each in ending if each.node in only_on)
            self._search.blocked_by_plugin = False
            yield free, Reach(unit.priority, of_other_schedulers=not restraint) if evicts else Reach()

    def search(self, unit: SchedulingUnit, policy: EvictLowerPriority, within: Mask | None) -> VictimSet | None:
        def run(among: Mask | None) -> VictimSet | None:
            if isinstance(policy, TeamVictims):
                return self._quota_search.run(unit, policy, among)
            return self._search.run(unit, policy, among)

        denied = denied_nodes(unit, self._state)  # They are the last resort.
        return (run(both(within, ~self._search.table.named(denied))) if denied else None) or run(within)

    def carry_out(
        self, unit: SchedulingUnit, found: VictimSet, now: int, reason: str = PREEMPT
    ) -> tuple[list[Decision], Json]:
        """Nominates the unit to the room that was found. Returns each victim's `evict`, and the nomination's fields."""
        state, displaced = self._state, {each.pod.uid for each in found.leaving if each.held}
        gainers = {grant.node: pod for pod, grant in reversed(found.assignments)}
        evictions = [
            (each.pod, self._about(each, gainers.get(each.node, found.assignments[0].pod)))
            for each in (found.victims if reason == RECLAIM else sorted(found.victims, key=_by_name))
        ]
        # A pod whose binding has failed may lose this room too. Whoever takes it then has beaten both.
        has_failed = any(state.pods[pod.uid].failures.total for pod, _ in found.assignments)
        for hold in [hold for hold in state.holds if hold.key in displaced] if displaced else ():
            give_up(state, hold)
            if not has_failed:
                excuse(state, hold.pod.uid)
        unit.release_holds(state, gainers)
        pods = [each.pod for each in (*found.victims, *found.leaving) if not each.held]
        ends = (p.lifecycle.ends_at if p.terminating else now + p.lifecycle.grace_seconds * SECOND for p in pods)
        until = max([now, *ends]) + self._timeout
        plan = next_id(state, evictions[0][0] if evictions else unit.pods[0])
        if evictions or any(pod.uid in state.victims for pod in pods):
            note_attempt(state, found.assignments, plan)
        for victim in found.victims:
            state.set_victim(Victim(victim.pod, victim.node, plan, until, preempted=True))
            state.queue.note_departure(victim.pod)
        for hold in found.holds(Purpose.PREEMPTION, now, until):
            state.set_hold(hold._replace(is_reclaimed=reason == RECLAIM))
        state.queue.note_gangs_or_victims()
        return evict(state, evictions, reason, now, self._timeout), held_room(found.assignments, until)

    def eviction_failed(self, event: EvictFailed) -> None:
        """The victim stays, so its preemptor must look again."""
        state, uid = self._state, event.uid
        if (victim := state.victims.get(uid)) and victim.preempted and victim.plan == event.plan:
            state.drop_from_plan(uid)
            if event.refused:
                state.set_protected_until(uid, event.time + PROTECTION_TIME)
            for hold in [hold for hold in state.holds if uid in hold.blockers]:
                give_up(state, hold)
                excuse(state, hold.pod.uid)

    def binding_denied(self, event: BindFailed) -> None:
        """The binder tried the preemptor's Binding as a dry run and was refused, so it has evicted nobody."""
        state, attempt = self._state, self._state.attempts.get(event.uid)
        if attempt and attempt.node and attempt.plan == event.decision:
            note_denial(state, event)
            for uid in [uid for uid, victim in state.victims.items() if victim.plan == attempt.plan]:
                state.drop_from_plan(uid)
            if hold := state.holds.find(event.uid, Purpose.PREEMPTION):
                give_up(state, hold)

    def may_preempt(
        self, unit: SchedulingUnit, prefilter: Callable[[SchedulingUnit], object], now: int, reclaims: bool
    ) -> bool:
        """For a unit that fits nowhere, not even in its held room. It gives up holds that are of no more use."""
        holds = [hold for hold in unit.holds(self._state) if not hold.belongs_to_gang]
        if not (holds or reclaims or self.outranks_any(unit)):
            return False
        unresolvable = prefilter(unit)
        for hold in holds:
            is_nomination = hold.purpose is Purpose.PREEMPTION
            if unresolvable or (is_nomination and hold.since != now):
                give_up(self._state, hold)
            elif is_nomination:
                return False  # A unit preempts at most once in a tick, so that the tick comes to an end.
        return not unresolvable and (reclaims or self.outranks_any(unit))

    def _about(self, victim: Resident, gainer: Pod) -> Json:
        scheduler = None if self._state.is_ours(victim.pod) else victim.pod.scheduler or _DEFAULT_SCHEDULER
        return {"node": victim.node, "for_pod": gainer.full_name, "scheduler": scheduler}

    def _held_out_of_turn(self, unit: SchedulingUnit, among: Collection[str] | None = None) -> Iterator[str]:
        """The nodes with idle room that is held for another team, and that the unit may take."""
        state, takeover = self._state, None
        for hold in state.holds:
            node = hold.grant.node
            if (among is None or node in among) and _has_idle_room(state.ledger.nodes[node]):
                takeover = takeover or TeamTakeover(state, self._limits, unit)
                if takeover.gives_way(hold, self._enabled) and all(pod.uid != hold.pod.uid for pod in unit.pods):
                    yield node

    def _below(self, node: NodeInfo, priority: int) -> list[Pod]:
        residents = node.residents.values()
        return [each.pod for each in residents if each.pod.priority < priority and (self._enabled or each.held)]


def _has_idle_room(node: NodeInfo) -> bool:
    return not node.room.physical_percent or node.physical_percent_allocated() < node.room.physical_percent


def _by_name(resident: Resident) -> tuple[str, str]:
    return resident.pod.full_name, resident.pod.uid
