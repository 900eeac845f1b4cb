"""How many pods of each workload are up, down and on the move."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from streams.allocation.plan import Hold
from streams.allocation.state import State
from streams.descheduler.coverage import Coverage
from streams.model.pod import Pod
from streams.model.workloads import Controller


class Workload(NamedTuple):
    controller: Controller | None
    replicas: int  # as its controller wants, or else as many as there are
    migrating: int
    unavailable: int  # unready, waiting, leaving or migrating


class Census:
    """For one round. Nothing is counted until a filter asks."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._workloads: dict[str, Workload] = {}
        self._coverage: dict[str, Coverage] = {}  # by namespace
        self.moves_under_way: list[Hold] = [hold for hold in state.holds.values() if hold.source]
        self._migrating = Counter(hold.pod.workload for hold in self.moves_under_way)

    def workload(self, name: str) -> Workload:
        if name not in self._workloads:
            state, migrating = self._state, self._migrating[name]
            pods = [state.entries[uid].pod for uid in state.catalog.pods_of(name)]
            controller = state.catalog.controller_of(name)
            replicas = controller.replicas if controller else max(1, sum(not pod.terminating for pod in pods))
            # A Job near its end has fewer pods than its parallelism, and none of them is missing.
            unavailable = min(replicas, len(pods)) - sum(map(self.is_available, pods))
            self._workloads[name] = Workload(controller, replicas, migrating, max(migrating, unavailable))
        return self._workloads[name]

    def is_available(self, pod: Pod) -> bool:
        leaving = pod.terminating or self._state.is_victim(pod.uid)
        return pod.tenure.ready and not leaving and pod.uid in self._state.ledger.residents

    def coverage(self, namespace: str) -> Coverage:
        if namespace not in self._coverage:
            budgets = self._state.catalog.budgets_in(namespace)
            self._coverage[namespace] = Coverage(budgets, lambda: self._by_namespace[namespace])
        return self._coverage[namespace]

    @cached_property
    def _by_namespace(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for entry in self._state.entries.values():
            found[entry.pod.namespace].append(entry.pod)
        return found
