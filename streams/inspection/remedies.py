"""What would let a waiting pod start. Each remedy has been tried on the engine, and undone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from streams.allocation import causes
from streams.allocation.account import Resident
from streams.allocation.clearing.clearer import Clearing
from streams.allocation.clearing.terms import Terms
from streams.allocation.earmark import earmark_uid
from streams.allocation.engine import Engine
from streams.allocation.gangs.upkeep import REPLACEMENT_TIME
from streams.allocation.party import Party, Seat
from streams.allocation.preemption import Preemption
from streams.allocation.refusal import Refusal, lowered
from streams.allocation.state import State
from streams.allocation.trial import Trial
from streams.descheduler.draft import Draft
from streams.descheduler.rounds import matches_for
from streams.descheduler.strategies import Defragment
from streams.inspection.explanation import Remedy
from streams.inspection.misses import blockers, nodes_by_cause
from streams.inspection.relaxations import Relaxation, fewer_demands, less_of_the_gpus, less_of_the_host
from streams.inspection.words import describe_demand, describe_grant, holders_of, some
from streams.model.instants import SECOND
from streams.model.pod import Pod

_HIGHEST_PRIORITY = 10**9  # that Kubernetes lets a user define
_MOST_NODES_TRIED = 8

_FIXES = {
    causes.INVALID_REQUEST: "Correct its device request, as the message says, and create the pod again.",
    causes.UNSUPPORTED: "Remove that constraint, or give the pod to another scheduler.",
    causes.CLAIM_NOT_READY: "See to the volume claim that the message names. In a dump, include pvc,pv,sc.",
    causes.INVALID_GANG: "Correct the gang's settings, as the message says. In a dump, include podgroups.",
    causes.GANG_MULTIPLE: "Change the number of its members, or podCountMultiple.",
}
_MORE_MEMBERS = "Create or release the missing members, or lower the gang's minimum."


@contextmanager
def own_room_lifted(party: Party, state: State) -> Iterator[None]:
    with Trial(state.ledger) as trial:
        trial.lift(earmark_uid(each.pod.uid) for each in party.earmarks(state))
        yield


class Remedies:
    def __init__(self, engine: Engine, party: Party, pod: Pod, now: int) -> None:
        self.notes: list[str] = []  # about what would not help
        self._engine, self._state, self._party, self._pod, self._now = engine, engine.state, party, pod, now

    def find(self, refusal: Refusal) -> list[Remedy]:
        if objection := self._engine.answers.objection(self._party):
            return [Remedy("fix", _FIXES.get(objection[0], _MORE_MEMBERS))]
        if held := self._held_room(refusal):
            return [held]
        ends = list(self._ends()) or list(islice(self._ends_elsewhere(), 1))
        found = [*ends, *(self._move(ends[0].pods) if ends else ()), *(self._preemption() if ends else ())]
        found += self._changes()
        if not ends:
            found += () if found else self._several_changes()
            if causes.ENDS_WITH_A_POD.isdisjoint(refusal.rejections):
                self.notes.append("Waiting alone will not help: with all pods gone but DaemonSets, it would not fit.")
            asked = describe_demand(self._pod.shape.demand)
            found.append(Remedy("node", f"Add {'a node' if self._party.needs is None else 'nodes'} for {asked}."))
        return found

    def _held_room(self, refusal: Refusal) -> Remedy | None:
        state = self._state
        if causes.HELD_ROOM not in refusal.rejections:
            return None
        if (hold := state.hold_claimed_by(self._pod.uid)) and hold.grant:
            nodes, pods = [hold.grant.node], state.leaving(hold.grant.node)
        else:
            own = self._party.earmarks(state)
            nodes = sorted({each.grant.node for each in own})
            pods = [state.entries[uid].pod for each in own for uid in each.blockers if uid in state.entries]
        message = "Nothing need be done: it starts when the pods that are leaving have gone."
        return Remedy("wait", message, tuple(nodes), tuple(sorted(pod.full_name for pod in pods)))

    def _ends(self) -> Iterator[Remedy]:
        """The least that must end; and if held room is part of what is in the way, the least with that let go."""
        state, party = self._state, self._party
        with own_room_lifted(party, state):
            plain = self._engine.clearer.clear(party, Terms(state, party))
            held = defaultdict(set)
            for resident in filter(lambda each: each.held, state.ledger.residents.values()):
                held[resident.node].add(resident.pod.uid)
            terms = Terms(state, party)
            terms.gone = {node: frozenset(uids) for node, uids in held.items()}
            freed = self._engine.clearer.clear(party, terms) if held else None
        if plain and plain.victims:
            yield self._ending(plain.victims, plain.seats)
        if freed and freed.gone and (not plain or freed.cost < plain.cost):
            pods, rooms = holders_of(freed.victims), some(holders_of(freed.gone))
            ending = f", and the end of {some(pods)}" if pods else ""
            yield _remedy("release", f"Wait for the release of {rooms}{ending}", freed.seats, pods)

    def _ends_elsewhere(self) -> Iterator[Remedy]:
        """A pod on one node may keep it off another, and the clearer looks at one node at a time."""
        state, fitter = self._state, self._engine.fitter
        by_cause = {} if fitter.objection(self._pod) else nodes_by_cause(self._pod, fitter)
        for cause in sorted(by_cause.keys() & causes.ENDS_WITH_A_POD):
            for slot in fitter.table.by_name[by_cause[cause][fitter.table.by_name]][:_MOST_NODES_TRIED].tolist():
                others = {each.pod.uid: each for each in blockers(self._pod, cause, slot, fitter) if not each.held}
                with Trial(state.ledger) as trial:
                    trial.lift(others)
                    clearing = self._clearing(self._party) if others else None
                if clearing:
                    yield self._ending([*others.values(), *clearing.victims], clearing.seats)

    def _clearing(self, party: Party) -> Clearing | None:
        with own_room_lifted(party, self._state):
            return self._engine.clearer.clear(party, Terms(self._state, party))

    def _ending(self, victims: Sequence[Resident], seats: Sequence[Seat]) -> Remedy:
        if gangs := sorted({each.pod.gang.name for each in victims if each.pod.gang}):
            held_for = f"held for {REPLACEMENT_TIME // SECOND}s for its replacement"
            self.notes.append(f"End the whole job of {some(gangs)}: a deleted member's room is {held_for}.")
        pods = holders_of(victims)
        return _remedy(
            "end", f"End {some(pods)}, or wait until {'it ends' if len(pods) == 1 else 'they end'}", seats, pods
        )

    def _several_changes(self) -> Iterator[Remedy]:
        """Where no one change is enough: all of them, less each that can be done without."""

        def relaxed(changes: list[Relaxation]) -> Party:
            pods = self._party.pods
            for each in changes:
                pods = list(map(each.apply, pods))
            return self._party._replace(pods=pods)

        def outcome(changes: list[Relaxation]) -> tuple[list[Seat], tuple[str, ...]] | None:
            if seats := self._seats(party := relaxed(changes)):
                return seats, ()
            clearing = None if self._engine.answers.objection(party) else self._clearing(party)
            return clearing and (clearing.seats, holders_of(clearing.victims))

        needed = [each for each in fewer_demands(self._pod, self._engine.fitter) if each.apply(self._pod) != self._pod]
        if not (best := outcome(needed) if needed else None):
            return
        for each in needed.copy():
            if fewer := outcome(rest := [other for other in needed if other is not each]):
                needed, best = rest, fewer
        steps = [each.advice for each in needed] + [f"End {some(best[1])}"] * bool(best[1])
        if needed:
            advice = " and ".join([steps[0], *map(lowered, steps[1:])]) + self._throughout()
            yield replace(_remedy("change", advice, *best), change={"all": [each.change for each in needed]})

    def _throughout(self) -> str:
        return ", throughout the gang" if len(self._party.pods) > 1 else ""

    def _move(self, in_the_way: Sequence[str]) -> Iterator[Remedy]:
        engine, pod = self._engine, self._pod
        if pod.gang:
            return
        candidates = matches_for(engine, ("defragment",)).by_strategy["defragment"]
        with Draft(engine, self._now) as draft:
            reason = draft.why_not_for(pod) or Defragment(draft, candidates).help(pod)
            objections = {
                each.pod.full_name: draft.objection(each) for each in candidates if each.pod.full_name in in_the_way
            }
        if reason:
            self.notes.append(f"The descheduler has no move for it: {reason}.")
            self.notes += islice((f"{name} may not be moved: {why}." for name, why in objections.items() if why), 3)
            return
        (plan,), policy = draft.plans, engine.policy.descheduler
        assert plan.start
        moves = some([f"{move.pod.full_name} to {move.grant.node}" for move in plan.moves])
        is_on = "defragment" in policy.strategies and not policy.dry_run
        how = (
            "Wait for the descheduler" if is_on else "Set the descheduler's strategies: [defragment] and dryRun: false,"
        )
        pods = tuple(sorted(move.pod.full_name for move in plan.moves))
        yield _remedy("move", f"{how} to move {moves}", [Seat(pod, plan.start.grant)], pods)

    def _preemption(self) -> Iterator[Remedy]:
        party, policy = self._party, self._engine.policy
        if not (clearing := self._preempting_at(_HIGHEST_PRIORITY)):
            return
        needed = max((each.pod.priority + 1 for each in (*clearing.victims, *clearing.gone)), default=party.priority)
        if not (clearing := self._preempting_at(priority := max(needed, party.priority))) or not clearing.victims:
            return
        steps = [
            f"give it priority {priority} or more{self._throughout()}" * (priority > party.priority),
            "drop its preemptionPolicy: Never" * (not all(pod.shape.preempts for pod in party.pods)),
            "set preemption: true in the policy" * (not policy.preemption),
        ]
        pods, advice = holders_of(clearing.victims), " and ".join(filter(None, steps))
        lead = f"{advice[0].upper()}{advice[1:]}, to" if advice else "At its next turn in topostream it would"
        remedy = _remedy("preempt", f"{lead} preempt {some(pods)}", clearing.seats, pods)
        yield replace(remedy, change={"priority": priority})

    def _preempting_at(self, priority: int) -> Clearing | None:
        engine, party = self._engine, self._party
        pods = [replace(pod, priority=priority, shape=pod.shape._replace(preempts=True)) for pod in party.pods]
        preemption = Preemption(self._state, engine.clearer, engine.policy.model_copy(update={"preemption": True}))
        return preemption.find(party._replace(pods=pods), self._now)[0]

    def _changes(self) -> Iterator[Remedy]:
        fitter, party, pod = self._engine.fitter, self._party, self._pod
        yield from self._that_work(fewer_demands(pod, fitter))
        if party.rules and not party.placed and (seats := self._seats(party._replace(rules=None))):
            remedy = _remedy("change", "Drop the gang's network-topology-spec", seats)
            yield replace(remedy, change={"drop": "network-topology-spec"})
        if fitter.objection(pod):
            return
        for smaller in (less_of_the_host, less_of_the_gpus):
            with own_room_lifted(party, self._state):
                sizes = list(smaller(pod, fitter))
            yield from islice(self._that_work(sizes), 1)

    def _that_work(self, relaxations: Iterable[Relaxation]) -> Iterator[Remedy]:
        party = self._party
        for each in relaxations:
            pods = list(map(each.apply, party.pods))
            if pods != party.pods and (seats := self._seats(party._replace(pods=pods))):
                advice = each.advice + ("" if "tolerate" in each.change else self._throughout())
                yield replace(_remedy("change", advice, seats), change=each.change)

    def _seats(self, party: Party) -> list[Seat] | None:
        answer = self._engine.answers.to(party)
        return None if isinstance(answer, Refusal) else answer


def _remedy(kind: str, advice: str, seats: Sequence[Seat], pods: tuple[str, ...] = ()) -> Remedy:
    nodes = tuple(sorted({grant.node for _, grant in seats}))
    outcome = (
        f"it then starts on {describe_grant(seats[0].grant)}"
        if len(seats) == 1
        else f"the gang then starts on {some(nodes)}"
    )
    return Remedy(kind, f"{advice}; {outcome}.", nodes, pods)
