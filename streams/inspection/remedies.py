"""What would let a waiting pod start. Each remedy has been tried on the engine, and undone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from streams.allocation import (
    GANG_SEARCH_GAVE_UP,
    HELD_ROOM,
    POOL_UNUSABLE,
    TOO_MANY_DEVICES,
    Diagnosis,
    Engine,
    Hint,
    PendingGang,
    Resident,
    SchedulingUnit,
    Trial,
    VictimSet,
    quota_cause,
    without_allocated,
)
from streams.descheduler.draft import Draft
from streams.descheduler.rounds import matches_for
from streams.descheduler.strategies import Defragment
from streams.inspection.claim_relaxations import looser_claims, smaller_claims
from streams.inspection.clearing import Clearing, Waiting, held_against, on_a_cleared_cluster
from streams.inspection.explanation import Remedy
from streams.inspection.limit_remedy import with_a_limit
from streams.inspection.members import describe_together
from streams.inspection.misses import nodes_by_cause
from streams.inspection.overage import Overage, waits_for_quota
from streams.inspection.quota_remedies import QuotaRemedies, about_room
from streams.inspection.reclaim_obstacles import about_reclaim
from streams.inspection.relaxations import Relaxation, fewer_demands, less_of_the_gpus, less_of_the_host
from streams.inspection.remedy_words import starting
from streams.inspection.standing import has_team
from streams.inspection.words import describe_asks, holders_of, some
from streams.model import Assignment, Pod
from streams.model.wording import lowered

_HIGHEST_PRIORITY = 10**9  # the highest that Kubernetes lets a user define
_MOST_NODES_TRIED = 8
_MORE_QUOTA = "Raise the limits that it meets, or ask for less."
_ABOUT_WAITING = {
    Waiting.IN_VAIN: "Waiting alone will not help: with all pods gone but DaemonSets, it would not fit.",
    Waiting.UNKNOWN: "The search found no pods whose end would let it start, but it did not try every way.",
    Waiting.FOR_OTHERS: "The end of pods will not help, but the start of one that its affinity or spread needs might.",
}


class Remedies:
    def __init__(self, engine: Engine, unit: SchedulingUnit, pod: Pod, now: int) -> None:
        self.notes: list[str] = []  # remarks on what would not help
        self.over: Overage | None = None  # the quota that is in its way
        self._engine, self._state, self._unit, self._pod, self._now = engine, engine.state, unit, pod, now
        self._pods_to_wait_for = engine.victim_search.pods_to_wait_for

    def find(self, diagnosis: Diagnosis) -> list[Remedy]:
        if unresolvable := self._engine.unit_placer.prefilter(self._unit):
            return [Remedy("fix", unresolvable.advice)]
        if held := self._held_room(diagnosis):
            return [held]
        if not has_team(self._state, self._pod):
            return self._for_room(diagnosis)
        found = self._with_teams(diagnosis)
        # A higher priority only passes the wait on to others, so it comes last.
        return sorted(found, key=lambda each: each.kind == "preempt")

    def _with_teams(self, diagnosis: Diagnosis) -> list[Remedy]:
        engine, unit = self._engine, self._unit
        team = self._state.teams.of(unit.pods[0])
        if unreadable := team.unreadable:
            return [Remedy("fix", f"Correct {unreadable[1].title}.")]
        quotas = QuotaRemedies(engine, unit, self._now)
        self.over, found = quotas.over, list[Remedy]()
        for each in about_reclaim(engine, unit, self._now, lambda: quotas.trial.engine):
            self.notes.append(each) if isinstance(each, str) else found.append(each)
        found += quotas.of_quotas()
        self.notes += quotas.notes
        if waits_for_quota(engine, unit) or quota_cause(diagnosis.rejections):
            return self._for_quota(quotas, found)
        return found + self._for_room(diagnosis)

    def _for_quota(self, quotas: QuotaRemedies, found: list[Remedy]) -> list[Remedy]:
        """No node would help a pod that is over a limit, and nor would the end or move of another team's pods."""
        over = quotas.over
        if quotas.lacks_room:
            self.notes.append(about_room(quotas.room))
        if over and (own := quotas.own_pods_to_end(over)):
            found.append(self._ending(*own))
        found += self._changes()
        if over:
            self._state.teams.refresh()
            under = (self._state.ledger.residents[uid] for uid in self._state.teams.tree.teams[over.team].residents)
            names = set(holders_of(under))
            found += (each for each in self._preemption() if names.issuperset(each.pods))
        if over and not over.name:  # It waits for the pool as a whole, so a larger pool would help.
            found.append(self._more_nodes("nodes"))
        elif not any(each.kind in ("quota", "reclaim") for each in found):
            advice = quotas.raise_alone()
            found.append(Remedy("fix", f"{advice}; it would then wait for room." if advice else _MORE_QUOTA))
        return found

    def _for_room(self, diagnosis: Diagnosis) -> list[Remedy]:
        ends = list(self._ends()) or list(islice(self._ends_elsewhere(), 1))
        cleared = None if ends else on_a_cleared_cluster(self._engine, self._unit, diagnosis)
        if isinstance(cleared, Clearing):
            ends = [self._ending(cleared.victims, cleared.assignments)]
            self.notes.append("The end of fewer pods might do, since not every set of them was tried.")
        if GANG_SEARCH_GAVE_UP in diagnosis.rejections:
            self.notes.append("The search gave up, so the gang may fit as things are, and may need less than this.")
        found = [*ends, *(self._move(ends[0].pods) if ends else ()), *(self._preemption() if ends else ())]
        found += (*with_a_limit(self._engine, self._unit, self._now), *self._changes())
        pinned = self._pinning_claims()
        if not ends:
            found += () if found else self._several_changes()
            if POOL_UNUSABLE in diagnosis.rejections:
                self.notes.append("It may fit once the driver has published all slices of its pool.")
            elif isinstance(cleared, Waiting):
                self.notes.append(_ABOUT_WAITING[cleared])
            if TOO_MANY_DEVICES in diagnosis.rejections:
                found.append(
                    Remedy("fix", "Ask for at most 32 devices in each claim; it must then still fit on one node.")
                )
            elif not pinned:
                found.append(self._more_nodes("a node"))
        if any("claim" in change for each in found for change in each.change.get("all", [each.change])):
            self.notes.append("A claim cannot be edited: make it again, or its template and then the pod.")
        self.notes += pinned
        return found

    def _more_nodes(self, for_one_pod: str) -> Remedy:
        pool = f" to the pool {self._state.pool_of(self._pod)}" if self._engine.policy.pool_label else ""
        if not isinstance(self._unit, PendingGang):
            return Remedy("node", f"Add {for_one_pod}{pool} for {describe_asks(self._pod)}.")
        asked = describe_together((self._state.pods[each.uid].pod for each in self._unit.pods), self._state)
        return Remedy("node", f"Add nodes{pool} until there is room for the gang: {asked}.")

    def _pinning_claims(self) -> list[str]:
        result = None if self._engine.pod_placer.prefilter(self._pod) else self._engine.pod_placer.filter(self._pod)
        nodes = {name: each.node for name, each in (result.claims if result else {}).items() if each.node}
        return [
            f"Its claim {each.key} is allocated already, so it can run only on {nodes[each.name]}."
            for each in self._pod.claims
            if each.name in nodes
        ]

    def _held_room(self, diagnosis: Diagnosis) -> Remedy | None:
        state = self._state
        if HELD_ROOM not in diagnosis.rejections:
            return None
        if hold := state.holds.received_by(self._pod.uid):
            nodes, pods = [hold.grant.node], sorted(pod.full_name for pod in state.leaving(hold.grant.node))
        else:
            own = self._unit.holds(state)
            nodes, pods = sorted({each.grant.node for each in own}), self._engine.unit_placer.blockers_of(own)
        message = "Nothing need be done: it starts when the pods that are leaving have gone."
        if any(each.is_reclaimed for each in self._unit.holds(state)):
            message = "Nothing need be done: it has reclaimed room for its team, and starts when its victims have gone."
        return Remedy("wait", message, tuple(nodes), tuple(pods))

    def _ends(self) -> Iterator[Remedy]:
        """The fewest pods that must end. If held room is in the way too, also the fewest once that is released."""
        held = held_against(self._engine, self._unit)
        plain, freed = self._pods_to_wait_for(self._unit), self._pods_to_wait_for(self._unit, held) if held else None
        if plain and plain.victims:
            yield self._ending(plain.victims, plain.assignments)
        if freed and freed.leaving and (not plain or freed.cost < plain.cost):
            pods = holders_of(freed.victims)
            yield starting("release", _releasing(freed.leaving, pods), freed.assignments, pods)

    def _ends_elsewhere(self) -> Iterator[Remedy]:
        """Finds pods on other nodes that keep this one off by affinity or spread, which the per-node search misses."""
        state, table, pod_placer = self._state, self._engine.table, self._engine.pod_placer
        by_cause = {} if pod_placer.prefilter(self._pod) else nodes_by_cause(self._pod, pod_placer)
        for cause in sorted(each for each in by_cause if Hint.POD_LEAVES in each.hints):
            for slot in (table.slots[name] for name in table.names_in(by_cause[cause])[:_MOST_NODES_TRIED]):
                others = {each.pod.uid: each for each in pod_placer.blockers(self._pod, cause, slot) if not each.held}
                with Trial(state.ledger, without=others):
                    victim_set = self._pods_to_wait_for(self._unit) if others else None
                if victim_set:
                    yield self._ending([*others.values(), *victim_set.victims], victim_set.assignments)

    def _ending(self, victims: Sequence[Resident], assignments: Sequence[Assignment]) -> Remedy:
        if gangs := sorted({each.pod.gang.name for each in victims if each.pod.gang}):
            self.notes.append(
                f"End the whole job of {some(gangs)}: a deleted member's room is held for its replacement."
            )
        pods = holders_of(each for each in victims if not each.is_claim)
        if claims := [each for each in victims if each.is_claim]:
            return starting("release", _releasing(claims, pods), assignments, pods)
        advice = f"End {some(pods)}, or wait until {'it ends' if len(pods) == 1 else 'they end'}"
        return starting("end", advice, assignments, pods)

    def _several_changes(self) -> Iterator[Remedy]:
        """When no single change is enough, applies them all and then drops each that is not needed."""

        def relaxed(changes: list[Relaxation]) -> SchedulingUnit:
            pods = self._unit.pods
            for each in changes:
                pods = list(map(each.apply, pods))
            return replace(self._unit, pods=pods)

        def outcome(changes: list[Relaxation]) -> tuple[list[Assignment], tuple[str, ...]] | None:
            if assignments := self._place(unit := relaxed(changes)):
                return assignments, ()
            victim_set = None if self._engine.unit_placer.prefilter(unit) else self._pods_to_wait_for(unit)
            return victim_set and (victim_set.assignments, holders_of(victim_set.victims))

        needed = [each for each in self._loosenings() if each.apply(self._pod) != self._pod]
        if not (best := outcome(needed) if needed else None):
            return
        for each in needed.copy():
            if fewer := outcome(rest := [other for other in needed if other is not each]):
                needed, best = rest, fewer
        steps = [each.advice for each in needed] + [f"End {some(best[1])}"] * bool(best[1])
        if needed:
            advice = " and ".join([steps[0], *map(lowered, steps[1:])]) + self._throughout()
            yield replace(starting("change", advice, *best), change={"all": [each.change for each in needed]})

    def _loosenings(self) -> Iterator[Relaxation]:
        pod, pod_placer = without_allocated(self._pod, self._state), self._engine.pod_placer
        return chain(fewer_demands(pod, pod_placer), looser_claims(pod, pod_placer))

    def _throughout(self) -> str:
        return ", throughout the gang" if len(self._unit.pods) > 1 else ""

    def _move(self, in_the_way: Sequence[str]) -> Iterator[Remedy]:
        engine, unit = self._engine, self._unit
        candidates = matches_for(engine, ("defragment",)).by_strategy["defragment"]
        with Draft(engine, self._now) as draft:
            reason = draft.why_not_for(unit) or Defragment(draft, candidates).help(unit)
            blockers = (each for each in candidates if each.pod.full_name in in_the_way)
            objections = {each.pod.full_name: draft.objection(each) for each in blockers}
        if reason:
            self.notes.append(f"The descheduler has no move for it: {reason}.")
            self.notes += islice((f"{name} may not be moved: {why}." for name, why in objections.items() if why), 3)
            return
        (plan,), policy = draft.plans, engine.policy.descheduler
        moves = some([f"{move.pod.full_name} to {move.grant.node}" for move in plan.moves])
        how = "Set the descheduler's strategies: [defragment] and dryRun: false,"
        if "defragment" in policy.strategies and not policy.dry_run:
            how = "Wait for the descheduler"
        pods = tuple(sorted(move.pod.full_name for move in plan.moves))
        starts = [Assignment(pod, grant) for pod, _, grant in plan.starts]
        if plan.held_for:
            moves += ", and in later rounds the other pods in its held room"
            starts = [Assignment(hold.pod, hold.grant) for hold in unit.holds(self._state)]
        yield starting("move", f"{how} to move {moves}", starts, pods)

    def _preemption(self) -> Iterator[Remedy]:
        unit, policy = self._unit, self._engine.policy
        if not (victim_set := self._preempting_at(_HIGHEST_PRIORITY)):
            return
        in_the_way = *victim_set.victims, *victim_set.leaving
        needed = max((each.pod.priority + 1 for each in in_the_way if not each.is_claim), default=unit.priority)
        if not (victim_set := self._preempting_at(priority := max(needed, unit.priority))) or not victim_set.victims:
            return
        steps = [
            f"create it with a PriorityClass of value {priority} or more{self._throughout()}"
            * (priority > unit.priority),
            "drop its preemptionPolicy: Never" * (not all(pod.shape.preempts for pod in unit.pods)),
            "set preemption: true in the policy" * (not policy.preemption),
        ]
        # A reclaim is tried first, and the priority may be all that it lacks to take over held room.
        verb, reclaimed = "preempt", self._engine.try_reclaiming(self._with_priority(priority), self._now)
        if reclaimed and reclaimed.found:
            if priority == unit.priority or not reclaimed.found.victims:
                return
            verb, victim_set = "reclaim", reclaimed.found
        elif priority > unit.priority and self._are_of_other_teams(victim_set.victims):
            return  # They would only raise theirs in turn.
        pods, advice = holders_of(victim_set.victims), " and ".join(filter(None, steps))
        lead = f"{advice[0].upper()}{advice[1:]}, to" if advice else "At its next turn in topostream it would"
        remedy = starting("preempt", f"{lead} {verb} {some(pods)}", victim_set.assignments, pods)
        yield replace(remedy, change={"priority": priority})

    def _are_of_other_teams(self, victims: Iterable[Resident]) -> bool:
        if not has_team(self._state, self._pod):
            return False
        teams = self._state.teams
        return any(teams.of(each.pod, each.node) is not teams.of(self._pod) for each in victims)

    def _preempting_at(self, priority: int) -> VictimSet | None:
        return self._engine.try_preempting(self._with_priority(priority), self._now)

    def _with_priority(self, priority: int) -> SchedulingUnit:
        pods = [replace(pod, priority=priority, shape=pod.shape._replace(preempts=True)) for pod in self._unit.pods]
        return replace(self._unit, pods=pods)

    def _changes(self) -> Iterator[Remedy]:
        pod_placer, unit, pod = self._engine.pod_placer, self._unit, self._pod
        yield from self._that_work(self._loosenings())
        gang = unit if isinstance(unit, PendingGang) else None
        if gang and gang.rules and not gang.joins and (assignments := self._place(replace(gang, rules=None))):
            what = "required topology" if any(rule.is_label for rule in gang.rules) else "network-topology-spec"
            yield replace(starting("change", f"Drop the gang's {what}", assignments), change={"drop": what})
        if pod_placer.prefilter(pod):
            return
        for smaller in (less_of_the_host, less_of_the_gpus):
            with unit.without_its_holds(self._state):
                sizes = list(smaller(pod, pod_placer))
            yield from islice(self._that_work(sizes), 1)
        with unit.without_its_holds(self._state):
            sizes = list(smaller_claims(without_allocated(pod, self._state), pod_placer))
        yield from islice(self._that_work(sizes), 1)

    def _that_work(self, relaxations: Iterable[Relaxation]) -> Iterator[Remedy]:
        unit = self._unit
        for each in relaxations:
            pods = list(map(each.apply, unit.pods))
            if pods != unit.pods and (assignments := self._place(replace(unit, pods=pods))):
                scope = "" if each.change.keys() == {"tolerate"} else self._throughout()
                if "requests" in each.change and any(pod.shape != self._pod.shape for pod in unit.pods):
                    scope = f" in each member like {self._pod.full_name}"
                yield replace(starting("change", each.advice + scope, assignments), change=each.change)

    def _place(self, unit: SchedulingUnit) -> list[Assignment] | None:
        answer = self._engine.unit_placer.place(unit)
        return None if isinstance(answer, Diagnosis) else answer


def _releasing(residents: Sequence[Resident], pods: Sequence[str]) -> str:
    """Held room ends by itself, and so does a claim whose pods have gone. Any other claim stays until it is deleted."""
    lasting = holders_of(each for each in residents if each.is_claim and not each.pod.terminating)
    passing = [name for name in holders_of(residents) if name not in lasting]
    events = [f"the release of {some(passing)}"] * bool(passing) + [f"the end of {some(pods)}"] * bool(pods)
    waiting = f"Wait for {', and '.join(events)}"
    return f"Delete {some(lasting)}" + f", and {lowered(waiting)}" * bool(events) if lasting else waiting
