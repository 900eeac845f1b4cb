"""Lets a pod or gang use room that is held against starvation, if it will be gone before that room is due."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import Backfilled, PodInfo
from streams.allocation.cache.state import State
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.diagnosis import Diagnosis
from streams.allocation.cycle.unit import SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.due import due_of
from streams.allocation.holds.hold import Hold
from streams.allocation.run_times.ends import LEEWAY
from streams.model import Assignment, Pod, Policy
from streams.model.ecosystem.time_limits import shortest
from streams.model.instants import SECOND

_MOST_LOOKED_AT, _FEWEST_OF_A_BUCKET = 1000, 4  # waiting pods, each time that held room changes
_MOST_TRIED = 32


class StayLength(NamedTuple):
    length: int  # with the grace period; 0 if it is unknown
    limit: int = 0  # the declared limit that it rests on, if it is no prediction
    may_be_evicted: bool = False


class Gap(NamedTuple):
    """The idle room on one node that has holds. It lasts until the first of them is due."""

    holds: list[Hold]
    length: int
    gpus: float  # at 100 each
    trusts_predictions: bool


class EarlyStart(NamedTuple):
    unit: SchedulingUnit
    assignments: list[Assignment]
    passed: list[Hold]
    stays: dict[str, StayLength]  # by UID


class Backfill:
    """It changes no state."""

    def __init__(self, units: UnitPlacer, policy: Policy) -> None:
        self._units, self._state, self._policy = units, units.state, policy

    def for_unit(self, unit: SchedulingUnit, now: int) -> EarlyStart | None:
        """For a unit that fits nowhere else."""
        return self._place(unit, gaps, now, set()) if (gaps := self._gaps(now)) else None

    def adds_no_risk(self, unit: SchedulingUnit, now: int) -> bool:
        """Whether being backfilled would end it no sooner than Kubernetes does anyway."""
        limits = (self._state.run_times.limit_of(pod, now) for pod in unit.pods)
        return all(limit.length == limit.enforced for limit in limits)

    def for_the_queue(self, now: int) -> EarlyStart | None:
        """Among equals in the queue, whatever needs the least GPU time goes first. Holds keep small pods out most."""
        if not (gaps := self._gaps(now)):
            return None
        failed: set[object] = set()
        for _, info in sorted(self._candidates(gaps, now)):
            if start := self._place(unit_of(info, self._state), gaps, now, failed):
                return start
            if len(failed) >= _MOST_TRIED:
                break
        return None

    def _gaps(self, now: int) -> list[Gap]:
        state, by_node, left = self._state, defaultdict(list), {}
        if not (self._policy.backfill and state.holds.queued and state.run_times.ends):
            return []
        for owner, holds in state.holds.against_starvation().items():
            left[owner] = _lendable_until(holds, state, now) - now
            for hold in holds:
                by_node[hold.grant.node].append(hold)
        misled = {owner for owner in left if state.history_of(owner).is_misled}
        return [
            Gap(holds, length, _idle_on(node, state), misled.isdisjoint(hold.owner for hold in holds))
            for node, holds in by_node.items()
            if (length := min(left[hold.owner] for hold in holds)) > 0
        ]

    def _candidates(self, gaps: list[Gap], now: int) -> Iterator[tuple[tuple[Any, ...], PodInfo]]:
        state, longest = self._state, defaultdict[float, int](int)  # by the idle GPUs
        for gap in gaps:
            longest[gap.gpus] = max(longest[gap.gpus], gap.length)
        asking = ((bucket, self._gpus_of(state.pods[bucket[0][-1]].pod)) for bucket in state.queue.buckets())
        small = [(bucket, gpus) for bucket, gpus in asking if gpus <= max(longest)]
        for bucket, gpus in small:
            time = max(length for idle, length in longest.items() if gpus <= idle)
            is_gang = state.pods[bucket[0][-1]].starts_with
            for position in bucket[: 1 if is_gang else max(_FEWEST_OF_A_BUCKET, _MOST_LOOKED_AT // len(small))]:
                info = state.pods[position[-1]]
                if 0 < (length := self._stay_of(info.pod, now).length) <= time:
                    work = length * max(1, gpus) * (len(bucket) if is_gang else 1)
                    yield (state.queue.standing_of(info), work, position), info

    def _place(self, unit: SchedulingUnit, gaps: list[Gap], now: int, failed: set[object]) -> EarlyStart | None:
        stays, least = {pod.uid: self._stay_of(pod, now) for pod in unit.pods}, min(map(self._gpus_of, unit.pods))
        if not min(stays.values()).length:
            return None
        longest, is_declared = max(stays.values()).length, all(stay.limit for stay in stays.values())
        fitting = (gap for gap in gaps if longest <= gap.length and least <= gap.gpus)
        holds = (hold for gap in fitting if is_declared or gap.trusts_predictions for hold in gap.holds)
        passed = [hold for hold in holds if hold.pod.uid not in stays and hold.owner != unit.owner]
        keys = tuple(hold.key for hold in passed)
        if not keys or (attempt := (self._units.pods.equivalence_key(unit.pods[0]), keys)) in failed:
            return None
        with Trial(self._state.ledger, without=keys):
            result = self._units.place(unit)
        if isinstance(result, Diagnosis):
            failed.add(attempt)
            return None
        return EarlyStart(unit, result, passed, stays)

    def _stay_of(self, pod: Pod, now: int) -> StayLength:
        """A pod that we may not evict is let in only on its own `activeDeadlineSeconds`, which nobody can raise."""
        times, grace = self._state.run_times, pod.lifecycle.grace_seconds * SECOND
        if (history := times.history_of(pod)) and now < history.doubted_until:
            return StayLength(0)
        if not (limit := times.limit_of(pod, now).length):
            predicted = times.prediction_for(pod)
            return StayLength(predicted and predicted + grace)
        if self._policy.preemption and not (pod.lifecycle.protection or pod.is_non_preemptible):
            return StayLength(limit + grace, limit, may_be_evicted=True)
        limit = pod.lifecycle.time_limit.enforced
        return StayLength(limit and limit + grace, limit)

    def _gpus_of(self, pod: Pod) -> int:
        return pod.shape.demand.gpu_percent or self._state.plugins.percent_in(pod.shape.demand)


def note_early_start(state: MutableState, start: EarlyStart, now: int) -> None:
    """To be called once the pods are reserved. They are now in the way of the holds on their nodes."""
    by_node = defaultdict(list)
    for pod, grant in start.assignments:
        by_node[grant.node].append(pod.uid)
        length, limit, may_be_evicted = start.stays[pod.uid]
        terms = Backfilled(now + (limit or length) + LEEWAY, limit, may_be_evicted)
        state.set_pod(state.pods[pod.uid]._replace(backfilled=terms))
    owners = state.holds.against_starvation()
    for hold in {(hold.owner, hold.grant.node): hold for hold in reversed(start.passed)}.values():
        if uids := by_node.get(hold.grant.node):
            present, due = (uid for uid in hold.blockers if uid in state.ledger.residents), hold.due
            due = due or _lendable_until(owners[hold.owner], state, now)
            state.set_hold(hold._replace(blockers=tuple(sorted({*present, *uids})), due=due))


def _lendable_until(holds: list[Hold], state: State, now: int) -> int:
    """For the holds of one pod or gang. A gang that has lost a member is about to end, whatever its limit says."""
    blockers = (state.pods[uid].pod for hold in holds for uid in hold.blockers if uid in state.pods)
    gangs = (
        state.gangs.progress_of(pod.gang.name) for pod in blockers if pod.gang and not state.pods[pod.uid].backfilled
    )
    if not (due := due_of(holds, state, now)) or any(each.succeeded or each.half_bound_since for each in gangs):
        return 0
    return shortest(due.time, *(hold.due for hold in holds))


def _idle_on(name: str, state: State) -> float:
    """Where the node's GPUs cannot be counted so, any pod is worth a try."""
    node = state.ledger.nodes[name]
    return (
        node.room.physical_percent - node.physical_percent_allocated() if node.room.physical_percent else float("inf")
    )
