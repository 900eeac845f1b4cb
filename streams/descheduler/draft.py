"""The plans of one round so far, with the room and the budgets that they have used.

The planner and the engine's recheck both work on a draft, so they apply the same rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self

from streams.allocation import Engine, Hold, Move, Plan, Purpose, Resident, SchedulingUnit, Trial, queue_order
from streams.descheduler.budgets import Budgets
from streams.descheduler.census import Census
from streams.descheduler.evictability import Evictability
from streams.descheduler.match import Candidate
from streams.model import Alignment, Assignment, Grant, Pod, Shape
from streams.model.policy import StrategyName
from streams.model.selectors import read_label_selector

_NO_DESTINATION: dict[StrategyName, str] = {
    "defragment": "no free room takes it with an alignment as good",
    "realign": "no better alignment is free",
    "device-failed": "no free room takes it",
}


class Movable(NamedTuple):
    """The candidates on one node that pass every eviction filter."""

    pods: list[Candidate]
    can_leave: list[bool]
    gpu_percent: int  # the total of the pods that have somewhere to go


class Draft:
    """A context manager. The ledger counts the room of accepted plans until the block ends."""

    def __init__(self, engine: Engine, now: int) -> None:
        self.state, self.policy, self.now = engine.state, engine.policy.descheduler, now
        self.shape_placer, self.pod_placer, census = engine.shape_placer, engine.pod_placer, Census(self.state)
        self.unit_of, self.unit_placer, self.victim_search = engine.unit_of, engine.unit_placer, engine.victim_search
        self.evictability = Evictability(self.pod_placer, census, self.policy, now)
        self.budgets = Budgets(self.state, census, self.policy)
        self.plans: list[Plan] = []
        self.moved: set[str] = set()  # UIDs
        self._trial = Trial(self.state.ledger)
        self._objections: dict[str, str | None] = {}  # by UID
        self._best_two: dict[Shape, list[Grant]] = {}
        self._movable: dict[str, Movable] = {}  # by node
        self._has_destination: dict[str, bool] = {}  # by UID
        self._node_selector = read_label_selector(self.policy.node_selector, "nodeSelector")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._trial.__exit__()

    @property
    def filter_runs(self) -> int:
        return len(self._objections)

    def objection(self, candidate: Candidate) -> str | None:
        """Why the pod may not be moved, even if there is room for it elsewhere."""
        uid = candidate.pod.uid
        if uid in self.moved:
            return "it is being moved already"
        if uid not in self._objections:
            self._objections[uid] = self.evictability.objection(candidate)
        return self._objections[uid] or self.budgets.objection([candidate])

    def why_not_for(self, unit: SchedulingUnit) -> str | None:
        """Why no moves may be made to start this pod or gang."""
        if self.unit_placer.prefilter(unit):
            return "it does not wait for room"
        with unit.without_its_holds(self.state):
            if self.unit_placer.over_quota(unit):
                return "it waits for quota"
        planned = {claim.key for plan in self.plans for start in plan.starts for claim in start.pod.claims}
        if planned and any(claim.key in planned and not claim.allocation for pod in unit.pods for claim in pod.claims):
            return "room is being made for another pod that shares its resource claim"
        if not any(hold.purpose is Purpose.PREEMPTION for hold in unit.holds(self.state)):
            return None
        if unit.pods[0].gang:  # Its nomination may come from a preemption or from moves.
            return "it waits for the pods that are leaving its room"
        return "it has preempted, and waits for its victims to end"

    @contextmanager
    def on_behalf_of(self, unit: SchedulingUnit) -> Iterator[None]:
        """While a plan is made for a pod or gang, the room that is held for it counts as free."""
        has_holds = bool(unit.holds(self.state))
        with unit.without_its_holds(self.state):
            if has_holds:
                self._forget_room()
            yield
        if has_holds:
            self._forget_room()

    def grant_without(self, uids: set[str], node: str, pod: Pod) -> Grant | None:
        """What the pod would get if these pods left the node. The node must pass the pod's node filters."""
        grant = self.shape_placer.grant_in(self.state.ledger.nodes[node].without(uids), pod.shape)
        needs_plugins = grant and self.pod_placer.needs_more_than_its_shape(pod)
        return self.pod_placer.place_without(pod, node, uids) if needs_plugins else grant

    def has_room_held(self, pod: Pod) -> bool:
        """Whether a plan, in this round or an earlier one, holds room for the pod."""
        return Hold(pod, Grant(""), Purpose.DEFRAGMENTATION).key in self.state.ledger.residents

    def movable(self, node: str, candidates: Sequence[Candidate]) -> Movable:
        """Cached across waiting pods, so the `candidates` of a node must be the same in each call."""
        if node not in self._movable:
            pods = [each for each in candidates if not self.objection(each)]
            can_leave = [self.can_leave(each) for each in pods]
            gpu_percent = sum(each.resident.gpu_percent() for each in compress(pods, can_leave))
            self._movable[node] = Movable(pods, can_leave, gpu_percent)
        return self._movable[node]

    def can_leave(self, candidate: Candidate) -> bool:
        """Whether another node has room for the pod, with an alignment at least as good."""
        shape = candidate.pod.shape
        if shape not in self._best_two:
            confined = self._confined(shape)
            best = self.shape_placer.place(confined)
            second = best and self.shape_placer.place(confined, ~self.pod_placer.table.named([best.node]))
            self._best_two[shape] = [grant for grant in (best, second) if grant]
        return any(each.node != candidate.node and each.level <= candidate.alignment for each in self._best_two[shape])

    def has_destination(self, candidate: Candidate) -> bool:
        """Like `can_leave`, but it also runs the rules that depend on more than the pod's shape."""
        if not self.can_leave(candidate) or not self.pod_placer.needs_more_than_its_shape(candidate.pod):
            return self.can_leave(candidate)
        if (known := self._has_destination.get(uid := candidate.pod.uid)) is None:
            pod = replace(candidate.pod, shape=self._confined(candidate.pod.shape))
            with Trial(self.state.ledger, without=[uid]):
                grant = self.pod_placer.place(pod, ~self.pod_placer.table.named([candidate.node]))
            known = self._has_destination[uid] = grant is not None and grant.level <= candidate.alignment
        return known

    def rehearse(
        self,
        reason: StrategyName,
        victims: Sequence[Candidate],
        starts: Sequence[Assignment] = (),
        destinations: Mapping[str, str] | None = None,
    ) -> Plan | str:
        """The plan that moves these pods so that `starts` can start, or why there is none.

        `destinations` are nodes, by UID.
        """
        if objection := next(filter(None, map(self.objection, victims)), None) or self.budgets.objection(victims):
            return objection
        if reason == "realign" and not victims[0].pod.lifecycle.controller_kind:
            return "no controller would make it again, so it would gain nothing"
        plan = self.plan_moves(reason, victims, starts, destinations)
        return plan if isinstance(plan, Plan) else _NO_DESTINATION[reason] + self.about_suspects()

    def plan_moves(
        self,
        reason: StrategyName,
        victims: Sequence[Candidate],
        starts: Sequence[Assignment] = (),
        destinations: Mapping[str, str] | None = None,
    ) -> Plan | Candidate:
        """Like `rehearse`, but it only finds destinations. If there is no plan, it returns a victim that has none."""
        # The largest pod is placed first, and a node's pods before those of the next.
        order = sorted(
            victims, key=lambda victim: (-self.state.accelerators_of(victim.resident), queue_order(victim.pod))
        )
        moves: list[Move] = []
        with Trial(self.state.ledger) as trial:
            for pod, grant in starts:
                trial.add(_held_room(pod, grant))
            for node in dict.fromkeys(victim.node for victim in order):
                found = self._moves_off(reason, [victim for victim in order if victim.node == node], destinations)
                if isinstance(found, Candidate):
                    return found
                moves += found
                for move in found:
                    self._let_go(move.pod, trial)
                    trial.add(_held_room(move.pod, move.grant))
        moves.sort(key=lambda move: move.pod.full_name)
        return Plan(reason, tuple(moves), tuple(Move(pod, "", grant) for pod, grant in starts))

    def room_for(self, waiting_pod: Pod, victims: Sequence[Candidate]) -> list[Assignment] | None:
        """What the pod gets once the victims leave their node. None if it does not fit, or does not need all to go."""
        node, uids = victims[0].node, {victim.pod.uid for victim in victims}
        if not self.shape_placer.matches(waiting_pod.shape, node) or any(each.node != node for each in victims):
            return None
        if any(self.grant_without(uids - {spared}, node, waiting_pod) for spared in sorted(uids)):
            return None
        grant = self.grant_without(uids, node, waiting_pod)
        return grant and [Assignment(waiting_pod, grant)]

    def accept(self, plan: Plan, victims: Sequence[Candidate]) -> None:
        self.plans.append(plan)
        self.budgets.spend(victims)
        self.moved.update(victim.pod.uid for victim in victims)
        for move in plan.moves:
            self._let_go(move.pod, self._trial)
        for move in (*plan.moves, *plan.starts):
            self.set_aside(move.pod, move.grant)

    def set_aside(self, pod: Pod, grant: Grant) -> None:
        self._trial.add(_held_room(pod, grant))
        self._forget_room()

    def about_suspects(self) -> str:
        """Words to add where no destination was found, since a suspect device looks free to a user."""
        has_any = any(each.weight for known in self.state.suspects.values() for each in known)
        return " (suspect devices do not count)" if has_any else ""

    def _let_go(self, victim: Pod, trial: Trial) -> None:
        """A pod that is leaving and the room that is held for its successor count once against their team's limit."""
        if self.state.teams.active:
            resident = self.state.ledger.residents[victim.uid]
            trial.remove([victim.uid])
            trial.add(_as_leaving(resident))

    def _forget_room(self) -> None:
        self._best_two.clear()
        self._movable.clear()
        self._has_destination.clear()

    def _moves_off(
        self, reason: StrategyName, order: list[Candidate], destinations: Mapping[str, str] | None
    ) -> list[Move] | Candidate:
        """Moves these pods of one node. A pod that finds no room goes to the front for another try."""
        for _ in range(len(order)):
            if len(moves := self._settle(reason, order, destinations)) == len(order):
                return moves
            if not moves:
                break
            order.insert(0, order.pop(len(moves)))
        return order[0]

    def _settle(
        self, reason: StrategyName, order: Sequence[Candidate], destinations: Mapping[str, str] | None
    ) -> list[Move]:
        """Gives each victim a destination, and stops at the first that has none."""
        ledger, moves = self.state.ledger, []
        with Trial(ledger, without=(victim.pod.uid for victim in order)) as trial:
            for victim in order:
                with Trial(ledger) as meanwhile:
                    # The others keep their devices, since this pod needs its place even if they are not evicted.
                    for other in order:
                        if other is not victim and (other.resident.allocations or other.resident.claims):
                            devices = _devices_of(other.resident)
                            meanwhile.add(_as_leaving(devices) if self.state.teams.active else devices)
                    pod = replace(victim.pod, shape=self._confined(victim.pod.shape))
                    wanted = destinations[victim.pod.uid] if destinations else None
                    grant = self.pod_placer.place_safely(pod, wanted)
                if not grant or grant.level > _worst_allowed(reason, victim.alignment):
                    break
                trial.add(_held_room(victim.pod, grant))
                moves.append(Move(victim.pod, victim.node, grant))
        return moves

    def _confined(self, shape: Shape) -> Shape:
        if not self._node_selector:
            return shape
        return shape._replace(rules=shape.rules._replace(selector=shape.rules.selector + self._node_selector))


def _held_room(pod: Pod, grant: Grant) -> Resident:
    return Hold(pod, grant, Purpose.REPLACEMENT).resident()


def _worst_allowed(reason: StrategyName, present: Alignment) -> int:
    """The worst alignment that a move may give. No strategy undoes another's gain, so pods do not move for ever."""
    return {"defragment": present, "realign": present - 1, "device-failed": Alignment.UNKNOWN}[reason]


def _as_leaving(resident: Resident) -> Resident:
    return resident._replace(pod=replace(resident.pod, terminating=True))


def _devices_of(resident: Resident) -> Resident:
    return resident._replace(pod=replace(resident.pod, shape=Shape(), labels={}, relations=None, mounts=()))
