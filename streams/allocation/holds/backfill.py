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
from streams.model.instants import SECOND

_MOST_LOOKED_AT, _FEWEST_OF_A_BUCKET = 1000, 4  # waiting pods, each time that held room changes
_MOST_TRIED = 32


class StayLength(NamedTuple):
    length: int  # with the grace period; 0 if it is unknown
    is_declared: bool = False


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
    stay: StayLength


class Backfill:
    """It changes no state."""

    def __init__(self, units: UnitPlacer, policy: Policy) -> None:
        self._units, self._state, self._policy = units, units.state, policy

    def for_unit(self, unit: SchedulingUnit, now: int) -> EarlyStart | None:
        """For a unit that fits nowhere else."""
        return self._place(unit, gaps, now, set()) if (gaps := self._gaps(now)) else None

    def for_the_queue(self, now: int) -> EarlyStart | None:
        """Among equals in the queue, the smallest goes first and then the shortest. Holds keep small pods out most."""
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
            left[owner] = due.time - now if (due := due_of(holds, state, now)) else 0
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
                    size = gpus * len(bucket) if is_gang else gpus
                    yield (state.queue.standing_of(info), size, length, position), info

    def _place(self, unit: SchedulingUnit, gaps: list[Gap], now: int, failed: set[object]) -> EarlyStart | None:
        lengths, declared = zip(*(self._stay_of(pod, now) for pod in unit.pods), strict=True)
        stay, least = StayLength(max(lengths), all(declared)), min(map(self._gpus_of, unit.pods))
        fitting = (gap for gap in gaps if stay.length <= gap.length and least <= gap.gpus)
        holds = (hold for gap in fitting if stay.is_declared or gap.trusts_predictions for hold in gap.holds)
        own = {pod.uid for pod in unit.pods}
        passed = (
            [hold for hold in holds if hold.pod.uid not in own and hold.owner != unit.owner] if all(lengths) else []
        )
        keys = tuple(hold.key for hold in passed)
        if not keys or (attempt := (self._units.pods.equivalence_key(unit.pods[0]), keys)) in failed:
            return None
        with Trial(self._state.ledger, without=keys):
            result = self._units.place(unit)
        if isinstance(result, Diagnosis):
            failed.add(attempt)
            return None
        return EarlyStart(unit, result, passed, stay)

    def _stay_of(self, pod: Pod, now: int) -> StayLength:
        """A limit counts only if Kubernetes enforces it, or we may."""
        times = self._state.run_times
        if (history := times.history_of(pod)) and now < history.doubted_until:
            return StayLength(0)
        if (limit := times.limit_of(pod, now)).length:
            may_evict = self._policy.preemption and not (pod.lifecycle.protection or pod.is_non_preemptible)
            length = limit.length if may_evict else limit.enforced
        else:
            length = history.prediction if history and times.predicts else 0
        return StayLength(length and length + pod.lifecycle.grace_seconds * SECOND, bool(limit.length))

    def _gpus_of(self, pod: Pod) -> int:
        return pod.shape.demand.gpu_percent or self._state.plugins.percent_in(pod.shape.demand)


def note_early_start(state: MutableState, start: EarlyStart, now: int) -> None:
    """To be called once the pods are reserved. They are now in the way of the holds on their nodes."""
    by_node, (length, is_declared) = defaultdict(list), start.stay
    for pod, grant in start.assignments:
        by_node[grant.node].append(pod.uid)
        terms = Backfilled(now + length + LEEWAY, length if is_declared else 0)
        state.set_pod(state.pods[pod.uid]._replace(backfilled=terms))
    for hold in {(hold.owner, hold.grant.node): hold for hold in reversed(start.passed)}.values():
        if uids := by_node.get(hold.grant.node):
            present = (uid for uid in hold.blockers if uid in state.ledger.residents)
            state.set_hold(hold._replace(blockers=tuple(sorted({*present, *uids}))))


def _idle_on(name: str, state: State) -> float:
    """Where the node's GPUs cannot be counted so, any pod is worth a try."""
    node = state.ledger.nodes[name]
    return (
        node.room.physical_percent - node.physical_percent_allocated() if node.room.physical_percent else float("inf")
    )
