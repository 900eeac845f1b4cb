"""What one round of the descheduler would do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

from streams.allocation import Engine, Move, Plan
from streams.descheduler.rounds import RoundCounters, run_round
from streams.inspection.words import allocations_in
from streams.model.instants import format_time
from streams.model.policy import Policy, StrategyName, without_moves
from streams.model.workloads import CONTROLLER_KINDS, Controller


@dataclass(frozen=True, slots=True)
class PlannedMove:
    pod: str
    uid: str
    node: str | None  # None for the waiting pod
    to: str
    devices: dict[str, list[dict[str, Any]]] | None
    alignment: str | None
    claims: dict[str, dict[str, Any]] | None = None  # allocations, by the names in the pod's `resourceClaims`


@dataclass(frozen=True, slots=True)
class MovePlan:
    """It is carried out whole or not at all."""

    reason: str
    moves: tuple[PlannedMove, ...]
    starts: PlannedMove | None  # the waiting pod that the plan starts
    starts_with: tuple[PlannedMove, ...] = ()  # the other members of its gang
    held_for: str | None = None  # set if the plan starts nobody yet, but clears a part of the room held for this pod


@dataclass(frozen=True, slots=True)
class PassedOver:
    pod: str
    uid: str
    node: str | None
    why: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Descheduling:
    time: str
    strategies: tuple[str, ...]
    plans: tuple[MovePlan, ...]
    still_waiting: tuple[PassedOver, ...]
    stays: tuple[PassedOver, ...]  # every candidate that is not moved
    not_matched: dict[str, int]  # the other placed pods, by the first cheap test that they fail
    missing_controllers: tuple[str, ...]  # controllers of moved pods that the input lacks, so replicas were not checked
    counters: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        """What `topostream deschedule --json` prints."""
        return asdict(self)


def plan_round(engine: Engine, now: int, explain: bool) -> Descheduling:
    """A policy with no strategies gets all three."""
    strategies = engine.policy.descheduler.strategies or get_args(StrategyName)
    result, state, counters = run_round(engine, now, explain, strategies), engine.state, RoundCounters()
    result.count_into(counters)

    def passed_over(reasons: dict[str, str]) -> tuple[PassedOver, ...]:
        nodes = {uid: state.ledger.residents[uid].node for uid in reasons.keys() & state.ledger.residents.keys()}
        found = (PassedOver(state.pods[uid].pod.full_name, uid, nodes.get(uid), why) for uid, why in reasons.items())
        return tuple(sorted(found, key=lambda each: (each.pod, each.uid)))

    moved = (move.pod for plan in result.plans for move in plan.moves)
    watched = {pod.workload for pod in moved if pod.lifecycle.controller_kind in CONTROLLER_KINDS}
    return Descheduling(
        time=format_time(result.time),
        strategies=strategies,
        plans=tuple(map(_move_plan, result.plans)),
        still_waiting=passed_over(result.unhelped),
        stays=passed_over(result.stays),
        not_matched=dict(result.matches.rejected),
        missing_controllers=tuple(sorted(name for name in watched if not state.objects.find(Controller, name))),
        counters=asdict(counters),
    )


def together(rounds: Sequence[Descheduling]) -> Descheduling:
    """The rounds of several partitions, each of which has a descheduler of its own."""
    return replace(
        rounds[0],
        plans=tuple(plan for each in rounds for plan in each.plans),
        still_waiting=tuple(pod for each in rounds for pod in each.still_waiting),
        stays=tuple(pod for each in rounds for pod in each.stays),
        not_matched=dict(sum((Counter(each.not_matched) for each in rounds), Counter[str]())),
        missing_controllers=tuple(sorted({name for each in rounds for name in each.missing_controllers})),
        counters={name: sum(each.counters[name] for each in rounds) for name in rounds[0].counters},
    )


def placing_only(policy: Policy) -> Policy:
    return without_moves(policy).model_copy(update={"preemption": False})


def with_pending_placed(engine: Engine, then: int, now: int) -> Engine:
    """A copy of the state of `then` as `deschedule --at now` finds it. No pod is moved for one that fits already."""
    copy = engine.copy(placing_only(engine.policy))
    copy.reconsider()
    while copy.busy:
        copy.tick(then)
    copy.policy = engine.policy
    copy.move_reserves(made_at=then, to=now)
    return copy


def _move_plan(plan: Plan) -> MovePlan:
    moves, starts = tuple(map(_planned, plan.moves)), tuple(map(_planned, plan.starts))
    return MovePlan(
        plan.reason, moves, next(iter(starts), None), starts[1:], plan.held_for.full_name if plan.held_for else None
    )


def _planned(move: Move) -> PlannedMove:
    grant = move.grant
    return PlannedMove(
        move.pod.full_name,
        move.pod.uid,
        move.source or None,
        grant.node,
        grant.devices,
        grant.alignment,
        allocations_in(grant),
    )
