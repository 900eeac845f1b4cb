"""How much GPU work a preemption destroys: the victim's GPUs, times how long it has run, times how hard it restarts."""

import numpy as np

from streams.allocation.cache.arrays import Integers, slots_in
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.gangs.copies import Copies
from streams.model import Pod, Shape
from streams.model.instants import SECOND
from streams.model.workloads import Controller

# Run times count in whole steps, so that pods which started together cost the same and alignment can choose among them.
_STEP_SECONDS = 600

# What a victim's work is multiplied by.
_RESTARTS_ELSEWHERE, _WAITS_FOR_ROOM, _NEVER_RESTARTS = 1, 2, 4
LARGEST_WEIGHT = _NEVER_RESTARTS


class LostWork:
    """It is valid for one search."""

    def __init__(self, state: State, shapes: ShapePlacer, copies: Copies, now: int) -> None:
        self._state, self._table, self._copies, self._now = state, shapes.table, copies, now // SECOND
        self._with_room: dict[Shape, list[str]] = {}  # two nodes are enough, since at most one is the victim's own

    def age(self, started: int) -> int:
        """Like all times here, both are in seconds."""
        return max(0, self._now - started)

    def of(self, victim: Resident, started: int) -> int:
        if not (gpu_percent := self._state.accelerators_of(victim)):
            return 0
        return gpu_percent * (self.age(started) // _STEP_SECONDS + 1) * self._weight(victim)

    def at_least(self, weighted_gpu_percent: Integers, started: Integers) -> Integers:
        """A lower bound for each node, from the victims' `least_weight` and their mean start."""
        return np.maximum(weighted_gpu_percent, weighted_gpu_percent * (self._now - started) // _STEP_SECONDS)

    def _weight(self, victim: Resident) -> int:
        pod = victim.pod
        if least_weight(pod) == _NEVER_RESTARTS:
            return _NEVER_RESTARTS
        if (controller := self._state.objects.find(Controller, pod.workload)) and controller.retries == 0:
            return _NEVER_RESTARTS
        if (nodes := self._with_room.get(pod.shape)) is None:
            slots = slots_in(self._copies.at_most(pod.shape) > 0)[:2]
            nodes = self._with_room[pod.shape] = [self._table.nodes[slot].name for slot in slots]
        return _RESTARTS_ELSEWHERE if nodes and nodes != [victim.node] else _WAITS_FOR_ROOM


def least_weight(pod: Pod) -> int:
    """What can be told from the pod alone, without a look at the cluster."""
    return _RESTARTS_ELSEWHERE if pod.lifecycle.controller_kind else _NEVER_RESTARTS
