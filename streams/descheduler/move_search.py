"""Finds the fewest, cheapest moves that let a waiting pod start: a best-first search over all nodes at once."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from streams.allocation import Plan, Shortfall, best_possible_alignment
from streams.descheduler.draft import Draft
from streams.descheduler.gpu_counts import GpuCounts
from streams.descheduler.match import Candidate
from streams.model import Alignment, Pod

# Counts and not times, so that machines agree.
MOST_STEPS = 20_000
MOST_REHEARSALS = 100

_NO_DESTINATIONS = "the pods in its way cannot all be placed elsewhere, as well aligned"

_Cost = tuple[int, ...]


class FoundPlan(NamedTuple):
    plan: Plan
    victims: list[Candidate]


class _SearchStep(NamedTuple):
    """Some pods of a node are taken, and those from `first_open` on are undecided.

    The first three fields rank it, and are never worse than those of a plan that comes of it.
    """

    moves: float
    alignment: Alignment  # of the waiting pod
    cost: _Cost
    node: str
    taken: tuple[int, ...] = ()
    first_open: int = -1  # -1: the node's pods have not been through the filters
    fits: bool = False


class _OpenNode(NamedTuple):
    pods: list[Candidate]  # the cheapest first
    shortfall: Shortfall
    alignment: Alignment  # if all of them left


def cost_of(victims: Iterable[Candidate]) -> _Cost:
    """Eviction cost, then priority, then GPUs, then the work that is lost."""
    costs = (
        (each.pod.lifecycle.cost, each.pod.priority, each.resident.gpu_percent(), -_start(each.pod)) for each in victims
    )
    return tuple(map(sum, zip(*costs, strict=True)))


def _start(pod: Pod) -> int:
    return pod.lifecycle.started or pod.created


class MoveSearch:
    def __init__(self, draft: Draft, waiting_pod: Pod, candidates: Mapping[str, Sequence[Candidate]]) -> None:
        """`candidates` are by node, the cheapest first, for the nodes that admit the waiting pod."""
        self._draft, self._waiting_pod, self._candidates = draft, waiting_pod, candidates
        self._nodes = draft.state.ledger.nodes
        self._gpu_counts = GpuCounts(node_info.room for node_info in draft.state.ledger.existing_nodes())
        self._opened: dict[str, _OpenNode] = {}
        self._obstacles: Counter[str] = Counter()
        self._heap = [self._at_best(node) for node in candidates]
        heapq.heapify(self._heap)
        self.steps = self.pods_weighed = 0

    def run(self) -> FoundPlan | str:
        """The best plan, or why there is none."""
        rehearsals, limit = 0, len(self._heap) + MOST_STEPS
        while self._heap:
            if self.steps >= limit or rehearsals >= MOST_REHEARSALS:
                return "the search reached its limit before it found moves that all have a destination"
            self.steps += 1
            step = heapq.heappop(self._heap)
            if step.first_open < 0:
                self._open(step.node)
            elif not step.fits:
                self._branch(step)
            else:
                rehearsals += 1
                victims = self._pods(step.node, step.taken)
                plan = self._draft.rehearse("defragment", victims, self._waiting_pod)
                if isinstance(plan, Plan):
                    return FoundPlan(plan, victims)
                self._obstacles[_NO_DESTINATIONS] += 1
        obstacle = min(self._obstacles, key=lambda each: (-self._obstacles[each], each), default=None)
        return obstacle or "no node would fit it, even if every pod that may be moved had left"

    def _at_best(self, node: str) -> _SearchStep:
        """A bound that needs no filter, so that most nodes are never opened."""
        pods, demand = self._candidates[node], self._waiting_pod.shape.demand
        largest = max((each.resident.gpu_percent() for each in pods if each.pod.shape.demand.devices), default=0)
        moves = max(1, -(-(demand.gpu_percent - self._nodes[node].room.gpu_percent_free) // max(1, largest)))
        has_alignment = demand.devices and demand.devices.gpu and len(demand.devices.asks) > 1
        return _SearchStep(moves, Alignment.PCIE if has_alignment else Alignment.UNKNOWN, cost_of(pods[:moves]), node)

    def _open(self, node: str) -> None:
        draft, shape = self._draft, self._waiting_pod.shape
        pods, can_leave, gpu_percent = draft.movable(node, self._candidates[node])
        node_info, shortfall = self._nodes[node], None
        if gpu_percent >= shape.demand.gpu_percent - node_info.room.gpu_percent_free:
            self.pods_weighed += len(pods)
            shortfall = Shortfall(node_info.room, shape.demand, [each.resident for each in pods], can_leave)
        if not shortfall or shortfall.fewest((), 0) == inf:
            if not all(can_leave):
                self._obstacles[_NO_DESTINATIONS] += 1
        elif best := draft.shape_placer.grant_in(node_info.without({each.pod.uid for each in pods}), shape):
            self._opened[node] = _OpenNode(pods, shortfall, best_possible_alignment(node_info.room, best))
            self._push(node, (), 0)

    def _branch(self, step: _SearchStep) -> None:
        """The next pod either goes or stays."""
        node, following = step.node, step.first_open + 1
        self._push(node, step.taken, following)
        taken = (*step.taken, step.first_open)
        victims = self._pods(node, taken)
        if objection := self._draft.budgets.objection(victims):
            self._obstacles[f"it needs more moves than are allowed: {objection}"] += 1
            return
        if not self._opened[node].shortfall.fewest(taken, following):
            emptier = self._nodes[node].without({victim.pod.uid for victim in victims})
            if grant := self._draft.shape_placer.grant_in(emptier, self._waiting_pod.shape):
                residents, room = [victim.resident for victim in victims], self._nodes[node].room
                if self._gpu_counts.suffice(room, emptier.room, residents, self._waiting_pod.shape.demand):
                    complete = _SearchStep(len(taken), grant.level, cost_of(victims), node, taken, 0, True)
                    heapq.heappush(self._heap, complete)
                else:
                    self._obstacles[_NO_DESTINATIONS] += 1
                return
        self._push(node, taken, following)

    def _push(self, node: str, taken: tuple[int, ...], first_open: int) -> None:
        """For a set of pods that is not yet enough."""
        opened = self._opened[node]
        more = max(1, opened.shortfall.fewest(taken, first_open))
        if first_open + more <= len(opened.pods):
            cheapest = self._pods(node, (*taken, *range(first_open, first_open + int(more))))
            step = _SearchStep(len(cheapest), opened.alignment, cost_of(cheapest), node, taken, first_open)
            heapq.heappush(self._heap, step)

    def _pods(self, node: str, indices: Iterable[int]) -> list[Candidate]:
        return [self._opened[node].pods[index] for index in indices]
