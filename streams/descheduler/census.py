"""Counts the pods of each workload that are available, unavailable and being moved."""

from collections import Counter
from typing import NamedTuple

from streams.allocation import State
from streams.model.workloads import Controller


class Workload(NamedTuple):
    controller: Controller | None
    replicas: int  # the controller's desired count, or else the number of pods
    migrating: int
    unavailable: int  # unready, waiting, leaving or migrating


class Census:
    """The counts for one round. They are computed only when a filter asks for them."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._workloads: dict[str, Workload] = {}
        self.moves_under_way = [victim for victim in state.victims.values() if not victim.preempted]
        self._migrating = Counter(victim.pod.workload for victim in self.moves_under_way)

    def workload(self, name: str) -> Workload:
        if name not in self._workloads:
            state, migrating = self._state, self._migrating[name]
            pods = [state.pods[uid].pod for uid in state.pods_of(name)]
            controller = state.objects.find(Controller, name)
            replicas = controller.replicas if controller else max(1, sum(not pod.terminating for pod in pods))
            # A Job near its end has fewer pods than its parallelism, though none of them is missing.
            unavailable = min(replicas, len(pods)) - sum(map(state.is_available, pods))
            self._workloads[name] = Workload(controller, replicas, migrating, max(migrating, unavailable))
        return self._workloads[name]
