"""How many more pods may be moved: in the round, on a node, in a namespace, of a workload."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streams.allocation.state import State
from streams.descheduler.census import Census
from streams.descheduler.match import Candidate
from streams.model.pod import Pod
from streams.model.policy import DeschedulerPolicy, Gate
from streams.model.workloads import DisruptionBudget, read_portion


class _Budget(NamedTuple):
    objection: str  # it also tells budgets apart
    size: int  # at the start of the round


class _Health(NamedTuple):
    allowed: int
    is_met: bool


def workload_limit(setting: int | str | None, replicas: int) -> int:
    if setting is not None:
        return max(1, read_portion(setting, "a limit").of(replicas, round_up=False))
    return 1 if replicas < 4 else 2 if replicas <= 10 else replicas // 10


class Budgets:
    """For one round."""

    def __init__(self, state: State, census: Census, policy: DeschedulerPolicy) -> None:
        self._state, self._census, self._policy = state, census, policy
        self._spent: Counter[_Budget] = Counter()
        self._drawn_on: dict[str, list[_Budget]] = {}  # by the pod's UID
        self._health: dict[str, _Health] = {}  # by the UID of a disruption budget

    def objection(self, victims: Iterable[Candidate]) -> str | None:
        """The first budget that moving all of these would exceed."""
        drawn = self._drawn(victims)
        return next((each.objection for each, count in drawn.items() if self._spent[each] + count > each.size), None)

    def spend(self, victims: Iterable[Candidate]) -> None:
        self._spent += self._drawn(victims)

    def _drawn(self, victims: Iterable[Candidate]) -> Counter[_Budget]:
        drawn: Counter[_Budget] = Counter()
        for victim in victims:
            pod = victim.pod
            if pod.uid not in self._drawn_on:
                at_once = () if pod.tenure.volunteered else self._at_once(victim)
                self._drawn_on[pod.uid] = [*self._of_the_owner(pod), *at_once, *self._per_round(victim)]
            drawn.update(self._drawn_on[pod.uid])
        return drawn

    def _per_round(self, victim: Candidate) -> Iterator[_Budget]:
        policy = self._policy
        for key, limit, place in (
            ("maxEvictionsPerNode", policy.max_evictions_per_node, f" on {victim.node}"),
            ("maxEvictionsPerNamespace", policy.max_evictions_per_namespace, f" in {victim.pod.namespace}"),
            ("maxEvictionsPerRound", policy.max_evictions_per_round, ""),
        ):
            if limit is not None:
                yield _Budget(f"a round may evict only {limit}{place} ({key})", limit)

    def _at_once(self, victim: Candidate) -> Iterator[_Budget]:
        policy, pod, moves = self._policy, victim.pod, self._census.moves_under_way
        workload = self._census.workload(pod.workload)
        on_node = sum(move.source == victim.node for move in moves)
        in_namespace = sum(move.pod.namespace == pod.namespace for move in moves)
        of_workload = workload_limit(policy.max_migrating_per_workload, workload.replicas)
        down = workload_limit(policy.max_unavailable_per_workload, workload.replicas) if pod.tenure.ready else None
        limits: dict[Gate, tuple[int | None, int, str]] = {
            "MaxMigratingPerWorkload": (of_workload, workload.migrating, f"of {pod.workload} may be moving"),
            "MaxUnavailablePerWorkload": (down, workload.unavailable, f"of {pod.workload} may be unavailable"),
            "MaxMigratingPerNode": (policy.max_migrating_per_node, on_node, f"may be leaving {victim.node}"),
            "MaxMigratingPerNamespace": (
                policy.max_migrating_per_namespace,
                in_namespace,
                f"may be moving in {pod.namespace}",
            ),
            "MaxMigratingGlobally": (policy.max_migrating_globally, len(moves), "may be moving"),
        }
        for gate, (limit, taken, what) in limits.items():
            if limit and gate not in policy.skip_eviction_gates:
                yield _Budget(f"only {limit} {what} at once (m{gate[1:]})", limit - taken)

    def _of_the_owner(self, pod: Pod) -> Iterator[_Budget]:
        """What the workload's own objects allow."""
        workload = self._census.workload(pod.workload)
        if workload.controller and workload.controller.retries is not None:
            left = workload.controller.retries - workload.migrating
            yield _Budget(f"{pod.workload} would count the eviction as a failure too many", left)
        covering = self._census.coverage(pod.namespace).budgets_over(pod)
        if len(covering) > 1:
            named = " and ".join(sorted(each.name for each in covering))
            yield _Budget(f"the API server evicts no pod that has several disruption budgets ({named})", 0)
        for each in covering:
            name = f"the disruption budget {each.namespace}/{each.name}"
            if each.fault:
                yield _Budget(f"{name} cannot be read: {each.fault}", 0)
                continue
            health = self._health.get(each.uid) or self._health.setdefault(each.uid, self._health_under(each))
            if pod.tenure.ready or not (each.unready_may_go or health.is_met):
                yield _Budget(f"{name} allows {max(0, health.allowed)} evictions now", health.allowed)

    def _health_under(self, budget: DisruptionBudget) -> _Health:
        """As Kubernetes' controller counts, since its status may lag or, in a manifest, be absent."""
        census = self._census
        pods = census.coverage(budget.namespace).pods_under[budget.uid]
        healthy = sum(map(census.is_available, pods))
        present = Counter(pod.workload for pod in pods)
        scales = ((census.workload(name).controller, count) for name, count in present.items())
        expected = sum(controller.replicas if controller else count for controller, count in scales)
        if budget.max_unavailable:
            desired = max(0, expected - budget.max_unavailable.of(expected, round_up=True))
        elif budget.min_available:
            desired = budget.min_available.of(expected, round_up=True)
        else:
            return _Health(0, False)
        allowed = healthy - desired
        if budget.allowed is not None:
            not_yet_counted = sum(self._state.is_victim(pod.uid) and not pod.terminating for pod in pods)
            allowed = min(allowed, budget.allowed - not_yet_counted)
        return _Health(allowed, healthy >= desired > 0)
