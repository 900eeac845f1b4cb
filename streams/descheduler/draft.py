"""One round's plans as they are drawn up: the costly filters, and the room and budget that plans have used.

The planner and the engine's recheck both work on a draft, so they apply the same rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self

from streams.allocation.account import Resident
from streams.allocation.earmark import earmark_uid
from streams.allocation.engine import Engine
from streams.allocation.grant import Grant
from streams.allocation.plan import Move, Plan, held_room
from streams.allocation.queue import position
from streams.allocation.search.alignment import Alignment
from streams.allocation.trial import Trial
from streams.descheduler.budgets import Budgets
from streams.descheduler.census import Census
from streams.descheduler.evictability import Evictability
from streams.descheduler.match import Candidate
from streams.model.pod import Pod, Shape
from streams.model.policy import StrategyName
from streams.model.selectors import read_label_selector

_NO_DESTINATION: dict[StrategyName, str] = {
    "defragment": "no free room takes it with an alignment as good",
    "realign": "no better alignment is free",
    "device-failed": "no free room takes it",
}


class Movable(NamedTuple):
    """The candidates of one node that nothing keeps in place."""

    pods: list[Candidate]
    can_leave: list[bool]
    gpu_percent: int  # of those that can leave


class Draft:
    """The ledger counts the room of accepted plans until the `with` block ends."""

    def __init__(self, engine: Engine, now: int) -> None:
        self.state, self.placer, self.policy, self.now = engine.state, engine.placer, engine.policy.descheduler, now
        self.fitter, census = engine.fitter, Census(self.state)
        self.evictability = Evictability(self.fitter, census, self.policy, now)
        self.budgets = Budgets(self.state, census, self.policy)
        self.plans: list[Plan] = []
        self.moved: set[str] = set()  # UIDs
        self._trial = Trial(self.state.ledger)
        self._objections: dict[str, str | None] = {}  # by UID
        self._best_two: dict[Shape, list[Grant]] = {}
        self._movable: dict[str, Movable] = {}  # by node
        self._node_selector = read_label_selector(self.policy.node_selector, "nodeSelector")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._trial.__exit__()

    @property
    def filter_runs(self) -> int:
        return len(self._objections)

    def objection(self, candidate: Candidate) -> str | None:
        """Why the pod stays, wherever there may be room."""
        uid = candidate.pod.uid
        if uid in self.moved:
            return "it is being moved already"
        if uid not in self._objections:
            self._objections[uid] = self.evictability.objection(candidate)
        return self._objections[uid] or self.budgets.objection([candidate])

    def why_not_for(self, waiter: Pod) -> str | None:
        """Why no pod is moved for this one."""
        if self.fitter.objection(waiter):
            return "it does not wait for room"
        if waiter.gang:
            return "it is a member of a gang"
        earmark = self.state.earmarks.get(waiter.uid)
        return (
            "it has preempted, and waits for its victims to end" if earmark and earmark.purpose == "preempt" else None
        )

    @contextmanager
    def on_behalf_of(self, waiter: Pod | None) -> Iterator[None]:
        """The room that is held for a starving pod is free to its own plan."""
        held = [earmark_uid(waiter.uid)] if waiter and waiter.uid in self.state.earmarks else []
        with Trial(self.state.ledger) as trial:
            trial.lift(held)
            if held:
                self._forget_room()
            yield
        if held:
            self._forget_room()

    def grant_without(self, uids: set[str], node: str, pod: Pod) -> Grant | None:
        """On a node that admits the pod."""
        grant = self.placer.grant_in(self.state.ledger.accounts[node].without(uids), pod.shape)
        if not grant or not self.fitter.is_tied(pod):
            return grant
        with Trial(self.state.ledger) as trial:
            trial.lift(uids)
            return self.fitter.place_on(pod, node)

    def movable(self, node: str, candidates: Sequence[Candidate]) -> Movable:
        """It is remembered from one waiting pod to the next, so a node's `candidates` must not change."""
        if node not in self._movable:
            pods = [each for each in candidates if not self.objection(each)]
            can_leave = [self.can_leave(each) for each in pods]
            gpu_percent = sum(each.resident.gpu_percent() for each in compress(pods, can_leave))
            self._movable[node] = Movable(pods, can_leave, gpu_percent)
        return self._movable[node]

    def can_leave(self, candidate: Candidate) -> bool:
        """Whether another node has room for it, as well aligned."""
        shape = candidate.pod.shape
        if shape not in self._best_two:
            confined = self._confined(shape)
            best = self.placer.place(confined)
            second = best and self.placer.place(confined, ~self.fitter.table.named([best.node]))
            self._best_two[shape] = [grant for grant in (best, second) if grant]
        return any(each.node != candidate.node and each.level <= candidate.alignment for each in self._best_two[shape])

    def rehearse(
        self,
        reason: StrategyName,
        victims: Sequence[Candidate],
        waiter: Pod | None = None,
        destinations: Mapping[str, str] | None = None,
    ) -> Plan | str:
        """The plan that moves these pods of one node, or why there is none. `destinations` are nodes, by UID."""
        if objection := next(filter(None, map(self.objection, victims)), None) or self.budgets.objection(victims):
            return objection
        if reason == "realign" and not victims[0].pod.tenure.controller_kind:
            return "no controller would make it again, so it would gain nothing"
        with Trial(self.state.ledger) as trial:
            start = None
            if waiter:
                if not (grant := self._room_for(waiter, victims)):
                    return "the move is not what the waiting pod needs"
                start = Move(waiter, "", grant)
                trial.add(held_room(waiter, grant))
            # The largest go first, and then whichever found no room.
            order = sorted(victims, key=lambda victim: (-victim.resident.gpu_percent(), position(victim.pod)))
            for _ in victims:
                moves = self._settle(reason, order, destinations)
                if len(moves) == len(order):
                    return Plan(reason, tuple(sorted(moves, key=lambda move: move.pod.full_name)), start)
                if not moves:
                    break
                order.insert(0, order.pop(len(moves)))
        return _NO_DESTINATION[reason]

    def accept(self, plan: Plan, victims: Sequence[Candidate]) -> None:
        self.plans.append(plan)
        self.budgets.spend(victims)
        self.moved.update(victim.pod.uid for victim in victims)
        for move in (*plan.moves, *filter(None, [plan.start])):
            self.set_aside(move.pod, move.grant)

    def set_aside(self, pod: Pod, grant: Grant) -> None:
        self._trial.add(held_room(pod, grant))
        self._forget_room()

    def _forget_room(self) -> None:
        self._best_two.clear()
        self._movable.clear()

    def _room_for(self, waiter: Pod, victims: Sequence[Candidate]) -> Grant | None:
        """None also if it would fit with one of the victims left in place."""
        node, uids = victims[0].node, {victim.pod.uid for victim in victims}
        if not self.placer.admits(waiter.shape, node):
            return None
        if any(self.grant_without(uids - {spared}, node, waiter) for spared in sorted(uids)):
            return None
        return self.grant_without(uids, node, waiter)

    def _settle(
        self, reason: StrategyName, order: Sequence[Candidate], destinations: Mapping[str, str] | None
    ) -> list[Move]:
        """Gives each victim a destination, and stops at the first that has none."""
        ledger, moves = self.state.ledger, []
        with Trial(ledger) as trial:
            trial.lift(victim.pod.uid for victim in order)
            for victim in order:
                with Trial(ledger) as meanwhile:
                    # It must have its place even if another victim's eviction is refused.
                    for other in order:
                        if other is not victim and other.resident.holdings:
                            meanwhile.add(_devices_of(other.resident))
                    pod = replace(victim.pod, shape=self._confined(victim.pod.shape))
                    wanted = destinations[victim.pod.uid] if destinations else None
                    grant = self.fitter.place_on(pod, wanted) if wanted else self.fitter.place(pod)
                if not grant or grant.level > _worst_allowed(reason, victim.alignment):
                    break
                trial.add(held_room(victim.pod, grant))
                moves.append(Move(victim.pod, victim.node, grant))
        return moves

    def _confined(self, shape: Shape) -> Shape:
        if not self._node_selector:
            return shape
        return shape._replace(rules=shape.rules._replace(selector=shape.rules.selector + self._node_selector))


def _worst_allowed(reason: StrategyName, present: Alignment) -> int:
    """No strategy undoes another's gain, so a cluster comes to rest."""
    return {"defragment": present, "realign": present - 1, "device-failed": Alignment.UNKNOWN}[reason]


def _devices_of(resident: Resident) -> Resident:
    return resident._replace(pod=replace(resident.pod, shape=Shape(), labels={}, relations=None, mounts=()))
