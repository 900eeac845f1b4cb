"""How many pods of each workload are up, down and on the move."""

from collections import Counter
from typing import NamedTuple

from streams.allocation.plan import Hold
from streams.allocation.state import State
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
        self.moves_under_way: list[Hold] = [hold for hold in state.holds.values() if hold.source and not hold.preempted]
        self._migrating = Counter(hold.pod.workload for hold in self.moves_under_way)

    def workload(self, name: str) -> Workload:
        if name not in self._workloads:
            state, migrating = self._state, self._migrating[name]
            pods = [state.entries[uid].pod for uid in state.catalog.pods_of(name)]
            controller = state.catalog.find(Controller, name)
            replicas = controller.replicas if controller else max(1, sum(not pod.terminating for pod in pods))
            # A Job near its end has fewer pods than its parallelism, and none of them is missing.
            unavailable = min(replicas, len(pods)) - sum(map(state.is_available, pods))
            self._workloads[name] = Workload(controller, replicas, migrating, max(migrating, unavailable))
        return self._workloads[name]
